"""Draws who does each job, in each way of putting your own code behind `torch.compile`."""

import matplotlib.pyplot as plt

from ..pictures import BLUE, GREY, ORANGE

JOBS = [
    "Capture, gradients, decomposition",
    "Lowering to loops",
    "Fusion and memory planning",
    "Code for each kernel",
    "Matrix products and the like",
    "Memory for tensors",
]
COLOURS = {"PyTorch": GREY, "minductor": BLUE, "you": ORANGE}
# For each way in, who does each of the jobs.
WAYS = {
    "A target": ["PyTorch", "minductor", "minductor", "you", "PyTorch", "PyTorch"],
    "A device\nand its target": ["PyTorch", "minductor", "minductor", "you", "you", "you"],
    "A hand-off": ["PyTorch", "you", "you", "you", "you", "PyTorch"],
}


def draw_ways_in() -> None:
    _, ax = plt.subplots(figsize=(7.5, 3.2), layout="constrained")
    for column, owners in enumerate(WAYS.values()):
        for row, owner in enumerate(owners):
            ax.barh(row, width=0.92, height=0.86, left=column - 0.46, color=COLOURS[owner])
            weight = "bold" if owner == "you" else "normal"
            ax.text(column, row, owner, ha="center", va="center", weight=weight)
    ax.set_xticks(range(len(WAYS)), list(WAYS))
    ax.set_yticks(range(len(JOBS)), JOBS)
    ax.set(xlim=(-0.5, len(WAYS) - 0.5), ylim=(len(JOBS) - 0.5, -0.5))
    ax.xaxis.tick_top()
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    plt.show()
