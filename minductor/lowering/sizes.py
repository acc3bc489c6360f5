"""PyTorch's symbolic numbers in; our index expressions, and Python source for the rest, out.

A symbol is *bound* once the wrapper has read its value off a real input or result. Only bound
symbols may appear in the IR. Inductor does this in `sizevars.py` and in its wrapper.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from sympy import Expr
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from ..ir.bounds import known_equal, known_le
from ..ir.program import Binding, HostScalar
from ..ir.simplify import simplify
from ..ir.symbols import FloorDiv, Max, Min, ModularIndexing, SizeVar, UnbackedVar, hint

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
UNKNOWN_SIZE_HINT = 1024  # for a size that depends on data


def _expr(number: Any) -> Expr:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Sizes:
    """The symbols of one graph."""

    def __init__(self) -> None:
        self.bound: dict[sympy.Symbol, SizeVar] = {}
        self._converted: dict[Expr, Expr] = {}  # PyTorch's expression -> ours
        self._traced: dict[Expr, torch.SymInt] = {}  # ours -> the number that Dynamo guards

    def are_bound(self, numbers: Iterable[Any]) -> bool:
        symbolic = (n for n in numbers if isinstance(n, SYMBOLIC))
        return all(symbol in self.bound for n in symbolic for symbol in _expr(n).free_symbols)

    def bind(self, readings: Iterable[tuple[Any, str]]) -> list[Binding]:
        """Bind what can be learnt from pairs of a symbolic number and the source that reads it."""
        symbolic = [(number, source) for number, source in readings if isinstance(number, SYMBOLIC)]
        bindings = []
        for number, source in sorted(symbolic, key=lambda pair: not _expr(pair[0]).is_Symbol):
            expr = _expr(number)
            if isinstance(expr, sympy.Eq) and expr.lhs.is_Symbol and expr.rhs == 1:
                expr, source = expr.lhs, f"int({source})"  # how PyTorch spells an unknown bool
            unknown = [symbol for symbol in expr.free_symbols if symbol not in self.bound]
            if len(unknown) != 1 or not isinstance(expr, Expr):
                continue
            (symbol,) = unknown
            if expr != symbol:  # solve expr = scale * symbol + rest
                rest, term = expr.as_independent(symbol, as_Add=True)
                if not (scale := term / symbol).is_Integer:
                    continue
                source = f"({source} - ({PythonPrinter().doprint(rest)})) // {scale}"
            self.bound[symbol] = _size_var(symbol, number.node.shape_env)
            bindings.append((symbol.name, source))
        return bindings

    def convert(self, number: Any) -> Any:
        """An integer as an index expression, and a symbolic float or bool as a `HostScalar`."""
        if isinstance(number, torch.SymFloat | torch.SymBool):
            dtype = torch.float64 if isinstance(number, torch.SymFloat) else torch.bool
            return HostScalar(PythonPrinter().doprint(_expr(number)), dtype)
        if isinstance(number, torch.SymInt):
            if (expr := _expr(number)) not in self._converted:
                self._converted[expr] = self._convert_integer(number)
            return self._converted[expr]
        return sympy.Integer(number)

    def _convert_integer(self, number: torch.SymInt) -> Expr:
        size = simplify(self._translate(_expr(number), number.node.shape_env))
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
        numbers = [int(size) if size.is_Integer else self._traced.get(size) for size in sizes]
        if any(number is None for number in numbers):
            return False
        return statically_known_true(compare(*numbers))  # which adds no guard of its own

    def _translate(self, expr: Expr, shape_env: Any) -> Expr:
        if expr.is_Integer:
            return expr
        if expr.is_Symbol:
            return self.bound[expr]
        if (function := _counterpart(expr)) and all(arg.is_integer for arg in expr.args):
            return function(*(self._translate(arg, shape_env) for arg in expr.args))
        # Anything else, such as a rounded float, is opaque to us. The wrapper can still compute it.
        source = f"({PythonPrinter().doprint(expr)})"
        lower = 0 if expr.is_nonnegative else -sympy.oo
        if any(isinstance(self.bound[symbol], UnbackedVar) for symbol in expr.free_symbols):
            # A guess must not be computed with: 2.0 ** 1024 overflows.
            return UnbackedVar.create(source, lower, sympy.oo, UNKNOWN_SIZE_HINT)
        seen = expr.xreplace({symbol: sympy.Integer(v.hint) for symbol, v in self.bound.items()})
        return SizeVar.create(source, lower, sympy.oo, int(seen) if seen.is_Integer else 1)


def _counterpart(expr: Expr) -> Any:
    if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
        return expr.func
    if isinstance(expr, functions.FloorDiv):
        return FloorDiv
    if isinstance(expr, functions.Mod | functions.PythonMod | sympy.Mod):
        return lambda x, modulus: ModularIndexing(x, 1, modulus)
    for ours, theirs in ((Min, functions.Min | sympy.Min), (Max, functions.Max | sympy.Max)):
        if isinstance(expr, theirs):
            return lambda *args: functools.reduce(ours, args)
    return None


def _size_var(symbol: sympy.Symbol, shape_env: Any) -> SizeVar:
    limits = shape_env.var_to_range.get(symbol)
    lower = limits.lower if limits is not None and limits.lower.is_Integer else -sympy.oo
    hint = shape_env.backed_var_to_val.get(symbol)
    if hint is None or not hint.is_Integer:
        # Dynamo guards the range of an input's size. This range is only asserted, maybe later on.
        return UnbackedVar.create(symbol.name, min(lower, 0), sympy.oo, UNKNOWN_SIZE_HINT)
    return SizeVar.create(symbol.name, lower, sympy.oo, int(hint))


def readings(value: Any, source: str) -> list[tuple[Any, str]]:
    """The numbers that describe a fake value, each with the source that reads it off a real one."""
    if not isinstance(value, torch.Tensor):
        return [(value, source)]
    if value.is_nested:
        return []
    found: list[tuple[Any, str]] = [
        (n, f"{source}.size({dim})") for dim, n in enumerate(value.shape)
    ]
    if value.layout == torch.strided:
        found += [(n, f"{source}.stride({dim})") for dim, n in enumerate(value.stride())]
        found += [(value.storage_offset(), f"{source}.storage_offset()")]
    return found
