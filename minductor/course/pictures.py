"""Draws the pictures that several chapters use: bars, grids of numbers and small graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from .graph_layout import PADDING, Node, arc, centre, clear_bend, place_nodes

BLUE, ORANGE, GREEN, GREY = "#a6cee3", "#fdbf6f", "#b2df8a", "#dddddd"

SQUARE, GRID_GAP = 0.36, 0.3  # in inches: the side of a grid's square, and between two grids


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
    size = SQUARE * sum(widths) + GRID_GAP * len(grids), 0.6 + SQUARE * most_rows
    layout = ConstrainedLayoutEngine(w_pad=GRID_GAP / 2)
    _, axes = plt.subplots(
        1, len(grids), figsize=size, width_ratios=widths, squeeze=False, layout=layout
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
    places = place_nodes(sources, labels)
    bends, curves = {}, []
    for node, earlier in sources.items():
        for source in earlier:
            others = [place for other, place in places.items() if other not in (source, node)]
            bends[source, node] = clear_bend(places[source], places[node], others)
            curves.append(arc(places[source], places[node], bends[source, node]))

    extents = [Bbox([curve.min(axis=0), curve.max(axis=0)]) for curve in curves]
    whole = Bbox.union([*places.values(), *extents]).padded(PADDING)
    figure = plt.figure(figsize=(whole.width, whole.height))
    ax = figure.add_axes((0, 0, 1, 1), xlim=(whole.x0, whole.x1), ylim=(whole.y0, whole.y1))
    ax.set_axis_off()
    boxes = {}
    for node, place in places.items():
        x, y = centre(place)
        boxes[node] = draw_box(ax, x, y, labels[node], colours[node])
    for (source, node), bend in bends.items():
        draw_arrow(ax, boxes[source], boxes[node], connectionstyle=f"arc3,rad={bend}")
    plt.show()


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
