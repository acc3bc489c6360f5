"""Lines of printed code, each tagged with the FX nodes that it came from.

Every printer returns these in place of plain strings. Joined, they are the text of a stage. Their
tags let the explorer light up the line of Python behind any one of them, without reading the text.
Inductor collects plain lines in an `IndentedBuffer`.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..records import Origin

INDENT = "    "

Nodes = frozenset[str]  # the names of nodes of the simplified FX graph


class Line(NamedTuple):
    """One line of code. For a node named `sin`:

    for i in range(4):          within={"sin"}
        y[i] = sin(x[i])        nodes={"sin"}
    """

    text: str
    nodes: Nodes = frozenset()  # it does the work of these
    within: Nodes = frozenset()  # it only surrounds, prepares or launches the work of these
    declares: str = ""  # the name of the buffer that it introduces, if any


BLANK = Line("")


def nodes_of(origins: Iterable[Origin]) -> Nodes:
    return frozenset(origin.node for origin in origins)


def untagged(text: str) -> list[Line]:
    return [Line(one) for one in text.split("\n")]


def text_of(lines: Iterable[Line]) -> str:
    return "\n".join(line.text for line in lines)


def indent(lines: Iterable[Line]) -> list[Line]:
    return [line._replace(text=INDENT + line.text) for line in lines]


def block(header: str, body: Sequence[Line]) -> list[Line]:
    """A `for` or an `if`, and the lines under it. The header surrounds all their work."""
    inside: set[str] = set()
    for line in body:
        inside |= line.nodes
    return [Line(header, within=frozenset(inside)), *indent(body)]


def belonging_to(origins: Iterable[Origin], lines: Iterable[Line]) -> list[Line]:
    """The lines of one loop nest or kernel. Those that have no tag yet serve the whole of it."""
    whole = nodes_of(origins)
    tagged = []
    for line in lines:
        # Equal values are one object, so a value may name a node of another kernel that needed it.
        nodes, within = line.nodes & whole, line.within & whole
        if not nodes and not within:
            within = whole
        tagged.append(Line(line.text, nodes, within, line.declares))
    return tagged


def paragraphs(groups: Iterable[Sequence[Line]], gap: int = 1) -> list[Line]:
    """The groups that are not empty, with `gap` blank lines between them."""
    lines: list[Line] = []
    for group in groups:
        if lines and group:
            lines += [BLANK for _ in range(gap)]
        lines += group
    return lines
