"""Draws the pictures that several chapters use: bars, grids of numbers and small graphs."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text

BLUE, ORANGE, GREEN, GREY = "#a6cee3", "#fdbf6f", "#b2df8a", "#dddddd"

Node = TypeVar("Node", bound=Hashable)


def draw_bars(panels: Mapping[str, Mapping[str, float]]) -> None:
    """Draw a bar chart for each title, side by side. All must have the same names, in order."""
    most_bars = max(len(values) for values in panels.values())
    size = 2 + 3 * len(panels), 0.9 + 0.4 * most_bars
    _, axes = plt.subplots(
        1, len(panels), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    for ax, (title, values) in zip(axes[0], panels.items(), strict=True):
        bars = ax.barh(list(values), list(values.values()), color=BLUE)
        ax.bar_label(bars, fmt="%.3g", padding=3)
        ax.set(title=title, xticks=[])
        ax.margins(x=0.15)
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0, 0].invert_yaxis()
    plt.show()


def draw_grids(panels: Mapping[str, Any]) -> None:
    """Draw a matrix of counting numbers for each title. A number has one colour in all of them."""
    grids = [np.atleast_2d(np.asarray(grid)) for grid in panels.values()]
    widths = [grid.shape[1] for grid in grids]
    most_rows = max(len(grid) for grid in grids)
    size = 0.5 * (sum(widths) + len(grids)), 0.8 + 0.5 * most_rows
    _, axes = plt.subplots(
        1, len(grids), figsize=size, width_ratios=widths, squeeze=False, layout="constrained"
    )
    darkest = 1.7 * max(grid.max() for grid in grids)  # never reached, so black text stays legible
    for ax, title, grid in zip(axes[0], panels, grids, strict=True):
        ax.imshow(grid, cmap="YlGnBu", vmin=0, vmax=darkest)
        for (row, column), number in np.ndenumerate(grid):
            ax.text(column, row, str(number), ha="center", va="center")
        ax.set(xticks=[], yticks=[], anchor="N")
        ax.set_title(title, fontsize=10)
    plt.show()


def draw_graph(
    sources: Mapping[Node, Sequence[Node]], labels: Mapping[Node, str], colours: Mapping[Node, str]
) -> None:
    """Draw an arrow to each node from each of its `sources`, which must be listed before it."""
    depths = _depths(sources)
    columns = collections.defaultdict(list)
    for node, depth in depths.items():
        columns[depth].append(node)
    height = max(len(column) for column in columns.values())
    _, ax = plt.subplots(figsize=(1.6 * len(columns), 1 + 0.7 * height), layout="constrained")
    boxes = {}
    for depth, column in columns.items():
        top = (len(column) - 1) / 2  # so that every column is centred on 0
        for row, node in enumerate(column):
            boxes[node] = draw_box(ax, depth, top - row, labels[node], colours[node])
    for node, earlier in sources.items():
        for source in earlier:
            bend = 0 if depths[node] - depths[source] == 1 else -0.3  # round the nodes between
            draw_arrow(ax, boxes[source], boxes[node], connectionstyle=f"arc3,rad={bend}")
    ax.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-height / 2, height / 2 + 0.5))
    ax.set_axis_off()
    plt.show()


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


def draw_box(ax: Axes, x: float, y: float, label: str, colour: str) -> Text:
    style = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": "grey"}
    return ax.text(x, y, label, ha="center", va="center", bbox=style)


def draw_arrow(ax: Axes, start: Text, end: Text, **style: Any) -> None:
    """Draw an arrow from the edge of one box to the edge of another."""
    arrow = {
        "arrowstyle": "-|>",
        "color": "dimgrey",
        "patchA": start.get_bbox_patch(),
        "patchB": end.get_bbox_patch(),
        **style,
    }
    ax.annotate("", end.get_position(), start.get_position(), arrowprops=arrow)
