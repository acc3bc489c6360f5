"""Keeps long floating-point sums accurate.

Once a float32 total is much larger than its terms, every addition loses most of a term's digits.
So a long sum adds up short blocks, and adds each block's sum to a float64 total. Eager and Inductor
(in `CascadeSumHelper`) also sum in levels.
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
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, walk
from ..rewriting import Blocks, substitute

# Along a row, vector lanes and unrolling already keep about this many partial sums.
PARTIAL_SUMS = 32


def cascade_sums(plan: KernelPlan, block_size: int, one_by_one: bool) -> KernelPlan:
    """`one_by_one` says that a sum will not be spread over the lanes of a vector."""
    limit = max(block_size // PARTIAL_SUMS, 2) if one_by_one else block_size
    steps: list[Step] = []
    locals_ = list(plan.locals)
    for step in plan.steps:
        loops = [loop.var for loop in walk([step]) if isinstance(loop, Loop)]
        (body,) = bodies([step])
        accumulators = [s.buffer for s in body.stores if s.mode == "sum" and s.buffer in locals_]
        sums = [buffer for buffer in accumulators if buffer.dtype.is_floating_point]
        if not sums or _fits(loops, limit):
            steps.append(step)
            continue
        totals = {s: replace(s, name=f"{s.name}_total", dtype=torch.float64) for s in sums}
        locals_ += totals.values()
        # The old accumulator now sums one block at a time, and is given the total at the end.
        add_block = _assign({totals[s]: s for s in sums}, "sum")
        blocks = _in_blocks(loops, body, limit, before_each=(add_block, _clear(sums)))
        steps += [_clear(totals.values()), *blocks, add_block, _assign(totals)]
    return replace(plan, steps=tuple(steps), locals=tuple(locals_))


def _fits(loops: Sequence[LoopVar], limit: int) -> bool:
    return known_le(iterations(loops), limit)


def _in_blocks(
    loops: list[LoopVar], body: LoopBody, limit: int, before_each: tuple[Step, ...]
) -> tuple[Step, ...]:
    """A block is as many of the innermost loops as fit, or else a piece of the innermost one."""
    for cut in range(len(loops)):
        if _fits(loops[cut:], limit):
            return Loop.over(loops[:cut], (*before_each, *Loop.over(loops[cut:], (body,))))
    *around, var = loops
    blocks = Blocks.of(var, limit)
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
