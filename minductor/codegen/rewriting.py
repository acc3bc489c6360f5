"""Tools for rewriting a kernel plan, which the targets share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sympy import Expr, Integer

from ..ir import ops
from ..ir.bounds import known_le
from ..ir.simplify import simplify
from ..ir.symbols import ZERO, LoopVar, Min, ceil_div, loop_var
from ..ir.values import Value, indirect_variables
from ..scheduler.nests import MemoryDep, stride, traffic
from ..scheduler.plan import KernelPlan, Loop, Step, bodies, map_bodies


def is_flat(plan: KernelPlan) -> bool:
    return not any(isinstance(step, Loop) for step in plan.steps)


def substitute(steps: Sequence[Step], mapping: Mapping[Expr, Expr]) -> tuple[Step, ...]:
    return map_bodies(steps, lambda body: [ops.rewrite(body, mapping)])


@dataclass(frozen=True)
class Blocks:
    """A loop cut into blocks: `position` is the old variable, in terms of the new ones."""

    across: tuple[LoopVar, ...]  # the loop over the blocks, or nothing if there is only one
    within: LoopVar
    length: Expr  # of this block. The last one may be short
    position: Expr

    @staticmethod
    def of(var: LoopVar, size: int) -> "Blocks":
        if known_le(var.size, size):
            return Blocks((), var, var.size, var)
        block = loop_var(f"{var.name}_block", simplify(ceil_div(var.size, size)))
        within = loop_var(var.name, Integer(size))
        length = simplify(Min(size, var.size - size * block))
        return Blocks((block,), within, length, size * block + within)

    def loop_within(self, steps: Sequence[Step]) -> Loop:
        return Loop(self.within, ZERO, self.length, tuple(steps))


def crossing_loads(plan: KernelPlan, block_size: int) -> tuple[LoopVar, list[Value]] | None:
    """In a pointwise kernel: loads that are transposed, and the loop that they run along."""
    if len(plan.outer) < 2 or not is_flat(plan):
        return None
    *others, fast = plan.outer
    loads = [load for body in bodies(plan.steps) for load in body.loads]
    found = ((slow, [v for v in loads if _crosses(v, slow, fast, block_size)]) for slow in others)
    best = max(found, key=lambda pair: len(pair[1]))
    return best if best[1] else None


def _crosses(load: Value, slow: LoopVar, fast: LoopVar, block_size: int) -> bool:
    """Whether a large, plain load is contiguous along `slow`, and far from it along `fast`."""
    return (
        not load.args
        and not indirect_variables(load.index)
        and stride(load.index, slow) == 1
        and stride(load.index, fast) >= min(16, block_size)
        and traffic(MemoryDep(load.detail, load.index, False)) > 8 * block_size
    )
