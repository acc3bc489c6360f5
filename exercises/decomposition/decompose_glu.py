"""Decompose a gated linear unit

`F.glu(x, dim)` cuts `x` into two equal halves along `dim`, and multiplies the first half by the
sigmoid of the second. Write a decomposition of `aten.glu` into simpler operators. It will replace
minductor's own, and be used for tensors of any number of dimensions.
"""

import torch


def decompose_glu(x: torch.Tensor, dim: int = -1) -> torch.Tensor:
    # BEGIN SOLUTION
    value, gate = x.chunk(2, dim)
    return value * torch.sigmoid(gate)
    # END SOLUTION


# END OF CELL

ANSWER = decompose_glu
LEVEL = "warm-up"
HINTS = [
    "It is an ordinary PyTorch function. Try it in eager mode against `F.glu`, with `dim=0` too.",
    "`x.chunk(2, dim)` returns the two halves.",
]
WRONG = [
    (lambda x, dim=-1: x.chunk(2, dim)[1] * x.chunk(2, dim)[0].sigmoid(), "result is wrong"),
    (lambda x, dim=-1: x.chunk(2, -1)[0] * x.chunk(2, -1)[1].sigmoid(), "result is wrong"),
    (lambda x, dim=-1: NotImplemented, "declined"),
]
BORROWED = [
    (lambda x, dim=-1: torch.nn.functional.glu(x, dim), "uses the existing"),
    (torch._decomp.decomposition_table[torch.ops.aten.glu.default], "uses the existing"),
]
