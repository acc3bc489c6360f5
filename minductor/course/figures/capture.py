"""Draws which compiled variant of a function ran each of a series of calls.

Dynamo compiles a function once for each kind of input that it meets. Each result is a *variant*.
"""

from collections.abc import Sequence

import matplotlib.pyplot as plt

from ..pictures import BLUE, GREY, ORANGE


def draw_calls(title: str, labels: Sequence[object], variants: Sequence[int | None]) -> None:
    """Draw a column for each call and a row for each variant. `None` means that none ran it."""
    rows = list(dict.fromkeys(variants))
    calls: dict[tuple[str, str, str], list[int]] = {}  # for each name, colour and marker
    for call, variant in enumerate(variants):
        if variant is None:
            style = "not compiled", GREY, "X"
        elif variant in variants[:call]:
            style = "reused", BLUE, "o"
        else:
            style = "compiled now", ORANGE, "s"
        calls.setdefault(style, []).append(call)

    figure, ax = plt.subplots(figsize=(7.5, 1.2 + 0.3 * len(rows)), layout="constrained")
    for (name, colour, marker), columns in calls.items():
        heights = [rows.index(variants[call]) for call in columns]
        ax.scatter(
            columns, heights, s=150, c=colour, marker=marker, edgecolors="dimgrey", label=name
        )
    ax.set_xticks(range(len(labels)), map(str, labels))
    ax.set_yticks(range(len(rows)), ["eager" if v is None else f"variant {v}" for v in rows])
    ax.set(xlabel=f"{title}, call by call", ylim=(len(rows) - 0.4, -0.6), axisbelow=True)
    ax.grid(axis="y", color=GREY)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(left=False)
    figure.legend(loc="outside upper center", ncols=len(calls), frameon=False)
    plt.show()
