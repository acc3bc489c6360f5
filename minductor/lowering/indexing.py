"""Gathers and scatters: loads and stores whose addresses come from data.

Every index is checked against its own dimension. A bad one is replaced by 0, so that memory stays
safe, and the kernel raises when it has finished. Inductor's are in `lowering.py`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from sympy import Expr

from ..ir import ops
from ..ir.dtypes import HALVES
from ..ir.program import current_site
from ..ir.symbols import ONE, ZERO, Index, product
from ..ir.tensors import Scatter, TensorBox, TensorType
from ..ir.values import ReductionType, Value
from ..runtime.faults import BAD_INDEX
from .joins import all_of, load_where
from .pointwise import broadcast, scalar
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

Place = Sequence[Expr | Value]  # an index, some of whose entries are computed


def resolve(place: Place, size: Index) -> tuple[Index, Value]:
    """`place` as an index that is safe to use, and whether it was in range to begin with."""
    place = [ops.to_dtype(p, torch.int64) if isinstance(p, Value) else p for p in place]
    if not size:  # a tensor with no dimensions is indexed as if it had one element
        return [], all_of(ops.eq(p, 0) for p in place if isinstance(p, Value))
    pairs = list(zip(place, size, strict=True))
    index = [ops.indirect_indexing(p, n) if isinstance(p, Value) else p for p, n in pairs]
    return index, all_of(ops.is_index(p, n) for p, n in pairs if isinstance(p, Value))


def gathered(x: TensorBox, place_of: Callable[[Index], Place]) -> TensorBox:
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
    if product(x.size) == 0:
        raise Decline("it writes to an empty tensor")

    # In bfloat16, 256 + 1 is 256. So a sum is taken in float32, and rounded once at the end.
    result = result_type()
    dtype = torch.float32 if x.dtype in HALVES and mode in ("sum", "prod") else x.dtype
    wide = TensorType(size=result.size, dtype=dtype, device=result.device)

    def inner_fn(index: Index) -> tuple[Index, Value, Value]:
        target, ok = resolve(place_of(index), x.size)
        return target, ops.to_dtype(value_of(index), dtype), ops.check(ok, ok, BAD_INDEX)

    base = as_type(x, wide)
    scatter = Scatter(base=base, ranges=tuple(ranges), inner_fn=inner_fn, mode=mode, **vars(wide))
    return as_type(TensorBox(scatter), result)


def _first(x: TensorBox, index: Index) -> Value:
    """An element of a tensor that has one dimension or none."""
    return x.load(index[: x.ndim] or [ZERO] * x.ndim)


# Along one dimension. None of these accepts a negative index.


@register_lowering(aten.embedding)
def embedding(table: TensorBox, ids: TensorBox, *backward_options: Any) -> TensorBox:
    return gathered(table, lambda index: [ids.load(index[: ids.ndim]), *index[ids.ndim :]])


@register_lowering(aten.index_select.default)
def index_select(x: TensorBox, dim: int, ids: TensorBox) -> TensorBox:
    dim = axis(dim, x.ndim)
    return gathered(x, lambda index: replaced(index, dim, _first(ids, index[dim:])))


@register_lowering(aten.gather.default)
def gather(x: TensorBox, dim: int, ids: TensorBox, *, sparse_grad: bool = False) -> TensorBox:
    return gathered(x, lambda index: replaced(index, axis(dim, x.ndim), ids.load(index)))


def _scatter(x: TensorBox, dim: int, ids: TensorBox, source: Any, mode: Any = None) -> TensorBox:
    def value_of(index: Index) -> Value:
        if not isinstance(source, TensorBox):
            return scalar(source, x.dtype)
        return source.load(index) if source.ndim == ids.ndim else _first(source, index)

    def place_of(index: Index) -> Place:
        return replaced(index, axis(dim, x.ndim), ids.load(index))

    return scattered(x, ids.size, place_of, value_of, mode)


@register_lowering(
    aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce
)
def scatter(x: TensorBox, dim: int, ids: TensorBox, source: Any, *, reduce: Any = None) -> Any:
    return _scatter(x, dim, ids, source, {None: None, "add": "sum", "multiply": "prod"}[reduce])


register_lowering(aten.scatter_add.default)(functools.partial(_scatter, mode="sum"))


@register_lowering(aten.scatter_reduce.two)
def scatter_reduce(
    x: TensorBox, dim: int, ids: TensorBox, source: Any, reduce: str, *, include_self: bool = True
) -> TensorBox:
    """A mean, and leaving out the old values, are decomposed into this."""
    if reduce == "mean" or not include_self:
        raise Decline("its decomposition was removed")
    return _scatter(x, dim, ids, source, reduce.removeprefix("a"))


def _by_slices(
    x: TensorBox, dim: int, ids: TensorBox, source: TensorBox, mode: Any = None, *, alpha: Any = 1
) -> TensorBox:
    """Slice `k` of `source` goes to slice `ids[k]` of `x`."""
    dim = axis(dim, x.ndim)
    ranges = replaced(x.size, dim, product(ids.size))
    require_size(source, ranges if x.ndim else [])
    if source.dtype != x.dtype or ids.ndim > 1:
        raise Decline("eager rejects its operands")

    def value_of(index: Index) -> Value:
        value = source.load(index[: source.ndim])
        return value if alpha == 1 else ops.combine("prod", value, scalar(alpha, x.dtype))

    return scattered(x, ranges, lambda i: replaced(i, dim, _first(ids, i[dim:])), value_of, mode)


register_lowering(aten.index_copy.default)(_by_slices)
register_lowering(aten.index_add.default)(functools.partial(_by_slices, mode="sum"))


# NumPy's advanced indexing, where a negative index counts from the end.


def _broadcasts_to(x: TensorBox, size: Index) -> bool:
    """Whether it does in every call. Tracing does not check that for `index_put`."""
    always_equal = current_site().sizes.always_equal
    pairs = zip(reversed(x.size), reversed(size), strict=False)
    return x.ndim <= len(size) and all(n == 1 or always_equal(n, m) for n, m in pairs)


def _advanced(x: TensorBox, indices: Sequence[Any]) -> tuple[Index, Callable[[Index], Place]]:
    """The size of `x[indices]`, and the place in `x` of each of its elements."""
    tensors = {dim: ids for dim, ids in enumerate(indices) if ids is not None}
    if any(ids.dtype in (torch.bool, torch.uint8) for ids in tensors.values()):
        raise Decline("it selects with a mask")
    # The index tensors broadcast together, into one block of the result's dimensions.
    rank = max(ids.ndim for ids in tensors.values())
    padded = [(ONE,) * (rank - ids.ndim) + ids.size for ids in tensors.values()]
    block = [next((n for n in sizes if n != 1), ONE) for sizes in zip(*padded, strict=True)]
    if not all(_broadcasts_to(ids, block) for ids in tensors.values()):
        raise Decline("its indices may not fit each other")
    loaders = {dim: broadcast(ids, block, torch.int64) for dim, ids in tensors.items()}
    # The block takes their place if they are adjacent, and otherwise it comes first.
    start = min(tensors) if max(tensors) - min(tensors) + 1 == len(tensors) else 0
    kept = [n for dim, n in enumerate(x.size) if dim not in tensors]

    def place_of(index: Index) -> Place:
        others = iter([*index[:start], *index[start + rank :]])

        def computed(dim: int) -> Value:
            value = loaders[dim](index[start : start + rank])
            return ops.where(value < 0, value + ops.index_expr(x.size[dim]), value)

        return [computed(dim) if dim in tensors else next(others) for dim in range(x.ndim)]

    return [*kept[:start], *block, *kept[start:]], place_of


@register_lowering(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: TensorBox, indices: Sequence[Any]) -> TensorBox:
    return gathered(x, _advanced(x, indices)[1])


@register_lowering(aten.index_put.default, aten._unsafe_index_put)
def index_put(
    x: TensorBox, indices: Sequence[Any], values: TensorBox, accumulate: bool = False
) -> Any:
    ranges, place_of = _advanced(x, indices)
    if not _broadcasts_to(values, ranges) or values.dtype != x.dtype:
        raise Decline("its values may not fit the places")
    value_of = broadcast(values, ranges, x.dtype)
    return scattered(x, ranges, place_of, value_of, "sum" if accumulate else None)
