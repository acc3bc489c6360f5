"""Chapter 7's displays: a digest of a kernel's assembly, errors of approximation, a roofline."""

import collections
import re
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

LABEL = re.compile(r"^(\.?LBB\w+):.*\n", re.M)


def main_loop(assembly: str) -> str:
    """Each kind of instruction in the longest innermost loop: how many there are, and the first."""
    _, *parts = LABEL.split(assembly)
    loops = []
    for label, block in zip(parts[::2], parts[1::2], strict=True):
        if jump_back := re.search(rf"\s{re.escape(label)}$", block, re.M):
            loops.append(block[: jump_back.end()].splitlines())
    if not loops:
        return "There is no loop without branches in this assembly."
    kinds = collections.defaultdict(list)
    for opcode, *operands in map(str.split, filter(str.strip, max(loops, key=len))):
        kinds[opcode].append(" ".join(operands))
    return "\n".join(f"{len(uses):3} of  {opcode:9} {uses[0]}" for opcode, uses in kinds.items())


def draw_errors(x: Any, errors: Mapping[str, Any]) -> None:
    """Relative errors against `x`, beside the spacing of float32 numbers."""
    _, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for name, error in errors.items():
        ax.semilogy(x, np.maximum(np.asarray(error), 1e-10), label=name, linewidth=1.2)
    ax.axhline(2.0**-23, color="dimgrey", linestyle="--", linewidth=1, label="float32's precision")
    ax.set(xlabel="x", ylabel="relative error", ylim=(1e-10, 1e3))
    ax.legend(loc="upper right", frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    plt.show()


def draw_roofline(bandwidth: float, peak: float, points: Mapping[str, tuple[float, float]]) -> None:
    """Roofs of bytes and of operations a second, over points of (intensity, operations a second).

    Points whose names are numbers are one family, and are joined.
    """
    ridge = peak / bandwidth
    intensities = [ridge, *(intensity for intensity, _ in points.values())]
    left, right = min(intensities) / 2, max(intensities) * 3
    _, ax = plt.subplots(figsize=(7.5, 4.4), layout="constrained")
    roofs = {
        f"memory roof: a copy, {bandwidth / 1e9:.3g} GB/s": ([left, ridge], "tab:blue"),
        f"compute roof: a matrix product, {peak / 1e9:.3g} GFLOP/s": ([ridge, right], "tab:red"),
    }
    for name, (ends, colour) in roofs.items():
        heights = [min(bandwidth * end, peak) / 1e9 for end in ends]
        ax.loglog(ends, heights, color=colour, linewidth=2.5, label=name)
    family = np.array([point for name, point in points.items() if name.isdigit()]).reshape(-1, 2)
    ax.plot(*(family / [1, 1e9]).T, "o-", color="dimgrey", label="polynomials, by degree")
    for name, (intensity, rate) in points.items():
        place = intensity, rate / 1e9
        if name.isdigit():
            ax.annotate(name, place, (2, -13), textcoords="offset points")
        else:
            ax.plot(*place, "s", color="tab:orange")
            ax.annotate(name, place, (7, -11), textcoords="offset points")
    ax.set(xlabel="operations for each byte moved", ylabel="billions of operations a second")
    ax.margins(x=0, y=0.12)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
    ax.figure.legend(loc="outside upper left", frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    plt.show()
