"""Recognises the shapes of plan that the scheduler makes.

`blocks` flattens the loops of such a plan, and keeps its locals in registers. A target may have
rewritten a plan into some other shape, for which that would be wrong. Those go to `as_written`.
"""

from collections.abc import Sequence

from ...ir import ops
from ...ir.bounds import known_equal
from ...ir.dtypes import identity
from ...ir.layout import Buffer
from ...ir.symbols import LoopVar
from ...ir.values import LoopBody
from ...scheduler.independence import is_independent
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, loops_in
from ..rewriting import is_full_nest


def is_usual(plan: KernelPlan) -> bool:
    """Whether it is one pointwise body, one scatter, or passes over the same whole row."""
    if not all(map(is_full_nest, plan.steps)):
        return False
    if not all(map(is_independent, loops_in(plan.steps))):
        return False
    stores = [store for body in bodies(plan.steps) for store in body.stores]
    accumulates_in_memory = any(s.mode and s.buffer not in plan.locals for s in stores)
    if not plan.locals:
        return len(plan.steps) == 1 and (len(stores) == 1 or not accumulates_in_memory)

    rows = {_variables_of(step) for step in plan.steps if isinstance(step, Loop)}
    if len(rows) != 1 or accumulates_in_memory:
        return False
    (row,) = rows
    return all(_is_usual_local(plan, local, row) for local in plan.locals)


def _variables_of(step: Step) -> tuple[LoopVar, ...]:
    return tuple(loop.var for loop in loops_in([step]))


def _is_usual_local(plan: KernelPlan, local: Buffer, row: Sequence[LoopVar]) -> bool:
    loads, stores = [], []  # each with the step that makes it
    for step in plan.steps:
        (body,) = bodies([step])
        loads += [(step, load) for load in body.loads if load.buffer is local]
        stores += [(step, store) for store in body.stores if store.buffer is local]
    if any(load.args for _, load in loads) or any(s.mask is not None for _, s in stores):
        return False

    if local.layout.size:  # a row, of which each iteration uses its own element
        if local in plan.accumulators or len(local.layout.size) != len(row):
            return False
        own = local.layout.position(row)
        uses = [(step, load.index) for step, load in loads]
        uses += [(step, store.index) for step, store in stores]
        return all(isinstance(step, Loop) and known_equal(index, own) for step, index in uses)
    if local not in plan.accumulators:  # a variable, which no pass changes
        return all(isinstance(step, LoopBody) for step, _ in stores)

    # An accumulator is cleared, filled by one pass, and only then read.
    if len(stores) != 2:
        return False
    (before, clear), (during, add) = stores
    if isinstance(before, Loop) or not isinstance(during, Loop) or clear.mode or not add.mode:
        return False
    if clear.value is not ops.constant(identity(add.mode, local.dtype), local.dtype):
        return False
    return all(plan.steps.index(step) > plan.steps.index(during) for step, _ in loads)
