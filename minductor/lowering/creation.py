"""This module lowers the operators that make, convert or copy a tensor.

To *lower* an operator is to give the formula for one element of its result, as a function of the
index. That of `full(size, 7)` is `7`, that of `arange(2, 20, 3)` is `2 + 3*i`, and that of
`x.clone()` is `x[i]`. So none of them takes any memory unless its result has to be stored.
`result_type()` gives the size, dtype and device that the result must have, which is why many
arguments go unread. Inductor's are in `lowering.py`.
"""

from typing import Any

import torch
from sympy import Expr

from ..ir import ops
from ..ir.program import HostScalar, Scalar
from ..ir.symbols import Index
from ..ir.tensors import TensorBox
from ..ir.values import Value
from .pointwise import broadcast, scalar
from .registry import Decline, aten, pointwise_result, prims, register_lowering, result_type


@register_lowering(aten.clone, aten._to_copy, aten.lift_fresh_copy, aten.scalar_tensor, prims.clone)
def converted(x: TensorBox | Scalar, **placement: Any) -> TensorBox:
    """A tensor or number, broadcast and converted to the result's type.

    Dtype, device and memory format need no attention: they are already in that type.
    """
    if placement.get("pin_memory"):
        raise Decline("only ATen allocates pinned memory")
    result = result_type()
    return pointwise_result(broadcast(x, result.size, result.dtype))


@register_lowering(prims.convert_element_type)
def convert_element_type(x: TensorBox, dtype: torch.dtype) -> TensorBox:
    return converted(x)


@register_lowering(aten.copy.default)
def copy(x: TensorBox, source: TensorBox, non_blocking: bool = False) -> TensorBox:
    return converted(source)


@register_lowering(aten.full.default, aten.full_like)
def full(size_or_tensor: object, number: Scalar, **placement: Any) -> TensorBox:
    return converted(number, **placement)


@register_lowering(
    aten.empty.memory_format, aten.empty_like, aten.empty_strided, aten.empty_permuted
)
def empty(*_: Any, **placement: Any) -> TensorBox:
    """Give zeros. Any contents will do, and a constant needs no memory."""
    return converted(0, **placement)


@register_lowering(aten.arange.start_step)
def arange(start: Expr, end: Expr, step: Expr = 1, **_: Any) -> TensorBox:
    """Element i is `start + step*i`, which is computed in 64 bits and then converted."""
    dtype = result_type().dtype
    has_floats = isinstance(start, float | HostScalar) or isinstance(step, float | HostScalar)
    if has_floats and not dtype.is_floating_point:
        raise Decline("it counts integers in fractional steps")

    def inner_fn(index: Index) -> Value:
        (i,) = index
        if not dtype.is_floating_point:
            return ops.index_expr(start + step * i, dtype)
        wide = torch.float64
        value = scalar(start, wide) + scalar(step, wide) * ops.index_expr(i, wide)
        return ops.to_dtype(value, dtype)

    return pointwise_result(inner_fn)


@register_lowering(prims.iota)
def iota(length: Expr, *, start: Expr, step: Expr, **_: Any) -> TensorBox:
    return arange(start, None, step)
