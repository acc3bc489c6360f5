"""This rewrite chooses the loops that threads share out.

The iterations of a plan's *outer* loops are independent. A kernel numbers them with one count, the
*step*, and each thread takes a range of steps. To recover several variables from the step takes
divisions, which also stop the last loop from being vectorised. So only as many loops stay outer as
give every thread enough steps, and the rest become ordinary loops inside a step. Here is the
rewrite for two threads, with `outer` written in place of `for` on the outer loops:

    outer i0 in range(100):                 outer i0 in range(100):
        outer i1 in range(50):        ->        for i1 in range(50):
            ... x[i0, i1] ...                       ... x[i0, i1] ...

If the first loops give too few steps and the last is long, it is cut into blocks:

    outer i0 in range(2):                   outer i0 in range(2):
        outer i1 in range(8192):      ->        outer block in range(2):
            ... x[i0, i1] ...                       for i1 in range(4096):
                                                        ... x[i0, 4096*block + i1] ...

Inductor's counterpart is `decide_parallel_depth`, in `codegen/cpp.py`.
"""

from collections.abc import Sequence
from dataclasses import replace

from sympy import Expr

from ...ir import ops
from ...ir.simplify import simplify
from ...ir.symbols import ZERO, FloorDiv, hint
from ...scheduler.nests import iterations
from ...scheduler.plan import KernelPlan, Loop, Step
from ..rewriting import Blocks, amount, applied, is_flat, names, skipped, substitute
from ..target import PlanRewrite
from .config import CpuConfig

NAME = "sharing between threads"
STEPS_PER_THREAD = 8  # with this many, one step more or less leaves no thread idle for long
MAX_SERIAL_LOOPS = 12  # a deeper nest compiles slowly, and these already make a long step


def share_between_threads(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not plan.outer:
        return skipped(NAME, plan, "it has no outer loop, so one thread does all the work")
    *first, last = plan.outer
    if not first:
        loop = f"{last.name} ({amount(last.size, 'step')})"
        return skipped(NAME, plan, f"its one outer loop, over {loop}, can be shared as it is")

    enough = STEPS_PER_THREAD * config.threads
    wanted = f"{enough} steps are enough for {amount(config.threads, 'thread')}"
    for count in range(1, len(plan.outer)):
        if hint(iterations(plan.outer[:count])) >= enough:
            return _keep_outer(plan, count, wanted)

    too_few = f"{wanted}, and without {last.name} it has {amount(iterations(first), 'step')}"
    if not is_flat(plan):
        return skipped(NAME, plan, f"{too_few}, so all its outer loops are shared")
    # The last loop is the innermost, and has to be an ordinary loop if it is to be vectorised.
    if hint(last.size) <= config.thread_block:
        return _keep_outer(plan, len(first), f"{last.name} must be a plain loop to be vectorised")
    blocks = Blocks.of(plan, last, config.thread_block)
    one_block = blocks.loop_within(substitute(plan.steps, {last: blocks.position}))
    cut = replace(plan, outer=(*first, *blocks.across), steps=(one_block,))
    return applied(
        NAME, cut, f"{too_few}, so {last.name} is cut in blocks of {config.thread_block}"
    )


def _keep_outer(plan: KernelPlan, count: int, why: str) -> PlanRewrite:
    """Keep the first `count` outer loops, or more if the rest would make too deep a nest."""
    count = max(count, len(plan.outer) - MAX_SERIAL_LOOPS)
    shared, serial = plan.outer[:count], plan.outer[count:]
    reason = (
        f"{why}, so threads share {names(shared)} ({amount(iterations(shared), 'step')}), "
        f"and each step loops over {names(serial)}"
    )
    return applied(NAME, replace(plan, outer=shared, steps=Loop.over(serial, plan.steps)), reason)


def threads_worth_starting(plan: KernelPlan, work_for_one: int) -> Expr:
    """How many threads the kernel has work for.

    With symbolic sizes this is a formula. The wrapper evaluates it at each call, so that a small
    tensor stays on one thread.
    """
    return simplify(FloorDiv(iterations(plan.outer) * _work(plan.steps), work_for_one))


def _work(steps: Sequence[Step]) -> Expr:
    """About how many instructions `steps` would take without vectors."""
    work = ZERO
    for step in steps:
        if isinstance(step, Loop):
            work += step.var.size * _work(step.steps)
        else:
            work += sum(ops.cost(value) for value in step.values) + len(step.stores)
    return work
