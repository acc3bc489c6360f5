"""This module translates PyTorch's symbolic sizes into our own, and finds where to read them.

With dynamic shapes, a size is a formula such as `2*s0`, in PyTorch's symbols. The *wrapper*, which
is the generated Python function that calls the kernels, must read each symbol off a real tensor. If
`x` has the size `(2*s0,)`, it needs the line `s0 = (x.size(0) - (0)) // 2`. The symbol is then
*bound*, and only bound symbols may appear in loops.

A symbol's *hint* is its value in the call that was traced. An *unbacked* symbol has none, because
it comes from data. A *guard* is a condition, such as `s0 != 1`, that Dynamo, the part of PyTorch
that traces, checks before each call. So it may be relied on here.

Inductor does this in `sizevars.py` and in its wrapper.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from sympy import Expr
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..ir.bounds import known_equal, known_le
from ..ir.program import Binding, HostScalar
from ..ir.simplify import simplify
from ..ir.symbols import FloorDiv, Max, Min, ModularIndexing, SizeVar, UnbackedVar, hint
from ..torch_internals.sizes import PythonPrinter, size_functions

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
UNKNOWN_SIZE_HINT = 1024  # for a size that depends on data

Number = int | float | torch.SymInt | torch.SymFloat | torch.SymBool


def _expr(number: Number) -> Expr:
    """PyTorch's formula for a number."""
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Sizes:
    """The symbols of one graph."""

    def __init__(self) -> None:
        self.bound: dict[sympy.Symbol, SizeVar] = {}
        self.uses_math = False  # whether any of the Python that `source` has made needs `math`
        self._converted: dict[Expr, Expr] = {}  # PyTorch's expression -> ours
        self._traced: dict[Expr, torch.SymInt] = {}  # ours -> the number that Dynamo guards

    def source(self, expr: sympy.Basic) -> str:
        """Python that computes one of PyTorch's formulas, such as `math.floor(0.5*s0)`."""
        self.uses_math |= expr.has(sympy.Function, sympy.Pow, sympy.oo, -sympy.oo, sympy.nan)
        return PythonPrinter().doprint(expr)

    def are_bound(self, numbers: Iterable[object]) -> bool:
        """Whether the wrapper can compute all of `numbers` from the symbols that it has read."""
        for number in numbers:
            if isinstance(number, SYMBOLIC) and not _expr(number).free_symbols <= self.bound.keys():
                return False
        return True

    def bind(self, numbers: Iterable[tuple[object, str]]) -> list[Binding]:
        """Bind each symbol that these numbers reveal. Each comes with the Python that reads it."""
        symbolic = [(number, source) for number, source in numbers if isinstance(number, SYMBOLIC)]
        # Take bare symbols first, so that s0 is read directly if it can be, and not from 2*s0.
        symbolic.sort(key=lambda pair: not _expr(pair[0]).is_Symbol)
        bindings = []
        for number, source in symbolic:
            if solution := self._solve(_expr(number), source):
                symbol, symbol_source = solution
                self.bound[symbol] = _size_var(symbol, number.node.shape_env)
                bindings.append((symbol.name, symbol_source))
        return bindings

    def _solve(self, expr: Expr, source: str) -> tuple[sympy.Symbol, str] | None:
        """If `source` gives `expr`, find its one unbound symbol and the Python that gives that."""
        if isinstance(expr, sympy.Eq) and expr.lhs.is_Symbol and expr.rhs == 1:
            expr, source = expr.lhs, f"int({source})"  # how PyTorch spells an unknown bool
        unknown = [symbol for symbol in expr.free_symbols if symbol not in self.bound]
        if len(unknown) != 1 or not isinstance(expr, Expr):
            return None
        (symbol,) = unknown
        if expr == symbol:
            return symbol, source
        rest, term = expr.as_independent(symbol, as_Add=True)  # expr = scale*symbol + rest
        scale = term / symbol
        if not scale.is_Integer:
            return None
        return symbol, f"({source} - ({self.source(rest)})) // {scale}"

    def convert(self, number: Number) -> Any:
        """Turn an integer into our own formula, and a symbolic float or bool into Python source."""
        if isinstance(number, torch.SymFloat | torch.SymBool):
            dtype = torch.float64 if isinstance(number, torch.SymFloat) else torch.bool
            return HostScalar(self.source(_expr(number)), dtype)
        if isinstance(number, torch.SymInt):
            expr = _expr(number)
            if expr not in self._converted:
                self._converted[expr] = self._convert_integer(number)
            return self._converted[expr]
        return sympy.Integer(number)

    def _convert_integer(self, number: torch.SymInt) -> Expr:
        size = simplify(self._translate(_expr(number)))
        if size.is_Integer or size.has(UnbackedVar):
            return size
        # Operators treat sizes of 0 and 1 specially, so tracing often guards that `s0 // 7` is 1,
        # and then goes on calling it `s0 // 7`. Lowerings should see the plain 1.
        if hint(size) in (0, 1) and statically_known_true(number == hint(size)):
            return sympy.Integer(hint(size))
        self._traced[size] = number
        return size

    def always_equal(self, a: Expr, b: Expr) -> bool:
        """Whether two sizes are equal in every call, by algebra or by a guard of Dynamo's."""
        return known_equal(a, b) or self._is_guarded(operator.eq, a, b)

    def always_above(self, size: Expr, number: int) -> bool:
        """Whether a size is more than `number` in every call."""
        if known_le(number + 1, size) or self._is_guarded(operator.gt, size, sympy.Integer(number)):
            return True
        # Tracing asks whether a size is 0, or is 1, more often than whether it is larger.
        return all(self._is_guarded(operator.ne, size, sympy.Integer(n)) for n in range(number + 1))

    def _is_guarded(self, compare: Callable[[Any, Any], Any], *sizes: Expr) -> bool:
        """Whether Dynamo's guards prove a comparison of two sizes."""
        numbers = [int(size) if size.is_Integer else self._traced.get(size) for size in sizes]
        if any(number is None for number in numbers):
            return False
        return statically_known_true(compare(*numbers))  # which adds no guard of its own

    def _translate(self, expr: Expr) -> Expr:
        """Rewrite one of PyTorch's formulas with our variables and functions."""
        if expr.is_Integer:
            return expr
        if expr.is_Symbol:
            return self.bound[expr]
        function = _counterpart(expr)
        if function is not None and all(arg.is_integer for arg in expr.args):
            return function(*(self._translate(arg) for arg in expr.args))
        # Anything else, such as a rounded float, is opaque to us. The wrapper can still compute it.
        source = f"({self.source(expr)})"
        lower = 0 if expr.is_nonnegative else -sympy.oo
        if any(isinstance(self.bound[symbol], UnbackedVar) for symbol in expr.free_symbols):
            # A guess must not be computed with: 2.0 ** 1024 overflows.
            return UnbackedVar.create(source, lower, sympy.oo, UNKNOWN_SIZE_HINT)
        seen = expr.xreplace({symbol: sympy.Integer(v.hint) for symbol, v in self.bound.items()})
        return SizeVar.create(source, lower, sympy.oo, int(seen) if seen.is_Integer else 1)


def _counterpart(expr: Expr) -> Callable[..., Expr] | None:
    """Our function for the outermost operation of one of PyTorch's formulas, if we have one."""
    if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
        return expr.func
    if isinstance(expr, size_functions.FloorDiv):
        return FloorDiv
    if isinstance(expr, size_functions.Mod | size_functions.PythonMod | sympy.Mod):
        return lambda x, modulus: ModularIndexing(x, 1, modulus)
    # PyTorch's Min and Max take any number of operands, and ours take two.
    if isinstance(expr, size_functions.Min | sympy.Min):
        return lambda *args: functools.reduce(Min, args)
    if isinstance(expr, size_functions.Max | sympy.Max):
        return lambda *args: functools.reduce(Max, args)
    return None


def _size_var(symbol: sympy.Symbol, shape_env: Any) -> SizeVar:
    """Our variable for one of PyTorch's symbols, with the least value that is sure to hold."""
    limits = shape_env.var_to_range.get(symbol)
    lower = limits.lower if limits is not None and limits.lower.is_Integer else -sympy.oo
    hint = shape_env.backed_var_to_val.get(symbol)
    if hint is None or not hint.is_Integer:
        # Dynamo guards the range of an input's size. This range is only asserted, maybe later on.
        return UnbackedVar.create(symbol.name, min(lower, 0), sympy.oo, UNKNOWN_SIZE_HINT)
    return SizeVar.create(symbol.name, lower, sympy.oo, int(hint))


def numbers_with_sources(value: object, source: str) -> list[tuple[object, str]]:
    """List the numbers that describe a fake value, each with the Python that reads the real one.

    A vector `x` gives `[(s0, "x.size(0)"), (1, "x.stride(0)"), (0, "x.storage_offset()")]`.
    """
    if not isinstance(value, torch.Tensor):
        return [(value, source)]
    if value.is_nested:
        return []
    found: list[tuple[object, str]] = []
    for dim, size in enumerate(value.shape):
        found.append((size, f"{source}.size({dim})"))
    if value.layout == torch.strided:
        for dim, stride in enumerate(value.stride()):
            found.append((stride, f"{source}.stride({dim})"))
        found.append((value.storage_offset(), f"{source}.storage_offset()"))
    return found
