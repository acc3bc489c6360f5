"""A Sphinx extension that takes out of a page what only a live notebook needs."""

import re

from docutils import nodes
from myst_nb.sphinx_ import NbMetadataCollector
from sphinx.application import Sphinx

PROGRESS = re.compile(r"minductor: .*? \(\d+ s\)")


def remove_progress_lines(app: Sphinx, doctree: nodes.document) -> None:
    """In a notebook, each of these overwrites the last, and is cleared at the end."""
    for block in list(doctree.findall(nodes.literal_block)):
        if "stderr" in block["classes"] and not PROGRESS.sub("", block.astext()).strip():
            block.parent.remove(block)


def remove_widget_state(app: Sphinx, doctree: nodes.document) -> None:
    """An explorer's HTML holds its data already."""
    NbMetadataCollector.get_js_files(app.env, app.env.docname).pop("ipywidgets_state", None)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", remove_widget_state)
    app.connect("doctree-read", remove_progress_lines)
