"""This module finds the conditions on a graph's symbolic sizes that Dynamo checks before each call.

Such a *guard* records something that tracing relied on, such as `s0 >= 2` or `s0 % 8 == 0`. The
generated module repeats them, for a caller who has no Dynamo. Inductor keeps them with each cached
graph, in `codecache.py`.
"""

from collections.abc import Iterable

import sympy

from ..ir.program import Guard
from ..ir.symbols import UnbackedVar
from ..torch_internals.sizes import PythonPrinter
from .sizes import SYMBOLIC, Sizes


def guards_on(numbers: Iterable[object], sizes: Sizes) -> list[Guard]:
    """The guards on the symbols that have been bound to `numbers`, which describe the inputs."""
    symbolic = [number for number in numbers if isinstance(number, SYMBOLIC)]
    if not symbolic:
        return []
    shape_env = symbolic[0].node.shape_env
    # A size that comes from data has no guards. The graph itself checks what it assumes of one.
    guarded = [symbol for symbol, var in sizes.bound.items() if not isinstance(var, UnbackedVar)]

    conditions = []
    for symbol in guarded:
        limits = shape_env.var_to_range[symbol]
        if limits.lower.is_Integer:
            conditions.append(sympy.Ge(symbol, limits.lower, evaluate=False))
        if limits.upper.is_Integer:
            conditions.append(sympy.Le(symbol, limits.upper, evaluate=False))
    conditions += shape_env.get_nontrivial_guards()  # those that the ranges do not imply

    guards = []
    for condition in dict.fromkeys(conditions):
        symbols = condition.free_symbols
        if symbols and symbols.issubset(guarded):
            names = sorted(symbol.name for symbol in symbols)
            source = PythonPrinter().doprint(condition)
            sizes.uses_math |= "math." in source
            guards.append(Guard(source, tuple(names)))
    return guards
