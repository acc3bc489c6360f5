"""Finds the parts of a page that may be made into links, for the extensions that add some."""

from collections.abc import Iterator

from docutils import nodes
from sphinx import addnodes

# A link cannot hold another, and one in a heading would be copied into the table of contents.
NOT_PROSE = (
    nodes.reference,
    addnodes.pending_xref,
    addnodes.desc_signature,
    nodes.title,
    nodes.thead,
    nodes.literal,
    nodes.literal_block,
    nodes.math,
    nodes.raw,
    nodes.comment,
)


def ancestors(node: nodes.Node) -> Iterator[nodes.Element]:
    while (node := node.parent) is not None:
        yield node


def in_prose(doctree: nodes.document, kind: type[nodes.Node]) -> list[nodes.Node]:
    """The nodes of one kind that are part of the running text or of a table."""
    return [
        node
        for node in doctree.findall(kind)
        if not any(isinstance(outer, NOT_PROSE) for outer in ancestors(node))
    ]


def link_to(address: str, node: nodes.Element) -> None:
    node.parent.replace(node, nodes.reference("", "", node.deepcopy(), refuri=address))
