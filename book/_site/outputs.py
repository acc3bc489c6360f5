"""A Sphinx extension that takes out of a page what only a live notebook needs."""

from docutils import nodes
from sphinx.application import Sphinx


def remove_progress_lines(app: Sphinx, doctree: nodes.document) -> None:
    """A line of progress overwrites itself and is then cleared, which leaves only spaces."""
    for block in list(doctree.findall(nodes.literal_block)):
        if "stderr" in block["classes"] and not block.astext().strip():
            block.parent.remove(block)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", remove_progress_lines)
