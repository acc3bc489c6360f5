"""Replaces a decomposition that PyTorch applies by itself, and that gives wrong numbers.

PyTorch takes a few operators apart before autograd sees them, so no table of ours is asked. Its
`multilabel_margin_loss` counts the padding after a -1 as class 0. Inductor has that fault too.
"""

import contextlib
from collections.abc import Iterator
from unittest import mock

import torch
from torch import Tensor

from .decompositions import assert_within

NO_REDUCTION, MEAN = 0, 1


def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """The loss, and which classes are targets. Each row of `target` lists classes up to a -1."""
    torch._check(target.dtype == torch.int64, lambda: "expected scalar type Long for the target")
    torch._check(x.ndim <= 2 and x.shape == target.shape, lambda: "inconsistent target size")
    scores, lists = torch.atleast_2d(x), torch.atleast_2d(target)
    count = scores.size(1)
    assert_within(lists, -1, count - 1, "a target is out of range")

    classes = torch.arange(count, device=x.device)
    is_listed = classes < torch.where(lists == -1, classes, count).amin(1, keepdim=True)
    # From here the dimensions are: a row, a place in its list, and another class.
    is_target = (is_listed[:, :, None] & (lists[:, :, None] == classes)).any(1)
    listed_scores = scores.gather(1, torch.where(is_listed, lists, 0))
    margins = (1 - listed_scores[:, :, None] + scores[:, None, :]).relu()
    counts = is_listed[:, :, None] & ~is_target[:, None, :]
    losses = torch.where(counts, margins, 0).sum((1, 2)) / count
    if reduction != NO_REDUCTION or x.ndim < 2:
        losses = losses.mean() if reduction == MEAN else losses.sum()
    return losses, is_target.to(x.dtype).view(target.shape)


@contextlib.contextmanager
def corrected_operators() -> Iterator[None]:
    """Tracing inside this block uses our version."""
    operator = torch.ops.aten.multilabel_margin_loss_forward.default
    kernels = {torch._C.DispatchKey.Autograd: multilabel_margin_loss}
    operator._dispatch_cache.clear()
    try:
        with mock.patch.dict(operator.py_kernels, kernels):
            yield
    finally:
        operator._dispatch_cache.clear()
