"""Writes out innermost loops that are shorter than a vector.

LLVM vectorises innermost loops only. With a loop of three out of the way, it can vectorise the one
around it. Inductor unrolls short reductions while lowering, and leaves the rest to C++.
"""

from collections.abc import Sequence
from dataclasses import replace

from sympy import Integer

from ...scheduler.plan import KernelPlan, Loop, Step, bodies
from ..rewriting import substitute

SHORTEST_VECTOR_LOOP = 8
MAX_UNROLLED_VALUES = 100


def unroll_short_loops(plan: KernelPlan) -> KernelPlan:
    return replace(plan, steps=_unroll(plan.steps))


def _unroll(steps: Sequence[Step]) -> tuple[Step, ...]:
    result: list[Step] = []
    for step in steps:
        if not isinstance(step, Loop):
            result.append(step)
            continue
        loop = replace(step, steps=_unroll(step.steps))
        if _is_short(loop):
            for k in range(loop.start, loop.stop):
                result += substitute(loop.steps, {loop.var: Integer(k)})
        else:
            result.append(loop)
    return tuple(result)


def _is_short(loop: Loop) -> bool:
    if not (loop.start.is_Integer and loop.stop.is_Integer):
        return False
    if any(isinstance(step, Loop) for step in loop.steps):
        return False
    count, values = loop.stop - loop.start, sum(len(body.values) for body in bodies(loop.steps))
    return bool(count < SHORTEST_VECTOR_LOOP and count * values <= MAX_UNROLLED_VALUES)
