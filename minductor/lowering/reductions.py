"""Sums, products and extrema. Means, variances and norms are decomposed into these.

Inductor's are in `lowering.py`, and it has further kinds of reduction for argmax and variance.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from sympy import Integer

from ..ir import ops
from ..ir.bounds import known_le
from ..ir.dtypes import computation_dtype
from ..ir.program import current_site
from ..ir.simplify import flatten
from ..ir.symbols import Index, product
from ..ir.tensors import Pointwise, Reduction, TensorBox, TensorType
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

MAX_UNROLLED = 4
MAX_COPIED_COST = 100  # without a limit, n unrolled reductions in a row would make 4**n copies


def reduce(
    how: ReductionType,
    like: TensorType,
    dtype: torch.dtype,
    ranges: Index,
    inner_fn: Callable[[Index, Index], Value],
    max_unrolled: int = MAX_UNROLLED,
) -> TensorBox:
    """A reduction with the size of `like`. A very short one is written out, to be inlined."""
    kind: dict[str, Any] = {"device": like.device, "dtype": dtype, "ranges": like.size}
    if not _is_short(ranges, max_unrolled):
        return Reduction.create(
            inner_fn=inner_fn, reduction_ranges=ranges, reduction_type=how, **kind
        )
    steps = list(itertools.product(*(map(Integer, range(n)) for n in ranges)))

    def unrolled(index: Index) -> Value:
        terms = (inner_fn(index, step) for step in steps)
        return functools.reduce(functools.partial(ops.combine, how), terms)

    return Pointwise.create(inner_fn=unrolled, **kind)


def _is_short(ranges: Index, limit: int) -> bool:
    return bool(product(ranges).is_Integer and 1 < product(ranges) <= limit)


def as_type(x: TensorBox, like: TensorType) -> TensorBox:
    if x.dtype == like.dtype:
        return x
    return pointwise_result(lambda index: ops.to_dtype(x.load(index), like.dtype), like)


class Rows:
    """A tensor, seen as one row for each element of a reduction's result."""

    def __init__(self, x: TensorBox, dims: Any, result: TensorType) -> None:
        """No `dims` means all of them."""
        dims = [dims] if isinstance(dims, int) else dims or range(x.ndim)
        self.x, self.result = x, result
        self.dims = sorted({axis(dim, x.ndim) for dim in dims}) if x.ndim else []
        self.ranges = [x.size[dim] for dim in self.dims]

    def load(self, index: Index, position: Index) -> Value:
        if len(index) == self.x.ndim:  # keepdim
            index = [i for dim, i in enumerate(index) if dim not in self.dims]
        kept, reduced = iter(index), iter(position)
        return self.x.load([next(reduced if d in self.dims else kept) for d in range(self.x.ndim)])

    def reduce(self, how: ReductionType, dtype: torch.dtype) -> TensorBox:
        """Convert to `dtype` and reduce. 16-bit floats accumulate, and come back, as float32."""
        wide = computation_dtype(dtype)
        if how in ("max", "min"):
            for length in self.ranges:
                if not current_site().sizes.always_above(length, 0):
                    require_le(1, length, f"there is no {how}imum of no elements")
        if _is_short(self.ranges, MAX_UNROLLED):
            self.x.realize_if_costly("an unrolled reduction copies its formula", MAX_COPIED_COST)

        def element(index: Index, position: Index) -> Value:
            return ops.to_dtype(ops.to_dtype(self.load(index, position), dtype), wide)

        return reduce(how, self.result, wide, self.ranges, element)

    def extreme_and_position(self, how: ReductionType) -> tuple[TensorBox, TensorBox]:
        """Two plain reductions: find the extreme, and then the first position that holds it."""
        self.x.realize_if_costly("an arg-reduction reads it twice")
        best, count = self.reduce(how, self.x.dtype), product(self.ranges)
        # Twice as many 32-bit positions fit in a vector.
        dtype = torch.int32 if known_le(count, 2**31 - 1) else torch.int64

        def candidate(index: Index, position: Index) -> Value:
            value = ops.to_dtype(self.load(index, position), best.dtype)
            wins = ops.eq(value, best.load(index)) | ops.ne(value, value)  # NaN beats everything
            number = ops.index_expr(flatten(position, self.ranges), dtype)
            return ops.where(wins, number, torch.iinfo(dtype).max)

        return best, reduce("min", self.result, dtype, self.ranges, candidate)


def _reduction(
    how: ReductionType, x: TensorBox, dim: Any = None, keepdim: bool = False, **dtype: Any
) -> TensorBox:
    result = result_type()  # which already reflects `keepdim` and `dtype`
    return as_type(Rows(x, dim, result).reduce(how, result.dtype), result)


for _how, _operators in (
    ("sum", (aten.sum.default, aten.sum.dim_IntList, prims.sum)),
    ("prod", (aten.prod.default, aten.prod.dim_int, prims.prod)),
    ("max", (aten.amax, aten.max.default, prims.amax)),
    ("min", (aten.amin, aten.min.default, prims.amin)),
):
    register_lowering(*_operators)(functools.partial(_reduction, _how))  # type: ignore[arg-type]


@register_lowering(aten.any.default, aten.any.dim, aten.any.dims)
def any_(x: TensorBox, dim: Any = None, keepdim: bool = False) -> TensorBox:
    result = result_type()
    if dim is not None and not isinstance(dim, int) and not dim:  # here, no dimensions means none
        truth = lambda index: ops.to_dtype(x.load(index), torch.bool)  # noqa: E731
        return pointwise_result(lambda index: ops.to_dtype(truth(index), result.dtype))
    return as_type(Rows(x, dim, result).reduce("sum", torch.bool), result)


def _argument(how: ReductionType, x: TensorBox, dim: Any = None, keepdim: bool = False) -> Any:
    result = result_type()
    return as_type(Rows(x, dim, result).extreme_and_position(how)[1], result)


def _with_argument(how: ReductionType, x: TensorBox, dim: int, keepdim: bool = False) -> Any:
    results = result_type()
    return map(as_type, Rows(x, dim, results[0]).extreme_and_position(how), results)


register_lowering(aten.argmax)(functools.partial(_argument, "max"))
register_lowering(aten.argmin)(functools.partial(_argument, "min"))
register_lowering(aten.max.dim)(functools.partial(_with_argument, "max"))
register_lowering(aten.min.dim)(functools.partial(_with_argument, "min"))
