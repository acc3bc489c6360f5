"""This module recognises the three shapes of plan that the scheduler makes.

Inside its outer loops, a *usual* plan has one of these:

    pointwise:          a scatter:                  a reduction:
    y[i] = f(x[i])      for r in range(n):          total = 0
                            y[ids[r]] += x[r]       for r in range(n):      # a pass over the row
                                                        total += x[i, r]
                                                    for r in range(n):      # any number more
                                                        y[i, r] = x[i, r] / total

`blocks` flattens the loops of such a plan, and keeps its *locals*, such as `total`, in registers.
A target may have rewritten a plan into some other shape, for which that would be wrong: it may have
cut a pass in two halves, say. Such a plan goes to `as_written`. Inductor has no counterpart, since
nothing can rewrite its loops in this way.
"""

from collections.abc import Sequence

from ...ir import ops
from ...ir.bounds import known_equal
from ...ir.dtypes import identity
from ...ir.layout import Buffer
from ...ir.symbols import LoopVar
from ...ir.values import Store, Value
from ...scheduler.independence import is_independent
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, is_full_nest, loops_in, stores_in

# The loads or the stores of one local, each with the step of the plan that makes it.
Loads = list[tuple[Step, Value]]
Stores = list[tuple[Step, Store]]


def is_usual(plan: KernelPlan) -> bool:
    """Whether the plan is one pointwise body, one scatter, or passes over the same whole row."""
    if not all(is_full_nest(step) for step in plan.steps):
        return False
    if not all(is_independent(loop) for loop in loops_in(plan.steps)):
        return False
    stores = stores_in(plan.steps)
    accumulates_in_memory = any(s.mode is not None and s.buffer not in plan.locals for s in stores)
    if not plan.locals:  # pointwise, or a scatter, which must then be the only store
        return len(plan.steps) == 1 and (len(stores) == 1 or not accumulates_in_memory)

    rows = {_variables_of(step) for step in plan.steps if isinstance(step, Loop)}
    if len(rows) != 1 or accumulates_in_memory:
        return False
    (row,) = rows
    return all(_is_usual_local(plan, local, row) for local in plan.locals)


def _variables_of(step: Step) -> tuple[LoopVar, ...]:
    return tuple(loop.var for loop in loops_in([step]))


def _is_usual_local(plan: KernelPlan, local: Buffer, row: Sequence[LoopVar]) -> bool:
    loads: Loads = []
    stores: Stores = []
    for step in plan.steps:
        (body,) = bodies([step])
        loads += [(step, load) for load in body.loads if load.buffer is local]
        stores += [(step, store) for store in body.stores if store.buffer is local]
    has_masked_load = any(load.args for _, load in loads)
    has_masked_store = any(store.mask is not None for _, store in stores)
    if has_masked_load or has_masked_store:
        return False

    if local.layout.size:
        return local not in plan.accumulators and _is_usual_array(local, row, loads, stores)
    if local in plan.accumulators:
        return _is_usual_accumulator(plan, local, loads, stores)
    # Any other variable must be set between the passes, and not in one.
    return not any(isinstance(step, Loop) for step, _ in stores)


def _is_usual_array(array: Buffer, row: Sequence[LoopVar], loads: Loads, stores: Stores) -> bool:
    """Whether it is used only in passes, and each iteration uses only its own element."""
    if len(array.layout.size) != len(row):
        return False
    own = array.layout.position(row)
    uses = [(step, load.index) for step, load in loads]
    uses += [(step, store.index) for step, store in stores]
    return all(isinstance(step, Loop) and known_equal(index, own) for step, index in uses)


def _is_usual_accumulator(plan: KernelPlan, local: Buffer, loads: Loads, stores: Stores) -> bool:
    """Whether it is cleared, then filled by one pass, and only then read."""
    if len(stores) != 2:
        return False
    clearing_step, clear = stores[0]
    filling_step, fill = stores[1]
    if isinstance(clearing_step, Loop) or clear.mode is not None:
        return False
    if not isinstance(filling_step, Loop) or fill.mode is None:
        return False
    # It must start as the value that changes nothing, such as 0 for a sum.
    if clear.value is not ops.constant(identity(fill.mode, local.dtype), local.dtype):
        return False
    filled_at = plan.steps.index(filling_step)
    return all(plan.steps.index(step) > filled_at for step, _ in loads)
