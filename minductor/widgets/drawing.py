"""Boxes and edges in; their places on the page out. Graphviz finds them, and JavaScript draws."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import pygraphviz

POINTS = 72  # to the inch; a point becomes a pixel
MAX_BOXES = 1500  # Graphviz would take minutes, and nobody could read the result


class Box(NamedTuple):
    title: str
    detail: str
    group: int | None  # boxes of one group are kept together

    @property
    def size(self) -> tuple[float, float]:
        width = max(7.3 * len(self.title), 6.1 * len(self.detail)) + 20
        return width, 38 if self.detail else 20


def lay_out(boxes: Sequence[Box], edges: Sequence[tuple[int, int]]) -> dict[str, Any] | None:
    """Graphviz is given only numbers, so that nothing in a name can mean something to it."""
    if not 0 < len(boxes) <= MAX_BOXES:
        return None
    graph = pygraphviz.AGraph(directed=True, ranksep=0.3, nodesep=0.3, nslimit=8, mclimit=0.5)
    groups = collections.defaultdict(list)
    for k, box in enumerate(boxes):
        width, height = (length / POINTS for length in box.size)
        graph.add_node(k, label="", shape="box", fixedsize=True, width=width, height=height)
        groups[box.group].append(k)
    for group, members in groups.items():
        if group is not None and len(members) > 1:
            graph.add_subgraph(members, name=f"cluster{group}", margin=8)
    for a, b in edges:
        graph.add_edge(a, b, arrowsize=0.6, weight=10 if b == a + 1 else 1)  # a straight spine
    graph.layout("dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> list[int]:
        x, y = map(float, text.split(",")[-2:])
        return [round(x), round(height - y)]

    def curve(a: int, b: int) -> list[list[int]]:
        """The control points of a chain of Bézier curves, and then the tip of its arrow."""
        tip, *controls = graph.get_edge(a, b).attr["pos"].split()
        return [*map(point, controls), point(tip)]

    return {
        "size": [width, height],
        "boxes": [
            [*point(graph.get_node(k).attr["pos"]), *box.size] for k, box in enumerate(boxes)
        ],
        "curves": [curve(a, b) for a, b in edges],
    }
