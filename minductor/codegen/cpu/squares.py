"""This rewrite does a transposing copy in small squares, each turned over in registers.

A copy that reads along rows and writes down columns cannot simply use vectors, since only one side
of it has neighbours in memory. But it can load 8 rows as 8 vectors, shuffle their lanes until the
rows have become columns, and store 8 vectors. What is left at the edges is copied as before:

    for j in range(20):                     for J in range(2):
        for i in range(16):         ->          for I in range(2):
            tile[i, j] = b[j, i]                    turn over the square at b[8*J, 8*I]
                                            for j in range(16, 20):
                                                for i in range(16):
                                                    tile[i, j] = b[j, i]

`tiling.py` makes such copies. Inductor calls ATen's `transpose_mxn`, from `CppTile2DKernel`.
"""

from collections.abc import Sequence
from dataclasses import replace

from sympy import Expr, Integer

from ...ir.bounds import known_le
from ...ir.simplify import simplify
from ...ir.symbols import ZERO, FloorDiv, LoopVar, linear_terms, loop_var, variables, varies
from ...ir.values import indirect_variables
from ...scheduler.plan import KernelPlan, Loop, Step, stores_in
from ..rewriting import applied, is_innermost, skipped, substitute, unused_name
from ..target import PlanRewrite
from .config import SQUARE_SIDE, CpuConfig
from .vectors import VectorLoop

NAME = "transposing in registers"


def transpose_in_registers(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not config.vectorization:
        return skipped(NAME, plan, "the `vectorization` option is off")
    steps = _find_copies(plan, plan.steps)
    if steps == plan.steps:
        return skipped(NAME, plan, "it has no pair of loops that only transposes into a local")
    reason = f"a transposing copy can be done in squares of {SQUARE_SIDE} by {SQUARE_SIDE}"
    return applied(NAME, replace(plan, steps=steps), reason)


def _find_copies(plan: KernelPlan, steps: Sequence[Step]) -> tuple[Step, ...]:
    result: list[Step] = []
    for step in steps:
        if not isinstance(step, Loop) or isinstance(step, VectorLoop):
            result.append(step)
        elif _is_transposing_copy(plan, step):
            result += _in_squares(plan, step)
        else:
            result.append(replace(step, steps=_find_copies(plan, step.steps)))
    return tuple(result)


def _is_transposing_copy(plan: KernelPlan, down: Loop) -> bool:
    """Whether this loop and the one inside it are like those on the left of the example above."""
    across, *others = down.steps or (None,)
    if others or not isinstance(across, Loop) or not is_innermost(across):
        return False
    for loop in (down, across):
        if loop.start != 0 or down.var in variables(loop.stop):
            return False
        if known_le(loop.stop, SQUARE_SIDE - 1):
            return False
    stores = stores_in(across.steps)
    if len(stores) != 1:
        return False
    (store,) = stores
    load = store.value
    if load.op != "load" or load.args or store.mask is not None or store.mode is not None:
        return False
    if store.buffer not in plan.locals or load.buffer in plan.locals:  # so they cannot overlap
        return False
    # Columns that lay closer together than their length would overlap, and order would matter.
    column_step = _step(store.index, across.var)
    return (
        _step(load.index, across.var) == 1
        and _step(load.index, down.var) is not None
        and _step(store.index, down.var) == 1
        and column_step is not None
        and known_le(down.var.size, column_step)
    )


def _step(index: Expr, var: LoopVar) -> Expr | None:
    """How far `index` moves with each iteration of `var`, if that is always the same."""
    step = linear_terms(index).get(var)
    if step is None or varies(step) or indirect_variables(index):
        return None
    return None if var in variables(simplify(index - step * var)) else step


def _in_squares(plan: KernelPlan, down: Loop) -> list[Step]:
    (across,) = down.steps
    assert isinstance(across, Loop)

    squares, lanes, positions = [], [], {}
    for var in (down.var, across.var):
        count = simplify(FloorDiv(var.size, SQUARE_SIDE))
        squares.append(loop_var(unused_name(plan, f"{var.name}_square"), count))
        lanes.append(loop_var(unused_name(plan, f"{var.name}_lane"), Integer(SQUARE_SIDE)))
        positions[var] = SQUARE_SIDE * squares[-1] + lanes[-1]
    squares_down = simplify(FloorDiv(down.stop, SQUARE_SIDE))
    squares_across = simplify(FloorDiv(across.stop, SQUARE_SIDE))

    steps = substitute(across.steps, positions)
    for lane in reversed(lanes):
        steps = (VectorLoop(lane, ZERO, lane.size, steps),)
    row_of_squares = Loop(squares[1], ZERO, squares_across, steps)
    result: list[Step] = [Loop(squares[0], ZERO, squares_down, (row_of_squares,))]

    bottom, right = SQUARE_SIDE * squares_down, SQUARE_SIDE * squares_across
    if not known_le(across.stop, right):
        result.append(replace(down, stop=bottom, steps=(replace(across, start=right),)))
    if not known_le(down.stop, bottom):
        result.append(replace(down, start=bottom))
    return result
