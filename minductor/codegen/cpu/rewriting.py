"""Tools that the plan rewrites share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from sympy import Expr, Integer

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.simplify import simplify
from ...ir.symbols import ZERO, LoopVar, Min, ceil_div, loop_var
from ...ir.values import LoopBody
from ...scheduler.plan import KernelPlan, Loop, Step


def map_bodies(
    steps: Sequence[Step], change: Callable[[LoopBody], Sequence[Step]]
) -> tuple[Step, ...]:
    """`steps` with each loop body replaced by any number of others."""
    changed: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            changed.append(replace(step, steps=map_bodies(step.steps, change)))
        else:
            changed += change(step)
    return tuple(changed)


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
