"""This module lowers gathers and scatters, which read and write at places that come from data.

To *lower* an operator is to give the formula for one element, as an `inner_fn` of the index. A
*gather*, such as `table[ids]`, reads at a computed place. A *scatter*, such as
`x.index_add(0, ids, source)`, copies `x` and then writes at computed places:

    gather:   result[i] = table[ids[i]]
    scatter:  result[i] = x[i], and then result[ids[k]] += source[k]

Each operator here only says which place that is, and `gathered` or `scattered` does the rest. Every
coordinate is checked against its own dimension, unless `ranges.py` proves that it fits. A bad one
is replaced by 0, so that memory stays safe, and the kernel raises when it has finished. Inductor's
are in `lowering.py`.
"""

from collections.abc import Callable, Sequence

import torch
from sympy import Expr

from ..ir import ops
from ..ir.dtypes import scatter_dtype
from ..ir.layout import TensorType
from ..ir.program import Scalar, current_site
from ..ir.symbols import ONE, ZERO, Index, product
from ..ir.tensors import Scatter, TensorBox
from ..ir.values import ReductionType, Value
from ..runtime.faults import BAD_INDEX
from .joins import all_of, load_where
from .pointwise import broadcast, scalar
from .ranges import is_always_index
from .reductions import as_type
from .registry import (
    Decline,
    aten,
    axis,
    pointwise_result,
    register_lowering,
    replaced,
    require_size,
    result_type,
)

Place = Sequence[Expr | Value]  # an index, some of whose entries are computed from data

# ATen's names for the ways to combine a scattered value with the one that is there.
SCATTER_MODES: dict[str | None, ReductionType | None] = {
    None: None,
    "add": "sum",
    "sum": "sum",
    "multiply": "prod",
    "prod": "prod",
    "amax": "max",
    "amin": "min",
}


def resolve(place: Place, size: Index) -> tuple[Index, Value]:
    """Return `place` as an index that is safe to use, and whether it was in range to begin with."""
    place = [ops.to_dtype(p, torch.int64) if isinstance(p, Value) else p for p in place]
    if not size:  # a tensor with no dimensions is indexed as if it had one element
        return [], all_of(ops.eq(entry, 0) for entry in place if isinstance(entry, Value))
    index, in_range = [], []
    for entry, length in zip(place, size, strict=True):
        if isinstance(entry, Value):
            index.append(ops.indirect_indexing(entry, length))
            if not is_always_index(entry, length):
                in_range.append(ops.is_index(entry, length))
        else:
            index.append(entry)
    return index, all_of(in_range)


def gathered(x: TensorBox, place_of: Callable[[Index], Place]) -> TensorBox:
    """Make the tensor whose element `index` is `x[place_of(index)]`."""

    def inner_fn(index: Index) -> Value:
        source, ok = resolve(place_of(index), x.size)
        # Even index 0 is out of range for a tensor that turns out to be empty.
        has_elements = all_of(ops.nonnegative(n - 1) for n in x.size)
        value = load_where(has_elements, x, source, ops.constant(0, x.dtype))
        return ops.check(value, ok, BAD_INDEX)

    return pointwise_result(inner_fn)


def scattered(
    x: TensorBox,
    ranges: Index,
    place_of: Callable[[Index], Place],
    value_of: Callable[[Index], Value],
    mode: ReductionType | None = None,
) -> TensorBox:
    """Make a copy of `x` in which `value_of(k)` goes to `place_of(k)`, for each k in `ranges`."""
    if product(x.size) == 0:
        raise Decline("it writes to an empty tensor")

    result = result_type()
    dtype = scatter_dtype(x.dtype, mode, x.device)
    wide = TensorType(size=result.size, dtype=dtype, device=result.device)

    def inner_fn(index: Index) -> tuple[Index, Value, Value]:
        target, ok = resolve(place_of(index), x.size)
        value = ops.to_dtype(value_of(index), dtype)
        return target, value, ops.check(ok, ok, BAD_INDEX)  # a bad write is skipped, and raises

    scatter = Scatter(
        size=wide.size,
        dtype=wide.dtype,
        device=wide.device,
        base=as_type(x, wide),
        ranges=tuple(ranges),
        inner_fn=inner_fn,
        mode=mode,
    )
    return as_type(TensorBox(scatter), result)


def _vector_element(x: TensorBox, index: Index) -> Value:
    """Load from a tensor of one dimension or none, at the first coordinate of `index` if any."""
    if not index:
        return x.load([ZERO] * x.ndim)
    return x.load(index[: x.ndim])


# Along one dimension. None of these accepts a negative index.


@register_lowering(aten.embedding)
def embedding(table: TensorBox, ids: TensorBox, *backward_options: object) -> TensorBox:
    """result[i, j] = table[ids[i], j]"""

    def place_of(index: Index) -> Place:
        row = ids.load(index[: ids.ndim])
        return [row, *index[ids.ndim :]]

    return gathered(table, place_of)


@register_lowering(aten.index_select.default)
def index_select(x: TensorBox, dim: int, ids: TensorBox) -> TensorBox:
    """result[i, j] = x[i, ids[j]], if `dim` is 1."""
    dim = axis(dim, x.ndim)
    return gathered(x, lambda index: replaced(index, dim, _vector_element(ids, index[dim:])))


@register_lowering(aten.gather.default)
def gather(x: TensorBox, dim: int, ids: TensorBox, *, sparse_grad: bool = False) -> TensorBox:
    """result[i, j] = x[i, ids[i, j]], if `dim` is 1."""
    return gathered(x, lambda index: replaced(index, axis(dim, x.ndim), ids.load(index)))


@register_lowering(
    aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce
)
def scatter(
    x: TensorBox, dim: int, ids: TensorBox, source: TensorBox | Scalar, *, reduce: str | None = None
) -> TensorBox:
    """result[i, ids[i, j]] = source[i, j], if `dim` is 1."""

    def value_of(index: Index) -> Value:
        if not isinstance(source, TensorBox):
            return scalar(source, x.dtype)
        return source.load(index) if source.ndim == ids.ndim else _vector_element(source, index)

    def place_of(index: Index) -> Place:
        return replaced(index, axis(dim, x.ndim), ids.load(index))

    return scattered(x, ids.size, place_of, value_of, SCATTER_MODES[reduce])


@register_lowering(aten.scatter_add.default)
def scatter_add(x: TensorBox, dim: int, ids: TensorBox, source: TensorBox) -> TensorBox:
    return scatter(x, dim, ids, source, reduce="sum")


@register_lowering(aten.scatter_reduce.two)
def scatter_reduce(
    x: TensorBox,
    dim: int,
    ids: TensorBox,
    source: TensorBox,
    reduce: str,
    *,
    include_self: bool = True,
) -> TensorBox:
    # An earlier stage usually rewrites these two cases in terms of the others.
    if reduce == "mean" or not include_self:
        raise Decline("its decomposition was removed")
    return scatter(x, dim, ids, source, reduce=reduce)


@register_lowering(aten.index_copy.default)
def index_copy(x: TensorBox, dim: int, ids: TensorBox, source: TensorBox) -> TensorBox:
    return _scatter_slices(x, dim, ids, source, mode=None, alpha=1)


@register_lowering(aten.index_add.default)
def index_add(
    x: TensorBox, dim: int, ids: TensorBox, source: TensorBox, *, alpha: Scalar = 1
) -> TensorBox:
    return _scatter_slices(x, dim, ids, source, mode="sum", alpha=alpha)


def _scatter_slices(
    x: TensorBox,
    dim: int,
    ids: TensorBox,
    source: TensorBox,
    mode: ReductionType | None,
    alpha: Scalar,
) -> TensorBox:
    """result[i, ids[j]] = alpha * source[i, j], if `dim` is 1."""
    dim = axis(dim, x.ndim)
    ranges = replaced(x.size, dim, product(ids.size))
    require_size(source, ranges if x.ndim else [])
    if source.dtype != x.dtype or ids.ndim > 1:
        raise Decline("eager rejects its operands")

    def place_of(index: Index) -> Place:
        return replaced(index, dim, _vector_element(ids, index[dim:]))

    def value_of(index: Index) -> Value:
        value = source.load(index[: source.ndim])
        return value if alpha == 1 else ops.combine("prod", value, scalar(alpha, x.dtype))

    return scattered(x, ranges, place_of, value_of, mode)


# NumPy's advanced indexing, where a negative index counts from the end.


def _broadcasts_to(x: TensorBox, size: Index) -> bool:
    """Whether `x` broadcasts to `size` in every call. Tracing does not check it for `index_put`."""
    always_equal = current_site().sizes.always_equal
    pairs = zip(reversed(x.size), reversed(size), strict=False)
    return x.ndim <= len(size) and all(n == 1 or always_equal(n, m) for n, m in pairs)


def _broadcast_size(tensors: Sequence[TensorBox]) -> list[Expr]:
    """Line the sizes up at their ends, and take the first that is not 1 in each dimension."""
    size = [ONE] * max(x.ndim for x in tensors)
    for x in tensors:
        for dim, length in enumerate(x.size, start=len(size) - x.ndim):
            if size[dim] == 1:
                size[dim] = length
    return size


def _advanced(
    x: TensorBox, indices: Sequence[TensorBox | None]
) -> tuple[Index, Callable[[Index], Place]]:
    """Return the size of `x[indices]`, and a function for the place in `x` of each element.

    None stands for `:`. The index tensors broadcast together, into one *block* of the result's
    dimensions. The block takes their place if they are adjacent, and otherwise it comes first:

        x[:, a, b][i, k] = x[i, a[k], b[k]]         x[a, :, b][k, i] = x[a[k], i, b[k]]
    """
    tensors = {dim: ids for dim, ids in enumerate(indices) if ids is not None}
    if any(ids.dtype in (torch.bool, torch.uint8) for ids in tensors.values()):
        raise Decline("it selects with a mask")
    block = _broadcast_size(list(tensors.values()))
    if not all(_broadcasts_to(ids, block) for ids in tensors.values()):
        raise Decline("its indices may not fit each other")
    loaders = {dim: broadcast(ids, block, torch.int64) for dim, ids in tensors.items()}

    are_adjacent = max(tensors) - min(tensors) + 1 == len(tensors)
    start = min(tensors) if are_adjacent else 0
    stop = start + len(block)
    kept = [length for dim, length in enumerate(x.size) if dim not in tensors]

    def place_of(index: Index) -> Place:
        outside_block = iter([*index[:start], *index[stop:]])
        place = []
        for dim, length in enumerate(x.size):
            if dim in tensors:
                value = loaders[dim](index[start:stop])
                place.append(ops.where(value < 0, value + ops.index_expr(length), value))
            else:
                place.append(next(outside_block))
        return place

    return kept[:start] + block + kept[start:], place_of


@register_lowering(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: TensorBox, indices: Sequence[TensorBox | None]) -> TensorBox:
    """result = x[indices]"""
    _, place_of = _advanced(x, indices)
    return gathered(x, place_of)


@register_lowering(aten.index_put.default, aten._unsafe_index_put)
def index_put(
    x: TensorBox, indices: Sequence[TensorBox | None], values: TensorBox, accumulate: bool = False
) -> TensorBox:
    """result[indices] = values, or += if it is to `accumulate`."""
    ranges, place_of = _advanced(x, indices)
    if not _broadcasts_to(values, ranges) or values.dtype != x.dtype:
        raise Decline("its values may not fit the places")
    value_of = broadcast(values, ranges, x.dtype)
    return scattered(x, ranges, place_of, value_of, "sum" if accumulate else None)
