"""This module defines the integer formulas in which sizes and indices are written.

An *index* says which element a loop touches, as `s*i + j // 2` does. It is an expression of sympy,
a library for algebra, made of whole numbers, variables, sums, products and four functions:
`FloorDiv`, `ModularIndexing`, `Min` and `Max`. A variable is either a `LoopVar`, such as `i`, or a
`SizeVar`, such as `s`, which is a size that is not known until the compiled function is called.

Every variable carries its own range, so an expression can be simplified with no context.
Inductor keeps ranges in tables beside its expressions, in `sizevars.py`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
from sympy import Expr, Integer

Index = Sequence[Expr]  # one expression for each dimension

ZERO, ONE = Integer(0), Integer(1)

# Expressions are immutable and recur all over a graph, so functions of them are worth caching.
CACHE_SIZE = 2**15
cached = functools.lru_cache(maxsize=CACHE_SIZE, typed=True)


class Var(sympy.Symbol):
    """An integer from `lower` to `upper` inclusive."""

    __slots__ = ("hint", "lower", "upper")

    @classmethod
    def create(cls, name: str, lower: Expr | int, upper: Expr | int, hint: int = 0) -> Any:
        # The usual constructor would return a cached symbol of the same name, with another range.
        var = sympy.Symbol.__xnew__(cls, name, integer=True)
        var.lower, var.upper, var.hint = sympy.sympify(lower), sympy.sympify(upper), hint
        return var

    def _hashable_content(self) -> tuple[Any, ...]:
        """What sympy compares to tell whether two variables are the same."""
        return self.name, self.lower, self.upper, self.hint

    def __reduce__(self) -> tuple[Any, ...]:
        """How `pickle` and `copy` make it again. sympy's own way would lose its range."""
        return self.create, (self.name, self.lower, self.upper, self.hint)


class SizeVar(Var):
    """A size that is fixed during one call. Its name is Python source that gives its value.

    `hint` is the value seen when tracing. It may steer speed, but never decide a result.
    """


class UnbackedVar(SizeVar):
    """A size that comes from data. Tracing saw no value for it, and so checked nothing about it."""


class ComputedVar(SizeVar):
    """A `formula` of sizes, which the wrapper works out and passes to a kernel as one number."""

    formula: Expr

    @staticmethod
    def of(formula: Expr) -> ComputedVar:
        var = ComputedVar.create(f"({index_text(formula)})", -sympy.oo, sympy.oo, hint(formula))
        var.formula = formula
        return var

    def _hashable_content(self) -> tuple[Any, ...]:
        """Two graphs may each have an `s0 - 1`, and know different things about their `s0`."""
        return *super()._hashable_content(), self.formula

    def __reduce__(self) -> tuple[Any, ...]:
        return ComputedVar.of, (self.formula,)


class LoopVar(Var):
    """A variable that changes within a kernel."""

    @functools.cached_property
    def size(self) -> Expr:
        return self.upper - self.lower + 1


@cached
def loop_var(name: str, size: Expr | int) -> LoopVar:
    """The variable of the loop `for name in range(size)`."""
    return LoopVar.create(name, 0, size - 1)


def loop_vars(prefix: str, sizes: Iterable[Expr]) -> tuple[Expr, ...]:
    """An index that runs over `sizes`. A dimension of size 1 needs no loop, and gets a plain 0."""
    index = []
    for dim, size in enumerate(sizes):
        index.append(ZERO if size == 1 else loop_var(f"{prefix}{dim}", size))
    return tuple(index)


class IntegerFunction(sympy.Function):
    """A function that folds constants and nothing more. `simplify` knows the other rules."""

    is_integer = True
    compute: Callable[..., Any]

    @classmethod
    def eval(cls, *args: Expr) -> Expr | None:
        """sympy calls this as the function is applied. None leaves it as a formula."""
        if all(arg.is_Integer for arg in args):
            return Integer(cls.compute(*map(int, args)))
        return None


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
    """Reject what kernels cannot compute, such as what Python's `/`, `//` and `%` make in sympy."""
    is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    is_plain = expr.is_Integer or expr.is_Symbol or expr.is_Add or expr.is_Mul or is_power
    if not (is_plain or isinstance(expr, IntegerFunction)):
        raise TypeError(
            f"an index cannot hold {expr}. In place of Python's / or // use FloorDiv(x, d), and in "
            "place of % use ModularIndexing(x, 1, m)"
        )


def ceil_div(x: Expr, divisor: Expr | int) -> Expr:
    """`x / divisor`, rounded up."""
    return FloorDiv(x + divisor - 1, divisor)


def product(sizes: Iterable[Expr]) -> Expr:
    return sympy.Mul(*sizes)


@cached
def variables(expr: Expr) -> frozenset[Var]:
    """The variables that `expr` uses."""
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
    """Map each part of a sum that varies with the loops to its coefficient, which does not.

    `s*i + i + 3*(j // 2) + 5` gives {i: s + 1, j // 2: 3, 1: 5}.
    """
    terms: dict[Expr, Expr] = {}
    for term in sympy.Add.make_args(expand(expr)):
        factors = sympy.Mul.make_args(term)
        varying = product(factor for factor in factors if varies(factor))
        coefficient = product(factor for factor in factors if not varies(factor))
        terms[varying] = terms.get(varying, ZERO) + coefficient
    return {term: coefficient for term, coefficient in terms.items() if coefficient != 0}


@cached
def expand(expr: Expr) -> Expr:
    """Multiply out, so that `s*(i + 1)` is `s*i + s`. The inside of a function is left alone."""
    if expr.is_Add:
        return sympy.Add(*map(expand, expr.args))
    if expr.is_Mul:
        factors = expr.args
    elif expr.is_Pow and expr.base.is_Add:
        factors = [expr.base] * int(expr.exp)
    else:
        return expr
    terms = [ONE]
    for factor in factors:
        pairs = itertools.product(terms, sympy.Add.make_args(expand(factor)))
        terms = [a * b for a, b in pairs]
    return sympy.Add(*terms)


def index_text(
    expr: Expr,
    name: Callable[[Var], str] = lambda var: var.name,
    function: Callable[[Expr, list[str]], str | None] = lambda expr, args: None,
) -> str:
    """Write `expr` as Python source. A target may give its own spelling of a variable or function.

    `function` is given a function and the text of its arguments. It returns None for the usual one.
    """

    @functools.cache
    def text(part: Expr) -> str:
        check_spellable(part)
        if isinstance(part, Var):
            return name(part)
        if part.is_Integer:
            return str(part)
        if part.is_Add:
            terms = sorted(part.args, key=_reading_order)
            return " + ".join(map(text, terms)).replace("+ -", "- ")
        if part.is_Mul and part.args[0] == -1:
            return "-" + "*".join(map(factor, part.args[1:]))
        if part.is_Mul:
            return "*".join(map(factor, part.args))
        if part.is_Pow:
            return "*".join([factor(part.base)] * int(part.exp))
        return function_text(part)

    def function_text(call: Expr) -> str:
        args = [text(arg) for arg in call.args]
        if spelled := function(call, args):
            return spelled
        if isinstance(call, Min):
            return f"min({', '.join(args)})"
        if isinstance(call, Max):
            return f"max({', '.join(args)})"
        if isinstance(call, FloorDiv):
            x, divisor = map(division_operand, call.args)
            return f"{x} // {divisor}"
        x, divisor, modulus = map(division_operand, call.args)
        return f"{x} % {modulus}" if divisor == "1" else f"{x} // {divisor} % {modulus}"

    def factor(part: Expr) -> str:
        needs_brackets = not (part.is_Atom or isinstance(part, Min | Max))
        return f"({text(part)})" if needs_brackets else text(part)

    def division_operand(part: Expr) -> str:
        # A bare -1 would become a subtraction, and 0 - 1 // 2 is not 0 + -1 // 2.
        return f"({part})" if part.is_Integer and part < 0 else factor(part)

    return text(expr)


def _reading_order(term: Expr) -> tuple[bool, bool, list[str]]:
    """Sort the terms of a sum: loop variables by name, then sizes, then the number."""
    names = sorted(var.name for var in variables(term) if isinstance(var, LoopVar))
    return term.is_Integer, not names, names
