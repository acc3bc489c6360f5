"""Proofs about integers, from the ranges of their variables.

The back end may not add guards, so whatever it assumes about a size it must prove for every
size. A False here means "not proved", not "false". Inductor's versions are the
`statically_known_*` methods in `sizevars.py`.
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
    return limits is not None and _nonnegative(expand(limits[0]))


@cached
def bounds(expr: Expr) -> Bounds:
    """Interval arithmetic over the loop variables in `expr`."""
    low = high = ZERO
    for term, coefficient in linear_terms(expr).items():
        limits = _term_bounds(term)
        if limits is None:
            return None
        if term != 1 and not _nonnegative(coefficient):
            if not _nonnegative(expand(-coefficient)):
                return None
            limits = limits[1], limits[0]
        low, high = low + coefficient * limits[0], high + coefficient * limits[1]
    return low, high


def _term_bounds(term: Expr) -> Bounds:
    if term == 1:
        return ONE, ONE
    if isinstance(term, LoopVar):
        return term.lower, term.upper
    if isinstance(term, FloorDiv | ModularIndexing) and not all(map(is_divisor, term.args[1:])):
        return None
    if isinstance(term, ModularIndexing):
        return ZERO, term.args[2] - 1
    if isinstance(term, FloorDiv | Min | Max):  # these never decrease as their operands grow
        limits = [limit for limit in map(bounds, term.args) if limit is not None]
        if len(limits) == len(term.args):
            lows, highs = zip(*limits, strict=True)
            return term.func(*lows), term.func(*highs)
    return None


def is_divisor(expr: Expr) -> bool:
    """Whether a positive divisor's rules apply. Only masked-off indices divide by zero."""
    return not varies(expr) and expr != 0 and _nonnegative(expand(expr))


@cached
def _nonnegative(size: Expr) -> bool:
    """Whether a multiplied-out expression of sizes alone is at least 0."""
    if size.is_Number:
        return bool(size >= 0)
    if hint(size) < 0:
        return False
    # Write each unknown as its least value plus something nonnegative. If no coefficient is then
    # negative, the sum is not. So s - 2, with s >= 2, becomes (2 + excess) - 2.
    terms = sympy.Add.make_args(size)
    unknowns = {
        f.as_base_exp()[0] for t in terms for f in sympy.Mul.make_args(t) if not f.is_Number
    }
    least = {unknown: _least(unknown) for unknown in unknowns}
    if all(value.is_finite for value in least.values()):
        shifted = expand(size.xreplace({u: u + value for u, value in least.items()}))
        if all(term.as_coeff_Mul()[0] >= 0 for term in sympy.Add.make_args(shifted)):
            return True
    # Otherwise take one function apart.
    for term in terms:
        scale, function = term.as_coeff_Mul()
        if isinstance(function, Min | Max):
            either = any if isinstance(function, Max) == (scale > 0) else all
            return either(_nonnegative(expand(size - term + scale * a)) for a in function.args)
        if isinstance(function, FloorDiv) and function.args[1].is_Integer and function.args[1] > 0:
            x, divisor = function.args
            worst = x - divisor + 1 if scale > 0 else x  # the extremes of divisor * (x // divisor)
            # The whole is an integer, so it is enough to be above -1.
            return _nonnegative(expand(divisor * (size - term) + scale * worst + divisor - 1))
    return False


def _least(unknown: Expr) -> Expr:
    if isinstance(unknown, SizeVar):
        return unknown.lower
    if isinstance(unknown, Min | Max):
        at_least = any if isinstance(unknown, Max) else all
        for floor in (ONE, ZERO):
            if at_least(known_le(floor, a) for a in unknown.args):
                return floor
    elif all(map(is_divisor, unknown.args[1:])):
        if isinstance(unknown, FloorDiv) and known_le(unknown.args[1], unknown.args[0]):
            return ONE
        if isinstance(unknown, ModularIndexing) or known_le(0, unknown.args[0]):
            return ZERO
    return -sympy.oo
