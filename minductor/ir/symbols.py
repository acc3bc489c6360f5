"""The language of sizes and indices: sympy polynomials, with four integer functions.

Every variable carries its own range, so an expression can be simplified with no context.
Inductor keeps ranges in tables beside its expressions, in `sizevars.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
from sympy import Expr, Integer

Index = Sequence[Expr]  # one expression for each dimension

ZERO, ONE = Integer(0), Integer(1)

# Expressions are immutable and recur all over a graph, so functions of them are worth caching.
cached = functools.lru_cache(maxsize=1 << 15, typed=True)


class Var(sympy.Symbol):
    """An integer from `lower` to `upper` inclusive."""

    __slots__ = ("hint", "lower", "upper")

    @classmethod
    def create(cls, name: str, lower: Any, upper: Any, hint: int = 0) -> Any:
        self = sympy.Symbol.__xnew__(cls, name, integer=True)
        self.lower, self.upper, self.hint = sympy.sympify(lower), sympy.sympify(upper), hint
        return self

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.name, self.lower, self.upper, self.hint


class SizeVar(Var):
    """A size that is fixed during one call. Its name is Python source that the wrapper can run.

    `hint` is the value seen when tracing. It may steer speed, but never decide a result.
    """


class UnbackedVar(SizeVar):
    """A size that comes from data. Tracing saw no value for it, and so checked nothing about it."""


class LoopVar(Var):
    """A variable that changes within a kernel."""

    @functools.cached_property
    def size(self) -> Expr:
        return self.upper - self.lower + 1


@cached
def loop_var(name: str, size: Expr) -> LoopVar:
    return LoopVar.create(name, 0, size - 1)


def loop_vars(prefix: str, sizes: Iterable[Expr]) -> tuple[Expr, ...]:
    """An index that runs over `sizes`. A dimension of size 1 needs no loop, and gets a plain 0."""
    return tuple(ZERO if n == 1 else loop_var(f"{prefix}{k}", n) for k, n in enumerate(sizes))


class IntegerFunction(sympy.Function):
    """A function that folds constants and nothing more. `simplify` knows the other rules."""

    is_integer = True
    compute: Callable[..., Any]

    @classmethod
    def eval(cls, *args: Expr) -> Expr | None:
        return Integer(cls.compute(*map(int, args))) if all(a.is_Integer for a in args) else None


class FloorDiv(IntegerFunction):
    """`x // divisor`, rounding down as Python does."""

    compute = staticmethod(lambda x, divisor: x // divisor)


class ModularIndexing(IntegerFunction):
    """`x // divisor % modulus`: one digit of x, and so one coordinate of a flat position."""

    compute = staticmethod(lambda x, divisor, modulus: x // divisor % modulus)


class Min(IntegerFunction):
    """The smaller of two."""

    compute = staticmethod(min)


class Max(IntegerFunction):
    """The larger of two."""

    compute = staticmethod(max)


def check_spellable(expr: Expr) -> None:
    """Python's `/`, `//` and `%` make kinds of sympy expression that kernels do not have."""
    is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    is_plain = expr.is_Integer or expr.is_Symbol or expr.is_Add or expr.is_Mul or is_power
    if not (is_plain or isinstance(expr, IntegerFunction)):
        raise TypeError(
            f"an index cannot hold {expr}. In place of Python's / or // use FloorDiv(x, d), and in "
            "place of % use ModularIndexing(x, 1, m)"
        )


def ceil_div(x: Expr, divisor: Expr | int) -> Expr:
    return FloorDiv(x + divisor - 1, divisor)


def product(sizes: Iterable[Expr]) -> Expr:
    return sympy.Mul(*sizes)


@cached
def variables(expr: Expr) -> frozenset[Var]:
    if isinstance(expr, Var):
        return frozenset([expr])
    return frozenset().union(*map(variables, expr.args))


@cached
def varies(expr: Expr) -> bool:
    """Whether `expr` depends on a loop."""
    return any(isinstance(var, LoopVar) for var in variables(expr))


@cached
def hint(size: Expr) -> int:
    """The value that a size had when the graph was traced."""
    try:
        return int(size.xreplace({var: Integer(var.hint) for var in variables(size)}))
    except ZeroDivisionError:
        return 0


@cached
def linear_terms(expr: Expr) -> dict[Expr, Expr]:
    """`expr` as {term that varies: its coefficient}. The constant part is the coefficient of 1."""
    terms: dict[Expr, Expr] = {}
    for term in sympy.Add.make_args(expand(expr)):
        factors = sympy.Mul.make_args(term)
        varying = product(f for f in factors if varies(f))
        terms[varying] = terms.get(varying, ZERO) + product(f for f in factors if not varies(f))
    return {term: coefficient for term, coefficient in terms.items() if coefficient != 0}


@cached
def expand(expr: Expr) -> Expr:
    """Multiply out. Unlike `sympy.expand`, this leaves the inside of a function alone."""
    if expr.is_Add:
        return sympy.Add(*map(expand, expr.args))
    if expr.is_Mul or (expr.is_Pow and expr.base.is_Add):
        terms = [ONE]
        for factor in expr.args if expr.is_Mul else [expr.base] * int(expr.exp):
            terms = [a * b for a in terms for b in sympy.Add.make_args(expand(factor))]
        return sympy.Add(*terms)
    return expr


def index_text(
    expr: Expr,
    name: Callable[[Var], str] = lambda var: var.name,
    function: Callable[[Expr, list[str]], str | None] = lambda expr, args: None,
) -> str:
    """`expr` as Python source. A target may give its own spelling of a variable or a function."""

    def factor(e: Expr) -> str:
        bare = e.is_Atom or isinstance(e, Min | Max)
        return text(e) if bare else f"({text(e)})"

    @functools.cache
    def text(e: Expr) -> str:
        check_spellable(e)
        if isinstance(e, Var):
            return name(e)
        if e.is_Integer:
            return str(e)
        if e.is_Add:
            terms = sorted(e.args, key=_reading_order)
            return " + ".join(map(text, terms)).replace("+ -", "- ")
        if e.is_Mul:
            return "*".join(map(factor, e.args)).replace("-1*", "-", int(e.args[0] == -1))
        if e.is_Pow:
            return "*".join([factor(e.base)] * int(e.exp))
        args = [text(argument) for argument in e.args]
        if spelled := function(e, args):
            return spelled
        if isinstance(e, Min | Max):
            return f"{type(e).__name__.lower()}({', '.join(args)})"
        # A bare -1 would become a subtraction, and 0 - 1 // 2 is not 0 + -1 // 2.
        x, divisor, *modulus = (f"({a})" if a.is_Integer and a < 0 else factor(a) for a in e.args)
        quotient = x if modulus and divisor == "1" else f"{x} // {divisor}"
        return " % ".join([quotient, *modulus])

    return text(expr)


def _reading_order(term: Expr) -> tuple[bool, list[str]]:
    """Loop variables by name, then sizes, then the constant."""
    names = sorted(var.name for var in variables(term) if isinstance(var, LoopVar))
    return not names, names or [str(term.is_Integer)]
