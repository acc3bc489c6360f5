"""This rewrite writes out, or *unrolls*, innermost loops that are shorter than a vector.

A *vector* instruction does 8 or more iterations of a loop at once, and LLVM makes such instructions
only for an innermost loop. With a loop of three out of the way, it can do so for the loop round it:

    for i in range(500):                            for i in range(500):
        for c in range(3):                    ->        y[3*i] = x[3*i] * g[0]
            y[3*i + c] = x[3*i + c] * g[c]              y[3*i + 1] = x[3*i + 1] * g[1]
                                                        y[3*i + 2] = x[3*i + 2] * g[2]

Inductor unrolls short reductions as it lowers them, in `ir.py`, and leaves the rest to C++.
"""

from collections.abc import Sequence
from dataclasses import replace

from sympy import Integer

from ...ir import ops
from ...ir.values import indirect_variables
from ...scheduler.accesses import loops_used, stride
from ...scheduler.plan import KernelPlan, Loop, Step, bodies
from ..rewriting import amount, applied, is_flat, is_innermost, skipped, substitute
from ..target import PlanRewrite
from .config import CpuConfig

NAME = "unrolling"
SHORTEST_VECTOR_LOOP = 8  # float32 elements in a vector of 256 bits
MAX_UNROLLED_VALUES = 100  # every copy of a value has to be compiled
WORTH_GATHERING = 50  # instructions. With fewer, vectors save less than it costs to fill them


def unroll_short_loops(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not config.unrolling:
        return skipped(NAME, plan, "the `unrolling` option is off")
    if is_flat(plan):
        return skipped(NAME, plan, "it has no inner loop")
    changes: list[str] = []
    objections: list[str] = []
    steps = _unroll(plan.steps, changes, objections)
    if not changes:
        return skipped(NAME, plan, *objections)
    return applied(NAME, replace(plan, steps=steps), *changes)


def _unroll(steps: Sequence[Step], changes: list[str], objections: list[str]) -> tuple[Step, ...]:
    """Unroll from the inside out. The reason for each innermost loop is added to one list."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            step = replace(step, steps=_unroll(step.steps, changes, objections))
        if not (isinstance(step, Loop) and is_innermost(step)):
            result.append(step)
        elif (objection := _objection(step)) is not None:
            result.append(step)
            objections.append(objection)
        else:
            positions = range(step.start, step.stop)
            for position in positions:
                result += substitute(step.steps, {step.var: Integer(position)})
            length = amount(len(positions), "iteration")
            changes.append(f"the loop over {step.var.name} has {length}, less than a vector")
    return tuple(result)


def _objection(loop: Loop) -> str | None:
    """Why an innermost loop should stay a loop, or None if it should be unrolled."""
    subject = f"the loop over {loop.var.name}"
    if not (loop.start.is_Integer and loop.stop.is_Integer):
        return f"{subject} has a limit that is not a constant"
    length = int(loop.stop) - int(loop.start)
    if length >= SHORTEST_VECTOR_LOOP:
        return f"{subject} has {length} iterations, which is enough to fill a vector"
    if _is_cheap_lookup(loop):
        return f"{subject} reads a row that comes from data, and does too little to it for vectors"
    values = length * sum(len(body.values) for body in bodies(loop.steps))
    if values > MAX_UNROLLED_VALUES:
        return f"{subject} would unroll to {values} values, and the limit is {MAX_UNROLLED_VALUES}"
    return None


def _is_cheap_lookup(loop: Loop) -> bool:
    """Whether a loop does little but read along a row that is looked up, as in `x[3*ids[i] + c]`.

    As it is, it reads that row in one go. A vector across several rows would have to *gather* its
    elements one at a time.
    """
    work, reads_a_row = 0, False
    for body in bodies(loop.steps):
        work += sum(ops.cost(value) for value in body.values)
        for load in body.loads:
            rows = [var.value for var in indirect_variables(load.index)]
            is_one_row = all(loop.var not in loops_used(row) for row in rows)
            if rows and is_one_row and stride(load.index, loop.var) == 1:
                reads_a_row = True
    return reads_a_row and work < WORTH_GATHERING
