"""The pictures that several chapters draw: bars, grids of numbers and small graphs."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np

BLUE, ORANGE, GREEN, GREY = "#a6cee3", "#fdbf6f", "#b2df8a", "#dddddd"

Node = TypeVar("Node", bound=Hashable)


def draw_bars(panels: Mapping[str, Mapping[str, float]]) -> None:
    """A bar chart for each title, side by side. All have the same names, in the same order."""
    size = 2 + 3 * len(panels), 0.9 + 0.4 * max(map(len, panels.values()))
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
    """A matrix of counting numbers for each title. A number has the same colour in all of them."""
    grids = [np.atleast_2d(np.asarray(grid)) for grid in panels.values()]
    widths = [grid.shape[1] for grid in grids]
    size = 0.5 * (sum(widths) + len(grids)), 0.8 + 0.5 * max(len(grid) for grid in grids)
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
    """An arrow to each node from each of its `sources`, which must be listed before it."""
    depths: dict[Node, int] = {}
    for node, earlier in sources.items():
        depths[node] = 1 + max((depths[source] for source in earlier), default=-1)
    columns = collections.defaultdict(list)
    for node, earlier in sources.items():
        if not earlier:  # it goes just before its first user, so that its arrow is short
            users = (user for user in sources if node in sources[user])
            depths[node] = min((depths[user] for user in users), default=1) - 1
        columns[depths[node]].append(node)
    height = max(map(len, columns.values()))
    _, ax = plt.subplots(figsize=(1.6 * len(columns), 1 + 0.7 * height), layout="constrained")
    boxes = {}
    for depth, column in columns.items():
        for row, node in enumerate(column):
            style = {"boxstyle": "round,pad=0.4", "facecolor": colours[node], "edgecolor": "grey"}
            y = (len(column) - 1) / 2 - row
            boxes[node] = ax.text(depth, y, labels[node], ha="center", va="center", bbox=style)
    for node, earlier in sources.items():
        for source in earlier:
            bend = 0 if depths[node] - depths[source] == 1 else -0.3  # round the nodes between
            arrow = {
                "arrowstyle": "-|>",
                "color": "dimgrey",
                "connectionstyle": f"arc3,rad={bend}",
                "patchA": boxes[source].get_bbox_patch(),
                "patchB": boxes[node].get_bbox_patch(),
            }
            ax.annotate(
                "", boxes[node].get_position(), boxes[source].get_position(), arrowprops=arrow
            )
    ax.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-height / 2, height / 2 + 0.5))
    ax.set_axis_off()
    plt.show()
