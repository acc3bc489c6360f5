"""A Sphinx extension that links paths, listings and the API to the pages of the source."""

import inspect
import pkgutil
import re
from pathlib import Path

from docutils import nodes
from prose import in_prose, link_to
from source_files import ROOT, find_definition, page_of, shown
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.osutil import relative_uri

# A short path such as `scheduler/fusion.py` is in the package, except on these pages, where
# `codegen/wrapper.py` means Inductor's file.
SHORT_PATHS_START_AT = {
    "book/plain-pytorch": "examples/plain_pytorch",
    "notebooks/13_real_inductor": "examples",
}
PATH = re.compile(r"\w[\w/]*(/|\.\w+)")
LISTING = re.compile(r"# ([\w.]+)\n")  # its first line: see minductor/course/listing.py


def address(page: str, path: Path, line: int | None = None) -> str:
    """The address of a file's page, or of a line in it, as seen from `page`."""
    return relative_uri(page, page_of(path) + ".html") + (f"#line-{line}" if line else "")


def link_paths(app: Sphinx, doctree: nodes.document) -> None:
    page = app.env.docname
    folders = ROOT, ROOT / SHORT_PATHS_START_AT.get(page, "minductor")
    for literal in in_prose(doctree, nodes.literal):
        if PATH.fullmatch(literal.astext()):
            paths = [folder / literal.astext() for folder in folders]
            if found := [path for path in paths if path in shown()]:
                link_to(address(page, found[0]), literal)


def redirect_links(app: Sphinx, doctree: nodes.document) -> None:
    """A link such as `../examples` is written for a clone. MyST would download it, or fail."""
    page = app.env.docname
    for kind in (addnodes.download_reference, addnodes.pending_xref):
        for link in list(doctree.findall(kind)):
            path = ((ROOT / page).parent / link["reftarget"]).resolve()
            if link["reftype"] == "myst" and path in shown():
                words = link.children[0].children
                link.replace_self(nodes.reference("", "", *words, refuri=address(page, path)))


def link_listings(app: Sphinx, doctree: nodes.document) -> None:
    for block in list(doctree.findall(nodes.literal_block)):
        heading = LISTING.match(block.astext())
        if heading and (place := find_definition(heading[1])):
            path, line = place
            words = f"{path.relative_to(ROOT).as_posix()}, line {line}"
            link = nodes.reference(text=words, refuri=address(app.env.docname, path, line))
            caption = nodes.paragraph("", "", link, classes=["listing-source"])
            block.parent.insert(block.parent.index(block) + 1, caption)


def linkcode_resolve(domain: str, info: dict[str, str]) -> str | None:
    """Where `sphinx.ext.linkcode` points the "[source]" of an entry of the API page."""
    thing = inspect.unwrap(pkgutil.resolve_name(f"{info['module']}:{info['fullname']}"))
    if not hasattr(thing, "__qualname__"):  # a constant
        return None
    place = find_definition(f"{thing.__module__}.{thing.__qualname__}")
    return address("book/api", *place) if place else None


def setup(app: Sphinx) -> None:
    app.setup_extension("sphinx.ext.linkcode")
    app.config.linkcode_resolve = linkcode_resolve
    app.connect("doctree-read", redirect_links, priority=400)  # before downloads are collected
    app.connect("doctree-read", link_paths)
    app.connect("doctree-read", link_listings)
