"""This module lowers reductions: sums, products, maxima and minima, and their positions.

To *lower* an operator is to give the formula for one element of its result. A reduction's formula,
its `inner_fn`, takes two indices: which element of the result, and which term of that element.
For `x.sum(1)` it gives `x[i, r]`, and the loops are

    for i in range(rows):
        result[i] = 0
        for r in range(columns):
            result[i] += x[i, r]

A very short one is *unrolled* into `x[i, 0] + x[i, 1] + x[i, 2]`, which has no loop and so can be
inlined into its users. An earlier stage rewrites means, variances and norms in terms of these.
Inductor's are in `lowering.py`, and it has further kinds of reduction for argmax and variance.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from sympy import Integer

from ..ir import ops
from ..ir.bounds import known_le
from ..ir.dtypes import computation_dtype
from ..ir.layout import TensorType
from ..ir.program import current_site
from ..ir.simplify import flatten
from ..ir.symbols import Index, product
from ..ir.tensors import Pointwise, Reduction, TensorBox
from ..ir.values import ReductionType, Value
from .registry import (
    aten,
    axis,
    pointwise_result,
    prims,
    register_lowering,
    require_le,
    result_type,
)

Dims = int | Sequence[int] | None  # the dimensions to reduce

MAX_UNROLLED = 4  # terms
MAX_COPIED_COST = 100  # without a limit, n unrolled reductions in a row would make 4**n copies


def reduce(
    how: ReductionType,
    like: TensorType,
    dtype: torch.dtype,
    ranges: Index,
    inner_fn: Callable[[Index, Index], Value],
    max_unrolled: int = MAX_UNROLLED,
) -> TensorBox:
    """Make a tensor with the size of `like`, which combines `inner_fn` over `ranges`."""
    if not _is_short(ranges, max_unrolled):
        return Reduction.create(
            device=like.device,
            dtype=dtype,
            inner_fn=inner_fn,
            ranges=like.size,
            reduction_ranges=ranges,
            reduction_type=how,
        )
    counters = [map(Integer, range(length)) for length in ranges]
    first, *others = itertools.product(*counters)  # the index of each term

    def unrolled(index: Index) -> Value:
        total = inner_fn(index, first)
        for position in others:
            total = ops.combine(how, total, inner_fn(index, position))
        return total

    return Pointwise.create(device=like.device, dtype=dtype, inner_fn=unrolled, ranges=like.size)


def _is_short(ranges: Index, limit: int) -> bool:
    """Whether a reduction has several terms, but is known to have no more than `limit`."""
    terms = product(ranges)
    return bool(terms.is_Integer and 1 < terms <= limit)


def as_type(x: TensorBox, like: TensorType) -> TensorBox:
    """Convert `x` to the dtype of `like`, which has the same size."""
    if x.dtype == like.dtype:
        return x
    return pointwise_result(lambda index: ops.to_dtype(x.load(index), like.dtype), like)


class Rows:
    """A tensor, seen as one row of terms for each element of a reduction's result."""

    def __init__(self, x: TensorBox, dims: Dims, result: TensorType) -> None:
        if isinstance(dims, int):
            dims = [dims]
        elif not dims:  # None and [] both mean all of them
            dims = range(x.ndim)
        self.x, self.result = x, result
        self.dims = sorted({axis(dim, x.ndim) for dim in dims}) if x.ndim else []
        self.ranges = [x.size[dim] for dim in self.dims]

    def load(self, index: Index, position: Index) -> Value:
        """Load term `position` of row `index`. Along dimension 1, [i] and [r] give x[i, r]."""
        if len(index) == self.x.ndim:  # with `keepdim`, the result has the reduced dimensions too
            index = [i for dim, i in enumerate(index) if dim not in self.dims]
        source = list(index)
        for dim, coordinate in zip(self.dims, position, strict=True):
            source.insert(dim, coordinate)
        return self.x.load(source)

    def reduce(self, how: ReductionType, dtype: torch.dtype) -> TensorBox:
        """Convert to `dtype` and reduce. 16-bit floats accumulate, and come back, as float32."""
        wide = computation_dtype(dtype)
        if how in ("max", "min"):
            extreme = "maximum" if how == "max" else "minimum"
            for length in self.ranges:
                if not current_site().sizes.always_above(length, 0):
                    require_le(1, length, f"there is no {extreme} of no elements")
        if _is_short(self.ranges, MAX_UNROLLED):
            self.x.realize_if_costly("an unrolled reduction copies its formula", MAX_COPIED_COST)

        def element(index: Index, position: Index) -> Value:
            return ops.to_dtype(ops.to_dtype(self.load(index, position), dtype), wide)

        return reduce(how, self.result, wide, self.ranges, element)

    def extreme_and_position(self, how: ReductionType) -> tuple[TensorBox, TensorBox]:
        """Find each row's maximum or minimum, and then the first position that holds it.

        For [3, 7, 7], the maximum is 7, and its position is the minimum of [huge, 1, 2].
        """
        self.x.realize_if_costly("an arg-reduction reads it twice")
        best, count = self.reduce(how, self.x.dtype), product(self.ranges)
        # Twice as many 32-bit positions fit in a vector.
        dtype = torch.int32 if known_le(count, torch.iinfo(torch.int32).max) else torch.int64

        def candidate(index: Index, position: Index) -> Value:
            value = ops.to_dtype(self.load(index, position), best.dtype)
            wins = ops.eq(value, best.load(index)) | ops.ne(value, value)  # NaN beats everything
            number = ops.index_expr(flatten(position, self.ranges), dtype)
            return ops.where(wins, number, torch.iinfo(dtype).max)

        return best, reduce("min", self.result, dtype, self.ranges, candidate)


def _reduction(
    how: ReductionType, x: TensorBox, dim: Dims = None, keepdim: bool = False, **dtype: object
) -> TensorBox:
    result = result_type()  # which already reflects `keepdim` and `dtype`
    return as_type(Rows(x, dim, result).reduce(how, result.dtype), result)


REDUCTIONS: dict[ReductionType, list[object]] = {
    "sum": [aten.sum.default, aten.sum.dim_IntList, prims.sum],
    "prod": [aten.prod.default, aten.prod.dim_int, prims.prod],
    "max": [aten.amax, aten.max.default, prims.amax],
    "min": [aten.amin, aten.min.default, prims.amin],
}
for _how, _operators in REDUCTIONS.items():
    register_lowering(*_operators)(functools.partial(_reduction, _how))


@register_lowering(aten.any.default, aten.any.dim, aten.any.dims)
def any_(x: TensorBox, dim: Dims = None, keepdim: bool = False) -> TensorBox:
    """Convert to bool and sum, since a sum of bools is their `or`."""
    result = result_type()

    def truth(index: Index) -> Value:
        return ops.to_dtype(ops.to_dtype(x.load(index), torch.bool), result.dtype)

    if isinstance(dim, Sequence) and not dim:  # for this operator alone, [] means none of them
        return pointwise_result(truth)
    return as_type(Rows(x, dim, result).reduce("sum", torch.bool), result)


def _position_of_extreme(
    how: ReductionType, x: TensorBox, dim: int | None = None, keepdim: bool = False
) -> TensorBox:
    result = result_type()
    _, position = Rows(x, dim, result).extreme_and_position(how)
    return as_type(position, result)


def _extreme_and_position(
    how: ReductionType, x: TensorBox, dim: int, keepdim: bool = False
) -> list[TensorBox]:
    extreme_type, position_type = result_type()
    extreme, position = Rows(x, dim, extreme_type).extreme_and_position(how)
    return [as_type(extreme, extreme_type), as_type(position, position_type)]


register_lowering(aten.argmax)(functools.partial(_position_of_extreme, "max"))
register_lowering(aten.argmin)(functools.partial(_position_of_extreme, "min"))
register_lowering(aten.max.dim)(functools.partial(_extreme_and_position, "max"))
register_lowering(aten.min.dim)(functools.partial(_extreme_and_position, "min"))
