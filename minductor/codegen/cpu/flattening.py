"""This rewrite counts through the outermost loops of a very deep nest with one variable.

Python allows only 20 levels of loops in a function, and a permuted tensor can have more dimensions.

    for a in range(2):                  for a in range(6):
        for b in range(3):        ->        ... 18 more loops ...
            ... 18 more loops ...               x[a // 3, a % 3, ...]
                x[a, b, ...]

The loops that remain inside do so much work that the divisions cost nothing. Inductor's
`codegen/cpp.py` prints C++, which has no such limit.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...ir.symbols import ZERO, LoopVar
from ...scheduler.plan import KernelPlan, Loop, Step
from ..rewriting import amount, applied, as_one_loop, names, skipped, substitute
from ..target import PlanRewrite

NAME = "flattening"
MAX_DEPTH = 19  # Python's 20, less the one loop that the emitter makes of all the outer ones


def flatten_deep_nests(plan: KernelPlan) -> PlanRewrite:
    depth = _depth(plan.steps)
    has = f"it has {amount(depth, 'level')} of inner loops, and Python has room for {MAX_DEPTH}"
    if depth <= MAX_DEPTH:
        return skipped(NAME, plan, has)
    changes: list[str] = []
    steps = _flatten(plan.steps, changes)
    if not changes:
        return skipped(NAME, plan, has, "but no two of them can count as one")
    return applied(NAME, replace(plan, steps=steps), has, *changes)


def _flatten(steps: Sequence[Step], changes: list[str]) -> tuple[Step, ...]:
    """Flatten each nest that is too deep, and add what was done to `changes`."""
    result: list[Step] = []
    for step in steps:
        if not isinstance(step, Loop) or _depth([step]) <= MAX_DEPTH:
            result.append(step)
            continue
        around, inside = _loops_to_join(step)
        if len(around) > 1:
            flat, mapping = as_one_loop(around[0].name, around)
            step = Loop(flat, ZERO, flat.size, substitute(inside, mapping))
            changes.append(f"{names(around)} become one loop")
        result.append(replace(step, steps=_flatten(step.steps, changes)))
    return tuple(result)


def _loops_to_join(nest: Loop) -> tuple[list[LoopVar], tuple[Step, ...]]:
    """The outermost loops that should count as one, and the steps inside them.

    Each must run over its whole range, and be the only step of the loop round it.
    """
    around = []
    inside: tuple[Step, ...] = (nest,)
    while len(inside) == 1 and _depth(inside) >= MAX_DEPTH:
        (loop,) = inside
        assert isinstance(loop, Loop)
        if loop.start != 0 or loop.stop != loop.var.size:
            break
        around.append(loop.var)
        inside = loop.steps
    return around, inside


def _depth(steps: Sequence[Step]) -> int:
    """The most loops that stand one inside another."""
    return max((1 + _depth(step.steps) for step in steps if isinstance(step, Loop)), default=0)
