"""Chooses the loops that threads share out. Inductor's is `decide_parallel_depth`."""

from collections.abc import Sequence
from dataclasses import replace

from sympy import Expr

from ...ir import ops
from ...ir.simplify import simplify
from ...ir.symbols import FloorDiv, hint
from ...scheduler.nests import iterations
from ...scheduler.plan import KernelPlan, Loop, Step
from ..rewriting import Blocks, is_flat, substitute

STEPS_PER_THREAD = 8  # with this many, one step more or less leaves no thread idle for long
MAX_SERIAL_LOOPS = 12  # a deeper nest compiles slowly, and these already make a long step


def share_between_threads(plan: KernelPlan, workers: int, block_size: int) -> KernelPlan:
    """Keep as few outer loops as give every thread enough steps, and make the rest serial.

    A kernel counts through its outer loops with one flat step, and divides to recover them.
    """
    outer, steps = list(plan.outer), plan.steps
    enough = STEPS_PER_THREAD * workers
    count = next((k for k in range(1, len(outer)) if hint(iterations(outer[:k])) >= enough), None)
    if count is None and len(outer) > 1 and is_flat(plan):
        # The innermost loop has to stay a plain loop, or it would not be vectorised.
        if hint(outer[-1].size) <= block_size:
            count = len(outer) - 1
        else:
            blocks = Blocks.of(plan, outer[-1], block_size)
            steps = (blocks.loop_within(substitute(steps, {outer[-1]: blocks.position})),)
            outer[-1:] = blocks.across
    count = max(count or len(outer), len(outer) - MAX_SERIAL_LOOPS)
    return replace(plan, outer=tuple(outer[:count]), steps=Loop.over(outer[count:], steps))


def threads_worth_starting(plan: KernelPlan, work_for_one: int) -> Expr:
    """The wrapper evaluates this for each call, so a small tensor stays on one thread."""
    return simplify(FloorDiv(iterations(plan.outer) * _work(plan.steps), work_for_one))


def _work(steps: Sequence[Step]) -> Expr:
    """About how many instructions `steps` would take without vectors."""
    return sum(
        step.var.size * _work(step.steps)
        if isinstance(step, Loop)
        else sum(map(ops.cost, step.values)) + len(step.stores)
        for step in steps
    )
