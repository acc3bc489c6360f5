"""Keeps long floating-point sums accurate.

Once a float32 total is much larger than its terms, every addition loses most of a term's digits.
So a long sum adds up short blocks, and adds each block's sum to a float64 total. Eager and Inductor
(in `CascadeSumHelper`) also sum in levels.
"""

from dataclasses import replace

import torch

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.layout import Buffer
from ...ir.symbols import ZERO, LoopVar, product
from ...ir.values import LoopBody, Store, Value
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, walk
from .rewriting import Blocks, map_bodies, substitute

# Along a row, vector lanes and unrolling already keep about this many partial sums.
PARTIAL_SUMS = 32


def cascade_sums(plan: KernelPlan, block_size: int) -> KernelPlan:
    limit = max(block_size // PARTIAL_SUMS, 2) if plan.walks_columns else block_size
    totals: dict[Buffer, Buffer] = {}
    parts: list[Buffer] = []
    steps: list[Step] = []
    for step in plan.steps:
        loops = [loop.var for loop in walk([step]) if isinstance(loop, Loop)]
        (body,) = bodies([step])
        sums = [
            store.buffer
            for store in body.stores
            if store.mode == "sum"
            and store.buffer in plan.locals
            and store.buffer.dtype.is_floating_point
        ]
        if not sums or known_le(product(var.size for var in loops), limit):
            steps.append(step)
            continue
        part_of = {total: replace(total, name=f"{total.name}_part") for total in sums}
        totals |= {total: replace(total, dtype=torch.float64) for total in sums}
        parts += part_of.values()
        steps += _in_blocks(loops, body, part_of, limit)

    def read_total(value: Value) -> Value:
        if value.op == "load" and value.detail in totals:
            return ops.to_dtype(ops.load(totals[value.detail], ZERO), value.dtype)
        return value

    def widen(body: LoopBody) -> list[Step]:
        stores = (
            replace(s, buffer=totals[s.buffer], value=ops.to_dtype(s.value, torch.float64))
            if s.buffer in totals
            else s
            for s in ops.rewrite(body, {}, read_total).stores
        )
        return [LoopBody(tuple(stores))]

    if not totals:
        return plan
    locals_ = (*(totals.get(local, local) for local in plan.locals), *parts)
    return replace(plan, steps=map_bodies(steps, widen), locals=locals_)


def _in_blocks(
    loops: list[LoopVar], body: LoopBody, part_of: dict[Buffer, Buffer], limit: int
) -> tuple[Step, ...]:
    """A pass in which each total is summed a block at a time, in its part."""
    body = LoopBody(tuple(replace(s, buffer=part_of.get(s.buffer, s.buffer)) for s in body.stores))
    # A block is as many of the innermost loops as fit, or else a piece of the innermost one.
    cut = next(
        k
        for k in range(len(loops) + 1)
        if k == len(loops) or known_le(product(v.size for v in loops[k:]), limit)
    )
    if cut < len(loops):
        around, block = loops[:cut], Loop.over(loops[cut:], (body,))
    else:
        blocks = Blocks.of(loops[-1], limit)
        around = [*loops[:-1], blocks.block]
        block = (blocks.loop_within(substitute([body], {loops[-1]: blocks.position})),)
    clear = (Store(part, ZERO, ops.constant(0, part.dtype)) for part in part_of.values())
    add = (Store(total, ZERO, ops.load(part, ZERO), "sum") for total, part in part_of.items())
    return Loop.over(around, (LoopBody(tuple(clear)), *block, LoopBody(tuple(add))))
