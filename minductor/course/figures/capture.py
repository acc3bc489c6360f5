"""A series of calls in, a chart of which compiled variant ran each one out."""

from collections.abc import Sequence

import matplotlib.pyplot as plt

from ..pictures import BLUE, GREY, ORANGE


def draw_calls(title: str, labels: Sequence[object], variants: Sequence[int | None]) -> None:
    """A column for each call and a row for each variant. `None` is a call that ran in eager."""
    rows = list(dict.fromkeys(variants))
    calls: dict[tuple[str, str, str], list[int]] = {}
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
        ax.scatter(columns, heights, 150, colour, marker=marker, edgecolors="dimgrey", label=name)
    ax.set_xticks(range(len(labels)), map(str, labels))
    ax.set_yticks(range(len(rows)), ["eager" if v is None else f"variant {v}" for v in rows])
    ax.set(xlabel=f"{title}, call by call", ylim=(len(rows) - 0.4, -0.6), axisbelow=True)
    ax.grid(axis="y", color=GREY)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(left=False)
    figure.legend(loc="outside upper center", ncols=len(calls), frameon=False)
    plt.show()
