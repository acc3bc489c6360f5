"""This module lowers the scans: running sums, products, maxima, minima and `logcumsumexp`.

Each is a *combine function*, which joins the state of one stretch of a row to that of the next. The
state is a tuple, since one number is not always enough. See `ir/combining.py`. A first reading can
skip this file. Inductor's scans are in `lowering.py`.
"""

import functools
import math
from collections.abc import Callable

import torch

from ..ir import ops
from ..ir.combining import State, trace_combine
from ..ir.dtypes import computation_dtype, identity
from ..ir.layout import TensorType
from ..ir.scans import running_state, scanned
from ..ir.symbols import ONE, ZERO, Index, hint, product
from ..ir.tensors import TensorBox
from ..ir.values import Combine, ReductionType, Value
from .registry import Decline, aten, axis, pointwise_result, register_lowering, result_type

# On a GPU one program takes each of our rows, while ATen's kernel can share a row between many.
LONGEST_GPU_ROW = 16_384  # unless there are enough rows to fill the GPU anyway
ENOUGH_GPU_ROWS = 128


def _scan(
    x: TensorBox,
    dim: int,
    combine: Combine,
    terms: Callable[[Value, Value], State],
    finish: Callable[[State], Value],
    result: TensorType,
) -> TensorBox:
    """Scan along `dim`. `terms` is given an element and its position, and `finish` the state."""
    dim = axis(dim, x.ndim)
    length = x.size[dim] if x.ndim else ONE
    has_few_rows = hint(product(x.size)) < ENOUGH_GPU_ROWS * hint(length)
    if x.device.type == "cuda" and has_few_rows and hint(length) > LONGEST_GPU_ROW:
        raise Decline("it has a few long rows, which ATen shares out better")

    def element(index: Index) -> Value:
        position = index[dim] if x.ndim else ZERO
        term = terms(x.load(index), ops.index_expr(position))
        state = running_state(combine, term, position, length)
        return ops.to_dtype(finish(state), result.dtype)

    if x.ndim == 0:
        return pointwise_result(element, result)
    return scanned(x.device, result.dtype, element, x.size, dim)


def _state_dtype(result: TensorType) -> torch.dtype:
    """The dtype in which eager accumulates. On the CPU it keeps a float32 total in float64."""
    if result.dtype == torch.float32 and result.device.type == "cpu":
        return torch.float64
    return computation_dtype(result.dtype)


def add(a: State, b: State) -> State:
    return [a[0] + b[0]]


def mul(a: State, b: State) -> State:
    return [a[0] * b[0]]


def _running_total(how: ReductionType, x: TensorBox, dim: int, **dtype: object) -> TensorBox:
    result = result_type()  # which already reflects `dtype`
    if result.dtype == torch.bool:
        raise Decline("eager rejects a running total of bools")
    wide = _state_dtype(result)
    combine = trace_combine(add if how == "sum" else mul, [wide], [identity(how, wide)])

    def terms(element: Value, position: Value) -> State:
        return [ops.to_dtype(ops.to_dtype(element, result.dtype), wide)]

    return _scan(x, dim, combine, terms, lambda state: state[0], result)


def _running_extreme(how: ReductionType, x: TensorBox, dim: int) -> list[TensorBox]:
    """The state is the best term and its position. Of two equal terms, the later one wins."""
    wide = computation_dtype(x.dtype)

    def best(a: State, b: State) -> State:
        (old, old_position), (new, new_position) = a, b
        wins = new >= old if how == "max" else new <= old
        if wide.is_floating_point:
            wins |= ops.ne(new, new)  # NaN beats everything but a later NaN
        return [ops.where(wins, new, old), ops.where(wins, new_position, old_position)]

    def terms(element: Value, position: Value) -> State:
        return [ops.to_dtype(element, wide), position]

    combine = trace_combine(best, [wide, torch.int64], [identity(how, wide), 0])
    extreme_type, position_type = result_type()
    return [
        _scan(x, dim, combine, terms, lambda state: state[0], extreme_type),
        _scan(x, dim, combine, terms, lambda state: state[1], position_type),
    ]


def add_exps(a: State, b: State) -> State:
    """The state (shift, total) stands for `exp(shift) * total`, which could overflow by itself.

    Their sum keeps the larger shift, so the other total is scaled down by the difference.
    """
    (shift_a, total_a), (shift_b, total_b) = a, b
    # Two equal infinities are 0 apart, although to subtract them gives NaN.
    gap = ops.where(ops.eq(shift_a, shift_b), 0, ops.fabs(shift_a - shift_b))
    scale, b_is_larger = ops.exp(-gap), shift_b > shift_a
    total = total_a * ops.where(b_is_larger, scale, 1) + total_b * ops.where(b_is_larger, 1, scale)
    return [ops.maximum(shift_a, shift_b), total]


@register_lowering(aten.logcumsumexp.default)
def logcumsumexp(x: TensorBox, dim: int) -> TensorBox:
    if not x.dtype.is_floating_point:
        raise Decline("eager rejects a logcumsumexp of integers")
    result = result_type()
    wide = _state_dtype(result)
    combine = trace_combine(add_exps, [wide, wide], [-math.inf, 0])

    def terms(element: Value, position: Value) -> State:
        return [ops.to_dtype(element, wide), ops.constant(1, wide)]

    def finish(state: State) -> Value:
        shift, total = state
        return shift + ops.log(total)

    return _scan(x, dim, combine, terms, finish, result)


register_lowering(aten.cumsum.default)(functools.partial(_running_total, "sum"))
register_lowering(aten.cumprod.default)(functools.partial(_running_total, "prod"))
register_lowering(aten.cummax.default)(functools.partial(_running_extreme, "max"))
register_lowering(aten.cummin.default)(functools.partial(_running_extreme, "min"))
