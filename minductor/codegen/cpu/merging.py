"""This rewrite merges a very short last loop into the loop round it.

A *vector* instruction does 8 or more iterations of the innermost loop at once, so a loop of 4
wastes most of it. Such a loop is left where a few neighbours share one value, as the channels of a
group share a scale in a group norm:

    for i0 in range(16):                              for i0 in range(16):
        for i1 in range(16):                              for i1 in range(64):
            for i2 in range(4):                 ->            j = 64*i0 + i1
                j = 64*i0 + 4*i1 + i2                         out[j] = x[j] * scale[i1 // 4]
                out[j] = x[j] * scale[i1]

The scheduler kept the last two loops apart so that the index of `scale` needs no division. But
`scale` is small. It is better to divide for it, and have whole vectors of the large `x` and `out`.

All three are *outer* loops, which are those that run over the elements of the result. A plan is
*flat* if it has no others, such as those of a sum. A sum down columns qualifies too, because a
later rewrite moves its last outer loop innermost.

Inductor keeps the short loop, and masks the unused part of each vector, in `codegen/cpp.py`.
"""

from dataclasses import replace

from sympy import Expr

from ...ir.symbols import LoopVar, hint, variables
from ...ir.values import indirect_variables
from ...scheduler.accesses import MemoryDep, counts_as_one, traffic
from ...scheduler.plan import KernelPlan, bodies
from ..rewriting import amount, applied, as_one_loop, is_flat, skipped, substitute
from ..target import PlanRewrite
from .config import CpuConfig

NAME = "loop merging"
LONG_LOOP = 16  # two vectors of float32. A loop of fewer iterations is short
BETTER_UNROLLED = 3  # this one length measures faster *unrolled*, as three copies of the body
SMALL_RATIO = 64  # an operand is small if the kernel's largest is this many times its size


def merge_short_loop(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not config.loop_merging:
        return skipped(NAME, plan, "the `loop_merging` option is off")
    if len(plan.outer) < 2:
        return skipped(NAME, plan, f"it has {amount(len(plan.outer), 'outer loop')}, and needs two")
    if not (is_flat(plan) or plan.walks_columns):
        return skipped(NAME, plan, "it runs along rows in inner loops, and only outer ones merge")
    *others, around, last = plan.outer
    objection = _objection_to_lengths(around, last) or _objection_to_indices(plan, around, last)
    if objection is not None:
        return skipped(NAME, plan, objection)

    both, mapping = as_one_loop(around.name, [around, last])
    merged = replace(plan, outer=(*others, both), steps=substitute(plan.steps, mapping))
    reason = (
        f"the loop over {last.name} has only {amount(last.size, 'iteration')}, and only small "
        f"operands need a division once it is merged with {around.name}"
    )
    return applied(NAME, merged, reason)


def _objection_to_lengths(around: LoopVar, last: LoopVar) -> str | None:
    """Why these are not a long loop round a short one, or None if they are."""
    if not last.size.is_Integer:
        return f"the length of the loop over {last.name} is known only at run time"
    has = f"the loop over {last.name} has {amount(last.size, 'iteration')}"
    if last.size >= LONG_LOOP:
        return f"{has}, which is enough to fill vectors"
    if last.size <= 1 or last.size == BETTER_UNROLLED:
        return f"{has}, and such a loop is better unrolled"
    if hint(around.size) < LONG_LOOP:
        return f"the loop over {around.name} is short too, with {amount(around.size, 'iteration')}"
    return None


def _objection_to_indices(plan: KernelPlan, around: LoopVar, last: LoopVar) -> str | None:
    """Why some index would be too slow in the merged loop, or None if none would."""
    small = _indices_of_small_loads(plan)
    for body in bodies(plan.steps):
        for index in body.indices:
            if counts_as_one(index, around, last):
                continue  # it uses the two only as `4*i1 + i2`, or not at all, so needs no division
            if index not in small:
                return (
                    f"an index that is not a small operand's would need a division by {last.size}"
                )
            if last in variables(index):  # with `//` alone, neighbours share one loaded value
                return f"a small operand changes along {last.name}, and would need a remainder"
            if indirect_variables(index):
                return "a small operand is read at an index that comes from data"
    return None


def _indices_of_small_loads(plan: KernelPlan) -> set[Expr]:
    reads, writes = [], []
    for body in bodies(plan.steps):
        reads += [MemoryDep(load.buffer, load.index, is_write=False) for load in body.loads]
        writes += [MemoryDep(store.buffer, store.index, is_write=True) for store in body.stores]
    # `traffic` counts the different bytes that an access touches, each of them once.
    most_bytes = max(traffic(access) for access in reads + writes)
    return {read.index for read in reads if SMALL_RATIO * traffic(read) <= most_bytes}
