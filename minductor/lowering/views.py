"""Operators that only change indices. They make no loops of their own.

Some of them copy in eager, such as `flip`. The graph walk notices that and keeps their results
apart from their operands. Inductor has a class for each kind of view in `ir.py`.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from sympy import Expr

from ..ir.bounds import known_equal, known_le
from ..ir.layout import Buffer, Layout
from ..ir.simplify import flatten, simplify, unflatten
from ..ir.symbols import (
    ZERO,
    Index,
    Max,
    Min,
    ModularIndexing,
    hint,
    product,
)
from ..ir.tensors import TensorBox, View
from .pointwise import MAX_BROADCAST_COST, broadcast_step
from .registry import (
    Decline,
    aten,
    axis,
    prims,
    register_lowering,
    replaced,
    require_le,
    result_type,
)


def view_result(x: TensorBox, reindex: Callable[[Index], Index]) -> TensorBox:
    return View.create(x, result_type().size, reindex)


def from_start(position: Any, size: Expr) -> Expr:
    """A position that may count from the end, as in Python."""
    position = sympy.sympify(position)
    if known_le(0, position):
        return position
    if known_le(position, -1):
        return position + size
    # Its sign is not known until run time: the factor is 1 if it is negative, and 0 otherwise.
    return position + size * Min(Max(-position, 0), 1)


def slice_start(start: Any, size: Expr) -> Expr:
    return simplify(Min(Max(from_start(start or 0, size), 0), size))


@register_lowering(aten.alias, aten.detach, aten.lift_fresh, prims.view_of)
def alias(x: TensorBox) -> TensorBox:
    return view_result(x, lambda index: index)


@register_lowering(aten.permute, prims.transpose)
def permute(x: TensorBox, dims: Sequence[int]) -> TensorBox:
    sources = [axis(dim, x.ndim) for dim in dims]
    return view_result(x, lambda index: [index[sources.index(dim)] for dim in range(x.ndim)])


@register_lowering(prims.broadcast_in_dim)
def broadcast_in_dim(x: TensorBox, size: Any, dims: Sequence[int]) -> TensorBox:
    if hint(product(x.size)) < hint(product(result_type().size)):
        x.realize_if_costly("it is broadcast", MAX_BROADCAST_COST)
    size = result_type().size
    steps = {dim: broadcast_step(n, size[dim]) for dim, n in zip(dims, x.size, strict=True)}
    return view_result(x, lambda index: [index[dim] * step for dim, step in steps.items()])


@register_lowering(aten.expand)
def expand(x: TensorBox, size: Sequence[Any], *, implicit: bool = False) -> TensorBox:
    return broadcast_in_dim(x, size, range(len(size) - x.ndim, len(size)))


@register_lowering(
    *(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze),
    *(prims.squeeze, prims.split_dim, prims.collapse_view),
)
def reshape(x: TensorBox, *_: Any) -> TensorBox:
    """Any view that keeps the elements in row-major order."""
    size = result_type().size
    groups = _matching_groups(x.size, size)

    def reindex(index: Index) -> Index:
        digits = (unflatten(flatten(index[new], size[new]), x.size[old]) for old, new in groups)
        return [digit for group in digits for digit in group]

    return view_result(x, reindex if product(size) != 0 else lambda _: [ZERO] * x.ndim)


def _matching_groups(old: Index, new: Index) -> list[tuple[slice, slice]]:
    """Runs of dimensions that hold the same elements before and after, so need no mixing."""
    groups, i, j = [], 0, 0
    for stop in range(1, len(old)):
        for end in range(j + 1, len(new)):
            if known_equal(product(old[i:stop]), product(new[j:end])):
                groups.append((slice(i, stop), slice(j, end)))
                i, j = stop, end
                break
    return [*groups, (slice(i, None), slice(j, None))]


@register_lowering(aten.slice.Tensor)
def slice_(x: TensorBox, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    dim = axis(dim, x.ndim)
    first = slice_start(start, x.size[dim])
    return view_result(x, lambda index: replaced(index, dim, first + step * index[dim]))


@register_lowering(aten.select.int)
def select(x: TensorBox, dim: int, position: Any) -> TensorBox:
    dim = axis(dim, x.ndim)
    position = checked_position(position, x.size[dim])
    return view_result(x, lambda index: [*index[:dim], position, *index[dim:]])


def checked_position(position: Any, size: Expr) -> Expr:
    position = from_start(position, size)
    require_le(0, position, "an index is out of range")
    require_le(position, size - 1, "an index is out of range")
    return position


@register_lowering(aten.split_with_sizes)
def split_with_sizes(x: TensorBox, sizes: Sequence[Any], dim: int = 0) -> list[TensorBox]:
    dim = axis(dim, x.ndim)

    def piece(size: Index, start: Expr) -> TensorBox:
        return View.create(x, size, lambda index: replaced(index, dim, start + index[dim]))

    starts = itertools.accumulate(sizes, initial=ZERO)
    return [piece(result.size, start) for result, start in zip(result_type(), starts)]  # noqa: B905


@register_lowering(aten.diagonal.default)
def diagonal(x: TensorBox, offset: int = 0, dim1: int = 0, dim2: int = 1) -> TensorBox:
    starts = {axis(dim1, x.ndim): max(-offset, 0), axis(dim2, x.ndim): max(offset, 0)}

    def reindex(index: Index) -> Index:
        others = iter(index)
        return [index[-1] + starts[dim] if dim in starts else next(others) for dim in range(x.ndim)]

    return view_result(x, reindex)


@register_lowering(aten.unfold)
def unfold(x: TensorBox, dim: int, size: Any, step: Any) -> TensorBox:
    if x.ndim == 0:
        return view_result(x, lambda index: [])
    dim = axis(dim, x.ndim)
    x.realize_if_costly("its windows overlap")
    return view_result(x, lambda index: replaced(index[:-1], dim, step * index[dim] + index[-1]))


@register_lowering(aten.as_strided.default, prims.as_strided)
def as_strided(x: TensorBox, size: Any, stride: Any, offset: Any = None) -> TensorBox:
    """A view of memory as eager lays it out. Each address is turned back into an index."""
    root, own, memory = x.root, x.eager_layout, x.root.eager_layout
    assert own is not None and memory is not None
    if offset is not None and isinstance(root.data, Buffer):
        raise Decline("its offset counts from the start of a storage that we did not allocate")
    start = own.offset if offset is None else sympy.sympify(offset)
    layout, order = (
        Layout(result_type().size, tuple(map(sympy.sympify, stride)), start),
        memory.order,
    )
    steps = zip(memory.stride, Layout.dense(root.size, order).stride, root.size, strict=True)
    is_dense = all(n == 1 or known_equal(a, b) for a, b, n in steps)
    if not (is_dense and known_le(0, start) and known_le(layout.extent, memory.numel)):
        raise Decline("it may see memory that is not part of its operand")

    def reindex(index: Index) -> Index:
        digits = unflatten(layout.position(index), [root.size[dim] for dim in order])
        return [digits[order.index(dim)] for dim in range(root.ndim)]

    return view_result(root, reindex)


@register_lowering(aten.flip, prims.rev)
def flip(x: TensorBox, dims: Sequence[int]) -> TensorBox:
    flipped = {axis(dim, x.ndim) for dim in dims}
    return view_result(
        x, lambda index: [x.size[d] - 1 - i if d in flipped else i for d, i in enumerate(index)]
    )


@register_lowering(aten.repeat)
def repeat(x: TensorBox, repeats: Sequence[Any]) -> TensorBox:
    x.realize_if_costly("it is repeated", MAX_BROADCAST_COST)

    def reindex(index: Index) -> Index:
        trailing = zip(index[len(index) - x.ndim :], x.size, strict=True)
        return [ModularIndexing(i, 1, n) for i, n in trailing]

    return view_result(x, reindex)


@register_lowering(aten.roll)
def roll(x: TensorBox, shifts: Sequence[Any], dims: Sequence[int] = ()) -> TensorBox:
    def reindex(index: Index) -> Index:
        if not dims or not x.ndim:
            position = ModularIndexing(flatten(index, x.size) - shifts[0], 1, product(x.size))
            return unflatten(position, x.size)
        for shift, dim in zip(shifts, (axis(dim, x.ndim) for dim in dims), strict=True):
            index = replaced(index, dim, ModularIndexing(index[dim] - shift, 1, x.size[dim]))
        return index

    return view_result(x, reindex)
