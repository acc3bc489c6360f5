"""PyTorch's symbolic numbers in; our index expressions, and Python source for the rest, out.

A symbol is *bound* once the wrapper has read its value off a real input or result. Only bound
symbols may appear in the IR. Inductor does this in `sizevars.py` and in its wrapper.
"""

import functools
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from sympy import Expr
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from ..ir.program import Binding, HostScalar
from ..ir.simplify import simplify
from ..ir.symbols import FloorDiv, Max, Min, ModularIndexing, SizeVar, UnbackedVar

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
UNKNOWN_SIZE_HINT = 1024  # for a size that depends on data


def _expr(number: Any) -> Expr:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Sizes:
    """The symbols of one graph."""

    def __init__(self) -> None:
        self.bound: dict[sympy.Symbol, SizeVar] = {}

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
            return simplify(self._translate(_expr(number), number.node.shape_env))
        return sympy.Integer(number)

    def _translate(self, expr: Expr, shape_env: Any) -> Expr:
        if expr.is_Integer:
            return expr
        if expr.is_Symbol:
            return self.bound[expr]
        if (function := _counterpart(expr)) and all(arg.is_integer for arg in expr.args):
            return function(*(self._translate(arg, shape_env) for arg in expr.args))
        # Anything else, such as a rounded float, is opaque to us. The wrapper can still compute it.
        hint = expr.xreplace({symbol: sympy.Integer(v.hint) for symbol, v in self.bound.items()})
        source = f"({PythonPrinter().doprint(expr)})"
        lower = 0 if expr.is_nonnegative else -sympy.oo
        from_data = any(isinstance(self.bound[s], UnbackedVar) for s in expr.free_symbols)
        return (UnbackedVar if from_data else SizeVar).create(
            source, lower, sympy.oo, int(hint) if hint.is_Integer else 1
        )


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
