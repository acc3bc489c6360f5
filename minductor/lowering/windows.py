"""This module lowers pooling, which reduces a window that slides along the last few dimensions.

To *lower* an operator is to give the formula for one element of its result, as a function of the
index. Along one dimension, max pooling with a kernel of 3, a stride of 2 and a padding of 1 is

    for o in range(outputs):
        for k in range(3):
            i = 2*o - 1 + k
            if 0 <= i < inputs:
                result[o] = max(result[o], x[i])

A `Window` says which inputs an output covers, here from `2*o - 1` up to `2*o + 2`, and `pool` takes
one for each *spatial* dimension, which is one that is pooled. *Adaptive* pooling is given the size
of its result, and works out the windows. The *backward* operator of an average gives each input its
share of the gradient of each output that covered it. All these differ only in their windows.

Inductor has a lowering for each, in `lowering.py`.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from sympy import Expr

from ..ir import ops
from ..ir.dtypes import computation_dtype, identity
from ..ir.layout import TensorType
from ..ir.simplify import exact_quotient, flatten, simplify
from ..ir.symbols import FloorDiv, Index, Max, Min, ModularIndexing, ceil_div, product
from ..ir.tensors import TensorBox
from ..ir.values import ReductionType, Value
from .joins import all_of
from .reductions import MAX_COPIED_COST, as_type, reduce
from .registry import Decline, aten, pointwise_result, register_lowering, result_type

MAX_UNROLLED_WINDOW = 25  # up to 5 x 5, a window is written out term by term, with no loop
MAX_POOLED_COST = 8  # a costlier formula is stored first, as pooling reads each element many times

# One number for all the spatial dimensions, or one for each.
Setting: TypeAlias = Expr | Sequence[Expr]


@dataclass(frozen=True)
class Window:
    """Output `o` covers the inputs from `start(o)` up to `stop(o)`, in steps of `dilation`."""

    start: Callable[[Expr], Expr]
    stop: Callable[[Expr], Expr]
    length: Expr  # the most that any output covers
    dilation: Expr = 1


def sliding(kernel: Expr, stride: Expr, padding: Expr, dilation: Expr = 1) -> Window:
    """Make a window of `kernel` inputs, which moves on by `stride` for each output."""

    def start(o: Expr) -> Expr:
        return o * stride - padding

    return Window(start, lambda o: start(o) + kernel * dilation, sympy.sympify(kernel), dilation)


def sliding_backward(kernel: Expr, stride: Expr, padding: Expr) -> Window:
    """Make the window that gives, for an input, the outputs whose sliding windows cover it."""
    return Window(
        lambda i: ceil_div(i + padding - kernel + 1, stride),
        lambda i: FloorDiv(i + padding, stride) + 1,
        ceil_div(sympy.sympify(kernel), stride),
    )


def adaptive(inputs: Expr, outputs: Expr) -> Window:
    """Make the window that gives each output an equal share of the inputs, rounded outwards.

    Of 5 inputs, 2 outputs cover 0 to 2 and 2 to 4. Swap the sizes to get its backward window.
    """
    if inputs * outputs == 0:
        raise Decline("it has no windows")
    length = simplify(ceil_div(inputs, outputs))
    if exact_quotient(inputs, outputs) is None:
        length += 1  # a share may be rounded outwards at both ends
    return Window(
        lambda o: FloorDiv(o * inputs, outputs),
        lambda o: ceil_div((o + 1) * inputs, outputs),
        length,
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
    batch = len(size) - len(windows)  # the number of leading dimensions, which are not pooled

    def inner_fn(index: Index, steps: Index) -> Value:
        source = list(index[:batch])
        inside = []
        for o, k, window, inputs in zip(index[batch:], steps, windows, size[batch:], strict=True):
            i = simplify(window.start(o) + k * window.dilation)
            source.append(i)
            inside.append(ops.in_range(i, 0, inputs))  # it is not padding
            inside.append(ops.nonnegative(window.stop(o) - 1 - i))  # some windows are shorter
        return ops.masked(all_of(inside), element(index, source), identity(how, dtype))

    lengths = [window.length for window in windows]
    return reduce(how, like, dtype, lengths, inner_fn, MAX_UNROLLED_WINDOW)


def _for_each_dim(spatial: int, *settings: Setting) -> list[tuple[Expr, ...]]:
    """Group the settings by dimension. With 2 dimensions, [3, 5] and 1 give [(3, 1), (5, 1)]."""
    lists = []
    for setting in settings:
        numbers = list(setting) if isinstance(setting, Sequence) else [setting]
        lists.append(numbers * spatial if len(numbers) == 1 else numbers)
    return list(zip(*lists, strict=True))


# Max pooling.


def _max_pool(x: TensorBox, windows: Sequence[Window]) -> list[TensorBox]:
    """Pool twice: to find each window's maximum, and then to find where that was.

    Eager reports the last NaN if there is one, and otherwise the first maximum. So each input gets
    a rank, and the least rank wins. A NaN's is `~position`, which is negative and falls as the
    position grows. A maximum's is its position. Any other's is the largest int64.
    """
    values, positions = result_type()
    no_rank = identity("min", torch.int64)
    wide, spatial = computation_dtype(x.dtype), len(windows)
    x.realize_if_costly("pooling reads it many times", MAX_POOLED_COST)

    def element(index: Index, source: Index) -> Value:
        return ops.to_dtype(x.load(source), wide)

    best = pool("max", x.size, windows, values, wide, element)

    def rank(index: Index, source: Index) -> Value:
        value = element(index, source)
        position = ops.index_expr(flatten(source[-spatial:], x.size[-spatial:]))
        unless_nan = ops.where(ops.eq(value, best.load(index)), position, no_rank)
        return ops.where(ops.ne(value, value), ~position, unless_nan)

    ranks = pool("min", x.size, windows, positions, torch.int64, rank)

    def winner(index: Index) -> Value:
        position = ops.maximum(ranks.load(index), ~ranks.load(index))  # this undoes a NaN's `~`
        if all(window.dilation == 1 for window in windows):
            return position
        # A dilated window can step over a small input, and meet only padding.
        first = list(map(_first_after_padding, windows, index[-spatial:]))
        met_nothing = ops.eq(position, no_rank)
        return ops.where(met_nothing, ops.index_expr(flatten(first, x.size[-spatial:])), position)

    return [as_type(best, values), pointwise_result(winner, positions)]


def _first_after_padding(window: Window, o: Expr) -> Expr:
    """The first position of a window that is not negative. Eager's search starts from it."""
    return Max(window.start(o), ModularIndexing(window.start(o), 1, window.dilation))


def max_pool(
    spatial: int,
    x: TensorBox,
    kernel: Setting,
    stride: Setting = (),
    padding: Setting = 0,
    dilation: Setting = 1,
    ceil_mode: bool = False,
) -> list[TensorBox]:
    settings = _for_each_dim(spatial, kernel, stride or kernel, padding, dilation)
    return _max_pool(x, [sliding(*setting) for setting in settings])


def _adaptive_windows(spatial: int, inputs: Index, outputs: Index) -> list[Window]:
    return list(map(adaptive, inputs[-spatial:], outputs[-spatial:]))


def adaptive_max_pool(spatial: int, x: TensorBox, size: Setting) -> list[TensorBox]:
    return _max_pool(x, _adaptive_windows(spatial, x.size, result_type()[0].size))


# Average pooling.

Divisor = Callable[[Index], Expr]  # what to divide by, for an index into the pooled tensor


def _average(x: TensorBox, windows: Sequence[Window], divisor: Divisor) -> TensorBox:
    """Sum each window, and divide."""
    if not x.dtype.is_floating_point:
        raise Decline("it averages integers")
    x.realize_if_costly("an unrolled reduction copies its formula", MAX_COPIED_COST)
    result, wide = result_type(), computation_dtype(x.dtype)
    total = pool("sum", x.size, windows, result, wide, lambda _, i: ops.to_dtype(x.load(i), wide))

    def inner_fn(index: Index) -> Value:
        return ops.to_dtype(total.load(index) / ops.index_expr(divisor(index), wide), x.dtype)

    return pointwise_result(inner_fn)


def _average_backward(grad: TensorBox, windows: Sequence[Window], divisor: Divisor) -> TensorBox:
    """Give each input the sum of its shares of `grad`. The windows are backward ones."""
    result, wide = result_type(), computation_dtype(grad.dtype)
    grad.realize_if_costly("pooling reads it many times", MAX_POOLED_COST)

    def share(_: Index, pooled: Index) -> Value:
        return ops.to_dtype(grad.load(pooled), wide) / ops.index_expr(divisor(pooled), wide)

    return as_type(pool("sum", grad.size, windows, result, wide, share), result)


def _sliding_divisor(
    size: Index, settings: Sequence[tuple[Expr, ...]], with_padding: bool, fixed: Expr | None
) -> Divisor:
    """Count the inputs in a window, `with_padding` or without, unless the divisor is `fixed`."""

    def covered(o: Expr, inputs: Expr, setting: tuple[Expr, ...]) -> Expr:
        kernel, stride, padding = setting
        window = sliding(kernel, stride, padding)
        margin = padding if with_padding else 0
        return Min(window.stop(o), inputs + margin) - Max(window.start(o), -margin)

    def divisor(index: Index) -> Expr:
        if fixed:
            return fixed
        spatial = len(settings)
        return product(map(covered, index[-spatial:], size[-spatial:], settings))

    return divisor


def avg_pool(
    spatial: int,
    x: TensorBox,
    kernel: Setting,
    stride: Setting = (),
    padding: Setting = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Expr | None = None,
) -> TensorBox:
    settings = _for_each_dim(spatial, kernel, stride or kernel, padding)
    divisor = _sliding_divisor(x.size, settings, count_include_pad, divisor_override)
    if any(length != step for length, step, _ in settings):  # the windows do not tile the input
        x.realize_if_costly("pooling reads it many times", MAX_POOLED_COST)
    return _average(x, [sliding(*setting) for setting in settings], divisor)


def avg_pool_backward(
    spatial: int,
    grad: TensorBox,
    x: TensorBox,
    kernel: Setting,
    stride: Setting,
    padding: Setting,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Expr | None,
) -> TensorBox:
    settings = _for_each_dim(spatial, kernel, stride or kernel, padding)
    divisor = _sliding_divisor(x.size, settings, count_include_pad, divisor_override)
    return _average_backward(grad, [sliding_backward(*setting) for setting in settings], divisor)


def _adaptive_divisor(windows: Sequence[Window]) -> Divisor:
    """Count the inputs in an adaptive window."""

    def divisor(index: Index) -> Expr:
        pairs = zip(windows, index[-len(windows) :], strict=True)
        return product(window.stop(o) - window.start(o) for window, o in pairs)

    return divisor


def adaptive_avg_pool(spatial: int, x: TensorBox, size: Setting) -> TensorBox:
    windows = _adaptive_windows(spatial, x.size, result_type().size)
    return _average(x, windows, _adaptive_divisor(windows))


def adaptive_avg_pool_backward(spatial: int, grad: TensorBox, x: TensorBox) -> TensorBox:
    divisor = _adaptive_divisor(_adaptive_windows(spatial, x.size, grad.size))
    return _average_backward(grad, _adaptive_windows(spatial, grad.size, x.size), divisor)


# Each lowering, with its operators for two spatial dimensions and for three.
POOLS: list[tuple[Callable[..., object], Any, Any]] = [
    (max_pool, aten.max_pool2d_with_indices, aten.max_pool3d_with_indices),
    (adaptive_max_pool, aten.adaptive_max_pool2d, aten.adaptive_max_pool3d),
    (avg_pool, aten.avg_pool2d, aten.avg_pool3d),
    (avg_pool_backward, aten.avg_pool2d_backward, aten.avg_pool3d_backward),
    (adaptive_avg_pool, aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d),
    (
        adaptive_avg_pool_backward,
        aten._adaptive_avg_pool2d_backward,
        aten._adaptive_avg_pool3d_backward,
    ),
]
for _lowering, _in_2d, _in_3d in POOLS:
    register_lowering(_in_2d.default)(functools.partial(_lowering, 2))
    register_lowering(_in_3d.default)(functools.partial(_lowering, 3))
