"""Operators that take each element from one of several places: cat, pad and the slice scatters.

Each is a chain of masked loads. The masks are conditions on indices, so a target can later cut
its loops where they change. Inductor's are in `lowering.py`.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from ..ir import ops
from ..ir.simplify import simplify
from ..ir.symbols import ZERO, FloorDiv, Index, Max, Min, ModularIndexing, ceil_div, product
from ..ir.tensors import Concat, TensorBox
from ..ir.values import Value
from .pointwise import scalar
from .reductions import as_type
from .registry import (
    Decline,
    aten,
    axis,
    pointwise_result,
    prims,
    register_lowering,
    replaced,
    require_size,
    result_type,
)
from .views import checked_position, slice_start

MAX_INLINED_PIECES = 4  # an inlined cat tests every piece for every element
MAX_PIECES = 32  # past this, a kernel for each piece takes longer to compile than it saves


def load_where(mask: Value, x: TensorBox, index: Index, other: Value) -> Value:
    """`x[index]` where `mask` holds, and `other` elsewhere."""
    if product(x.size) == 0 or (mask.op == "constant" and not mask.number):
        return other
    return ops.masked(mask, ops.to_dtype(x.load(index), other.dtype), other)


def all_of(conditions: Any) -> Value:
    return functools.reduce(ops.and_, conditions, ops.constant(True, torch.bool))


@register_lowering(aten.cat.default, prims.cat)
def cat(tensors: Sequence[TensorBox], dim: int = 0) -> TensorBox:
    result = result_type()
    dim = axis(dim, len(result.size))
    pieces = [x for x in tensors if product(x.size) != 0]
    if len(pieces) > MAX_PIECES:
        raise Decline(f"it joins more than {MAX_PIECES} tensors")
    if len(pieces) > MAX_INLINED_PIECES:
        typed = tuple(as_type(x, dataclasses.replace(result, size=x.size)) for x in pieces)
        return TensorBox(Concat(pieces=typed, dim=dim, **vars(result)))
    starts = list(itertools.accumulate((x.size[dim] for x in pieces), initial=ZERO))

    def inner_fn(index: Index) -> Value:
        value = ops.constant(0, result.dtype)
        for x, start, stop in zip(pieces, starts, starts[1:]):  # noqa: B905
            inside = ops.in_range(index[dim], start, stop)
            value = load_where(inside, x, replaced(index, dim, index[dim] - start), value)
        return value

    return pointwise_result(inner_fn)


@register_lowering(aten.constant_pad_nd)
def constant_pad_nd(x: TensorBox, pad: Sequence[Any], value: Any = 0) -> TensorBox:
    before = [0] * (x.ndim - len(pad) // 2) + list(pad[::2])[::-1]

    def inner_fn(index: Index) -> Value:
        source = [i - shift for i, shift in zip(index, before, strict=True)]
        inside = all_of(ops.in_range(i, 0, n) for i, n in zip(source, x.size, strict=True))
        return load_where(inside, x, source, scalar(value, x.dtype))

    return pointwise_result(inner_fn)


@register_lowering(aten.slice_scatter)
def slice_scatter(
    x: TensorBox, source: TensorBox, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> TensorBox:
    dim = axis(dim, x.ndim)
    first = slice_start(start, x.size[dim])
    stop = x.size[dim] if end is None else slice_start(end, x.size[dim])
    length = Max(ceil_div(stop - first, step), 0)
    require_size(source, replaced(x.size, dim, length))

    def inner_fn(index: Index) -> Value:
        offset = index[dim] - first
        on_step = ops.nonnegative(-ModularIndexing(offset, 1, step))
        inside = ops.in_range(offset, 0, step * source.size[dim]) & on_step
        place = replaced(index, dim, simplify(FloorDiv(offset, step)))
        return load_where(inside, source, place, x.load(index))

    return pointwise_result(inner_fn)


@register_lowering(aten.select_scatter)
def select_scatter(x: TensorBox, source: TensorBox, dim: int, position: Any) -> TensorBox:
    dim = axis(dim, x.ndim)
    position = checked_position(position, x.size[dim])
    require_size(source, replaced(x.size, dim))

    def inner_fn(index: Index) -> Value:
        inside = ops.in_range(index[dim], position, position + 1)
        return load_where(inside, source, replaced(index, dim), x.load(index))

    return pointwise_result(inner_fn)


@register_lowering(aten.diagonal_scatter)
def diagonal_scatter(
    x: TensorBox, source: TensorBox, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> TensorBox:
    row, column = axis(dim1, x.ndim), axis(dim2, x.ndim)
    length = Max(Min(x.size[row] + min(offset, 0), x.size[column] - max(offset, 0)), 0)
    require_size(source, [*(n for d, n in enumerate(x.size) if d not in (row, column)), length])

    def inner_fn(index: Index) -> Value:
        inside = ops.in_range(index[column] - index[row], offset, offset + 1)
        others = [i for dim, i in enumerate(index) if dim not in (row, column)]
        place = [*others, index[row if offset >= 0 else column]]
        return load_where(inside, source, place, x.load(index))

    return pointwise_result(inner_fn)
