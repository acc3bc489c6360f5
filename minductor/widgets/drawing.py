"""Finds places on the page for the boxes and edges of a diagram, which JavaScript then draws.

The work is done by Graphviz, a library that lays out graphs so that edges point down the page and
seldom cross. Inductor also draws its graphs with it, in `debug.py`.
"""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import pygraphviz

POINTS_PER_INCH = 72  # Graphviz takes inches and gives points. A point becomes a pixel.
MAX_BOXES = 1500  # Graphviz would take minutes, and nobody could read the result

# In pixels, for the fonts that the style sheet gives a box.
TITLE_CHARACTER_WIDTH = 7.3
DETAIL_CHARACTER_WIDTH = 6.1
BOX_PADDING = 20
ONE_LINE_HEIGHT = 20
TWO_LINE_HEIGHT = 38
GROUP_MARGIN = 8

GAPS = {"ranksep": 0.3, "nodesep": 0.3}  # in inches, between rows and between neighbours
EFFORT = {"nslimit": 8, "mclimit": 0.5}  # less than Graphviz would spend on a large graph
ARROW_SCALE = 0.6
SPINE_WEIGHT = 10  # Graphviz keeps a heavier edge straighter; the usual weight is 1


class Box(NamedTuple):
    title: str
    detail: str
    group: int | None  # boxes of one group are kept together

    @property
    def size(self) -> tuple[float, float]:
        title_width = TITLE_CHARACTER_WIDTH * len(self.title)
        detail_width = DETAIL_CHARACTER_WIDTH * len(self.detail)
        height = TWO_LINE_HEIGHT if self.detail else ONE_LINE_HEIGHT
        return max(title_width, detail_width) + BOX_PADDING, height


def lay_out(boxes: Sequence[Box], edges: Sequence[tuple[int, int]]) -> dict[str, Any] | None:
    """Place the boxes, and a curve for each edge, which joins two boxes by their positions.

    Each box becomes `[x, y, width, height]`, with x and y at its centre. The result is None if
    there are no boxes, or too many.
    """
    if not 0 < len(boxes) <= MAX_BOXES:
        return None
    graph = _as_graphviz(boxes, edges)
    graph.layout("dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))  # its bounding box

    def point(text: str) -> list[int]:
        """Read "x,y", or the "e,x,y" of an arrow's tip. Graphviz's y goes up, and a page's down."""
        x, y = map(float, text.split(",")[-2:])
        return [round(x), round(height - y)]

    places = []
    for position, box in enumerate(boxes):
        x, y = point(graph.get_node(position).attr["pos"])
        places.append([x, y, *box.size])
    curves = []  # the control points of a chain of Bézier curves, and then the tip of its arrow
    for start, end in edges:
        tip, *controls = graph.get_edge(start, end).attr["pos"].split()
        curves.append([point(text) for text in (*controls, tip)])
    return {"size": [width, height], "boxes": places, "curves": curves}


def _as_graphviz(boxes: Sequence[Box], edges: Sequence[tuple[int, int]]) -> pygraphviz.AGraph:
    """Graphviz is given only numbers, so that nothing in a name can mean something to it."""
    graph = pygraphviz.AGraph(directed=True, **GAPS, **EFFORT)
    groups = collections.defaultdict(list)
    for position, box in enumerate(boxes):
        width, height = (length / POINTS_PER_INCH for length in box.size)
        graph.add_node(position, label="", shape="box", fixedsize=True, width=width, height=height)
        groups[box.group].append(position)
    for group, members in groups.items():
        if group is not None and len(members) > 1:
            graph.add_subgraph(members, name=f"cluster{group}", margin=GROUP_MARGIN)
    for start, end in edges:
        weight = SPINE_WEIGHT if end == start + 1 else 1  # consecutive boxes make a straight spine
        graph.add_edge(start, end, arrowsize=ARROW_SCALE, weight=weight)
    return graph
