"""Draws Amdahl's law and two training runs, for chapter 10."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np

from ..pictures import BLUE


def draw_amdahl(shares: Mapping[str, float]) -> None:
    """Plot what faster kernels would buy, for each share of the time that is spent in kernels."""
    factors = np.geomspace(1, 100, 60)
    _, ax = plt.subplots(figsize=(6.5, 3.2), layout="constrained")
    for name, share in shares.items():
        time_left = (1 - share) + share / factors  # only the kernels' share shrinks
        ax.plot(factors, 1 / time_left, label=f"{name}: {share:.1%} in kernels")
    ax.set(
        xscale="log", xlabel="if kernels were this many times as fast", ylabel="overall speed-up"
    )
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    plt.show()


def draw_losses(eager: Sequence[float], compiled: Sequence[float]) -> None:
    """Plot both curves, and beside them the gap, which is too small to see on the same scale."""
    _, (curves, gap) = plt.subplots(1, 2, figsize=(8, 2.8), layout="constrained")
    curves.plot(eager, linewidth=5, color=BLUE, label="eager")
    curves.plot(compiled, linewidth=1, color="black", label="compiled")
    curves.legend(frameon=False)
    gap.plot(np.abs(np.subtract(eager, compiled)), ".", color="#d95f02")
    for ax, title in ((curves, "loss"), (gap, "difference")):
        ax.set(title=title, xlabel="step")
        ax.spines[["top", "right"]].set_visible(False)
    plt.show()
