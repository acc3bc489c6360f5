"""A Sphinx extension that makes the outputs of a live notebook fit for a page."""

from docutils import nodes
from myst_nb.sphinx_ import NbMetadataCollector
from sphinx.application import Sphinx


def join_printed_text(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """A kernel sends what is printed in pieces, which may end in the middle of a line.

    MyST-NB's `nb_merge_streams` would end a line after each piece.
    """
    for block in list(doctree.findall(nodes.literal_block)):
        if {"stream", "stderr"} & set(block["classes"]):
            before = block.previous_sibling()
            if isinstance(before, nodes.literal_block) and before["classes"] == block["classes"]:
                before.rawsource += block.rawsource
                before.children = [nodes.Text(before.rawsource)]
                block.parent.remove(block)


def remove_widget_state(app: Sphinx, doctree: nodes.document) -> None:
    """An explorer's HTML holds its data already."""
    NbMetadataCollector.get_js_files(app.env, app.env.docname).pop("ipywidgets_state", None)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", remove_widget_state)
    app.connect("doctree-resolved", join_printed_text)
