"""A Sphinx extension that links a page's first use of each term to its row of the glossary."""

import re
from dataclasses import dataclass

from docutils import nodes
from prose import in_prose
from sphinx.application import Sphinx

GLOSSARY = "book/glossary"
# These have an everyday sense too, as in "pass it a tensor", or are on nearly every page. They are
# linked only where a page sets them in italics or in bold, as it does to introduce a term.
EVERYDAY = """
aten attention axis backend block blocking buffer capture decision depth eager explorer fault gather
hint identity inductor instruction interpreter kernel layout local mask member node numba origin
pass peak pool program rewrite root scan section stage step storage target task trace triton variant
view workload wrapper
"""


@dataclass(frozen=True)
class Term:
    anchor: str
    meaning: str


def read_terms(app: Sphinx, doctree: nodes.document) -> None:
    """Give each row of the glossary an anchor, and keep the terms for the other pages."""
    if app.env.docname != GLOSSARY:
        return
    app.env.glossary_terms = {}
    for row in doctree.findall(nodes.row):
        if isinstance(row.parent, nodes.tbody):
            word, meaning = row[0].astext().lower(), row[1].astext()
            anchor = nodes.make_id(f"term-{word}")
            row["ids"].append(anchor)
            app.env.glossary_terms[word] = Term(anchor, meaning)


def link_terms(app: Sphinx, doctree: nodes.document, page: str) -> None:
    if page == GLOSSARY or GLOSSARY not in app.env.found_docs:
        return
    glossary = app.builder.get_relative_uri(page, GLOSSARY)
    terms = app.env.glossary_terms
    # Longest first, so that "kernel plan" is not taken for "kernel". A plural counts.
    words = "|".join(
        r"\s+".join(map(re.escape, word.split())) for word in sorted(terms, key=len, reverse=True)
    )
    pattern = re.compile(rf"(?<![\w.-])({words})s?(?![\w-])", re.IGNORECASE)
    everyday, linked = EVERYDAY.split(), set()
    for text in in_prose(doctree, nodes.Text):
        pieces, done = [], 0
        for match in pattern.finditer(text):
            word = " ".join(match[1].lower().split())
            is_introduced = isinstance(text.parent, nodes.emphasis | nodes.strong)
            if word in linked or (word in everyday and not (is_introduced and match[0] == text)):
                continue
            linked.add(word)
            link = nodes.reference(text=match[0], classes=["term"])
            link["refuri"] = f"{glossary}#{terms[word].anchor}"
            link["reftitle"] = terms[word].meaning
            pieces += [nodes.Text(text[done : match.start()]), link]
            done = match.end()
        if pieces:
            position = next(i for i, child in enumerate(text.parent) if child is text)
            text.parent[position : position + 1] = [*pieces, nodes.Text(text[done:])]


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", read_terms)
    app.connect("doctree-resolved", link_terms)
