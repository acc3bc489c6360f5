"""This rewrite looks elements up in a loop of their own, so that the rest can use vectors.

To fill a vector from places that come from data is to *gather* it. Some processors, such as
Apple's, have no instruction for that, and LLVM then does the whole loop one element at a time. So
the elements are first copied to a small array, or *staged*, where they lie side by side:

    for i in range(512):                for I in range(8):
        y[i] = x[ids[i]] * 2    ->          for i in range(64):
                                                staged[i] = x[ids[64*I + i]]
                                            for i in range(64):
                                                y[64*I + i] = staged[i] * 2

Inductor does the same for one vector at a time, in `CppVecKernel` in `codegen/cpp.py`.
"""

from dataclasses import replace

from ...ir.layout import Layout
from ...ir.symbols import LoopVar, hint
from ...ir.values import LoopBody, Store, Value, in_order, indirect_variables
from ...scheduler.accesses import loops_used
from ...scheduler.plan import KernelPlan, bodies, stores_in
from ..rewriting import (
    Blocks,
    amount,
    applied,
    is_flat,
    loading_from,
    local_arrays,
    skipped,
    substitute,
)
from ..target import PlanRewrite
from .config import CpuConfig

NAME = "staging of gathers"
SHORTEST_STAGED_LOOP = 16  # a shorter one would spend its time starting and stopping


def stage_gathers(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not (config.tiling and config.vectorization):
        return skipped(NAME, plan, "the `tiling` or the `vectorization` option is off")
    if config.processor.has_gathers:
        return skipped(NAME, plan, "this processor can gather a vector")
    if not plan.outer or not is_flat(plan):
        return skipped(NAME, plan, "only pointwise work is staged")
    last = plan.outer[-1]
    gathers = _gathers(plan, last)
    if not gathers:
        return skipped(NAME, plan, f"it does no arithmetic on a gather along {last.name}")
    if any(indirect_variables(store.index) for store in stores_in(plan.steps)):
        return skipped(NAME, plan, "it also scatters, so it could not use vectors in any case")
    if hint(last.size) < SHORTEST_STAGED_LOOP:
        return skipped(NAME, plan, f"{last.name} has only {amount(last.size, 'iteration')}")
    reason = f"it has {amount(len(gathers), 'gather')}, for which this processor has no instruction"
    return applied(NAME, _staged(plan, gathers, config.staged_block), reason)


def _gathers(plan: KernelPlan, last: LoopVar) -> list[Value]:
    """The loads that look up a new place in each iteration, and that arithmetic is done on."""
    written = {store.buffer for store in stores_in(plan.steps)}
    found: list[Value] = []
    operands: set[Value] = set()
    for body in bodies(plan.steps):
        for value in body.values:
            operands.update(value.args)
        for load in body.loads:
            places = [var.value for var in indirect_variables(load.index)]
            if not any(last in loops_used(place) for place in places):
                continue
            formula = in_order([load])
            if any(part.op == "load" and part.buffer in written for part in formula):
                continue  # it cannot be moved ahead of the stores
            # Of the two gathers in `x[ids[order[i]]]`, the inner is made along with the outer.
            found = [*(other for other in found if other not in formula), load]
    return [load for load in found if load in operands]


def _staged(plan: KernelPlan, gathers: list[Value], block_size: int) -> KernelPlan:
    *others, last = plan.outer
    blocks = Blocks.of(plan, last, block_size)
    arrays = local_arrays(plan, gathers, "staged", Layout.dense([blocks.within.size]))
    place = last - blocks.start  # `last` becomes `64*I + i` at the end, which leaves `i`

    copy = LoopBody(tuple(Store(array, place, load) for load, array in arrays.items()))
    compute = loading_from(plan.steps, arrays, place)
    steps = [blocks.loop_within([copy]), blocks.loop_within(compute)]
    return replace(
        plan,
        outer=(*others, *blocks.across),
        steps=substitute(steps, {last: blocks.position}),
        locals=(*plan.locals, *arrays.values()),
    )
