"""Draws when each buffer is alive, and how much memory that adds up to, for chapter 9."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt

from ..pictures import BLUE, ORANGE

MIB = 2**20  # bytes


def draw_lifetimes(
    tasks: Sequence[str], lifetimes: Mapping[str, tuple[int, int]], sizes: Mapping[str, int]
) -> None:
    """Draw a bar for each buffer from its first task to its last, over the bytes that are alive."""
    _, (bars, totals) = plt.subplots(
        2,
        figsize=(1.5 + 0.95 * len(tasks), 2 + 0.28 * len(lifetimes)),
        height_ratios=[0.28 * len(lifetimes), 1],
        sharex=True,
        layout="constrained",
    )
    for name, (first, last) in lifetimes.items():
        bars.barh(name, last - first + 0.8, left=first - 0.4, color=BLUE)
    bars.invert_yaxis()
    bars.grid(axis="x", linestyle=":")
    alive = []
    for step in range(len(tasks)):
        names = [name for name, (first, last) in lifetimes.items() if first <= step <= last]
        alive.append(sum(sizes[name] for name in names))
    columns = totals.bar(range(len(tasks)), [size / MIB for size in alive], color=ORANGE)
    totals.bar_label(columns, fmt="%.3g")
    totals.set(ylabel="MiB alive", yticks=[], xlim=(-0.6, len(tasks) - 0.4))
    totals.margins(y=0.3)
    totals.set_xticks(range(len(tasks)), [f"{step}\n{task}" for step, task in enumerate(tasks)])
    for ax in (bars, totals):
        ax.spines[["top", "right"]].set_visible(False)
    plt.show()
