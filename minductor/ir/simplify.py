"""Index simplification: removes the divisions that reshapes leave behind, where ranges allow.

A `//` or `%` in an inner loop stops it from being vectorised, and hides from the scheduler that
two loops touch the same element. Every rule here holds for negative operands too, since a padded
index is negative where it is masked off. Inductor's is `simplify_with_ranges` in `sizevars.py`.
"""

import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import sympy
from sympy import Expr

from .bounds import is_divisor, known_le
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

# The index explorer lowers a graph again with this off, to show what the rules were given.
simplifying: ContextVar[bool] = ContextVar("simplifying", default=True)


def simplify(expr: Expr) -> Expr:
    """An equal expression, multiplied out, with as few divisions as the rules can reach."""
    return _simplify(expr) if simplifying.get() or not varies(expr) else expr


@cached
def _simplify(expr: Expr) -> Expr:
    check_spellable(expr)
    if expr.is_Atom:
        return expr
    args = [_simplify(arg) for arg in expr.args]
    if isinstance(expr, FloorDiv):
        return _divide(*args)
    if isinstance(expr, ModularIndexing):
        return _remainder(_divide(args[0], args[1]), args[2])
    if isinstance(expr, Min | Max):
        for small, large in (args, args[::-1]):
            if known_le(small, large):
                return small if isinstance(expr, Min) else large
    result = expand(expr.func(*args))
    return _join_digits(result) if result.is_Add else result


@cached
def exact_quotient(a: Expr, b: Expr) -> Expr | None:
    """a / b for two sizes, if that is a whole number whatever the sizes are."""
    if b == 0 or (hint(b) and hint(a) % hint(b)):
        return None
    ratio = sympy.cancel(a / b) if b.is_Add else expand(a * b**-1)
    whole = all(number.is_Integer for number in ratio.atoms(sympy.Number))
    return ratio if whole and all(power.exp > 0 for power in ratio.atoms(sympy.Pow)) else None


def _take_multiples(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """(q, r) with x = divisor*q + r, where q has every term that divides exactly."""
    quotient = rest = ZERO
    for term, coefficient in linear_terms(x).items():
        whole = exact_quotient(coefficient, divisor) is not None
        for part in [coefficient] if whole else sympy.Add.make_args(coefficient):
            if (ratio := exact_quotient(part, divisor)) is not None:
                quotient += ratio * term
            elif part.is_Integer and divisor.is_Integer and term == 1:
                quotient, rest = quotient + part // divisor, rest + part % divisor
            else:
                rest += part * term
    return expand(quotient), expand(rest)


def _low_digits(x: Expr, base: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
    """Ways to write x = step*high + low with 0 <= low < step, where base = step*count."""
    for term, step in linear_terms(x).items():
        if term != 1 and step != 1 and is_divisor(step):
            count = exact_quotient(base, step)
            high, low = _take_multiples(x, step)
            if count is not None and _within(low, step):
                yield step, high, low, count


def _within(x: Expr, size: Expr) -> bool:
    return known_le(0, x) and known_le(x, size - 1)


def _with_positive_divisor(
    otherwise: Callable[[Expr, Expr], Expr],
) -> Callable[[Callable[[Expr, Expr], Expr]], Callable[[Expr, Expr], Expr]]:
    def decorate(rules: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
        @functools.wraps(rules)
        def apply(x: Expr, divisor: Expr) -> Expr:
            return rules(x, divisor) if is_divisor(divisor) else otherwise(x, divisor)

        return cached(apply)

    return decorate


@_with_positive_divisor(otherwise=FloorDiv)
def _divide(x: Expr, divisor: Expr) -> Expr:
    quotient, rest = _take_multiples(x, divisor)  # (d*q + r) // d -> q + r // d
    if _within(rest, divisor):  # r // d -> 0, if 0 <= r < d
        return quotient
    for _, high, _, count in _low_digits(rest, divisor):  # (4*a + b) // 8 -> a // 2, if 0 <= b < 4
        return quotient + _divide(high, count)
    if isinstance(rest, FloorDiv):  # a // b // d -> a // (b*d)
        return quotient + FloorDiv(rest.args[0], expand(rest.args[1] * divisor))
    if isinstance(rest, ModularIndexing):  # a % (d*n) // d -> a // d % n
        a, b, modulus = rest.args
        if (count := exact_quotient(modulus, divisor)) is not None:
            return quotient + _remainder(_divide(a, expand(b * divisor)), count)
    return quotient + FloorDiv(rest, divisor)


@_with_positive_divisor(otherwise=lambda x, modulus: ModularIndexing(x, 1, modulus))
def _remainder(x: Expr, modulus: Expr) -> Expr:
    _, rest = _take_multiples(x, modulus)  # (m*q + r) % m -> r % m
    if _within(rest, modulus):  # r % m -> r, if 0 <= r < m
        return rest
    if _within(rest - modulus, modulus):  # r % m -> r - m, if m <= r < 2*m
        return expand(rest - modulus)
    for step, high, low, count in _low_digits(rest, modulus):  # (4*a + b) % 8 -> 4*(a % 2) + b
        return expand(step * _remainder(high, count) + low)
    if isinstance(rest, FloorDiv):
        return ModularIndexing(*rest.args, modulus)
    if isinstance(rest, ModularIndexing) and exact_quotient(rest.args[2], modulus) is not None:
        return ModularIndexing(*rest.args[:2], modulus)  # a % (m*n) % m -> a % m
    return ModularIndexing(rest, ONE, modulus)


def _join_digits(expr: Expr) -> Expr:
    """n*(x // n) + x % n -> x: the digits of a number, each times its place, are the number."""
    for digit, coefficient in linear_terms(expr).items():
        if isinstance(digit, ModularIndexing):
            x, divisor, modulus = digit.args
            higher = _divide(x, expand(divisor * modulus))
            joined = expand(expr + coefficient * (_divide(x, divisor) - modulus * higher - digit))
            cancels = joined.atoms(FloorDiv).isdisjoint(higher.atoms(FloorDiv) - x.atoms(FloorDiv))
            if is_divisor(modulus) and cancels and _divisions(joined) < _divisions(expr):
                return _join_digits(joined)
    return expr


@cached
def _divisions(expr: Expr) -> int:
    return isinstance(expr, FloorDiv | ModularIndexing) + sum(map(_divisions, expr.args))


def flatten(index: Index, sizes: Index) -> Expr:
    """The row-major position of `index`."""
    position = ZERO
    for i, size in zip(index, sizes, strict=True):
        position = position * size + i
    return position


def unflatten(position: Expr, sizes: Index) -> list[Expr]:
    """The index at a row-major position."""
    places = [product(sizes[k + 1 :]) for k in range(len(sizes))]
    return [
        simplify(ModularIndexing(position, place, size) if k else FloorDiv(position, place))
        for k, (place, size) in enumerate(zip(places, sizes, strict=True))
    ]
