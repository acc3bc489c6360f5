"""A Sphinx extension that links a page's first use of each public name to the API page."""

from docutils import nodes
from prose import ancestors, in_prose, link_to
from sphinx.application import Sphinx

MODULES = ("", "minductor.", "minductor.extend.", "minductor.conformance.")
# Inductor, ATen and the reader's own compiler have some of the same names, such as `Pointwise`.
NOT_LINKED = (
    "book/api",
    "book/inductor",
    "book/operators",
    "book/plain-pytorch",
    "notebooks/13_real_inductor",
    "notebooks/build_",
)
AMBIGUOUS = ("backend", "substitute")  # an argument of `torch.compile`, and a method of `LoopNest`


def is_about_inductor(node: nodes.Node) -> bool:
    sections = [outer for outer in ancestors(node) if isinstance(outer, nodes.section)]
    return any("in-real-inductor" in section["ids"] for section in sections)


def link_names(app: Sphinx, doctree: nodes.document, page: str) -> None:
    if page.startswith(NOT_LINKED):
        return
    entries = app.env.domains.python_domain.objects
    unlinked = {name: entry for name, entry in entries.items() if entry.objtype != "module"}
    for literal in in_prose(doctree, nodes.literal):
        if literal.astext() in AMBIGUOUS or is_about_inductor(literal):
            continue
        name = literal.astext().partition("(")[0]  # `explain(f, x)` is a use of `explain`
        for module in MODULES:
            if module + name in unlinked:
                entry = unlinked.pop(module + name)
                address = app.builder.get_relative_uri(page, entry.docname)
                link_to(f"{address}#{entry.node_id}", literal)
                break


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", link_names)
