"""This module lowers the operators that take each element from one of several tensors.

They are `cat`, padding, and those such as `slice_scatter` that replace one part of a tensor. To
*lower* an operator is to give the formula for one element of its result, as an `inner_fn` of the
index. For `cat([a, b])`, where `a` has 3 elements, that is

    b[i - 3] if i >= 3 else a[i]

Each condition is a *mask*, which stops the load on the other side from leaving its tensor. The
masks depend only on indices, so a later stage can cut the loop where they change, and drop them.
Inductor's are in `lowering.py`.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import torch
from sympy import Expr

from ..ir import ops
from ..ir.program import Scalar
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
    never_holds = mask.op == "constant" and not mask.number
    if never_holds or product(x.size) == 0:
        return other
    return ops.masked(mask, ops.to_dtype(x.load(index), other.dtype), other)


def all_of(conditions: Iterable[Value]) -> Value:
    """The `&` of any number of bool values."""
    return functools.reduce(ops.and_, conditions, ops.constant(True, torch.bool))


@register_lowering(aten.cat.default, prims.cat)
def cat(tensors: Sequence[TensorBox], dim: int = 0) -> TensorBox:
    """Join a few tensors in one formula, or copy each of many into its slice of a buffer."""
    result = result_type()
    dim = axis(dim, len(result.size))
    pieces = [x for x in tensors if product(x.size) != 0]
    if len(pieces) > MAX_PIECES:
        raise Decline(f"it joins more than {MAX_PIECES} tensors")
    if len(pieces) > MAX_INLINED_PIECES:
        typed = tuple(as_type(x, dataclasses.replace(result, size=x.size)) for x in pieces)
        concat = Concat(
            size=result.size, dtype=result.dtype, device=result.device, pieces=typed, dim=dim
        )
        return TensorBox(concat)

    def inner_fn(index: Index) -> Value:
        value = ops.constant(0, result.dtype)
        start = ZERO
        for x in pieces:
            stop = start + x.size[dim]
            inside = ops.in_range(index[dim], start, stop)
            value = load_where(inside, x, replaced(index, dim, index[dim] - start), value)
            start = stop
        return value

    return pointwise_result(inner_fn)


@register_lowering(aten.constant_pad_nd)
def constant_pad_nd(x: TensorBox, pad: Sequence[Expr], value: Scalar = 0) -> TensorBox:
    """Surround `x` with `value`. `pad` has (before, after) for each dimension, last first."""
    before = [0] * x.ndim
    for from_the_end, amount in enumerate(pad[::2], start=1):
        before[-from_the_end] = amount

    def inner_fn(index: Index) -> Value:
        source = [i - shift for i, shift in zip(index, before, strict=True)]
        inside = all_of(ops.in_range(i, 0, n) for i, n in zip(source, x.size, strict=True))
        return load_where(inside, x, source, scalar(value, x.dtype))

    return pointwise_result(inner_fn)


@register_lowering(aten.slice_scatter)
def slice_scatter(
    x: TensorBox,
    source: TensorBox,
    dim: int = 0,
    start: Expr | None = None,
    end: Expr | None = None,
    step: Expr = 1,
) -> TensorBox:
    """Give `x` with `source` in place of its slice `start:end:step` along `dim`."""
    dim = axis(dim, x.ndim)
    first = slice_start(start, x.size[dim])
    stop = x.size[dim] if end is None else slice_start(end, x.size[dim])
    length = Max(ceil_div(stop - first, step), 0)
    require_size(source, replaced(x.size, dim, length))

    def inner_fn(index: Index) -> Value:
        offset = index[dim] - first
        on_step = ops.nonnegative(-ModularIndexing(offset, 1, step))  # offset % step == 0
        inside = ops.in_range(offset, 0, step * source.size[dim]) & on_step
        place = replaced(index, dim, simplify(FloorDiv(offset, step)))
        return load_where(inside, source, place, x.load(index))

    return pointwise_result(inner_fn)


@register_lowering(aten.select_scatter)
def select_scatter(x: TensorBox, source: TensorBox, dim: int, position: Expr) -> TensorBox:
    """Give `x` with `source` in place of its slice number `position` along `dim`."""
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
    """Give `x` with `source` in place of the elements where column - row is `offset`."""
    row, column = axis(dim1, x.ndim), axis(dim2, x.ndim)
    length = Max(Min(x.size[row] + min(offset, 0), x.size[column] - max(offset, 0)), 0)
    other_dims = [dim for dim in range(x.ndim) if dim not in (row, column)]
    require_size(source, [x.size[dim] for dim in other_dims] + [length])

    def inner_fn(index: Index) -> Value:
        inside = ops.in_range(index[column] - index[row], offset, offset + 1)
        along_diagonal = index[row] if offset >= 0 else index[column]
        place = [index[dim] for dim in other_dims] + [along_diagonal]
        return load_where(inside, source, place, x.load(index))

    return pointwise_result(inner_fn)
