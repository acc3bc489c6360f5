"""This module lowers elementwise operators, such as `add` and `exp`, from functions of one element.

To *lower* an operator is to give the formula for one element of its result, as an `inner_fn` of the
index. A formula is made of `Value`s, by the functions in `ops` or by Python's operators. Each
operator here is written for single numbers, as `sigmoid` is `1 / (1 + ops.exp(-x))`, and
`elementwise` adds what they all share. For a float matrix `x` and an integer vector `b`, `x + b` is

    x[i, j] + float32(b[j])

So `b` is *broadcast*, by ignoring `i`, and is converted to the type that *eager*, which is PyTorch
with no compiler, computes in. 16-bit floats are computed in float32, and rounded after every
operator as eager does. Inductor's are in `lowering.py`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from sympy import Expr

from ..ir import ops
from ..ir.dtypes import HALVES, computation_dtype
from ..ir.program import HostScalar, Scalar, current_site
from ..ir.symbols import ONE, ZERO, ComputedVar, Index, Min, hint, product
from ..ir.tensors import TensorBox
from ..ir.values import Value
from ..runtime.faults import ZERO_DIVISION
from .ranges import is_never_zero
from .registry import Decline, aten, pointwise_result, prims, register_lowering, result_type

Operand: TypeAlias = TensorBox | Scalar
ScalarFunction = Callable[..., Value]

# Broadcasting repeats an element's formula many times, so a costlier one is stored first.
MAX_BROADCAST_COST = 4
MAX_DECIMALS = 300  # a little further, 10.0**decimals overflows


def scalar(number: Scalar, dtype: torch.dtype) -> Value:
    """Make a value of a Python number, a size, or a float or bool that is known at run time."""
    if isinstance(number, HostScalar):
        return ops.to_dtype(ops.host_scalar(number.source, number.dtype), dtype)
    if not isinstance(number, Expr):
        return ops.constant(number, dtype)
    if not number.is_Atom:  # the wrapper computes it, because Python's integers cannot overflow
        number = ComputedVar.of(number)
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


def broadcast(x: Operand, size: Index, dtype: torch.dtype) -> Callable[[Index], Value]:
    """A function from an index within `size` to the element of `x` there, as `dtype`."""
    if not isinstance(x, TensorBox):
        return lambda index: scalar(x, dtype)
    if hint(product(x.size)) < hint(product(size)):
        x.realize_if_costly("it is broadcast", MAX_BROADCAST_COST)
    # The dimensions of `x` line up with the last ones of the result.
    steps = list(map(broadcast_step, x.size, size[len(size) - x.ndim :]))

    def load(index: Index) -> Value:
        trailing = zip(index[len(index) - x.ndim :], steps, strict=True)
        return ops.to_dtype(x.load([i * step for i, step in trailing]), dtype)

    return load


def promoted(*operands: Operand) -> torch.dtype:
    """The type in which eager compares two operands."""

    def stand_in(x: Operand) -> Any:
        """Something of the same kind that `torch.result_type` accepts."""
        if isinstance(x, TensorBox):
            return torch.empty([1] * x.ndim, dtype=x.dtype, device="meta")
        if isinstance(x, HostScalar):
            return True if x.dtype == torch.bool else 1.0
        return 1 if isinstance(x, Expr) else x

    return torch.result_type(*map(stand_in, operands))


def elementwise(
    function: ScalarFunction,
    *operands: Operand,
    dtype: torch.dtype | None = None,
    exact_scalars: bool = False,
) -> TensorBox:
    """Apply `function` to each element, computing in `dtype` or else in that of the result.

    Beside a 16-bit tensor, eager rounds a scalar to 16 bits for some operators and not for others.
    `exact_scalars` is for those others, such as `mul`.
    """
    result = result_type()
    dtype = dtype or result.dtype
    wide = computation_dtype(dtype)

    loaders = []
    for position, x in enumerate(operands):
        # Eager also treats a second operand with one element as a scalar.
        is_scalar = not isinstance(x, TensorBox) or (position == 1 and product(x.size) == 1)
        loaded_as = wide if exact_scalars and is_scalar else dtype
        loaders.append(broadcast(x, result.size, loaded_as))

    def inner_fn(index: Index) -> Value:
        elements = [ops.to_dtype(load(index), wide) for load in loaders]
        return ops.to_dtype(function(*elements), result.dtype)

    return pointwise_result(inner_fn)


def pointwise(
    *operators: object, exact_scalars: bool = False
) -> Callable[[ScalarFunction], ScalarFunction]:
    """Register a function of scalars as the lowering of operators whose arguments are operands."""

    def register(function: ScalarFunction) -> ScalarFunction:
        lowering = functools.partial(elementwise, function, exact_scalars=exact_scalars)
        register_lowering(*operators)(lowering)
        return function

    return register


def predicate(*operators: object) -> Callable[[ScalarFunction], ScalarFunction]:
    """Like `pointwise`, for operators that return bool, and so compute in their operands' type."""

    def register(function: ScalarFunction) -> ScalarFunction:
        @register_lowering(*operators)
        def lowering(*operands: Operand) -> TensorBox:
            dtype = promoted(operands[0], operands[-1])  # if there is only one, it is both
            return elementwise(function, *operands, dtype=dtype)

        return function

    return register


def _named(name: str) -> list[object]:
    """The operators of this name in ATen and in prims, PyTorch's smaller set of operators."""
    return [getattr(space, name) for space in (aten, prims) if hasattr(space, name)]


# Operators that are one scalar op.
for _name in """
    neg sqrt exp expm1 exp2 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf erfc lgamma atan2 hypot copysign
""".split():  # noqa: SIM905
    pointwise(*_named(_name))(getattr(ops, _name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    predicate(*_named(_name))(getattr(ops, _name))
pointwise(aten.bitwise_and, prims.bitwise_and, aten.logical_and)(ops.and_)
pointwise(aten.bitwise_or, prims.bitwise_or, aten.logical_or)(ops.or_)
pointwise(aten.bitwise_xor, prims.bitwise_xor, aten.logical_xor)(ops.xor)
pointwise(aten.bitwise_not, prims.bitwise_not, aten.logical_not)(ops.not_)


# Arithmetic. Unlike `ops.add` and its kin, `ops.combine` takes bools too.

add = pointwise(prims.add)(functools.partial(ops.combine, "sum"))
mul = pointwise(aten.mul, prims.mul, exact_scalars=True)(functools.partial(ops.combine, "prod"))
maximum = pointwise(aten.maximum, prims.maximum)(functools.partial(ops.combine, "max"))
minimum = pointwise(aten.minimum, prims.minimum)(functools.partial(ops.combine, "min"))
pointwise(prims.sub)(ops.sub)
pointwise(prims.fma)(lambda a, b, c: a * b + c)
pointwise(aten.reciprocal, prims.reciprocal)(lambda x: 1 / x)
pointwise(aten.rsqrt, prims.rsqrt)(lambda x: 1 / ops.sqrt(x))
pointwise(aten.sigmoid)(lambda x: 1 / (1 + ops.exp(-x)))
pointwise(aten.relu)(lambda x: ops.where(x < 0, 0, x))


def _with_alpha(function: ScalarFunction, a: Operand, b: Operand, alpha: Scalar = 1) -> TensorBox:
    """Lower `a + b*alpha` or `a - b*alpha`."""
    if alpha == 1:
        return elementwise(function, a, b)
    return elementwise(lambda x, y, scale: function(x, mul(y, scale)), a, b, alpha)


register_lowering(aten.add)(functools.partial(_with_alpha, add))
register_lowering(aten.sub)(functools.partial(_with_alpha, ops.sub))


@pointwise(aten.abs, prims.abs)
def absolute(x: Value) -> Value:
    return ops.fabs(x) if x.dtype.is_floating_point else ops.where(x < 0, -x, x)


@pointwise(aten.sign, prims.sign)
def sign(x: Value) -> Value:
    if x.dtype == torch.bool:
        return x
    return ops.to_dtype(x > 0, x.dtype) - ops.to_dtype(x < 0, x.dtype)


def _rounding(op: ops.ScalarOp) -> Callable[[Value], Value]:
    """Extend a way of rounding to integers, which it leaves as they are."""
    return lambda x: op(x) if x.dtype.is_floating_point else x


pointwise(aten.floor, prims.floor)(_rounding(ops.floor))
pointwise(aten.ceil, prims.ceil)(_rounding(ops.ceil))
pointwise(aten.trunc, prims.trunc)(_rounding(ops.trunc))
pointwise(aten.round.default, prims.round)(_rounding(ops.rint))


@register_lowering(aten.round.decimals)
def round_decimals(x: TensorBox, *, decimals: int) -> TensorBox:
    if not x.dtype.is_floating_point or abs(decimals) > MAX_DECIMALS:
        raise Decline("it rounds an integer, or to too many places")
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return elementwise(lambda v: ops.rint(v / scale) * scale, x)
    return elementwise(lambda v: ops.rint(v * scale) / scale, x)


@register_lowering(aten.clamp)
def clamp(x: TensorBox, min: Operand | None = None, max: Operand | None = None) -> TensorBox:
    if min is not None and max is not None:
        return elementwise(lambda v, low, high: minimum(maximum(v, low), high), x, min, max)
    if min is not None:
        return elementwise(maximum, x, min)
    if max is not None:
        return elementwise(minimum, x, max)
    return elementwise(lambda v: v, x)


@register_lowering(aten.where.self, prims.where)
def where(condition: TensorBox, a: Operand, b: Operand) -> TensorBox:
    result = result_type()
    mask = broadcast(condition, result.size, torch.bool)
    first = broadcast(a, result.size, result.dtype)
    second = broadcast(b, result.size, result.dtype)
    return pointwise_result(lambda index: ops.where(mask(index), first(index), second(index)))


# Classification.


@predicate(aten.isnan)
def isnan(x: Value) -> Value:
    return ops.ne(x, x)


pointwise(aten.fmax, prims.fmax)(lambda a, b: ops.where(isnan(a) | (a < b), b, a))
pointwise(aten.fmin, prims.fmin)(lambda a, b: ops.where(isnan(a) | (a > b), b, a))


@predicate(aten.isinf)
def isinf(x: Value) -> Value:
    if x.dtype.is_floating_point:
        return ops.eq(ops.fabs(x), math.inf)
    return ops.ne(x, x)  # never true of an integer


@predicate(aten.signbit, prims.signbit)
def signbit(x: Value) -> Value:
    if x.dtype.is_floating_point:
        return ops.copysign(1, x) < 0  # which is true of -0.0, as x < 0 is not
    return x < 0


# Division.


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `divmod`. The processor traps on `x / 0` and `MIN / -1`, so neither may reach it."""
    if b.op == "constant" and b.number not in (0, -1):
        return ops.floordiv(a, b), ops.mod(a, b)
    is_minus_one = ops.eq(b, -1) & (b < 0)  # in uint8, the constant -1 is 255
    divisor = ops.where(ops.eq(b, 0) | is_minus_one, 1, b)
    quotient = ops.where(is_minus_one, -a, ops.floordiv(a, divisor))
    nonzero = ops.constant(True, torch.bool) if is_never_zero(b) else ops.ne(b, 0)
    remainder = ops.mod(a, divisor)
    return ops.check(quotient, nonzero, ZERO_DIVISION), ops.check(remainder, nonzero, ZERO_DIVISION)


def _signs_differ(remainder: Value, other: Value) -> Value:
    """Whether `remainder` is not zero, and its sign is not that of `other`."""
    return ops.ne(remainder, 0) & ops.ne(remainder < 0, other < 0)


@pointwise(aten.remainder, prims.remainder)
def remainder(a: Value, b: Value) -> Value:
    """Python's `%`, which has the sign of the divisor: -7 and 3 give 2."""
    if not a.dtype.is_floating_point:
        _, rest = _integer_divmod(a, b)
        return rest
    rest = ops.fmod(a, b)
    return ops.where(_signs_differ(rest, b), rest + b, rest)


@pointwise(aten.fmod, prims.fmod)
def fmod(a: Value, b: Value) -> Value:
    """C's `%`, which has the sign of the dividend: -7 and 3 give -1."""
    if a.dtype.is_floating_point:
        return ops.fmod(a, b)
    _, rest = _integer_divmod(a, b)
    return ops.where(_signs_differ(rest, a), rest - b, rest)


def floor_divide(a: Value, b: Value) -> Value:
    """Python's `//`, which rounds down: -7 and 2 give -4."""
    if not a.dtype.is_floating_point:
        quotient, _ = _integer_divmod(a, b)
        return quotient
    # floor(a / b) is one too large when the division rounds up to a whole number. fmod is exact.
    rest = ops.fmod(a, b)
    whole = (a - rest) / b
    whole = ops.where(_signs_differ(rest, b), whole - 1, whole)
    nearest = ops.floor(whole) + ops.to_dtype(whole - ops.floor(whole) > 0.5, a.dtype)
    signed = ops.where(ops.eq(whole, 0), ops.copysign(0, a / b), nearest)
    return ops.where(ops.eq(b, 0), a / b, signed)


def trunc_divide(a: Value, b: Value) -> Value:
    """C's integer division, which rounds towards zero: -7 and 2 give -3."""
    if a.dtype.is_floating_point:
        return ops.trunc(a / b)
    quotient, rest = _integer_divmod(a, b)
    return ops.where(_signs_differ(rest, a), quotient + 1, quotient)


# By the `rounding_mode` of `torch.div`.
DIVISIONS: dict[str | None, ScalarFunction] = {
    None: ops.truediv,
    "floor": floor_divide,
    "trunc": trunc_divide,
}


@register_lowering(aten.div)
def div(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> TensorBox:
    if rounding_mode and result_type().dtype in HALVES:
        raise Decline("eager rounds to 16 bits part-way through it")
    return elementwise(DIVISIONS[rounding_mode], a, b, exact_scalars=True)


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
    """Raise `x` to a known power by multiplying. x**5 is (x*x) * (x*x) * x."""
    if exponent == 0:
        return ops.constant(1, x.dtype)
    if exponent == 1:
        return x
    half = _repeated_squaring(x, exponent // 2)
    return mul(mul(half, half), x) if exponent % 2 else mul(half, half)


def _integer_power(x: Value, exponent: Value) -> Value:
    """Raise an integer to a computed power, bit by bit. A negative power truncates towards zero."""
    result, square = ops.constant(1, x.dtype), x
    for bit in range(torch.iinfo(x.dtype).max.bit_length()):  # all but the sign bit
        result = ops.where(ops.ne(exponent & (1 << bit), 0), result * square, result)
        square *= square
    return ops.where((exponent < 0) & ops.ne(absolute(x), 1), 0, result)


@register_lowering(aten.pow, prims.pow)
def power(x: Operand, exponent: Operand) -> TensorBox:
    """Choose the way that eager computes `x ** exponent`, so as to round as it does."""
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
    """Whether a processor can shift by `count`. Any other count shifts all the bits out."""
    return (count >= 0) & (count < torch.iinfo(count.dtype).bits)


@pointwise(aten.bitwise_left_shift, aten.__lshift__)
def left_shift(x: Value, count: Value) -> Value:
    fits = _fits_width(count)
    return ops.where(fits, ops.lshift(x, ops.where(fits, count, 0)), 0)


@pointwise(aten.bitwise_right_shift, aten.__rshift__)
def right_shift(x: Value, count: Value) -> Value:
    fits = _fits_width(count)
    shifted = ops.rshift(x, ops.where(fits, count, 0))
    only_the_sign = -ops.to_dtype(x < 0, x.dtype)  # -1 or 0
    return ops.where(fits, shifted, only_the_sign)


@register_lowering(aten.nextafter, prims.nextafter)
def nextafter(a: TensorBox, b: TensorBox) -> TensorBox:
    if result_type().dtype in HALVES:
        raise Decline("the next float32 is not the next 16-bit float")
    return elementwise(ops.nextafter, a, b)
