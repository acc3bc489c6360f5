"""This module lowers views, which are the operators that only change which element is read.

To *lower* a view is to give a `reindex` function, which turns an index of the result into the index
of `x` that the element comes from. It makes no loops of its own.

    x.t()          [i, j] -> [j, i]
    x[1::2]        [i]    -> [1 + 2*i]
    x.view(2, 3)   [i, j] -> [3*i + j], for a vector x

An index is a list of sympy formulas, where `FloorDiv(a, b)` is `a // b` and
`ModularIndexing(a, 1, m)` is `a % m`. `result_type()` gives the size that the result must have.

Some of these operators, such as `flip`, make a copy in *eager*, which is PyTorch with no compiler.
graph.py keeps their results apart from their operands. Inductor has a class for each kind of view,
in `ir.py`.
"""

from collections.abc import Callable, Sequence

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
    """Make this node's result, as a view of `x`."""
    return View.create(x, result_type().size, reindex)


def from_start(position: Expr, size: Expr) -> Expr:
    """Count a position from the start. As in Python, a negative one counts from the end."""
    position = sympy.sympify(position)
    if known_le(0, position):
        return position
    if known_le(position, -1):
        return position + size
    # Its sign is not known until run time: the factor is 1 if it is negative, and 0 otherwise.
    return position + size * Min(Max(-position, 0), 1)


def slice_start(start: Expr | None, size: Expr) -> Expr:
    """Find where a slice starts or ends, kept between 0 and `size` as Python keeps it."""
    return simplify(Min(Max(from_start(start or 0, size), 0), size))


@register_lowering(aten.alias, aten.detach, aten.lift_fresh, prims.view_of)
def alias(x: TensorBox) -> TensorBox:
    return view_result(x, lambda index: index)


@register_lowering(aten.permute, prims.transpose)
def permute(x: TensorBox, dims: Sequence[int]) -> TensorBox:
    """Dimension k of the result is dimension `dims[k]` of `x`."""
    sources = [axis(dim, x.ndim) for dim in dims]
    return view_result(x, lambda index: [index[sources.index(dim)] for dim in range(x.ndim)])


@register_lowering(prims.broadcast_in_dim)
def broadcast_in_dim(x: TensorBox, size: Index, dims: Sequence[int]) -> TensorBox:
    """Dimension k of `x` is dimension `dims[k]` of the result, which repeats it along the rest."""
    size = result_type().size
    if hint(product(x.size)) < hint(product(size)):
        x.realize_if_costly("it is broadcast", MAX_BROADCAST_COST)
    steps = {dim: broadcast_step(n, size[dim]) for dim, n in zip(dims, x.size, strict=True)}
    return view_result(x, lambda index: [index[dim] * step for dim, step in steps.items()])


@register_lowering(aten.expand)
def expand(x: TensorBox, size: Index, *, implicit: bool = False) -> TensorBox:
    return broadcast_in_dim(x, size, range(len(size) - x.ndim, len(size)))


@register_lowering(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze)
@register_lowering(prims.squeeze, prims.split_dim, prims.collapse_view)
def reshape(x: TensorBox, *_: object) -> TensorBox:
    """Lower any view that keeps the elements in the order in which they are read, row by row.

    Count the elements before the new index, and cut that count into an old index. From 4 x 6 to
    3 x 8, [i, j] comes from [(8*i + j) // 6, (8*i + j) % 6].
    """
    size = result_type().size
    if product(size) == 0:  # there is no element to find, and nothing to divide by
        return view_result(x, lambda index: [ZERO] * x.ndim)
    groups = _matching_groups(x.size, size)

    def reindex(index: Index) -> Index:
        source = []
        for old, new in groups:
            source += unflatten(flatten(index[new], size[new]), x.size[old])
        return source

    return view_result(x, reindex)


def _matching_groups(old: Index, new: Index) -> list[tuple[slice, slice]]:
    """Cut two sizes into runs of dimensions that hold the same elements, to be reshaped apart.

    From (2, 3, 20) to (6, 4, 5), the run (2, 3) becomes (6,), and the run (20,) becomes (4, 5).
    """
    groups = []
    old_start = new_start = 0
    for old_stop in range(1, len(old)):
        for new_stop in range(new_start + 1, len(new)):
            old_run, new_run = slice(old_start, old_stop), slice(new_start, new_stop)
            if known_equal(product(old[old_run]), product(new[new_run])):
                groups.append((old_run, new_run))
                old_start, new_start = old_stop, new_stop
                break
    groups.append((slice(old_start, None), slice(new_start, None)))
    return groups


@register_lowering(aten.slice.Tensor)
def slice_(
    x: TensorBox, dim: int = 0, start: Expr | None = None, end: Expr | None = None, step: Expr = 1
) -> TensorBox:
    dim = axis(dim, x.ndim)
    first = slice_start(start, x.size[dim])
    return view_result(x, lambda index: replaced(index, dim, first + step * index[dim]))


@register_lowering(aten.select.int)
def select(x: TensorBox, dim: int, position: Expr) -> TensorBox:
    dim = axis(dim, x.ndim)
    position = checked_position(position, x.size[dim])
    return view_result(x, lambda index: [*index[:dim], position, *index[dim:]])


def checked_position(position: Expr, size: Expr) -> Expr:
    """Count a position from the start, and make sure that it is inside the dimension."""
    position = from_start(position, size)
    require_le(0, position, "an index is out of range")
    require_le(position, size - 1, "an index is out of range")
    return position


@register_lowering(aten.split_with_sizes)
def split_with_sizes(x: TensorBox, sizes: Index, dim: int = 0) -> list[TensorBox]:
    dim = axis(dim, x.ndim)

    def piece(size: Index, start: Expr) -> TensorBox:
        return View.create(x, size, lambda index: replaced(index, dim, start + index[dim]))

    pieces = []
    start = ZERO
    for result, length in zip(result_type(), sizes, strict=True):
        pieces.append(piece(result.size, start))
        start += length
    return pieces


@register_lowering(aten.diagonal.default)
def diagonal(x: TensorBox, offset: int = 0, dim1: int = 0, dim2: int = 1) -> TensorBox:
    """The result has the other dimensions of `x`, and then one that runs along the diagonal."""
    starts = {axis(dim1, x.ndim): max(-offset, 0), axis(dim2, x.ndim): max(offset, 0)}

    def reindex(index: Index) -> Index:
        *source, along_diagonal = index
        for dim in sorted(starts):
            source.insert(dim, starts[dim] + along_diagonal)
        return source

    return view_result(x, reindex)


@register_lowering(aten.unfold)
def unfold(x: TensorBox, dim: int, size: Expr, step: Expr) -> TensorBox:
    """Make sliding windows. For a vector, element k of window i is `x[step*i + k]`."""
    if x.ndim == 0:
        return view_result(x, lambda index: [])
    dim = axis(dim, x.ndim)
    x.realize_if_costly("its windows overlap")
    return view_result(x, lambda index: replaced(index[:-1], dim, step * index[dim] + index[-1]))


@register_lowering(aten.as_strided.default, prims.as_strided)
def as_strided(x: TensorBox, size: Index, stride: Index, offset: Expr | None = None) -> TensorBox:
    """View the memory that `x` has in eager through new strides.

    That memory belongs to the root, the tensor that `x` is a view of. The root may be only a
    formula, so each position in memory is turned back into an index of the root.
    """
    root, own, memory = x.root, x.eager_layout, x.root.eager_layout
    assert own is not None and memory is not None
    if offset is not None and isinstance(root.data, Buffer):
        raise Decline("its offset counts from the start of a storage that we did not allocate")
    start = own.offset if offset is None else sympy.sympify(offset)
    layout = Layout(result_type().size, tuple(map(sympy.sympify, stride)), start)

    order = memory.order  # the root's dimensions, from the longest stride to the shortest
    dense = Layout.dense(root.size, order)
    is_dense = all(
        length == 1 or known_equal(memory.stride[dim], dense.stride[dim])
        for dim, length in enumerate(root.size)
    )
    if not (is_dense and known_le(0, start) and known_le(layout.extent, memory.numel)):
        raise Decline("it may see memory that is not part of its operand")

    def reindex(index: Index) -> Index:
        digits = unflatten(layout.position(index), [root.size[dim] for dim in order])
        return [digits[order.index(dim)] for dim in range(root.ndim)]

    return view_result(root, reindex)


@register_lowering(aten.flip, prims.rev)
def flip(x: TensorBox, dims: Sequence[int]) -> TensorBox:
    flipped = {axis(dim, x.ndim) for dim in dims}

    def reindex(index: Index) -> Index:
        source = []
        for dim, i in enumerate(index):
            source.append(x.size[dim] - 1 - i if dim in flipped else i)
        return source

    return view_result(x, reindex)


@register_lowering(aten.repeat)
def repeat(x: TensorBox, repeats: Index) -> TensorBox:
    """Tile `x`. For a vector of n elements, element i is `x[i % n]`."""
    x.realize_if_costly("it is repeated", MAX_BROADCAST_COST)

    def reindex(index: Index) -> Index:
        trailing = zip(index[len(index) - x.ndim :], x.size, strict=True)
        return [ModularIndexing(i, 1, n) for i, n in trailing]

    return view_result(x, reindex)


@register_lowering(aten.roll)
def roll(x: TensorBox, shifts: Index, dims: Sequence[int] = ()) -> TensorBox:
    """Rotate `x`. For a vector of n elements, element i is `x[(i - shift) % n]`."""

    def reindex(index: Index) -> Index:
        if not dims or x.ndim == 0:  # it rolls the elements as one long vector
            position = ModularIndexing(flatten(index, x.size) - shifts[0], 1, product(x.size))
            return unflatten(position, x.size)
        for shift, dim in zip(shifts, dims, strict=True):
            dim = axis(dim, x.ndim)
            index = replaced(index, dim, ModularIndexing(index[dim] - shift, 1, x.size[dim]))
        return index

    return view_result(x, reindex)
