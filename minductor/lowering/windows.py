"""Pooling: reductions over a window that slides along the last few dimensions.

One `Window` for each dimension says which inputs an output covers. Fixed and adaptive pooling, in
any number of dimensions, forward and backward, differ only in their windows. Inductor has a
lowering for each in `lowering.py`.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from sympy import Expr

from ..ir import ops
from ..ir.dtypes import computation_dtype, identity
from ..ir.simplify import exact_quotient, flatten, simplify
from ..ir.symbols import FloorDiv, Index, Max, Min, ModularIndexing, ceil_div, product
from ..ir.tensors import TensorBox, TensorType
from ..ir.values import ReductionType, Value
from .joins import all_of
from .reductions import MAX_COPIED_COST, as_type, reduce
from .registry import Decline, aten, pointwise_result, register_lowering, result_type

MAX_UNROLLED_WINDOW = 25


@dataclass(frozen=True)
class Window:
    """Output `o` covers the inputs from `start(o)` up to `stop(o)`, in steps of `dilation`."""

    start: Callable[[Expr], Expr]
    stop: Callable[[Expr], Expr]
    length: Expr  # the most that any output covers
    dilation: Any = 1


def sliding(kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> Window:
    def start(o: Expr) -> Expr:
        return o * stride - padding

    return Window(start, lambda o: start(o) + kernel * dilation, sympy.sympify(kernel), dilation)


def sliding_backward(kernel: Any, stride: Any, padding: Any) -> Window:
    """The outputs whose sliding windows cover an input."""
    return Window(
        lambda i: ceil_div(i + padding - kernel + 1, stride),
        lambda i: FloorDiv(i + padding, stride) + 1,
        ceil_div(sympy.sympify(kernel), stride),
    )


def adaptive(inputs: Expr, outputs: Expr) -> Window:
    """Equal shares, rounded outwards. With the sizes swapped, it is its own backward window."""
    if inputs * outputs == 0:
        raise Decline("it has no windows")
    is_even = exact_quotient(inputs, outputs) is not None
    return Window(
        lambda o: FloorDiv(o * inputs, outputs),
        lambda o: ceil_div((o + 1) * inputs, outputs),
        simplify(ceil_div(inputs, outputs)) + int(not is_even),
    )


def pool(
    how: ReductionType,
    size: Index,
    windows: Sequence[Window],
    like: TensorType,
    dtype: torch.dtype,
    element: Callable[[Index, Index], Value],
) -> TensorBox:
    """Reduce `element(output index, input index)` over each window, within an input of `size`."""
    batch = len(size) - len(windows)

    def inner_fn(index: Index, steps: Index) -> Value:
        source, inside = list(index[:batch]), []
        for o, k, window, n in zip(index[batch:], steps, windows, size[batch:], strict=True):
            source.append(simplify(window.start(o) + k * window.dilation))
            inside += [
                ops.in_range(source[-1], 0, n),
                ops.nonnegative(window.stop(o) - 1 - source[-1]),
            ]
        return ops.masked(all_of(inside), element(index, source), identity(how, dtype))

    lengths = [window.length for window in windows]
    return reduce(how, like, dtype, lengths, inner_fn, MAX_UNROLLED_WINDOW)


def _for_each_dim(spatial: int, *settings: Any) -> list[tuple[Any, ...]]:
    """Each setting is one number, or a list with one for each dimension."""
    lists = (list(s) if isinstance(s, Sequence) else [s] for s in settings)
    return list(zip(*(s * (spatial // len(s)) for s in lists), strict=True))


def _max_pool(x: TensorBox, windows: Sequence[Window]) -> list[TensorBox]:
    values, positions = result_type()
    wide, spatial = computation_dtype(x.dtype), len(windows)
    x.realize_if_costly("pooling reads it many times", max_cost=8)

    def element(index: Index, source: Index) -> Value:
        return ops.to_dtype(x.load(source), wide)

    best = pool("max", x.size, windows, values, wide, element)

    def rank(index: Index, source: Index) -> Value:
        """Eager reports the last NaN if there is one, and otherwise the first maximum."""
        value = element(index, source)
        position = ops.index_expr(flatten(source[-spatial:], x.size[-spatial:]))
        unless_nan = ops.where(
            ops.eq(value, best.load(index)), position, identity("min", torch.int64)
        )
        return ops.where(ops.ne(value, value), ~position, unless_nan)

    ranks = pool("min", x.size, windows, positions, torch.int64, rank)

    def winner(index: Index) -> Value:
        position = ops.maximum(ranks.load(index), ~ranks.load(index))
        if all(window.dilation == 1 for window in windows):
            return position
        # A dilated window can step over a small input, and meet only padding.
        first = list(map(_first_after_padding, windows, index[-spatial:]))
        met_nothing = ops.eq(position, identity("min", torch.int64))
        return ops.where(met_nothing, ops.index_expr(flatten(first, x.size[-spatial:])), position)

    return [as_type(best, values), pointwise_result(winner, positions)]


def _first_after_padding(window: Window, o: Expr) -> Expr:
    """The first position of a window that is not negative. Eager's search starts from it."""
    return Max(window.start(o), ModularIndexing(window.start(o), 1, window.dilation))


def max_pool(
    spatial: int,
    x: TensorBox,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[TensorBox]:
    settings = _for_each_dim(spatial, kernel, stride or kernel, padding, dilation)
    return _max_pool(x, [sliding(*setting) for setting in settings])


def _adaptive_windows(spatial: int, inputs: Index, outputs: Index) -> list[Window]:
    return list(map(adaptive, inputs[-spatial:], outputs[-spatial:]))


def adaptive_max_pool(spatial: int, x: TensorBox, size: Any) -> list[TensorBox]:
    return _max_pool(x, _adaptive_windows(spatial, x.size, result_type()[0].size))


Divisor = Callable[[Index], Expr]  # for an index into the pooled tensor


def _average(x: TensorBox, windows: Sequence[Window], divisor: Divisor) -> TensorBox:
    if not x.dtype.is_floating_point:
        raise Decline("it averages integers")
    x.realize_if_costly("an unrolled reduction copies its formula", MAX_COPIED_COST)
    result, wide = result_type(), computation_dtype(x.dtype)
    total = pool("sum", x.size, windows, result, wide, lambda _, i: ops.to_dtype(x.load(i), wide))

    def inner_fn(index: Index) -> Value:
        return ops.to_dtype(total.load(index) / ops.index_expr(divisor(index), wide), x.dtype)

    return pointwise_result(inner_fn)


def _average_backward(grad: TensorBox, windows: Sequence[Window], divisor: Divisor) -> TensorBox:
    result, wide = result_type(), computation_dtype(grad.dtype)
    grad.realize_if_costly("pooling reads it many times", max_cost=8)

    def share(_: Index, pooled: Index) -> Value:
        return ops.to_dtype(grad.load(pooled), wide) / ops.index_expr(divisor(pooled), wide)

    return as_type(pool("sum", grad.size, windows, result, wide, share), result)


def _sliding_divisor(
    size: Index, settings: Sequence[Any], with_padding: bool, fixed: Any
) -> Divisor:
    def covered(o: Expr, n: Expr, setting: Any) -> Expr:
        window, margin = sliding(*setting), setting[2] if with_padding else 0
        return Min(window.stop(o), n + margin) - Max(window.start(o), -margin)

    spatial = len(settings)
    return lambda index: fixed or product(map(covered, index[-spatial:], size[-spatial:], settings))


def avg_pool(
    spatial: int,
    x: TensorBox,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> TensorBox:
    settings = _for_each_dim(spatial, kernel, stride or kernel, padding)
    divisor = _sliding_divisor(x.size, settings, count_include_pad, divisor_override)
    if any(size != step for size, step, _ in settings):
        x.realize_if_costly("pooling reads it many times", max_cost=8)
    return _average(x, [sliding(*setting) for setting in settings], divisor)


def avg_pool_backward(
    spatial: int,
    grad: TensorBox,
    x: TensorBox,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Any,
) -> TensorBox:
    settings = _for_each_dim(spatial, kernel, stride or kernel, padding)
    divisor = _sliding_divisor(x.size, settings, count_include_pad, divisor_override)
    return _average_backward(grad, [sliding_backward(*setting) for setting in settings], divisor)


def _adaptive_divisor(windows: Sequence[Window]) -> Divisor:
    def divisor(index: Index) -> Expr:
        pairs = zip(windows, index[-len(windows) :], strict=True)
        return product(window.stop(o) - window.start(o) for window, o in pairs)

    return divisor


def adaptive_avg_pool(spatial: int, x: TensorBox, size: Any) -> TensorBox:
    windows = _adaptive_windows(spatial, x.size, result_type().size)
    return _average(x, windows, _adaptive_divisor(windows))


def adaptive_avg_pool_backward(spatial: int, grad: TensorBox, x: TensorBox) -> TensorBox:
    divisor = _adaptive_divisor(_adaptive_windows(spatial, x.size, grad.size))
    return _average_backward(grad, _adaptive_windows(spatial, grad.size, x.size), divisor)


POOLS: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": max_pool,
    "adaptive_max_pool{}d": adaptive_max_pool,
    "avg_pool{}d": avg_pool,
    "avg_pool{}d_backward": avg_pool_backward,
    "_adaptive_avg_pool{}d": adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": adaptive_avg_pool_backward,
}
for _name, _lowering in POOLS.items():
    for _spatial in (2, 3):
        _operator = getattr(aten, _name.format(_spatial)).default
        register_lowering(_operator)(functools.partial(_lowering, _spatial))
