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

To take the first or last iterations out of a loop is called *peeling* it. An innermost loop is also
cut where an index wraps round, as that of a `roll` does. `cuts.py` finds both kinds of point.

Inductor keeps the masks, and loads under them, in `codegen/cpp.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sympy import Expr

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.simplify import simplify
from ...ir.symbols import Max, Min, hint, loop_var
from ...ir.values import LoopBody, Value
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, map_bodies
from ..rewriting import (
    Blocks,
    amount,
    applied,
    is_flat,
    is_innermost,
    skipped,
    substitute,
    unused_name,
)
from ..target import PlanRewrite
from .config import CpuConfig
from .cuts import Changing, Cut, mask_cuts, wrap_cuts

NAME = "peeling"
MAX_PEELED_VALUES = 600  # every piece is a copy of the loop, to be compiled


@dataclass
class Reasons:
    """The reason for each loop with a cut goes in one of these lists."""

    changes: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)


def peel_loops(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not config.loop_peeling:
        return skipped(NAME, plan, "the `loop_peeling` option is off")
    reasons = Reasons()
    if is_flat(plan):
        peeled = _peel_in_blocks(plan, config, reasons)
    else:
        peeled = replace(plan, steps=_peel_inner(plan.steps, reasons))
        if not config.processor.has_masked_loads:
            peeled = _peel_outer(peeled, reasons)
    if reasons.changes:
        return applied(NAME, peeled, *reasons.changes)
    if reasons.objections:
        return skipped(NAME, plan, *reasons.objections)
    return skipped(NAME, plan, "no inner loop has a mask or a wrap at a known point")


def _peel_inner(steps: Sequence[Step], reasons: Reasons) -> tuple[Step, ...]:
    """Peel from the inside out."""
    result: list[Step] = []
    for step in steps:
        if not isinstance(step, Loop):
            result.append(step)
            continue
        loop = replace(step, steps=_peel_inner(step.steps, reasons))
        cuts = mask_cuts(loop)
        if is_innermost(loop):  # further out, a remainder is computed too seldom to matter
            cuts |= wrap_cuts(loop)
        result += _peel(loop, cuts, reasons) or [loop]
    return tuple(result)


def _peel_outer(plan: KernelPlan, reasons: Reasons) -> KernelPlan:
    """Remove the masks of outer loops too. Without masked loads, any mask stops LLVM's vectors.

    Threads share an outer loop out, so it cannot be cut. A loop of one iteration inside it can.
    Each piece then runs once or not at all, like an `if`:

        outer i:                            outer i:
            row(i, mask=i >= 1)     ->          for j in range(i, max(i, 1)):
                                                    row(j, mask=False)
                                                for j in range(max(i, 1), i + 1):
                                                    row(j, mask=True)
    """
    for var in reversed(plan.outer):
        copy = loop_var(unused_name(plan, var.name), var.size)
        once = Loop(copy, var, var + 1, substitute(plan.steps, {var: copy}))
        if pieces := _peel(once, mask_cuts(once), reasons):
            plan = replace(plan, steps=pieces)
    return plan


def _peel_in_blocks(plan: KernelPlan, config: CpuConfig, reasons: Reasons) -> KernelPlan:
    """Give a plan that has only outer loops an inner one, over a block, and peel that."""
    if not plan.outer:
        return plan
    *others, last = plan.outer
    blocks = Blocks.of(plan, last, config.thread_block)
    loop = blocks.loop_within(substitute(plan.steps, {last: blocks.position}))
    cuts = wrap_cuts(loop)
    if not config.processor.has_masked_loads:
        cuts |= mask_cuts(loop)
    if pieces := _peel(loop, cuts, reasons):
        return replace(plan, outer=(*others, *blocks.across), steps=pieces)
    return plan


def _peel(loop: Loop, cuts: Mapping[Changing, Cut], reasons: Reasons) -> tuple[Loop, ...]:
    """The pieces of `loop`, or none if it should stay whole."""
    if not cuts:
        return ()
    points = sorted(dict.fromkeys(cut.point for cut in cuts.values()), key=hint)
    values = (len(points) + 1) * sum(len(body.values) for body in bodies(loop.steps))
    what = "masks" if all(isinstance(thing, Value) for thing in cuts) else "indices"
    found = f"{what} change at {amount(len(points), 'point')} along {loop.var.name}"
    if values > MAX_PEELED_VALUES:
        limit = f"the limit is {MAX_PEELED_VALUES}"
        reasons.objections.append(
            f"{found}, but the pieces would have {values} values, and {limit}"
        )
        return ()
    pieces = _pieces(loop, cuts, points)
    if pieces:
        reasons.changes.append(f"{found}, so its loop becomes {amount(len(pieces), 'piece')}")
    return pieces


def _pieces(loop: Loop, cuts: Mapping[Changing, Cut], points: Sequence[Expr]) -> tuple[Loop, ...]:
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
        for thing, cut in cuts.items():
            if cut.point in points[:passed]:
                known[thing] = cut.after
            elif known_le(points[passed], cut.point):  # it is sure to lie ahead
                known[thing] = cut.before
        if not known_le(stop, start):
            pieces.append(Loop(loop.var, start, stop, _assuming(loop.steps, known)))
        start = stop
    return tuple(pieces)


def _assuming(steps: Sequence[Step], known: Mapping[Changing, Changing]) -> tuple[Step, ...]:
    """`steps` with what is `known` put in. `ops` folds away what a constant mask decides."""
    remainders = {old: new for old, new in known.items() if isinstance(old, Expr)}

    def fold(value: Value) -> Value:
        return known.get(value, value)

    def folded(body: LoopBody) -> list[Step]:
        return [ops.rewrite(body, remainders, fold)]

    return map_bodies(steps, folded)
