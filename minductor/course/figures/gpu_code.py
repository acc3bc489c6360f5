"""Chapter 8's picture: which program takes which elements, and what its mask leaves out."""

import math

import matplotlib.pyplot as plt
from matplotlib.patches import Rectangle

from ..pictures import BLUE, GREEN, ORANGE

COLOURS = (BLUE, ORANGE, GREEN)


def draw_blocks(size: tuple[int, int], block: tuple[int, int]) -> None:
    """A tensor of `size`, cut into blocks. Each element shows the program that takes it."""
    (rows, columns), (height, width) = size, block
    down, across = math.ceil(rows / height), math.ceil(columns / width)
    _, ax = plt.subplots(
        figsize=(0.4 + 0.36 * across * width, 0.7 + 0.36 * down * height), layout="constrained"
    )
    for program in range(down * across):
        top, left = program // across * height, program % across * width
        for row in range(top, top + height):
            for column in range(left, left + width):
                exists = row < rows and column < columns
                colour = COLOURS[program % len(COLOURS)] if exists else "white"
                hatch = None if exists else "////"
                ax.add_patch(Rectangle((column, row), 1, 1, fc=colour, ec="darkgrey", hatch=hatch))
                if exists:
                    ax.text(column + 0.5, row + 0.5, str(program), ha="center", va="center")
        ax.add_patch(
            Rectangle((left, top), width, height, fill=False, lw=2, clip_on=False, zorder=3)
        )
    ax.set(xlim=(0, across * width), ylim=(down * height, 0), aspect="equal")
    ax.set_title("the program for each element; hatched places are masked", fontsize=10)
    ax.set_axis_off()
    plt.show()
