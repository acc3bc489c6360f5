"""This rewrite cuts a loop where a mask changes, so that no piece of the loop has to test it.

A *mask* is a condition under which a load happens. Padding and `cat` make masks such as
`i - 1 >= 0`, which is false before one point, the *cut*, and true from there on. Here a row of 30
is padded with one zero on the left and two on the right:

    for i in range(33):                             for i in range(0, 1):
        inside = i - 1 >= 0 and 30 - i >= 0             y[i] = 0
        y[i] = x[i - 1] if inside else 0      ->    for i in range(1, 31):
                                                        y[i] = x[i - 1]
                                                    for i in range(31, 33):
                                                        y[i] = 0

To take the first or last iterations out of a loop is called *peeling* it. Inductor keeps the masks,
and loads under them, in `codegen/cpp.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from sympy import Expr

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.simplify import simplify
from ...ir.symbols import FloorDiv, LoopVar, Max, Min, ceil_div, hint, linear_terms, variables
from ...ir.values import Indirect, LoopBody, Value
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, loops_in, map_bodies
from ..rewriting import amount, applied, skipped
from ..target import PlanRewrite
from .config import CpuConfig

NAME = "peeling"
MAX_PEELED_VALUES = 600  # every piece is a copy of the loop, to be compiled


@dataclass(frozen=True)
class Cut:
    """A condition is `holds_after` from iteration `point` on, and the opposite before that."""

    point: Expr
    holds_after: bool


def peel_loops(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not config.loop_peeling:
        return skipped(NAME, plan, "the `loop_peeling` option is off")
    changes: list[str] = []
    objections: list[str] = []
    steps = _peel(plan.steps, changes, objections)
    if changes:
        return applied(NAME, replace(plan, steps=steps), *changes)
    if objections:
        return skipped(NAME, plan, *objections)
    return skipped(NAME, plan, "no inner loop has a mask that changes at a known point")


def _peel(steps: Sequence[Step], changes: list[str], objections: list[str]) -> tuple[Step, ...]:
    """Peel from the inside out. The reason for each loop with a cut is added to one list."""
    result: list[Step] = []
    for step in steps:
        if not isinstance(step, Loop):
            result.append(step)
            continue
        loop = replace(step, steps=_peel(step.steps, changes, objections))
        cuts = _cuts(loop)
        if not cuts:
            result.append(loop)
            continue
        points = sorted(dict.fromkeys(cut.point for cut in cuts.values()), key=hint)
        values = (len(points) + 1) * sum(len(body.values) for body in bodies(loop.steps))
        found = f"masks change at {amount(len(points), 'point')} along {loop.var.name}"
        if values > MAX_PEELED_VALUES:
            result.append(loop)
            objections.append(
                f"{found}, but the pieces would have {values} values, and the limit is "
                f"{MAX_PEELED_VALUES}"
            )
        else:
            pieces = _pieces(loop, cuts, points)
            result += pieces
            changes.append(f"{found}, so its loop becomes {amount(len(pieces), 'piece')}")
    return tuple(result)


def _cuts(loop: Loop) -> dict[Value, Cut]:
    """Each condition `index >= 0` inside `loop` that changes at one known point along it."""
    deeper = {inner.var for inner in loops_in(loop.steps)}
    cuts = {}
    for body in bodies(loop.steps):
        for value in body.values:
            if value.op == "nonnegative" and (cut := _solve(value.index, loop.var, deeper)):
                cuts[value] = cut
    return cuts


def _solve(index: Expr, var: LoopVar, deeper: set[LoopVar]) -> Cut | None:
    """Where `index >= 0` changes, if `index` is `slope * var + rest` and `rest` stays the same.

    2*i - 5 >= 0  holds from i = 3 on.
    30 - i >= 0   fails from i = 31 on.
    """
    slope = linear_terms(index).get(var)
    if slope is None or not slope.is_Integer:
        return None
    rest = simplify(index - slope * var)
    for other in variables(rest):
        comes_from_data = isinstance(other, Indirect)
        if other == var or other in deeper or comes_from_data:
            return None
    if slope > 0:
        return Cut(simplify(ceil_div(-rest, slope)), holds_after=True)
    return Cut(simplify(FloorDiv(rest, -slope) + 1), holds_after=False)


def _pieces(loop: Loop, cuts: Mapping[Value, Cut], points: Sequence[Expr]) -> list[Loop]:
    """A loop up to each of `points` in turn, and one for the rest. Empty ones are left out.

    A point may be a symbol. Then `points` is in the order of the sizes that were traced, and a
    later call may have them in another. The pieces are right even so.
    """
    pieces = []
    start = loop.start
    for passed in range(len(points) + 1):  # how many of the points lie behind this piece
        if passed < len(points):
            stop = simplify(Min(Max(points[passed], start), loop.stop))
        else:
            stop = loop.stop
        known = {}
        for condition, cut in cuts.items():
            if cut.point in points[:passed]:
                known[condition] = cut.holds_after
            elif known_le(points[passed], cut.point):  # it is sure to lie ahead
                known[condition] = not cut.holds_after
        if not known_le(stop, start):
            pieces.append(Loop(loop.var, start, stop, _assuming(loop.steps, known)))
        start = stop
    return pieces


def _assuming(steps: Sequence[Step], known: Mapping[Value, bool]) -> tuple[Step, ...]:
    """`steps` with constants for the `known` conditions. `ops` folds away what those decide."""

    def fold(value: Value) -> Value:
        return ops.constant(known[value], torch.bool) if value in known else value

    def folded(body: LoopBody) -> list[Step]:
        return [ops.rewrite(body, {}, fold)]

    return map_bodies(steps, folded)
