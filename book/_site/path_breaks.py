"""A Sphinx extension that lets a long path in a table wrap after a slash, and nowhere else."""

import re

from docutils import nodes
from sphinx.application import Sphinx


def add_breaks(app: Sphinx, doctree: nodes.document, page: str) -> None:
    for table in doctree.findall(nodes.table):
        for literal in list(table.findall(nodes.literal)):
            if re.fullmatch(r"\w+(/[\w.]+)+/?", literal.astext()):
                parts = re.findall("[^/]+/?", literal.astext())
                # The theme keeps each `pre` on one line.
                spans = "<wbr>".join(f'<span class="pre">{part}</span>' for part in parts)
                code = f'<code class="docutils literal">{spans}</code>'
                literal.parent.replace(literal, nodes.raw("", code, format="html"))


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", add_breaks)
