"""Elementwise operators, each as a function of scalars. Inductor's are in `lowering.py`.

`elementwise` adds what they all share: broadcasting, and conversion to the type that eager
computes in. 16-bit floats are computed in float32, and rounded after every operator as eager does.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import sympy
import torch
from sympy import Expr

from ..ir import ops
from ..ir.dtypes import HALVES, computation_dtype
from ..ir.program import HostScalar, current_site
from ..ir.symbols import ONE, ZERO, Index, Min, SizeVar, hint, index_text, product
from ..ir.tensors import TensorBox
from ..ir.values import Value
from ..runtime.faults import ZERO_DIVISION
from .registry import Decline, aten, pointwise_result, prims, register_lowering, result_type

MAX_BROADCAST_COST = 4


def scalar(number: Any, dtype: torch.dtype) -> Value:
    """A Python number, a size or a host scalar as a value."""
    if isinstance(number, HostScalar):
        return ops.to_dtype(ops.host_scalar(number.source, number.dtype), dtype)
    if not isinstance(number, Expr):
        return ops.constant(number, dtype)
    if not number.is_Atom:  # the wrapper computes it, because Python's integers cannot overflow
        number = SizeVar.create(f"({index_text(number)})", -sympy.oo, sympy.oo, hint(number))
    return ops.index_expr(number, dtype)


def broadcast_step(size: Expr, stretched_to: Expr) -> Expr:
    """How far an operand's index moves for each step of the result's: 0 if its size is 1, else 1.

    A size such as `s0 // 7` may be 1 in one call and not in the next. The kernel then works it out.
    """
    if size == 1:
        return ZERO
    sizes = current_site().sizes
    if sizes.always_equal(size, stretched_to) or sizes.always_above(size, 1):
        return ONE
    return Min(size - 1, 1)


def broadcast(x: Any, size: Index, dtype: torch.dtype) -> Callable[[Index], Value]:
    """A function from an index within `size` to the element of `x` there, as `dtype`."""
    if not isinstance(x, TensorBox):
        return lambda index: scalar(x, dtype)
    if hint(product(x.size)) < hint(product(size)):
        x.realize_if_costly("it is broadcast", MAX_BROADCAST_COST)
    steps = list(map(broadcast_step, x.size, size[len(size) - x.ndim :]))

    def load(index: Index) -> Value:
        trailing = zip(index[len(index) - x.ndim :], steps, strict=True)
        return ops.to_dtype(x.load([i * step for i, step in trailing]), dtype)

    return load


def promoted(*operands: Any) -> torch.dtype:
    """The type in which eager compares two operands."""

    def stand_in(x: Any) -> Any:
        if isinstance(x, TensorBox):
            return torch.empty([1] * x.ndim, dtype=x.dtype, device="meta")
        if isinstance(x, HostScalar):
            return True if x.dtype == torch.bool else 1.0
        return 1 if isinstance(x, Expr) else x

    return torch.result_type(*map(stand_in, operands))


def elementwise(
    function: Callable[..., Value], *operands: Any, dtype: Any = None, exact_scalars: bool = False
) -> TensorBox:
    """`function` of each element, computed in `dtype` or else in that of the result.

    Beside a 16-bit tensor, eager rounds a scalar to 16 bits for some operators and not for others.
    """
    result = result_type()
    dtype = dtype or result.dtype
    wide = computation_dtype(dtype)

    def loader(position: int, x: Any) -> Callable[[Index], Value]:
        is_scalar = not isinstance(x, TensorBox) or (position == 1 and product(x.size) == 1)
        return broadcast(x, result.size, wide if exact_scalars and is_scalar else dtype)

    loaders = [loader(position, x) for position, x in enumerate(operands)]

    def inner_fn(index: Index) -> Value:
        value = function(*(ops.to_dtype(load(index), wide) for load in loaders))
        return ops.to_dtype(value, result.dtype)

    return pointwise_result(inner_fn)


def pointwise(*operators: Any, **how: Any) -> Callable[[Callable[..., Value]], Any]:
    """Register a function of scalars as the lowering of operators whose arguments are operands."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        register_lowering(*operators)(functools.partial(elementwise, function, **how))
        return function

    return register


def predicate(*operators: Any) -> Callable[[Callable[..., Value]], Any]:
    """The same for operators that return bool, and so compute in their operands' type."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        @register_lowering(*operators)
        def lowering(*operands: Any) -> TensorBox:
            return elementwise(function, *operands, dtype=promoted(operands[0], operands[-1]))

        return function

    return register


def _both(name: str) -> list[Any]:
    return [getattr(space, name) for space in (aten, prims) if hasattr(space, name)]


# Operators that are one scalar op.
for _name in """
    neg sqrt exp expm1 exp2 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf erfc lgamma atan2 hypot copysign
""".split():  # noqa: SIM905
    pointwise(*_both(_name))(getattr(ops, _name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    predicate(*_both(_name))(getattr(ops, _name))
for _name, _op in (("and", ops.and_), ("or", ops.or_), ("xor", ops.xor), ("not", ops.not_)):
    pointwise(*_both(f"bitwise_{_name}"))(_op)
    pointwise(getattr(aten, f"logical_{_name}"))(_op)


# Arithmetic.

add = pointwise(prims.add)(functools.partial(ops.combine, "sum"))
mul = pointwise(*_both("mul"), exact_scalars=True)(functools.partial(ops.combine, "prod"))
maximum = pointwise(*_both("maximum"))(functools.partial(ops.combine, "max"))
minimum = pointwise(*_both("minimum"))(functools.partial(ops.combine, "min"))
pointwise(prims.sub)(ops.sub)
pointwise(prims.fma)(lambda a, b, c: a * b + c)
pointwise(*_both("reciprocal"))(lambda x: 1 / x)
pointwise(*_both("rsqrt"))(lambda x: 1 / ops.sqrt(x))
pointwise(aten.sigmoid)(lambda x: 1 / (1 + ops.exp(-x)))
pointwise(aten.relu)(lambda x: ops.where(x < 0, 0, x))


def _with_alpha(function: Callable[..., Value], a: Any, b: Any, alpha: Any = 1) -> TensorBox:
    if alpha == 1:
        return elementwise(function, a, b)
    return elementwise(lambda x, y, scale: function(x, mul(y, scale)), a, b, alpha)


register_lowering(aten.add)(functools.partial(_with_alpha, add))
register_lowering(aten.sub)(functools.partial(_with_alpha, ops.sub))


@pointwise(*_both("abs"))
def absolute(x: Value) -> Value:
    return ops.fabs(x) if x.dtype.is_floating_point else ops.where(x < 0, -x, x)


@pointwise(*_both("sign"))
def sign(x: Value) -> Value:
    return (
        x if x.dtype == torch.bool else ops.to_dtype(x > 0, x.dtype) - ops.to_dtype(x < 0, x.dtype)
    )


def _rounding(op: ops.ScalarOp) -> Callable[[Value], Value]:
    return lambda x: op(x) if x.dtype.is_floating_point else x


pointwise(*_both("floor"))(_rounding(ops.floor))
pointwise(*_both("ceil"))(_rounding(ops.ceil))
pointwise(*_both("trunc"))(_rounding(ops.trunc))
pointwise(aten.round.default, prims.round)(_rounding(ops.rint))


@register_lowering(aten.round.decimals)
def round_decimals(x: TensorBox, *, decimals: int) -> TensorBox:
    if not x.dtype.is_floating_point or abs(decimals) > 300:
        raise Decline("it rounds an integer, or to too many places")
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return elementwise(lambda v: ops.rint(v / scale) * scale, x)
    return elementwise(lambda v: ops.rint(v * scale) / scale, x)


@register_lowering(aten.clamp)
def clamp(x: TensorBox, min: Any = None, max: Any = None) -> TensorBox:
    limits = [(op, limit) for op, limit in ((maximum, min), (minimum, max)) if limit is not None]

    def clamped(value: Value, *bounds: Value) -> Value:
        for (op, _), bound in zip(limits, bounds, strict=True):
            value = op(value, bound)
        return value

    return elementwise(clamped, x, *(limit for _, limit in limits))


@register_lowering(aten.where.self, prims.where)
def where(condition: TensorBox, a: Any, b: Any) -> TensorBox:
    result = result_type()
    mask = broadcast(condition, result.size, torch.bool)
    first, second = (broadcast(x, result.size, result.dtype) for x in (a, b))
    return pointwise_result(lambda index: ops.where(mask(index), first(index), second(index)))


# Classification.


@predicate(aten.isnan)
def isnan(x: Value) -> Value:
    return ops.ne(x, x)


pointwise(*_both("fmax"))(lambda a, b: ops.where(isnan(a) | (a < b), b, a))
pointwise(*_both("fmin"))(lambda a, b: ops.where(isnan(a) | (a > b), b, a))


@predicate(aten.isinf)
def isinf(x: Value) -> Value:
    return ops.eq(ops.fabs(x), math.inf) if x.dtype.is_floating_point else ops.ne(x, x)


@predicate(*_both("signbit"))
def signbit(x: Value) -> Value:
    return (ops.copysign(1, x) if x.dtype.is_floating_point else x) < 0


# Division.


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`. The processor traps on `x / 0` and `MIN / -1`, so neither may reach it."""
    is_minus_one = ops.eq(b, -1) & (b < 0)
    divisor = ops.where(ops.eq(b, 0) | is_minus_one, 1, b)
    quotient = ops.where(is_minus_one, -a, ops.floordiv(a, divisor))
    nonzero = ops.ne(b, 0)
    remainder = ops.mod(a, divisor)
    return ops.check(quotient, nonzero, ZERO_DIVISION), ops.check(remainder, nonzero, ZERO_DIVISION)


def _signs_differ(remainder: Value, other: Value) -> Value:
    return ops.ne(remainder, 0) & ops.ne(remainder < 0, other < 0)


@pointwise(aten.remainder, prims.remainder)
def remainder(a: Value, b: Value) -> Value:
    """It takes the sign of the divisor."""
    if not a.dtype.is_floating_point:
        return _integer_divmod(a, b)[1]
    rest = ops.fmod(a, b)
    return ops.where(_signs_differ(rest, b), rest + b, rest)


@pointwise(*_both("fmod"))
def fmod(a: Value, b: Value) -> Value:
    """It takes the sign of the dividend."""
    if a.dtype.is_floating_point:
        return ops.fmod(a, b)
    rest = _integer_divmod(a, b)[1]
    return ops.where(_signs_differ(rest, a), rest - b, rest)


def floor_divide(a: Value, b: Value) -> Value:
    if not a.dtype.is_floating_point:
        return _integer_divmod(a, b)[0]
    # floor(a / b) is one too large when the division rounds up to a whole number. fmod is exact.
    rest = ops.fmod(a, b)
    whole = (a - rest) / b
    whole = ops.where(_signs_differ(rest, b), whole - 1, whole)
    nearest = ops.floor(whole) + ops.to_dtype(whole - ops.floor(whole) > 0.5, a.dtype)
    signed = ops.where(ops.eq(whole, 0), ops.copysign(0, a / b), nearest)
    return ops.where(ops.eq(b, 0), a / b, signed)


def trunc_divide(a: Value, b: Value) -> Value:
    if a.dtype.is_floating_point:
        return ops.trunc(a / b)
    quotient, rest = _integer_divmod(a, b)
    return ops.where(_signs_differ(rest, a), quotient + 1, quotient)


@register_lowering(aten.div)
def div(a: Any, b: Any, *, rounding_mode: str | None = None) -> TensorBox:
    if rounding_mode and result_type().dtype in HALVES:
        raise Decline("eager rounds to 16 bits part-way through it")
    function = {None: ops.truediv, "floor": floor_divide, "trunc": trunc_divide}[rounding_mode]
    return elementwise(function, a, b, exact_scalars=True)  # type: ignore[arg-type]


register_lowering(aten.floor_divide)(functools.partial(div, rounding_mode="floor"))
pointwise(prims.div)(lambda a, b: a / b if a.dtype.is_floating_point else trunc_divide(a, b))


# Powers and shifts.

# Eager computes these without `pow`, which shows in the last bit and at -0.0 and -inf.
SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    0.5: ops.sqrt,
    -0.5: lambda x: 1 / ops.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def _repeated_squaring(x: Value, exponent: int) -> Value:
    if exponent < 2:
        return x if exponent else ops.constant(1, x.dtype)
    half = _repeated_squaring(x, exponent // 2)
    return mul(mul(half, half), x) if exponent % 2 else mul(half, half)


def _integer_power(x: Value, exponent: Value) -> Value:
    """One squaring for each bit of the exponent. A negative power truncates towards zero."""
    result, square = ops.constant(1, x.dtype), x
    for bit in range(torch.iinfo(x.dtype).bits - x.dtype.is_signed):
        result = ops.where(ops.ne(exponent & (1 << bit), 0), result * square, result)
        square *= square
    return ops.where((exponent < 0) & ops.ne(absolute(x), 1), 0, result)


@register_lowering(*_both("pow"))
def power(x: Any, exponent: Any) -> TensorBox:
    dtype = result_type().dtype
    if isinstance(exponent, int | float):
        if exponent in (0, 1, 2, 3) or (exponent > 0 and not dtype.is_floating_point):
            return elementwise(lambda v: _repeated_squaring(v, int(exponent)), x)
        if exponent in SIMPLE_POWERS and dtype.is_floating_point:
            return elementwise(SIMPLE_POWERS[exponent], x)
    if dtype.is_floating_point:
        return elementwise(ops.power, x, exponent)
    if dtype == torch.bool or not isinstance(exponent, TensorBox):
        raise Decline("eager raises for a negative exponent")
    return elementwise(_integer_power, x, exponent)


def _fits_width(count: Value) -> Value:
    return (count >= 0) & (count < torch.iinfo(count.dtype).bits)


@pointwise(aten.bitwise_left_shift, aten.__lshift__)
def left_shift(x: Value, count: Value) -> Value:
    fits = _fits_width(count)
    return ops.where(fits, ops.lshift(x, ops.where(fits, count, 0)), 0)


@pointwise(aten.bitwise_right_shift, aten.__rshift__)
def right_shift(x: Value, count: Value) -> Value:
    fits = _fits_width(count)
    return ops.where(fits, ops.rshift(x, ops.where(fits, count, 0)), -ops.to_dtype(x < 0, x.dtype))


@register_lowering(*_both("nextafter"))
def nextafter(a: TensorBox, b: TensorBox) -> TensorBox:
    if result_type().dtype in HALVES:
        raise Decline("the next float32 is not the next 16-bit float")
    return elementwise(ops.nextafter, a, b)
