"""Tools for rewriting a kernel plan, which the targets share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from sympy import Expr, Integer

from ..ir import ops
from ..ir.bounds import known_equal, known_le
from ..ir.layout import Buffer
from ..ir.simplify import simplify
from ..ir.symbols import ZERO, LoopVar, Min, ceil_div, loop_var
from ..ir.values import LoopBody, Value, indirect_variables
from ..scheduler.nests import MemoryDep, stride, traffic
from ..scheduler.plan import KernelPlan, Loop, Step, bodies, loops_in, map_bodies


def is_flat(plan: KernelPlan) -> bool:
    return not any(isinstance(step, Loop) for step in plan.steps)


def is_full_nest(step: Step) -> bool:
    """Whether it is one body, inside any number of loops that run over their whole ranges."""
    while isinstance(step, Loop):
        if step.start != 0 or not known_equal(step.stop, step.var.size) or len(step.steps) != 1:
            return False
        (step,) = step.steps
    return True


def substitute(steps: Sequence[Step], mapping: Mapping[Expr, Expr]) -> tuple[Step, ...]:
    """`steps` with variables replaced, in bodies and in the limits of loops."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            start, stop = (simplify(limit.xreplace(mapping)) for limit in (step.start, step.stop))
            result.append(Loop(step.var, start, stop, substitute(step.steps, mapping)))
        else:
            result.append(ops.rewrite(step, mapping))
    return tuple(result)


def unused_name(plan: KernelPlan, name: str) -> str:
    """`name`, made longer if a loop or a local has it. A plan may be rewritten more than once."""
    taken = {var.name for var in plan.outer} | {local.name for local in plan.locals}
    taken.update(loop.var.name for loop in loops_in(plan.steps))
    while name in taken:
        name += "_"
    return name


def float_sums(plan: KernelPlan) -> list[Buffer]:
    """The floating-point locals that a loop adds to."""
    found: dict[Buffer, None] = {}
    for body in bodies([step for step in plan.steps if isinstance(step, Loop)]):
        for store in body.stores:
            if store.mode == "sum" and store.buffer in plan.locals:
                found[store.buffer] = None
    return [local for local in found if local.dtype.is_floating_point]


def widen(plan: KernelPlan, sums: Sequence[Buffer]) -> KernelPlan:
    """Keep these locals in float64, which makes a sum accurate in loops of any shape.

    total += x[r]       ->      total += float64(x[r])
    y[i] = total                y[i] = float32(total)
    """
    wide = {s: replace(s, dtype=torch.float64) for s in sums if s.dtype != torch.float64}
    if not wide:
        return plan

    def narrow_again(value: Value) -> Value:
        if value.op != "load" or value.buffer not in wide:
            return value
        local = wide[value.buffer]
        load = ops.make("load", local.dtype, *value.args, index=value.index, detail=local)
        return ops.to_dtype(load, value.dtype)

    def widened(body: LoopBody) -> list[Step]:
        stores = []
        for store in ops.rewrite(body, {}, narrow_again).stores:
            if store.buffer in wide:
                value = ops.to_dtype(store.value, torch.float64)
                store = replace(store, buffer=wide[store.buffer], value=value)
            stores.append(store)
        return [LoopBody(tuple(stores))]

    locals_ = tuple(wide.get(local, local) for local in plan.locals)
    return replace(plan, steps=map_bodies(plan.steps, widened), locals=locals_)


@dataclass(frozen=True)
class Blocks:
    """A loop cut into blocks: `position` is the old variable, in terms of the new ones."""

    across: tuple[LoopVar, ...]  # the loop over the blocks, or nothing if there is only one
    within: LoopVar
    length: Expr  # of this block. The last one may be short
    position: Expr

    @staticmethod
    def of(plan: KernelPlan, var: LoopVar, size: int) -> "Blocks":
        if known_le(var.size, size):
            return Blocks((), var, var.size, var)
        name = unused_name(plan, f"{var.name}_block")
        block = loop_var(name, simplify(ceil_div(var.size, size)))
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
    # The caller may make these loads first, so leave out any that an earlier body could change.
    changed = {store.buffer for body in bodies(plan.steps)[:-1] for store in body.stores}
    loads = [v for body in bodies(plan.steps) for v in body.loads if v.buffer not in changed]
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
        and traffic(MemoryDep(load.buffer, load.index, False)) > 8 * block_size
    )
