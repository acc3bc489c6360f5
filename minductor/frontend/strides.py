"""Gives the results of some decompositions the strides that eager's own kernels give them.

A decomposition's result takes its strides from its last few operators. Those usually follow their
operands, as eager does. But eager's batch norm of a transposed tensor is contiguous, and a program
may rely on that, for instance by calling `.view` on it. Inductor keeps the decomposition's strides.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten

Rule = Callable[[Tensor, Sequence[Any]], Tensor]  # from a result and the arguments, a new result


def _contiguous(result: Tensor, args: Sequence[Any]) -> Tensor:
    return result.contiguous()


def _in_format_of(position: int) -> Rule:
    """Channels-last if that argument is, and otherwise contiguous."""
    return lambda result, args: result.contiguous(
        memory_format=suggest_memory_format(args[position])
    )


def _like_first(result: Tensor, args: Sequence[Any]) -> Tensor:
    first = args[0]
    if not isinstance(first, Tensor) or not _known_same(first.shape, result.shape):
        return result
    like = torch.empty_like(first, dtype=result.dtype)
    return result if _known_same(like.stride(), result.stride()) else aten.copy(like, result)


def _known_same(a: Sequence[int], b: Sequence[int]) -> bool:
    return statically_known_true(sym_eq(tuple(a), tuple(b)))


# The rule for an operator's first result, on the CPU.
RULES: dict[Any, Rule] = {
    aten.native_batch_norm: _in_format_of(0),
    aten._native_batch_norm_legit: _in_format_of(0),
    aten._native_batch_norm_legit_functional: _in_format_of(0),
    aten._native_batch_norm_legit_no_training: _in_format_of(0),
    aten._batch_norm_no_update: _in_format_of(0),
    aten._batch_norm_with_update_functional: _in_format_of(0),
    aten.channel_shuffle: _in_format_of(0),
    aten.max_pool2d_with_indices_backward: _in_format_of(1),
    aten.max_pool3d_with_indices_backward: _in_format_of(1),
    aten.log_sigmoid_forward: _contiguous,
    aten.native_dropout_backward: _like_first,
    aten.xlogy: _like_first,
    aten.special_xlog1py: _like_first,
}


def with_eager_strides(table: dict[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """A table of decompositions, in which those that have a rule follow it."""

    def decompose(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = table[operator](*args, **kwargs)
        first = result[0] if isinstance(result, tuple) else result
        if first is NotImplemented or not first.is_cpu:
            return result
        first = RULES[operator.overloadpacket](first, args)
        return (first, *result[1:]) if isinstance(result, tuple) else first

    ruled = [op for op in table if getattr(op, "overloadpacket", None) in RULES]
    return table | {op: functools.partial(decompose, op) for op in ruled}
