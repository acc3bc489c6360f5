"""Decides where a small graph's nodes are drawn, and how each arrow bends to miss them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from matplotlib.transforms import Bbox

Node = TypeVar("Node", bound=Hashable)

# All lengths are in inches.
LETTER, LINE = 0.085, 0.17  # about the width of a letter in a label, and the height of a line
PADDING = 0.12  # round a label, for its box and a little space that arrows keep out of
COLUMN_GAP, ROW = 0.35, 0.7  # the space between a graph's columns, and the height of a row
BENDS = (0, -0.3, 0.3, -0.5, 0.5, -0.7, 0.7)  # of an arrow, gentlest first; negative is upwards


def place_nodes(
    sources: Mapping[Node, Sequence[Node]], labels: Mapping[Node, str]
) -> dict[Node, Bbox]:
    """Give each node a rectangle. A column is as wide as its longest label needs."""
    depths = _depths(sources)
    places = {}
    left = 0.0
    for depth in sorted(set(depths.values())):
        column = [node for node in depths if depths[node] == depth]
        column_width = max(_size(labels[node])[0] for node in column)
        top = (len(column) - 1) / 2  # so that every column is centred on 0
        for row, node in enumerate(column):
            x, y = left + column_width / 2, ROW * (top - row)
            width, height = _size(labels[node])
            places[node] = Bbox.from_bounds(x - width / 2, y - height / 2, width, height)
        left += column_width + COLUMN_GAP
    return places


def _depths(sources: Mapping[Node, Sequence[Node]]) -> dict[Node, int]:
    """Choose a column for each node, one to the right of the furthest of its sources."""
    depths: dict[Node, int] = {}
    for node, earlier in sources.items():
        depths[node] = 1 + max((depths[source] for source in earlier), default=-1)
    for node, earlier in sources.items():
        if not earlier:  # it goes just before its first user, so that its arrow is short
            users = [user for user in sources if node in sources[user]]
            depths[node] = min((depths[user] for user in users), default=1) - 1
    return depths


def _size(label: str) -> tuple[float, float]:
    lines = label.split("\n")
    letters = max(len(line) for line in lines)
    return LETTER * letters + 2 * PADDING, LINE * len(lines) + 2 * PADDING


def centre(place: Bbox) -> np.ndarray:
    return place.get_points().mean(axis=0)


def clear_bend(start: Bbox, end: Bbox, others: Sequence[Bbox]) -> float:
    """Find the gentlest bend with which an arrow goes through the fewest other nodes."""

    def nodes_hit(bend: float) -> int:
        curve = arc(start, end, bend)
        return sum(other.count_contains(curve) > 0 for other in others)

    return min(BENDS, key=nodes_hit)


def arc(start: Bbox, end: Bbox, bend: float) -> np.ndarray:
    """List points along the arc that Matplotlib draws for this bend, which is a parabola."""
    first, last = centre(start), centre(end)
    across, up = last - first
    sideways = np.array([up, -across])
    t = np.linspace(0, 1, 100)[:, None]
    return first + t * (last - first) + 2 * t * (1 - t) * bend * sideways
