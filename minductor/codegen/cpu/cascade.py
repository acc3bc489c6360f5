"""This rewrite keeps long floating-point sums accurate.

Once a float32 total is much larger than its terms, every addition loses most of a term's digits.
So a *cascade* adds up short blocks in float32, and adds the sum of each block to a float64 total:

    acc = 0                             acc = 0
    for r in range(8192):               total = float64(0)
        acc += x[r]               ->    for block in range(2):
    out[0] = acc                            total += acc        # the block before, if any
                                            acc = 0
                                            for r in range(4096):
                                                acc += x[4096*block + r]
                                        total += acc
                                        acc = float32(total)
                                        out[0] = acc

The scheduler gives each sum one *pass*: a nest of loops over a whole row. If a target has rewritten
that into loops of another shape, the sum is kept in float64 throughout, which is as accurate but
slower. Eager also sums in levels, and so does Inductor, in `codegen/cpp.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.layout import Buffer
from ...ir.symbols import ONE, ZERO, LoopVar, Min, hint
from ...ir.values import LoopBody, ReductionType, Store
from ...scheduler.nests import iterations
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, is_full_nest, loops_in, stores_in
from ..rewriting import (
    Blocks,
    amount,
    applied,
    float_sums,
    names,
    skipped,
    substitute,
    unused_name,
    widen,
)
from ..target import PlanRewrite
from .config import CpuConfig

NAME = "cascading"


def cascade_sums(plan: KernelPlan, config: CpuConfig, in_lanes: bool) -> PlanRewrite:
    """Cut each long sum into blocks. `in_lanes` says that rows are about to run side by side."""
    all_sums = float_sums(plan)
    if not all_sums:
        return skipped(NAME, plan, "it has no floating-point sum in a local")
    # A sum along a row is spread over a vector, and so is many short sums already. One down a
    # column, or in a lane of its own, is added a term at a time, and needs shorter blocks.
    limit = config.scalar_sum_block if in_lanes or plan.walks_columns else config.vector_sum_block

    changes, objections = [], []
    in_one_pass = [local for local in all_sums if _is_summed_in_one_pass(plan, local)]
    narrow = [s for s in all_sums if s not in in_one_pass and s.dtype != torch.float64]
    if narrow:
        plan = widen(plan, narrow)
        changes.append(f"{names(narrow)} is kept in float64, since it is not summed in one pass")

    steps: list[Step] = []
    locals_ = list(plan.locals)
    for step in plan.steps:
        loops = [loop.var for loop in loops_in([step])]
        sums = [store.buffer for store in stores_in([step]) if store.buffer in in_one_pass]
        if not (loops and sums):
            steps.append(step)
            continue
        has = f"the sum in {names(sums)} has {amount(iterations(loops), 'term')}"
        if _fits(loops, limit):
            steps.append(step)
            objections.append(f"{has}, and a block may have {limit}")
            continue
        totals = {local: _total_for(plan, local) for local in sums}
        locals_ += totals.values()
        steps += _cascade(plan, step, totals, limit)
        changes.append(f"{has}, and moves to a float64 total after at most {limit} of them")

    if changes:
        return applied(NAME, replace(plan, steps=tuple(steps), locals=tuple(locals_)), *changes)
    if objections:
        return skipped(NAME, plan, *objections)
    return skipped(NAME, plan, f"{names(all_sums)} is in float64 already")


def _is_summed_in_one_pass(plan: KernelPlan, local: Buffer) -> bool:
    """Whether `local` is a variable that just one store in a loop changes, in a full nest.

    That nest must not read it, since it will hold only the sum of the current block.
    """
    is_array = bool(local.layout.size)
    passes = []  # a pass is listed once for each store that it makes to `local`
    for step in plan.steps:
        if isinstance(step, Loop):
            passes += [step for store in stores_in([step]) if store.buffer is local]
    if is_array or len(passes) != 1 or not is_full_nest(passes[0]):
        return False
    (body,) = bodies(passes)
    return all(load.buffer is not local for load in body.loads)


def _fits(loops: Sequence[LoopVar], limit: int) -> bool:
    return known_le(iterations(loops), limit)


def _total_for(plan: KernelPlan, local: Buffer) -> Buffer:
    return replace(local, name=unused_name(plan, f"{local.name}_total"), dtype=torch.float64)


def _cascade(
    plan: KernelPlan, nest: Step, totals: Mapping[Buffer, Buffer], limit: int
) -> list[Step]:
    """The steps that replace one pass. `totals` has a float64 total for each of its sums."""
    sums = list(totals)
    add_to_totals = _assign(totals.values(), sums, mode="sum")
    blocks = _in_blocks(plan, nest, limit, before_each=(add_to_totals, _clear(sums)))
    return [_clear(totals.values()), *blocks, add_to_totals, _assign(sums, totals.values())]


def _in_blocks(
    plan: KernelPlan, nest: Step, limit: int, before_each: tuple[Step, ...]
) -> tuple[Step, ...]:
    """`nest` in blocks of at most `limit` iterations, with `before_each` run between them."""
    loops = [loop.var for loop in loops_in([nest])]
    (body,) = bodies([nest])

    # If some of the innermost loops fit in a block, no loop has to be cut.
    for first in range(len(loops)):
        around, inside = loops[:first], loops[first:]
        if _fits(inside, limit):
            return Loop.over(around, before_each + Loop.over(inside, (body,)))

    *around, innermost = loops
    blocks = Blocks.of(plan, innermost, limit)
    one_block = (*before_each, blocks.loop_within(substitute([body], {innermost: blocks.position})))
    (block,) = blocks.across
    if around or hint(innermost.size) > limit:
        return Loop.over([*around, block], one_block)

    # The row's length is a symbol, and was short when traced. So that a short row does not pay for
    # a loop over blocks, its first block is a loop of its own.
    first_block = Loop(innermost, ZERO, Min(innermost.size, limit), (body,))
    later_blocks = Loop(block, ONE, block.size, one_block)
    return first_block, later_blocks


def _clear(variables: Iterable[Buffer]) -> LoopBody:
    return LoopBody(tuple(Store(v, ZERO, ops.constant(0, v.dtype)) for v in variables))


def _assign(
    variables: Iterable[Buffer], sources: Iterable[Buffer], mode: ReductionType | None = None
) -> LoopBody:
    """`variable = source` for each pair, or with the mode "sum", `variable += source`."""
    stores = []
    for variable, source in zip(variables, sources, strict=True):
        value = ops.to_dtype(ops.load(source, ZERO), variable.dtype)
        stores.append(Store(variable, ZERO, value, mode))
    return LoopBody(tuple(stores))
