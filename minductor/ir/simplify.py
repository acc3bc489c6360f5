"""This module rewrites an index into an equal one with fewer divisions.

An *index* is an integer formula that says which element a loop reads or writes. Its variables know
their *ranges*: the `i` of `for i in range(3)` knows that it runs from 0 to 2. `FloorDiv(x, d)` is
`x // d`, and `ModularIndexing(x, d, m)` is `x // d % m`. The latter is called a *digit* of x, as
`x // 10 % 10` is the tens digit of a decimal number. A *size* may be a symbol too. It stays the
same throughout the loops, and its *hint* is its value in one example call.

Reshapes are where divisions come from. To read a 4 x 6 matrix as if it were 3 x 8, count the
elements that come before `[i, j]`, which gives `8*i + j`, and cut that count into a row and a
column of the original. A row of the original is 6 elements long, so the position in memory is

    6*((8*i + j) // 6) + (8*i + j) % 6

`simplify` works from the inside out. `_divide` and `_remainder` can do nothing with these two, but
`_join_digits` then sees that they are the two digits of one number, and gives `8*i + j`.

Other rules need the ranges. If j is below 4, then `(4*i + j) // 4` is `i + j // 4`, which is `i`.

It matters because a division in an inner loop stops the loop from using vector instructions, and
hides from later stages that two loops touch the same element. Every rule holds for negative x too,
since the index of a padded tensor is negative in the padding. A rule that cannot be proved is left
out, which gives a slower index and never a wrong one.

Inductor does this job in `simplify_with_ranges`, in `sizevars.py`.
"""

from contextvars import ContextVar
from typing import NamedTuple

import sympy
from sympy import Expr

from .bounds import can_divide_by, known_le
from .symbols import (
    ONE,
    ZERO,
    FloorDiv,
    Index,
    Max,
    Min,
    ModularIndexing,
    cached,
    check_spellable,
    expand,
    hint,
    linear_terms,
    product,
    varies,
)

# Set it to False to see what the rules are worth. Only expressions of sizes are then simplified.
simplifying: ContextVar[bool] = ContextVar("simplifying", default=True)


def simplify(expr: Expr) -> Expr:
    """Return an equal expression, multiplied out, with as few divisions as the rules can reach."""
    if not simplifying.get() and varies(expr):
        return expr
    return _simplify(expr)


@cached
def _simplify(expr: Expr) -> Expr:
    """Simplify the operands of `expr`, and then apply the rules for its outermost operation."""
    check_spellable(expr)  # raises on what a kernel cannot compute, such as a fraction
    if expr.is_Atom:  # a number or a variable
        return expr
    args = [_simplify(arg) for arg in expr.args]
    if isinstance(expr, FloorDiv):
        x, divisor = args
        return _divide(x, divisor)
    if isinstance(expr, ModularIndexing):
        x, divisor, modulus = args
        return _remainder(_divide(x, divisor), modulus)
    if isinstance(expr, Min | Max):
        # min(a, b) = a and max(a, b) = b, if a <= b
        first, second = args
        for small, large in ((first, second), (second, first)):
            if known_le(small, large):
                return small if isinstance(expr, Min) else large
    result = expand(expr.func(*args))  # the same operation, on the simplified operands
    return _join_digits(result) if result.is_Add else result


# The rules. In their examples, i runs from 0 to 5 and j from 0 to 3.


@cached
def _divide(x: Expr, divisor: Expr) -> Expr:
    """Simplify `x // divisor`."""
    if not can_divide_by(divisor):  # it may be negative, or change from one iteration to the next
        return FloorDiv(x, divisor)

    # (d*q + r) // d = q + r // d                       (8*i + j) // 2 = 4*i + j // 2
    quotient, rest = _take_multiples(x, divisor)

    # r // d = 0, if 0 <= r < d                         j // 4 = 0
    if _within(rest, divisor):
        return quotient

    # (b*high + low) // (b*n) = high // n               (4*i + j) // 8 = i // 2
    if split := _split_low_digit(rest, divisor):
        return quotient + _divide(split.high, split.count)

    # a // b // d = a // (b*d)                          i // 2 // 2 = i // 4
    if isinstance(rest, FloorDiv):
        a, b = rest.args
        return quotient + FloorDiv(a, expand(b * divisor))

    # a // b % (d*n) // d = a // (b*d) % n              i % 4 // 2 = i // 2 % 2
    if isinstance(rest, ModularIndexing):
        a, b, modulus = rest.args
        count = exact_quotient(modulus, divisor)
        if count is not None:
            return quotient + _remainder(_divide(a, expand(b * divisor)), count)

    return quotient + FloorDiv(rest, divisor)


@cached
def _remainder(x: Expr, modulus: Expr) -> Expr:
    """Simplify `x % modulus`."""
    if not can_divide_by(modulus):
        return ModularIndexing(x, ONE, modulus)

    # (m*q + r) % m = r % m                             (6*i + j) % 3 = j % 3
    _, rest = _take_multiples(x, modulus)

    # r % m = r, if 0 <= r < m                          j % 4 = j
    if _within(rest, modulus):
        return rest

    # r % m = r - m, if m <= r < 2*m                    max(i, 4) % 4 = max(i, 4) - 4
    if _within(rest - modulus, modulus):
        return expand(rest - modulus)

    # (b*high + low) % (b*n) = b*(high % n) + low       (4*i + j) % 8 = 4*(i % 2) + j
    if split := _split_low_digit(rest, modulus):
        return expand(split.base * _remainder(split.high, split.count) + split.low)

    # (a // b) % m is one digit of a, which `ModularIndexing` holds in one piece.
    if isinstance(rest, FloorDiv):
        a, b = rest.args
        return ModularIndexing(a, b, modulus)

    # a // b % (m*n) % m = a // b % m                   i % 4 % 2 = i % 2
    if isinstance(rest, ModularIndexing):
        a, b, inner_modulus = rest.args
        if exact_quotient(inner_modulus, modulus) is not None:
            return ModularIndexing(a, b, modulus)

    return ModularIndexing(rest, ONE, modulus)


def _join_digits(total: Expr) -> Expr:
    """Simplify a sum by the identity m*(y // m) + y % m = y, as in 4*(i // 4) + i % 4 = i.

    The two halves are hard to spot once each has been simplified. So rewrite one `y % m` of the
    sum as `y - m*(y // m)`, and keep the result if that `y // m` cancels with another term.
    """
    for digit, coefficient in linear_terms(total).items():
        if not isinstance(digit, ModularIndexing):
            continue
        x, divisor, modulus = digit.args
        if not can_divide_by(modulus):
            continue
        y = _divide(x, divisor)
        higher = _divide(x, expand(divisor * modulus))  # y // m
        joined = expand(total + coefficient * (y - modulus * higher - digit))

        # `atoms` finds every division. Those inside x were there before, and need not cancel.
        to_cancel = higher.atoms(FloorDiv) - x.atoms(FloorDiv)
        has_cancelled = to_cancel.isdisjoint(joined.atoms(FloorDiv))
        if has_cancelled and _count_divisions(joined) < _count_divisions(total):
            return _join_digits(joined)
    return total


# The questions that the rules ask.


def _within(x: Expr, size: Expr) -> bool:
    """Whether 0 <= x < size can be proved."""
    return known_le(0, x) and known_le(x, size - 1)


@cached
def exact_quotient(a: Expr, b: Expr) -> Expr | None:
    """Return a / b for two sizes if that is whole whatever the sizes are, and otherwise None.

    For a size s that is not known yet, 6*s / 3 is 2*s, but s / 2 and 6 / s are None.
    """
    if b == 0:
        return None
    if hint(b) != 0 and hint(a) % hint(b) != 0:  # it is not whole even in the example call
        return None
    ratio = sympy.cancel(a / b) if b.is_Add else expand(a * b**-1)
    has_fraction = any(not number.is_Integer for number in ratio.atoms(sympy.Number))
    if has_fraction:
        return None
    has_denominator = any(power.exp < 0 for power in ratio.atoms(sympy.Pow))
    return None if has_denominator else ratio


def _take_multiples(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Write x as `divisor*quotient + rest`, where the quotient has each term that divides exactly.

    For x = 8*i + j + 6 and a divisor of 4, the quotient is 2*i + 1 and the rest is j + 2.
    """
    quotient = rest = ZERO
    for term, coefficient in linear_terms(x).items():  # here, {i: 8, j: 1, 1: 6}
        if exact_quotient(coefficient, divisor) is not None:
            parts = [coefficient]
        else:  # some of it may still divide, as the 4*s of (4*s + 1)*i does
            parts = sympy.Add.make_args(coefficient)
        for part in parts:
            ratio = exact_quotient(part, divisor)
            if ratio is not None:
                quotient += ratio * term
            elif term == 1 and part.is_Integer and divisor.is_Integer:  # a plain number
                quotient += part // divisor
                rest += part % divisor
            else:
                rest += part * term
    return expand(quotient), expand(rest)


class _Split(NamedTuple):
    """x = base*high + low, where 0 <= low < base; and divisor = base*count."""

    base: Expr
    high: Expr
    low: Expr
    count: Expr


def _split_low_digit(x: Expr, divisor: Expr) -> _Split | None:
    """Find a low part of x that is too small to change `x // divisor`, if there is one.

    For x = 4*i + j and a divisor of 8, the base is 4, high is i, low is j and the count is 2.
    The bases that are tried are the coefficients in x.
    """
    for term, base in linear_terms(x).items():
        if term == 1 or base == 1 or not can_divide_by(base):
            continue
        count = exact_quotient(divisor, base)
        if count is None:
            continue
        high, low = _take_multiples(x, base)
        if _within(low, base):
            return _Split(base, high, low, count)
    return None


@cached
def _count_divisions(expr: Expr) -> int:
    inside = sum(_count_divisions(arg) for arg in expr.args)
    return inside + 1 if isinstance(expr, FloorDiv | ModularIndexing) else inside


# The two halves of a reshape.


def flatten(index: Index, sizes: Index) -> Expr:
    """Count the elements before `index`, row by row. In a 3 x 8 matrix, [i, j] gives 8*i + j."""
    position = ZERO
    for i, size in zip(index, sizes, strict=True):
        position = position * size + i
    return position


def unflatten(position: Expr, sizes: Index) -> list[Expr]:
    """Undo `flatten`. In a 4 x 6 matrix, position p is at [p // 6, p % 6]."""
    index = []
    for dim, size in enumerate(sizes):
        stride = product(sizes[dim + 1 :])
        if dim == 0:  # the first coordinate never wraps round
            index.append(simplify(FloorDiv(position, stride)))
        else:
            index.append(simplify(ModularIndexing(position, stride, size)))
    return index
