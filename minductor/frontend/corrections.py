"""Corrects, for the length of one trace, two faults of PyTorch's that give wrong numbers.

Both arise while PyTorch traces a program into a graph, before any table or pass of ours is asked.
So every other backend has them too, and Inductor has no counterpart to this file.

- `multilabel_margin_loss` is taken apart ahead of autograd, by code that counts the padding after a
  -1 as class 0.
- If a custom operator writes to `x[2:]`, the slice is counted from the start of `x`'s storage, but
  taken from `x`. That is wrong whenever `x` is itself a later part of some larger tensor.
"""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from ..torch_internals.aot import describing_views_by_strides
from ..torch_internals.operators import traced_as
from .decompositions import assert_within
from .subgraphs import compilable_subgraphs

NO_REDUCTION, MEAN = 0, 1  # ATen's codes for how a loss combines its rows; the other is to sum


def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """Return the loss, and a mask of the classes that are targets.

    A row of `x` has a score for each class, and a row of `target` lists the right classes, up to a
    -1. Each pair of a right and a wrong class costs `max(0, 1 - right's score + wrong's score)`.
    For the scores [0.5, 0.0, 0.25] and the list [0, -1, 0], the loss is (0.5 + 0.75) / 3.
    """
    torch._check(target.dtype == torch.int64, lambda: "expected scalar type Long for the target")
    torch._check(x.ndim <= 2 and x.shape == target.shape, lambda: "inconsistent target size")
    scores, lists = torch.atleast_2d(x), torch.atleast_2d(target)
    count = scores.size(1)
    assert_within(lists, -1, count - 1, "a target is out of range")

    classes = torch.arange(count, device=x.device)
    list_lengths = torch.where(lists == -1, classes, count).amin(1, keepdim=True)
    is_listed = classes < list_lengths  # whether each place in a list comes before its first -1
    # From here the dimensions are: a row, a place in its list, and another class.
    is_target = (is_listed[:, :, None] & (lists[:, :, None] == classes)).any(1)
    listed_scores = scores.gather(1, torch.where(is_listed, lists, 0))
    margins = (1 - listed_scores[:, :, None] + scores[:, None, :]).relu()
    is_pair = is_listed[:, :, None] & ~is_target[:, None, :]
    losses = torch.where(is_pair, margins, 0).sum((1, 2)) / count
    if reduction != NO_REDUCTION or x.ndim < 2:
        losses = losses.mean() if reduction == MEAN else losses.sum()
    return losses, is_target.to(x.dtype).view(target.shape)


@contextlib.contextmanager
def corrected_tracing() -> Iterator[None]:
    """Within this block, tracing has neither of the two faults, and subgraphs suit us."""
    loss = torch.ops.aten.multilabel_margin_loss_forward.default
    with (
        traced_as(loss, multilabel_margin_loss),
        describing_views_by_strides(),
        compilable_subgraphs(),
    ):
        yield
