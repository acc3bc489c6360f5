"""Corrects, for the length of one trace, two faults of PyTorch's that give wrong numbers.

Both come before any table or pass of ours is asked, so every other backend has them too.

- `multilabel_margin_loss` is taken apart ahead of autograd, by code that counts the padding after a
  -1 as class 0.
- If a custom operator writes to `x[2:]`, the slice is counted from the start of `x`'s storage, but
  taken from `x`. That is wrong whenever `x` is itself a later part of some larger tensor.
"""

import contextlib
from collections.abc import Iterator
from unittest import mock

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._higher_order_ops import auto_functionalize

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
def corrected_tracing() -> Iterator[None]:
    loss = torch.ops.aten.multilabel_margin_loss_forward.default
    loss._dispatch_cache.clear()
    try:
        with (
            mock.patch.dict(loss.py_kernels, {DispatchKey.Autograd: multilabel_margin_loss}),
            # With no slice on offer, it describes every view by its strides.
            mock.patch.object(auto_functionalize, "try_use_slice", lambda base, view: None),
        ):
            yield
    finally:
        loss._dispatch_cache.clear()
