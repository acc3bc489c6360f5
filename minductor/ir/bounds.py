"""This module proves inequalities between integer formulas, from the ranges of their variables.

A formula has two kinds of variable. A *loop variable* runs over a range, as `i` does in
`for i in range(s)`. A *size*, such as `s`, is fixed during one call but differs between calls, and
usually only its least value is known. To prove that `4*i + j <= 4*s - 1`, where j is below 4:

1. Subtract, which gives `4*s - 1 - 4*i - j`.
2. Find the least that this can be over the loops (`bounds`). That is at i = s - 1 and j = 3, and
   is 0. In general it is a formula of sizes.
3. Show that this least value is not negative, whatever the sizes are (`_nonnegative`).

Compiled code is used for every size, so what it assumes must be proved in this way. False means
"not proved", and not "false". Inductor's versions are the `statically_known_*` methods in
`sizevars.py`.
"""

import sympy
from sympy import Expr

from .symbols import (
    ONE,
    ZERO,
    FloorDiv,
    LoopVar,
    Max,
    Min,
    ModularIndexing,
    SizeVar,
    cached,
    expand,
    hint,
    linear_terms,
    varies,
)

Bounds = tuple[Expr, Expr] | None  # the least and greatest value, in terms of sizes; or unknown


def known_equal(a: Expr, b: Expr) -> bool:
    """Whether a == b for all sizes."""
    return a == b or expand(a - b) == 0


def known_le(a: Expr | int, b: Expr | int) -> bool:
    """Whether a <= b for all sizes, at every iteration of every loop."""
    limits = bounds(sympy.sympify(b - a))
    if limits is None:
        return False
    least, _ = limits
    return _nonnegative(expand(least))


@cached
def bounds(expr: Expr) -> Bounds:
    """Find the least and greatest value of `expr` over its loops, by adding those of its terms."""
    low = high = ZERO
    for term, coefficient in linear_terms(expr).items():
        limits = _term_bounds(term)
        if limits is None:
            return None
        least, greatest = limits
        if term == 1 or _nonnegative(coefficient):
            low += coefficient * least
            high += coefficient * greatest
        elif _nonnegative(expand(-coefficient)):  # a negative coefficient swaps the two ends
            low += coefficient * greatest
            high += coefficient * least
        else:
            return None
    return low, high


def _term_bounds(term: Expr) -> Bounds:
    """Bound one term of a sum, without its coefficient."""
    if term == 1:
        return ONE, ONE
    if isinstance(term, LoopVar):
        return term.lower, term.upper
    if isinstance(term, FloorDiv | ModularIndexing) and not _has_plain_divisors(term):
        return None
    if isinstance(term, ModularIndexing):
        _, _, modulus = term.args
        return ZERO, modulus - 1
    if isinstance(term, FloorDiv | Min | Max):  # these never decrease as a varying operand grows
        lows, highs = [], []
        for arg in term.args:
            limits = bounds(arg)
            if limits is None:
                return None
            lows.append(limits[0])
            highs.append(limits[1])
        return term.func(*lows), term.func(*highs)
    return None


def can_divide_by(expr: Expr) -> bool:
    """Whether the rules for dividing by a positive constant apply to dividing by `expr`.

    It may be a size that turns out to be 0, since an index that divides by zero is never used.
    """
    return not varies(expr) and expr != 0 and _nonnegative(expand(expr))


def _has_plain_divisors(division: Expr) -> bool:
    _, *divisors = division.args
    return all(can_divide_by(divisor) for divisor in divisors)


@cached
def _nonnegative(size: Expr) -> bool:
    """Whether a multiplied-out expression of sizes alone is at least 0."""
    if size.is_Number:
        return bool(size >= 0)
    if hint(size) < 0:  # it is negative for the very sizes that were traced
        return False
    return _nonnegative_by_shifting(size) or _nonnegative_by_cases(size)


def _nonnegative_by_shifting(size: Expr) -> bool:
    """Write each unknown as its least value plus an excess, and look for negative coefficients.

    With s >= 2, `s*s - 4` becomes `(2 + e)*(2 + e) - 4`, which is `e*e + 4*e`. The excess e is not
    negative, and nor is any coefficient, so the sum is not.
    """
    shifts = {}
    for term in sympy.Add.make_args(size):
        for factor in sympy.Mul.make_args(term):
            if factor.is_Number:
                continue
            unknown, _ = factor.as_base_exp()  # the s of s**2
            least = _least(unknown)
            if not least.is_finite:
                return False
            shifts[unknown] = least + unknown  # the same symbol now stands for the excess
    shifted = expand(size.xreplace(shifts))
    coefficients = [term.as_coeff_Mul()[0] for term in sympy.Add.make_args(shifted)]
    return all(coefficient >= 0 for coefficient in coefficients)


def _nonnegative_by_cases(size: Expr) -> bool:
    """Take apart the first `Min`, `Max` or `FloorDiv` in the sum, and prove what is left."""
    for term in sympy.Add.make_args(size):
        scale, function = term.as_coeff_Mul()
        if isinstance(function, Min | Max):
            # rest + max(a, b) >= 0 if either of rest + a and rest + b is. For min, both must be.
            # A negative scale turns a max into a min, and a min into a max.
            takes_larger = isinstance(function, Max) == bool(scale > 0)
            cases = (_nonnegative(expand(size - term + scale * arg)) for arg in function.args)
            return any(cases) if takes_larger else all(cases)
        if isinstance(function, FloorDiv):
            x, divisor = function.args
            if divisor.is_Integer and divisor > 0:
                # Multiply through by d. Then d*(x // d) is between x - d + 1 and x.
                worst = x - divisor + 1 if scale > 0 else x
                multiplied = divisor * (size - term) + scale * worst
                # `size` is an integer, so it is enough that d*size is above -d.
                return _nonnegative(expand(multiplied + divisor - 1))
    return False


def _least(unknown: Expr) -> Expr:
    """A number that a size, or a function of sizes, is never below. It may be minus infinity."""
    if isinstance(unknown, SizeVar):
        return unknown.lower
    if isinstance(unknown, Min | Max):
        either_or_both = any if isinstance(unknown, Max) else all
        for floor in (ONE, ZERO):
            if either_or_both(known_le(floor, arg) for arg in unknown.args):
                return floor
    elif _has_plain_divisors(unknown):
        x, divisor = unknown.args[:2]
        if isinstance(unknown, FloorDiv) and known_le(divisor, x):
            return ONE
        if isinstance(unknown, ModularIndexing) or known_le(0, x):
            return ZERO
    return -sympy.oo
