"""Counts through the outermost loops of a very deep nest with one variable.

Python allows only 20 levels of loops in a function, and a permuted tensor can have more dimensions.

    for a in range(2):                  for a in range(6):
        for b in range(3):        ->        ... x[a // 3, a % 3] ...
            ... x[a, b] ...

The loops that remain inside do so much work that the divisions cost nothing. Inductor prints C++,
which has no such limit.
"""

from dataclasses import replace

from ...ir.simplify import unflatten
from ...ir.symbols import ZERO, LoopVar, loop_var
from ...scheduler.nests import iterations
from ...scheduler.plan import KernelPlan, Loop, Step, loops_in
from ..rewriting import substitute

MAX_DEPTH = 19  # and the emitter puts one more round them


def flatten_deep_nests(plan: KernelPlan) -> KernelPlan:
    return replace(plan, steps=tuple(map(_flatten, plan.steps)))


def _flatten(step: Step) -> Step:
    if not isinstance(step, Loop) or _depth(step) <= MAX_DEPTH:
        return step
    around: list[LoopVar] = []
    inside: tuple[Step, ...] = (step,)
    for loop in loops_in([step]):
        is_whole = loop.start == 0 and loop.stop == loop.var.size
        if inside != (loop,) or not is_whole or _depth(loop) < MAX_DEPTH:
            break
        around.append(loop.var)
        inside = loop.steps
    if len(around) < 2:
        return replace(step, steps=tuple(map(_flatten, step.steps)))
    flat = loop_var(around[0].name, iterations(around))
    digits = dict(zip(around, unflatten(flat, [var.size for var in around]), strict=True))
    return Loop(flat, ZERO, flat.size, tuple(map(_flatten, substitute(inside, digits))))


def _depth(step: Step) -> int:
    if not isinstance(step, Loop):
        return 0
    return 1 + max(map(_depth, step.steps), default=0)
