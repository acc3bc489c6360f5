"""Gives sizes their values, and never passes off a guess as one.

A symbolic size has a *hint*, which is its value in the call that was traced. But the length of
`x[x > 0]` depends on data, which tracing never sees. Its hint is a guess, good enough to choose an
order for loops and no good as a fact. Only a run of the graph can say what such a size is.
Inductor calls these sizes *unbacked*, and guesses with `unbacked_symint_fallback`.
"""

from collections.abc import Iterable, Mapping

from sympy import Expr, Integer

from ..ir.layout import Buffer, Layout, Opaque
from ..ir.program import ComputedBuffer, Operation
from ..ir.symbols import UnbackedVar, hint, variables

Measured = Mapping[str, int]  # what a run found for the sizes that depend on data, by name
NOT_MEASURED: Measured = {}


def known_value(size: Expr, measured: Measured = NOT_MEASURED) -> int | None:
    """Give the value of a size, or None if it depends on data and has not been measured."""
    values = {}
    for var in variables(size):
        if isinstance(var, UnbackedVar):
            if var.name not in measured:
                return None
            values[var] = Integer(measured[var.name])
    try:
        return hint(size.xreplace(values))
    except ZeroDivisionError:  # only an empty tensor's sizes divide by 0
        return 0


def distinct_elements(layout: Layout, measured: Measured = NOT_MEASURED) -> int | None:
    """Count the elements that a layout has in memory. Those that `expand` repeats count once."""
    count = known_value(layout.numel, measured)
    extent = known_value(layout.extent - layout.offset, measured)
    if count is None or extent is None:
        return count
    return max(min(count, extent), 0)


def known_bytes(buffer: Buffer) -> int | None:
    """Give the memory that a buffer takes, or None if the compiler does not know."""
    count = None if isinstance(buffer, Opaque) else distinct_elements(buffer.layout)
    return None if count is None else count * buffer.dtype.itemsize


def guessed_sizes(operations: Iterable[Operation]) -> dict[str, int]:
    """Name the sizes in these operations that depend on data, and give the guess for each."""
    formulas: list[Expr] = []
    for operation in operations:
        for buffer in operation.reads + operation.writes:
            formulas += buffer.layout.size
        if isinstance(operation, ComputedBuffer):
            formulas += [var.size for var in operation.outer + operation.inner]
            formulas += operation.body.indices
    guesses: dict[str, int] = {}
    for formula in formulas:
        guesses |= {v.name: v.hint for v in variables(formula) if isinstance(v, UnbackedVar)}
    return dict(sorted(guesses.items()))
