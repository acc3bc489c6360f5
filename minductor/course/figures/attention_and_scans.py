"""Draws the pictures of chapter 15: cuts through the scores, a mask, and a scan's rounds."""

from collections.abc import Callable

import matplotlib.pyplot as plt
import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle

from ..pictures import BLUE, GREEN, GREY, ORANGE, draw_box

# The sides of the drawn matrices, in cells.
TOKENS, WIDTH, GAP = 12, 3, 1
QUERIES, KEYS = slice(3, 6), slice(4, 8)  # the blocks that are lit
EVERY_TOKEN, WHOLE_WIDTH = slice(0, TOKENS), slice(0, WIDTH)


def draw_cuts(cut_keys: bool) -> None:
    """Draw what one step of a fused attention uses. It has a block of queries, and of keys or all.

    Each matrix lines up with the scores: the queries and the result by row, and the keys and the
    values by column.
    """
    keys = KEYS if cut_keys else EVERY_TOKEN
    far = TOKENS + GAP  # where a matrix starts that is to the right of the scores, or below them
    near = -WIDTH - GAP
    _, ax = plt.subplots(figsize=(5.6, 4.4), layout="constrained")
    _draw_matrix(ax, (near, 0), (TOKENS, WIDTH), QUERIES, WHOLE_WIDTH, BLUE)
    _draw_matrix(ax, (0, near), (WIDTH, TOKENS), WHOLE_WIDTH, keys, BLUE)
    _draw_matrix(ax, (0, far), (WIDTH, TOKENS), WHOLE_WIDTH, keys, BLUE)
    _draw_matrix(ax, (far, 0), (TOKENS, WIDTH), QUERIES, WHOLE_WIDTH, GREEN)
    _draw_matrix(ax, (0, 0), (TOKENS, TOKENS), QUERIES, keys, ORANGE, is_stored=False)
    ax.text(near + WIDTH / 2, -0.3, "q", ha="center", va="bottom")
    ax.text(far + WIDTH / 2, -0.3, "result", ha="center", va="bottom")
    ax.text(-0.3, near + WIDTH / 2, "k.mT", ha="right", va="center")
    ax.text(-0.3, far + WIDTH / 2, "v.mT", ha="right", va="center")
    ax.text(TOKENS / 2, TOKENS - 1.5, "scores\n(never all stored)", ha="center", va="center")

    arrow = {"arrowstyle": "-|>", "color": "black"}
    middle = (keys.start + keys.stop) / 2
    if cut_keys:
        row = (QUERIES.start + QUERIES.stop) / 2
        ax.annotate("", (keys.stop + 3, row), (keys.stop, row), arrowprops=arrow)
    else:
        ax.annotate("", (middle, QUERIES.stop + 2.5), (middle, QUERIES.stop), arrowprops=arrow)
    ax.set_title("one step reads blue, holds orange and works on green", fontsize=10)
    ax.set(xlim=(near - 0.2, far + WIDTH + 0.2), ylim=(far + WIDTH + 0.2, near - 0.2))
    ax.set_aspect("equal")
    ax.set_axis_off()
    plt.show()


def _draw_matrix(
    ax: Axes,
    corner: tuple[int, int],
    size: tuple[int, int],
    rows: slice,
    columns: slice,
    colour: str,
    is_stored: bool = True,
) -> None:
    """Draw a matrix of `size` rows and columns from its top left `corner`, with one block lit."""
    (left, top), (height, width) = corner, size
    background, line = (GREY, "solid") if is_stored else ("white", "dashed")
    ax.add_patch(Rectangle(corner, width, height, facecolor=background, edgecolor="grey", ls=line))
    start = left + columns.start, top + rows.start
    sides = columns.stop - columns.start, rows.stop - rows.start
    ax.add_patch(Rectangle(start, *sides, facecolor=colour, edgecolor="black"))


def draw_mask(mask_mod: Callable[..., torch.Tensor], tokens: int, block: int) -> None:
    """Draw the scores that a `mask_mod` allows, and hatch each block in which it allows none."""
    positions = torch.arange(tokens)
    allowed = mask_mod(0, 0, positions[:, None], positions).expand(tokens, tokens)
    _, ax = plt.subplots(figsize=(4.4, 3.6), layout="constrained")
    colours = ListedColormap(["white", ORANGE])
    ax.pcolormesh(allowed.numpy(), cmap=colours, vmin=0, vmax=1, edgecolors=GREY, linewidth=0.5)
    for top in range(0, tokens, block):
        for left in range(0, tokens, block):
            is_used = allowed[top : top + block, left : left + block].any()
            hatch = None if is_used else "///"
            ax.add_patch(Rectangle((left, top), block, block, fill=False, hatch=hatch, lw=1.5))
    ticks = range(0, tokens + 1, block)
    ax.set(xlabel="key j", ylabel="query i", xticks=ticks, yticks=ticks, aspect="equal")
    ax.set(xlim=(0, tokens), ylim=(tokens, 0))
    ax.set_title("orange is seen; a hatched block is wholly hidden", fontsize=10)
    plt.show()


def draw_rounds(terms: int) -> None:
    """Draw a scan by doubling. Each box shows the run of terms that its state stands for."""
    rounds = (terms - 1).bit_length()
    _, ax = plt.subplots(figsize=(1.2 + 0.8 * terms, 0.95 * (rounds + 1)), layout="constrained")
    for t in range(terms):
        draw_box(ax, t, 0, str(t), BLUE if t else GREEN)
    ax.text(-0.7, 0, "steps", ha="right", va="center")
    for number in range(1, rounds + 1):
        distance = 2 ** (number - 1)
        ax.text(-0.7, number, f"distance {distance}", ha="right", va="center")
        for t in range(terms):
            first = max(t - 2 * distance + 1, 0)
            label = f"{first} to {t}" if t else "0"
            draw_box(ax, t, number, label, BLUE if first else GREEN)
            _draw_arrow_into_row(ax, number, t, t)
            if t >= distance:  # a little to the left, so that the two heads are apart
                _draw_arrow_into_row(ax, number, t - distance, t - 0.15)
    ax.set(xlim=(-2, terms - 0.5), ylim=(rounds + 0.4, -0.4))
    ax.set_title("the steps that each state covers; green is finished", fontsize=10)
    ax.set_axis_off()
    plt.show()


def _draw_arrow_into_row(ax: Axes, row: int, start: float, end: float) -> None:
    """Draw an arrow from the row above. It keeps to the gap between them, so it crosses no box."""
    arrow = {"arrowstyle": "-|>", "color": "dimgrey", "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", (end, row - 0.2), (start, row - 0.83), arrowprops=arrow)
