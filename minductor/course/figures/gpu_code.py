"""Draws how a GPU kernel shares out the elements of a tensor, for chapter 8.

Each *program*, or running copy of the kernel, takes one block. Blocks are all of one size, so a
*mask* leaves out the places that hang over the tensor's edge.
"""

import math

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from ..pictures import BLUE, GREEN, ORANGE

COLOURS = (BLUE, ORANGE, GREEN)


def draw_blocks(size: tuple[int, int], block: tuple[int, int]) -> None:
    """Draw a tensor of `size`, cut into blocks. Each element shows the program that takes it."""
    rows, columns = size
    height, width = block
    down, across = math.ceil(rows / height), math.ceil(columns / width)
    _, ax = plt.subplots(
        figsize=(0.4 + 0.36 * across * width, 0.7 + 0.36 * down * height), layout="constrained"
    )
    for program in range(down * across):
        block_row, block_column = divmod(program, across)
        top, left = block_row * height, block_column * width
        for row in range(top, top + height):
            for column in range(left, left + width):
                if row < rows and column < columns:
                    _draw_square(ax, row, column, COLOURS[program % len(COLOURS)])
                    ax.text(column + 0.5, row + 0.5, str(program), ha="center", va="center")
                else:
                    _draw_square(ax, row, column, "white", hatch="////")
        ax.add_patch(
            Rectangle((left, top), width, height, fill=False, lw=2, clip_on=False, zorder=3)
        )
    ax.set(xlim=(0, across * width), ylim=(down * height, 0), aspect="equal")
    ax.set_title("the program for each element; hatched places are masked", fontsize=10)
    ax.set_axis_off()
    plt.show()


def _draw_square(ax: Axes, row: int, column: int, colour: str, hatch: str | None = None) -> None:
    square = Rectangle((column, row), 1, 1, facecolor=colour, edgecolor="darkgrey", hatch=hatch)
    ax.add_patch(square)
