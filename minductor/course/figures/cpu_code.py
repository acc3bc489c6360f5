"""Makes chapter 7's displays: a digest of assembly, errors of approximation and a roofline."""

import collections
import re
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

LABEL = re.compile(r"^(\.?LBB\w+):.*\n", re.M)  # a place to jump to, such as `.LBB0_4:`

FLOAT32_PRECISION = 2.0**-23  # the gap between 1 and the next float32
SMALLEST_ERROR = 1e-10  # a logarithmic axis has no place for 0
BILLION = 1e9


def main_loop(assembly: str) -> str:
    """Summarise the longest innermost loop: each kind of instruction, its count and first use."""
    loops = _innermost_loops(assembly)
    if not loops:
        return "There is no loop without branches in this assembly."
    kinds = collections.defaultdict(list)
    for line in max(loops, key=len):
        if line.strip():
            opcode, *operands = line.split()
            kinds[opcode].append(" ".join(operands))
    return "\n".join(f"{len(uses):3} of  {opcode:9} {uses[0]}" for opcode, uses in kinds.items())


def _innermost_loops(assembly: str) -> list[list[str]]:
    """Find the lines between each label and a jump back to it, if no other label intervenes."""
    parts = LABEL.split(assembly)  # what comes first, then a label, its block, a label, and so on
    labels, blocks = parts[1::2], parts[2::2]
    loops = []
    for label, block in zip(labels, blocks, strict=True):
        if jump_back := re.search(rf"\s{re.escape(label)}$", block, re.M):
            loops.append(block[: jump_back.end()].splitlines())
    return loops


def draw_errors(x: Any, errors: Mapping[str, Any]) -> None:
    """Plot relative errors against `x`, beside the spacing of float32 numbers."""
    _, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for name, error in errors.items():
        ax.semilogy(x, np.maximum(np.asarray(error), SMALLEST_ERROR), label=name, linewidth=1.2)
    ax.axhline(
        FLOAT32_PRECISION, color="dimgrey", linestyle="--", linewidth=1, label="float32's precision"
    )
    ax.set(xlabel="x", ylabel="relative error", ylim=(SMALLEST_ERROR, 1e3))
    ax.legend(loc="upper right", frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    plt.show()


def draw_roofline(bandwidth: float, peak: float, points: Mapping[str, tuple[float, float]]) -> None:
    """Plot kernels under the two limits on their speed: the memory's and the processor's.

    `bandwidth` is in bytes a second, and `peak` in operations a second. A point is a kernel's
    *intensity*, which is its operations for each byte moved, and its operations a second. Points
    whose names are numbers are one family, and are joined.
    """
    ridge = peak / bandwidth  # the intensity at which the two roofs meet
    intensities = [ridge, *(intensity for intensity, _ in points.values())]
    left, right = min(intensities) / 2, max(intensities) * 3
    _, ax = plt.subplots(figsize=(7.5, 4.4), layout="constrained")
    memory_roof = f"memory roof: a copy, {bandwidth / BILLION:.3g} GB/s"
    compute_roof = f"compute roof: a matrix product, {peak / BILLION:.3g} GFLOP/s"
    roofs = [(memory_roof, [left, ridge], "tab:blue"), (compute_roof, [ridge, right], "tab:red")]
    for name, ends, colour in roofs:
        heights = [min(bandwidth * end, peak) / BILLION for end in ends]
        ax.loglog(ends, heights, color=colour, linewidth=2.5, label=name)

    family = [point for name, point in points.items() if name.isdigit()]
    xs = [intensity for intensity, _ in family]
    ys = [rate / BILLION for _, rate in family]
    ax.plot(xs, ys, "o-", color="dimgrey", mfc="white", ms=14, label="polynomials, by degree")
    for name, (intensity, rate) in points.items():
        x, y = intensity, rate / BILLION
        if name.isdigit():
            ax.text(x, y, name, ha="center", va="center_baseline", size=8)
        else:
            ax.plot(x, y, "s", color="tab:orange")
            ax.annotate(name, (x, y), xytext=(7, -11), textcoords="offset points")
    ax.set(xlabel="operations for each byte moved", ylabel="billions of operations a second")
    ax.margins(x=0, y=0.12)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
    ax.figure.legend(loc="outside upper left", frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    plt.show()
