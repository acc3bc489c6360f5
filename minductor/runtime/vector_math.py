"""Computes exp, log, tanh, erf, sin and their relatives, without branches or library calls.

A call to the C library's `expf` makes its whole loop scalar. These versions are plain arithmetic,
which LLVM vectorises with the loop around them. Each reduces its argument to a small interval,
evaluates a polynomial there, and undoes the reduction. The polynomials are fitted here, so there
are no unexplained constants. Inductor calls the Sleef library instead.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mpmath
from numba import types

from . import library_math
from .intrinsics import copysign, fma, rint, where
from .scalars import Scalar, inline

# A private context, so that fitting neither reads nor changes the user's mpmath precision.
exact = mpmath.mp.clone()
exact.prec = 256


@dataclass(frozen=True)
class Format:
    """An IEEE binary format, and the number of polynomial terms that reach its precision."""

    integer: types.Integer
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    erf_terms: int
    erf_saturates: float  # where erf rounds to 1


FORMATS = {
    32: Format(types.int32, 23, 127, 5, 3, 8, 4.0),
    64: Format(types.int64, 52, 1023, 11, 7, 23, 6.0),
}


@functools.cache
def fit(
    function: Callable[[Any], Any],
    low: float,
    high: float,
    terms: int,
    weight: Callable[[Any], Any] = lambda x: 1,
) -> list[float]:
    """The coefficients, highest first, of a near-best polynomial for `function` on an interval.

    It is the least-squares fit at Chebyshev's nodes, which crowd together at the interval's ends.
    """
    angles = [exact.pi * (k + 0.5) / (2 * terms) for k in range(2 * terms)]
    nodes = [(low + high) / 2 + (high - low) / 2 * exact.cos(angle) for angle in angles]
    powers, values = [], []  # each node gives one equation, in which the coefficients are unknown
    for x in nodes:
        w = weight(x)
        powers.append([w * x**k for k in reversed(range(terms))])
        values.append(w * function(x))
    return [float(c) for c in exact.lu_solve(exact.matrix(powers), values)]


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    result = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        result = fma(result, x, coefficient)
    return result


def leading_bits(value: Any, count: int) -> float:
    """`value` cut to `count` significant bits, so that small multiples of it are exact."""
    mantissa, exponent = exact.frexp(value)
    return math.ldexp(int(mantissa * 2**count), exponent - count)


LN2 = math.log(2)
LN2_HIGH = leading_bits(exact.ln2, 15)
LN2_LOW = float(exact.ln2 - LN2_HIGH)


def _exp_tail(r: Any) -> Any:
    return (exact.expm1(r) - r) / r**2 if abs(r) > 1e-20 else 0.5


def _reduce_exp(x: Scalar) -> tuple[Scalar, Scalar]:
    """An integer k and a small p such that exp(x) = 2**k * (1 + p)."""
    form = FORMATS[x.bits]
    # Adding this rounds to a whole number, and leaves that number in the low bits.
    shift = x.like(1.5 * 2**form.mantissa)
    shifted = fma(x, 1 / LN2, shift)
    k = shifted - shift
    r = fma(k, -LN2_LOW, fma(k, -LN2_HIGH, x))
    p = fma(r * r, polynomial(r, fit(_exp_tail, -LN2 / 2, LN2 / 2, form.exp_terms)), r)
    return shifted.view(form.integer) - shift.view(form.integer), p


def _power_of_two(k: Scalar, like: Scalar) -> Scalar:
    form = FORMATS[like.bits]
    return ((k + form.bias) << form.mantissa).view(like.type)


def _at_most(x: Scalar, limit: float) -> Scalar:
    """Clamp from above, keeping NaN."""
    return where(x > limit, x.like(limit), x)


@inline
def exp(x: Scalar) -> Scalar:
    form = FORMATS[x.bits]
    # Some processors take a hundred cycles to underflow, and masked scores are full of -inf.
    underflows = x < -(form.bias + form.mantissa + 1) * LN2
    k, p = _reduce_exp(where(underflows, x.like(0), _at_most(x, (form.bias + 2) * LN2)))
    # 2**k itself may be out of range when the result is not, so scale in two halves.
    first, second = _power_of_two(k >> 1, x), _power_of_two(k - (k >> 1), x)
    return where(underflows, x.like(0), fma(p, first, first) * second)


@inline
def expm1(x: Scalar) -> Scalar:
    form = FORMATS[x.bits]
    limit = (form.mantissa + 3) * LN2  # beyond it, either the 1 or exp(x) is lost in rounding
    k, p = _reduce_exp(where(x < -limit, x.like(-limit), x))
    scale = _power_of_two(k, x)
    return copysign(where(x > limit, exp(x), fma(p, scale, scale - 1)), x)


@inline
def tanh(x: Scalar) -> Scalar:
    k, p = _reduce_exp(_at_most(abs(x) * 2, 40.0))
    scale = _power_of_two(k, x)
    grown = fma(p, scale, scale - 1)  # exp(2x) - 1, without cancellation near zero
    return copysign(grown / (grown + 2), x)


def _log_tail(z: Any) -> Any:
    return (2 * exact.atanh(exact.sqrt(z)) / exact.sqrt(z) - 2) / z


@inline
def log(x: Scalar) -> Scalar:
    form = FORMATS[x.bits]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = where(subnormal, x * 2.0**form.mantissa, x).view(form.integer)
    # Split x into 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    k = (bits - x.like(math.sqrt(0.5)).view(form.integer)) >> form.mantissa
    f = (bits - (k << form.mantissa)).view(x.type) - 1
    exponent = where(subnormal, k - form.mantissa, k).to(types.int32).to(x.type)
    # log(1 + f) = 2 atanh(s) = f - s * (f - tail), where only the small correction is inexact.
    s = f / (f + 2)
    tail = s * s * polynomial(s * s, fit(_log_tail, 0, 0.0295, form.log_terms))
    result = fma(exponent, LN2_HIGH, f + fma(s, tail - f, exponent * LN2_LOW))
    special = where(x.equals(0), x.like(-math.inf), where(x < 0, x.like(math.nan), x))
    return where((x > 0) & (x < math.inf), result, special)


@inline
def log1p(x: Scalar) -> Scalar:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded  # what the addition dropped, times the slope of log
    return copysign(log(rounded) + where(lost.equals(lost), lost, 0), x)


def _erf_root(x: Any) -> Any:
    return (exact.erfc(x) ** -0.125 - 1) / x


def _erf_sensitivity(x: Any) -> Any:
    """How much an error in `_erf_root` changes erf, relatively. Far out, it hardly matters."""
    return x * exact.erfc(x) ** 1.125 / exact.erf(x)


@inline
def erf(x: Scalar) -> Scalar:
    """1 - erf(x) falls so fast that no polynomial follows it, but one does follow its 8th root."""
    form = FORMATS[x.bits]
    size = _at_most(abs(x), form.erf_saturates)
    coefficients = fit(_erf_root, 0, form.erf_saturates, form.erf_terms, _erf_sensitivity)
    u = size * polynomial(size, coefficients)  # (1 + u)**-8 = 1 - erf
    for _ in range(3):
        u = fma(u, u, u + u)  # (1 + u)**2 - 1, without cancellation near zero
    return copysign(u / (u + 1), x)


def _sine_of_turns(z: Any) -> Any:
    return exact.sinpi(exact.sqrt(z)) / exact.sqrt(z)


def _shifted_sine(x: Scalar, half_turns: float) -> Scalar:
    """sin(x + half_turns * pi) for any float32, however large."""
    wide = x.to(types.float64)
    # x / pi modulo 2. A 24-bit x times 29 bits of 1 / pi is exact in float64, so whole turns drop
    # out of each partial product without error. Six pieces reach past the largest float32.
    angle, remaining = wide.like(half_turns), 1 / exact.pi
    for _ in range(6):
        piece = leading_bits(remaining, 29)
        remaining -= piece
        part = wide * piece
        angle += fma(rint(part * 0.5), -2, part)
    whole = rint(angle)
    r = angle - whole
    result = r * polynomial(r * r, fit(_sine_of_turns, 0, 0.25, 5))
    is_even = (rint(whole * 0.5) * 2).equals(whole)
    return where(is_even, result, -result).to(x.type)


@inline
def sin(x: Scalar) -> Scalar:
    return (
        where(x.equals(0), x, _shifted_sine(x, 0.0))
        if x.bits == 32
        else library_math.call("sin", x)
    )


@inline
def cos(x: Scalar) -> Scalar:
    return _shifted_sine(x, 0.5) if x.bits == 32 else library_math.call("cos", x)


@inline
def fmod(a: Scalar, b: Scalar) -> Scalar:
    """The exact remainder, by long division with digits of 50 bits."""
    if a.bits == 64:  # with no wider type it is done a lane at a time, by the C library
        return a.new(a.builder.frem(a.value, b.value))
    rest, divisor = abs(a).to(types.float64), abs(b).to(types.float64)
    reciprocal = 1 / divisor
    # Six digits reach the ratio of the largest float32 to the smallest. Each rest is a short
    # multiple of the divisor's last bit, so a truly fused multiply-add gives it without error.
    for place in (2.0**bits for bits in range(250, -1, -50)):
        digit = rint(rest * (reciprocal * (1 / place)))
        rest = digit.call("llvm.fma", divisor * -place, rest)
    rest = where(rest < 0, rest + divisor, rest)
    return where(abs(a) < abs(b), a, copysign(rest.to(a.type), a))
