"""Gives the results of some decompositions the strides that PyTorch's own kernels give them.

A tensor's *strides* say how its elements are ordered in memory. A *decomposition* computes one
operator with simpler ones, so its result takes its strides from the last few of those. Usually that
agrees with *eager*, which is PyTorch with no compiler. But eager's batch norm of a transposed
tensor is contiguous, where the decomposition's would be transposed, and a program may rely on that
by calling `.view` on the result. Inductor keeps the decomposition's strides.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..torch_internals.decompositions import suggest_memory_format
from ..torch_internals.operators import OpOverloadPacket
from .rejected import BATCH_NORMS

aten = torch.ops.aten

# A rule takes a decomposition's result and arguments, and returns the result with eager's strides.
StrideRule = Callable[[Tensor, Sequence[Any]], Tensor]


def _contiguous(result: Tensor, args: Sequence[Any]) -> Tensor:
    return result.contiguous()


def _in_format_of(position: int) -> StrideRule:
    """Make the result channels-last if the argument at `position` is, and otherwise contiguous."""

    def rule(result: Tensor, args: Sequence[Any]) -> Tensor:
        return result.contiguous(memory_format=suggest_memory_format(args[position]))

    return rule


def _like_first(result: Tensor, args: Sequence[Any]) -> Tensor:
    """Lay the result out as the first argument is, if they have the same size."""
    first = args[0]
    if not isinstance(first, Tensor) or not _known_same(first.shape, result.shape):
        return result
    like = torch.empty_like(first, dtype=result.dtype)
    if _known_same(like.stride(), result.stride()):
        return result
    return aten.copy(like, result)  # the values of `result`, with the strides of `like`


def _known_same(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two lists of sizes are equal, whatever values their symbols take."""
    return statically_known_true(sym_eq(tuple(a), tuple(b)))


# The rule for an operator's first result, on the CPU.
RULES: dict[OpOverloadPacket, StrideRule] = {
    **dict.fromkeys(BATCH_NORMS, _in_format_of(0)),
    aten.channel_shuffle: _in_format_of(0),
    aten.max_pool2d_with_indices_backward: _in_format_of(1),
    aten.max_pool3d_with_indices_backward: _in_format_of(1),
    aten.log_sigmoid_forward: _contiguous,
    aten.native_dropout_backward: _like_first,
    aten.xlogy: _like_first,
    aten.special_xlog1py: _like_first,
}


def with_eager_strides(table: dict[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """Return a copy of a table of decompositions, in which those that have a rule follow it."""

    def decompose(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = table[operator](*args, **kwargs)
        first = result[0] if isinstance(result, tuple) else result
        if first is NotImplemented or not first.is_cpu:  # `NotImplemented` declines to decompose
            return result
        first = RULES[operator.overloadpacket](first, args)
        return (first, *result[1:]) if isinstance(result, tuple) else first

    ruled = [op for op in table if getattr(op, "overloadpacket", None) in RULES]
    return table | {op: functools.partial(decompose, op) for op in ruled}
