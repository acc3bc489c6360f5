"""Merges a very short innermost loop into the one round it, when only a small operand objects.

The scheduler cuts a loop over channels in two so that `scale[channel // 4]` needs no division. That
leaves an innermost loop of four. It is better to divide for the one small operand, and have whole
vectors of the large ones. Inductor masks the unused lanes of a short loop instead.
"""

from dataclasses import replace

from ...ir.simplify import unflatten
from ...ir.symbols import LoopVar, hint, loop_var, variables
from ...ir.values import indirect_variables
from ...scheduler.nests import MemoryDep, counts_as_one, iterations, traffic
from ...scheduler.plan import KernelPlan, bodies
from ..rewriting import is_flat, substitute

SHORT = (2, *range(4, 16))  # a loop of three measures faster unrolled than merged
SMALL = 64  # an operand is small if the kernel's largest is this many times its size


def merge_short_loop(plan: KernelPlan) -> KernelPlan:
    if len(plan.outer) < 2 or not (is_flat(plan) or plan.walks_columns):
        return plan
    *others, slow, fast = plan.outer
    if not (fast.size in SHORT and _only_small_object(plan, slow, fast)):
        return plan
    both = loop_var(slow.name, iterations([slow, fast]))
    digits = dict(zip((slow, fast), unflatten(both, [slow.size, fast.size]), strict=True))
    return replace(plan, outer=(*others, both), steps=substitute(plan.steps, digits))


def _only_small_object(plan: KernelPlan, slow: LoopVar, fast: LoopVar) -> bool:
    """Whether all that keeps the loops apart is a few values, each shared by a run of `fast`."""
    found = bodies(plan.steps)
    accesses = [MemoryDep(v.buffer, v.index, False) for body in found for v in body.loads]
    accesses += [MemoryDep(s.buffer, s.index, True) for body in found for s in body.stores]
    largest = max(map(traffic, accesses))
    small = {dep.index for dep in accesses if not dep.is_write and SMALL * traffic(dep) <= largest}
    apart = [i for body in found for i in body.indices if not counts_as_one(i, slow, fast)]
    return hint(slow.size) > max(SHORT) and all(
        index in small and fast not in variables(index) and not indirect_variables(index)
        for index in apart
    )
