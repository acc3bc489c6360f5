"""Draws what ran during each call of a compiled function, as a table of dots."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt

from ..pictures import BLUE, GREY, ORANGE


def draw_calls(
    calls: Mapping[str, Sequence[str]], compile_time: Sequence[str], run_time: Sequence[str]
) -> None:
    """Draw a column for each call, and a row for each event that `calls` may hold."""
    events = [*compile_time, *run_time]
    size = 3.2 + 1.2 * len(calls), 0.9 + 0.55 * len(events)
    _, ax = plt.subplots(figsize=size, layout="constrained")
    for row, event in enumerate(events):
        if event in compile_time:
            colour, time = ORANGE, "compile time"
        else:
            colour, time = BLUE, "run time"
        columns = [column for column, seen in enumerate(calls.values()) if event in seen]
        ax.axhline(row, color=GREY, zorder=0)
        ax.scatter(columns, [row] * len(columns), s=320, color=colour, edgecolor="dimgrey")
        ax.text(len(calls) - 0.4, row, time, va="center", color="dimgrey")
    ax.set_xticks(range(len(calls)), [f"call {n}\n{name}" for n, name in enumerate(calls, 1)])
    ax.set_yticks(range(len(events)), events)
    ax.set(xlim=(-0.5, len(calls) - 0.5), ylim=(len(events) - 0.5, -0.5))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    plt.show()
