"""Keeps long floating-point sums accurate.

Once a float32 total is much larger than its terms, every addition loses most of a term's digits.
So a long sum adds up short blocks, and adds each block's sum to a float64 total. Eager and Inductor
(in `CascadeSumHelper`) also sum in levels.

The scheduler gives each sum one pass over a whole row. If a target has rewritten that into loops of
another shape, the sum is kept in float64 throughout, which is as accurate but slower.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.layout import Buffer
from ...ir.symbols import ONE, ZERO, LoopVar, Min, hint
from ...ir.values import LoopBody, ReductionType, Store
from ...scheduler.nests import iterations
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, loops_in
from ..rewriting import Blocks, float_sums, is_full_nest, substitute, unused_name, widen

# Along a row, vector lanes and unrolling already keep about this many partial sums.
PARTIAL_SUMS = 32


def cascade_sums(plan: KernelPlan, block_size: int, one_by_one: bool) -> KernelPlan:
    """`one_by_one` says that a sum will not be spread over the lanes of a vector."""
    limit = max(block_size // PARTIAL_SUMS, 2) if one_by_one else block_size
    in_one_pass = [local for local in float_sums(plan) if _is_summed_in_one_pass(plan, local)]
    plan = widen(plan, [local for local in float_sums(plan) if local not in in_one_pass])
    steps: list[Step] = []
    locals_ = list(plan.locals)
    for step in plan.steps:
        loops = [loop.var for loop in loops_in([step])]
        sums = [s.buffer for body in bodies([step]) for s in body.stores if s.buffer in in_one_pass]
        if not sums or _fits(loops, limit):
            steps.append(step)
            continue
        (body,) = bodies([step])
        totals = {}
        for local in sums:
            name = unused_name(plan, f"{local.name}_total")
            totals[local] = replace(local, name=name, dtype=torch.float64)
        locals_ += totals.values()
        # The old accumulator now sums one block at a time, and is given the total at the end.
        add_block = _assign({totals[s]: s for s in sums}, "sum")
        blocks = _in_blocks(plan, loops, body, limit, before_each=(add_block, _clear(sums)))
        steps += [_clear(totals.values()), *blocks, add_block, _assign(totals)]
    return replace(plan, steps=tuple(steps), locals=tuple(locals_))


def _is_summed_in_one_pass(plan: KernelPlan, local: Buffer) -> bool:
    """Whether it is a variable that one full nest adds to, unread, and no other loop changes."""
    passes = []
    for step in plan.steps:
        if isinstance(step, Loop):
            passes += [step for body in bodies([step]) for s in body.stores if s.buffer is local]
    if local.layout.size or len(passes) != 1 or not is_full_nest(passes[0]):
        return False
    (body,) = bodies(passes)
    return all(load.buffer is not local for load in body.loads)


def _fits(loops: Sequence[LoopVar], limit: int) -> bool:
    return known_le(iterations(loops), limit)


def _in_blocks(
    plan: KernelPlan,
    loops: list[LoopVar],
    body: LoopBody,
    limit: int,
    before_each: tuple[Step, ...],
) -> tuple[Step, ...]:
    """A block is as many of the innermost loops as fit, or else a piece of the innermost one."""
    for cut in range(len(loops)):
        if _fits(loops[cut:], limit):
            return Loop.over(loops[:cut], (*before_each, *Loop.over(loops[cut:], (body,))))
    *around, var = loops
    blocks = Blocks.of(plan, var, limit)
    steps = (*before_each, blocks.loop_within(substitute([body], {var: blocks.position})))
    (block,) = blocks.across
    if around or hint(var.size) > limit:
        return Loop.over([*around, block], steps)
    # A row of unknown length that is probably short should not pay for a loop over blocks.
    return Loop(var, ZERO, Min(var.size, limit), (body,)), Loop(block, ONE, block.size, steps)


def _clear(variables: Iterable[Buffer]) -> LoopBody:
    return LoopBody(tuple(Store(v, ZERO, ops.constant(0, v.dtype)) for v in variables))


def _assign(sources: dict[Buffer, Buffer], mode: ReductionType | None = None) -> LoopBody:
    values = {v: ops.to_dtype(ops.load(source, ZERO), v.dtype) for v, source in sources.items()}
    return LoopBody(tuple(Store(v, ZERO, value, mode) for v, value in values.items()))
