"""Names the sympy classes in which PyTorch writes symbolic sizes, and reads what it knows of them.

It keeps that in a `ShapeEnv`. Whatever tracing assumes about a size, such as `s0 % 2 == 0`, is
added there as a *guard*, which Dynamo then checks before each call of the graph.
"""

import contextlib
from collections.abc import Iterator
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


@contextlib.contextmanager
def collecting_guards() -> Iterator[list[sympy.Basic]]:
    """Yield a list, which ends up with what the block assumed about the sizes of the inputs."""
    env = _shape_env()
    symbols, earlier = set(env.backed_var_to_val), _conditions(env)
    guards: list[sympy.Basic] = []
    yield guards
    for condition in _conditions(env):
        # Tracing also makes symbols of its own, such as for the size of the random state.
        if condition not in earlier and condition.free_symbols & symbols:
            guards.append(condition)


def _conditions(env: Any) -> list[sympy.Basic]:
    """What Dynamo would check: the guards so far, and the range of each size."""
    conditions = [guard.expr for guard in env.guards]
    for symbol in env.backed_var_to_val:
        limits = env.var_to_range[symbol]
        if limits.lower.is_Integer:  # rather than infinite
            conditions.append(symbol >= limits.lower)
        if limits.upper.is_Integer:
            conditions.append(symbol <= limits.upper)
    return conditions


def add_guard(condition: sympy.Basic) -> None:
    """Have Dynamo check a condition before each call. It must hold for the sizes being traced."""
    if not _shape_env().evaluate_expr(condition):
        raise ValueError(f"{condition} does not hold")
