"""Cuts a loop where a mask changes, so that no piece has to test it.

Padding and `cat` guard their loads with conditions such as `i - 1 >= 0`. Before and after one
point such a condition is constant. Inductor keeps the masks, and loads under them.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from sympy import Expr

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.simplify import simplify
from ...ir.symbols import FloorDiv, LoopVar, Max, Min, ceil_div, hint, linear_terms, variables
from ...ir.values import Indirect, LoopBody, Value
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, map_bodies, walk

MAX_PEELED_VALUES = 600  # every piece is a copy of the loop, to be compiled


def peel_loops(plan: KernelPlan) -> KernelPlan:
    return replace(plan, steps=_peel(plan.steps))


def _peel(steps: Sequence[Step]) -> tuple[Step, ...]:
    result: list[Step] = []
    for step in steps:
        result += (
            _pieces(replace(step, steps=_peel(step.steps))) if isinstance(step, Loop) else [step]
        )
    return tuple(result)


def _cut(condition: Value, var: LoopVar, deeper: set[LoopVar]) -> tuple[Expr, bool] | None:
    """Where `index >= 0` changes along `var`, and whether it holds from there on."""
    slope = linear_terms(condition.index).get(var)
    if slope is None or not slope.is_Integer:
        return None
    rest = simplify(condition.index - slope * var)
    if any(v == var or v in deeper or isinstance(v, Indirect) for v in variables(rest)):
        return None
    if slope > 0:
        return simplify(ceil_div(-rest, slope)), True
    return simplify(FloorDiv(rest, -slope) + 1), False


def _pieces(loop: Loop) -> list[Loop]:
    values = [value for body in bodies(loop.steps) for value in body.values]
    deeper = {step.var for step in walk(loop.steps) if isinstance(step, Loop)}
    found = {v: _cut(v, loop.var, deeper) for v in values if v.op == "nonnegative"}
    conditions = {condition: cut for condition, cut in found.items() if cut is not None}
    cuts = sorted(dict.fromkeys(cut for cut, _ in conditions.values()), key=hint)
    if not cuts or len(values) * (len(cuts) + 1) > MAX_PEELED_VALUES:
        return [loop]

    pieces, start = [], loop.start
    for k in range(len(cuts) + 1):
        # Hints put the cuts in order. Clamping keeps the pieces right if the real order differs.
        stop = simplify(Min(Max(cuts[k], start), loop.stop)) if k < len(cuts) else loop.stop
        known = {
            condition: (cuts.index(cut) < k) == holds_after
            for condition, (cut, holds_after) in conditions.items()
            if cuts.index(cut) < k or known_le(cuts[k], cut)
        }
        if not known_le(stop, start):
            pieces.append(Loop(loop.var, start, stop, _assuming(loop.steps, known)))
        start = stop
    return pieces


def _assuming(steps: Sequence[Step], known: dict[Value, bool]) -> tuple[Step, ...]:
    def fold(value: Value) -> Value:
        return ops.constant(known[value], torch.bool) if value in known else value

    def folded(body: LoopBody) -> list[Step]:
        return [ops.rewrite(body, {}, fold)]

    return map_bodies(steps, folded)
