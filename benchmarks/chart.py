"""Benchmark results as a chart."""

import statistics

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

FASTER, SLOWER = "#2b7bba", "#d9822b"


def draw(results):
    """One panel for each part, in two columns of about equal height."""
    heights = {
        part: 3 + (9 if part in ("sweep", "ablation") else len(r)) for part, r in results.items()
    }
    columns = [[], []]
    for part in results:
        min(columns, key=lambda parts: sum(map(heights.get, parts))).append(part)
    tallest = max(sum(map(heights.get, parts)) for parts in columns)
    figure = Figure(figsize=(11, 0.19 * tallest + 1), layout="constrained")
    for side, parts in zip(figure.subfigures(1, 2), columns, strict=True):
        if parts:
            panels = side.subplots(
                len(parts), squeeze=False, height_ratios=[*map(heights.get, parts)]
            )
            for axes, part in zip(panels[:, 0], parts, strict=True):
                {"sweep": _sweep, "ablation": _ablation}.get(part, _speedups)(
                    axes, part, results[part]
                )
                axes.spines[["top", "right"]].set_visible(False)
                axes.tick_params(labelsize=8)
    return figure


def _bars(axes, title, ratios):
    """Bars that grow left or right from 1, on a scale where half and double are equally long."""
    colours = [FASTER if ratio >= 1 else SLOWER for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], padding=2, fontsize=7)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(0.5, min(ratios.values()) / 1.3), max(8, max(ratios.values()) * 1.3))
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g×"))  # noqa: RUF001
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title(title, fontsize=10, loc="left")


def _speedups(axes, part, rows):
    ratios = {name: row["vs inductor"] for name, row in rows.items()}
    _bars(axes, f"{part}: Inductor's time over minductor's", ratios)


def _ablation(axes, part, rows):
    names = next(iter(rows.values()))
    means = {n: statistics.geometric_mean(row[n] for row in rows.values()) for n in names}
    _bars(axes, "kernel: slowdown with one thing switched off", means)


def _sweep(axes, part, rows):
    curves = {}
    for label, row in rows.items():
        name, elements = label.split()
        for other in ("inductor", "eager"):
            curves.setdefault(f"{name} vs {other}", {})[int(elements)] = row[f"vs {other}"]
    for label, curve in curves.items():
        axes.loglog(
            *zip(*curve.items(), strict=True), "o--" if "eager" in label else "o-", label=label
        )
    axes.axhline(1, color="black", linewidth=0.8)
    axes.yaxis.set_major_locator(LogLocator(2))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g×"))  # noqa: RUF001
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(fontsize=7, frameon=False)
    axes.set_xlabel("elements", fontsize=8)
    axes.set_title("sweep: the other's time over minductor's", fontsize=10, loc="left")
