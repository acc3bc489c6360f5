"""Operators that make, convert or copy a tensor. Inductor's are in `lowering.py`."""

from typing import Any

import torch

from ..ir import ops
from ..ir.symbols import Index
from ..ir.tensors import TensorBox
from ..ir.values import Value
from .pointwise import broadcast, scalar
from .registry import Decline, aten, pointwise_result, prims, register_lowering, result_type


def converted(x: Any, **placement: Any) -> TensorBox:
    """A tensor or number, broadcast and converted to the result's type.

    Dtype, device and memory format need no attention: they are already in that type.
    """
    if placement.get("pin_memory"):
        raise Decline("only ATen allocates pinned memory")
    result = result_type()
    return pointwise_result(broadcast(x, result.size, result.dtype))


register_lowering(aten.clone, aten._to_copy, aten.lift_fresh_copy, aten.scalar_tensor, prims.clone)(
    converted
)
register_lowering(prims.convert_element_type)(lambda x, dtype: converted(x))
register_lowering(aten.copy.default)(lambda x, source, non_blocking=False: converted(source))
register_lowering(aten.full.default, aten.full_like)(lambda _, n, **how: converted(n, **how))


@register_lowering(
    aten.empty.memory_format, aten.empty_like, aten.empty_strided, aten.empty_permuted
)
def empty(*_: Any, **placement: Any) -> TensorBox:
    """Any contents will do, and a constant costs nothing where it is inlined."""
    return converted(0, **placement)


@register_lowering(aten.arange.start_step)
def arange(start: Any, end: Any, step: Any = 1, **_: Any) -> TensorBox:
    dtype = result_type().dtype
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    if wide == torch.int64 and any(
        isinstance(n, float) or hasattr(n, "source") for n in (start, step)
    ):
        raise Decline("it counts integers in fractional steps")

    def inner_fn(index: Index) -> Value:
        if wide == torch.int64:
            return ops.index_expr(start + step * index[0], dtype)
        value = scalar(start, wide) + scalar(step, wide) * ops.index_expr(index[0], wide)
        return ops.to_dtype(value, dtype)

    return pointwise_result(inner_fn)


register_lowering(prims.iota)(lambda length, *, start, step, **_: arange(start, None, step))
