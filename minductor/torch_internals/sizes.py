"""Names the sympy classes in which PyTorch writes symbolic sizes, and reads what it knows of them.

It keeps that in a `ShapeEnv`. Whatever tracing assumes about a size, such as `s0 % 2 == 0`, is
added there as a *guard*, which Dynamo then checks before each call of the graph.
"""

from typing import Any

import sympy
from torch.utils._sympy import functions, printers

from .aot import tracing_context

# PyTorch's own `FloorDiv`, `Mod`, `PythonMod`, `Min` and `Max`, which it uses in place of sympy's.
size_functions = functions
# Prints an expression that uses them as Python source.
PythonPrinter = printers.PythonPrinter


def _shape_env() -> Any:
    return tracing_context().fake_mode.shape_env  # type: ignore[union-attr]


def known_facts() -> list[Any]:
    """All that is known so far of the sizes of the graph being compiled, their hints included."""
    env = _shape_env()
    asserted = [note.expr for notes in env.deferred_runtime_asserts.values() for note in notes]
    symbols = [env.backed_var_to_val, env.var_to_hint_override, env.var_to_range, env.replacements]
    return [env.settings, [guard.expr for guard in env.guards], asserted, symbols]


def size_guards() -> list[sympy.Basic]:
    """The conditions that Dynamo will check: the guards so far, and the range of each size."""
    env = _shape_env()
    conditions = [guard.expr for guard in env.guards]
    for symbol in env.backed_var_to_val:
        if limits := env.var_to_range.get(symbol):
            conditions += [sympy.Ge(symbol, limits.lower), sympy.Le(symbol, limits.upper)]
    return conditions


def add_guard(condition: sympy.Basic) -> None:
    """Have Dynamo check a condition before each call. It must hold for the sizes being traced."""
    if not _shape_env().evaluate_expr(condition):
        raise ValueError(f"{condition} does not hold")
