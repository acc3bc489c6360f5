"""Chapter 9's picture: when each buffer is alive, and how much memory that adds up to."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt

from ..pictures import BLUE, ORANGE


def draw_lifetimes(
    tasks: Sequence[str], lifetimes: Mapping[str, tuple[int, int]], sizes: Mapping[str, int]
) -> None:
    """A bar for each buffer from its first task to its last, over the bytes that are alive."""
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
    alive = [
        sum(sizes[name] for name, (first, last) in lifetimes.items() if first <= step <= last)
        for step in range(len(tasks))
    ]
    columns = totals.bar(range(len(tasks)), [size / 2**20 for size in alive], color=ORANGE)
    totals.bar_label(columns, fmt="%.3g")
    totals.set(ylabel="MiB alive", yticks=[])
    totals.margins(y=0.3)
    totals.set_xticks(range(len(tasks)), [f"{step}\n{task}" for step, task in enumerate(tasks)])
    for ax in (bars, totals):
        ax.spines[["top", "right"]].set_visible(False)
    plt.show()
