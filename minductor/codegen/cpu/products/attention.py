"""This rewrite runs attention on a block of queries at a time, so that its products can be tiled.

The scheduler's plan takes one query through a product, some passes along its row of scores, and a
second product. But a product is fast only if each key that it loads serves many queries:

    for query in range(480):                pack the keys, and pack the values
        scores[:] = q[query] @ k.T          for block in range(10):
        weights[:] = softmax(scores)   ->       scores[:, :] = q[block's 48 queries] @ k.T
        out[query] = weights @ v                for row in range(48):
                                                    weights[row, :] = softmax(scores[row])
                                                out[block's 48 queries] = weights @ v

The locals that one part leaves for the next gain a dimension, with a row for each query of the
block. Each product then has the same rewrites as one that stands alone.

Inductor's template for the CPU, `codegen/cpp_flex_attention_template.py`, also cuts up the keys.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from sympy import Expr

from ....ir.bounds import known_le
from ....ir.layout import Buffer, Layout
from ....ir.symbols import ONE, ZERO, LoopVar, hint, loop_var
from ....ir.values import LoopBody
from ....scheduler.accesses import loops_used
from ....scheduler.contractions import Contraction, contraction_in
from ....scheduler.nests import iterations
from ....scheduler.plan import KernelPlan, Loop, Step, bodies, map_bodies, move_locals
from ...rewriting import Blocks, substitute
from ...target import PlanRewrite
from ..cascade import cascade_sums
from ..config import CpuConfig
from .blocking import BlockedProduct, in_blocks, loop, share_rows
from .costs import ranked_tilings
from .matrices import Matrices
from .rewrites import best_tiling, rewrite_products
from .tilings import MAX_DOT_COLUMNS, Facts, Tiling

QUERIES_IN_A_BLOCK = 48  # a whole number of tiles of 3, 4, 6 or 8 rows
MIN_BLOCKS_TO_SHARE = 4  # for each thread, so that one more or less leaves none idle for long


def optimise_attention(plan: KernelPlan, config: CpuConfig) -> list[PlanRewrite]:
    query = _loop_over_queries(plan)
    if query is None or known_le(query.size, MAX_DOT_COLUMNS // 2):
        return _few_queries(plan, query, config)
    return _many_queries(plan, query, config)


def _few_queries(plan: KernelPlan, query: LoopVar | None, config: CpuConfig) -> list[PlanRewrite]:
    """All the queries are one block, so each product is free to swap its operands."""
    batch = [var for var in plan.outer if var != query]
    row = query if query is not None else loop_var("row", ONE)
    steps, passed_on = _with_a_row_each(plan, ZERO if query is None else query, row.size)
    one_thread = replace(config, threads=1)
    products = []
    for number, step in enumerate((steps[0], steps[-1])):
        matrices, tiling = best_tiling(_product_in(step, query), 1, one_thread)
        products.append(in_blocks(plan, matrices, tiling, suffix=f"_{number}"))
    passes, locals_ = _cascaded(plan, steps[1:-1], passed_on, config)

    def as_plan(made: Sequence[BlockedProduct]) -> KernelPlan:
        alone = [product.plan(plan, ()) for product in made]
        first, second = [Loop.over(part.outer, part.steps) for part in alone]
        return _kernel(plan, batch, first + loop(row, row.size, passes) + second, locals_, made)

    return rewrite_products(products, as_plan, config)


def _many_queries(plan: KernelPlan, query: LoopVar, config: CpuConfig) -> list[PlanRewrite]:
    batch = [var for var in plan.outer if var != query]
    # Each share of a head's queries packs all its keys again, so heads are shared out first.
    heads = max(hint(iterations(batch)), 1)
    is_even = heads % config.threads == 0 or heads >= MIN_BLOCKS_TO_SHARE * config.threads
    shares = 1 if is_even else config.threads // math.gcd(heads, config.threads)
    block_rows = min(QUERIES_IN_A_BLOCK, config.block_rows)

    row = loop_var("row", query.size)
    rows = Blocks.of(plan, row, block_rows)

    # The products will put `rows.position` for the query, so this leaves its place in the block.
    steps, passed_on = _with_a_row_each(plan, query - rows.start, rows.within.size)
    products = []
    for number, step in enumerate((steps[0], steps[-1])):
        matrices = Matrices.of(_product_in(step, query))
        tiling = replace(_tiling_of_a_block(matrices, block_rows, config), row_shares=shares)
        products.append(in_blocks(plan, matrices, tiling, suffix=f"_{number}"))
    passes, locals_ = _cascaded(plan, steps[1:-1], passed_on, config)
    passes = loop(rows.within, rows.length, substitute(passes, {query: rows.position}))

    def as_plan(made: Sequence[BlockedProduct]) -> KernelPlan:
        first, second = [Loop.over(part.columns.across, part.one_block()) for part in made]
        shared, blocks = share_rows(rows, made[0].tiling, first + passes + second)
        packing = made[0].pack_once + made[1].pack_once
        return _kernel(plan, [*batch, *shared], packing + blocks, locals_, made)

    return rewrite_products(products, as_plan, config)


def _tiling_of_a_block(matrices: Matrices, block_rows: int, config: CpuConfig) -> Tiling:
    """The best tiling for one block of queries that leaves no tile across two blocks."""
    facts = replace(Facts.of(matrices, False, 1, config), rows=block_rows)
    options = ranked_tilings((facts,), replace(config, threads=1))
    best = next(tiling for tiling in options if block_rows % tiling.tile_rows == 0)
    return replace(best, block_rows=block_rows, packs_once=True, packs_all_columns=True)


def _loop_over_queries(plan: KernelPlan) -> LoopVar | None:
    """The longest outer loop along which the keys and the values stay the same."""
    moving: set[LoopVar] = set()
    for step in (plan.steps[0], plan.steps[-1]):
        moving |= loops_used(_product_in(step, None).right)
    loops = [var for var in plan.outer if var not in moving]
    return max(loops, key=lambda var: hint(var.size), default=None)


def _product_in(step: Step, query: LoopVar | None) -> Contraction:
    """Take apart the first or the last step, which is a loop over the columns of a contraction."""
    assert isinstance(step, Loop)
    found = contraction_in((), step.steps)
    left, right = found.left, found.right
    if step.var in loops_used(left):
        left, right = right, left
    return replace(found, row=query, column=step.var, left=left, right=right)


def _with_a_row_each(
    plan: KernelPlan, row: Expr, rows: Expr
) -> tuple[tuple[Step, ...], list[Buffer]]:
    """Give `rows` rows to each local that several parts use. Return the steps and those locals.

    The locals of the middle part follow them in that list.
    """
    parts = plan.steps[:1], plan.steps[1:-1], plan.steps[-1:]
    used = [_buffers_in(part) for part in parts]
    taller = {}
    for local in plan.locals:
        if sum(local in buffers for buffers in used) > 1:
            taller[local] = replace(local, layout=Layout.dense([rows, *local.layout.size]))

    def in_its_row(body: LoopBody) -> list[Step]:
        return [move_locals(body, taller, lambda local, at: row * local.layout.numel + at, {})]

    of_the_middle = [local for local in plan.locals if local in used[1] and local not in taller]
    return map_bodies(plan.steps, in_its_row), [*taller.values(), *of_the_middle]


def _buffers_in(steps: Sequence[Step]) -> set[Buffer]:
    buffers: set[Buffer] = set()
    for body in bodies(steps):
        buffers.update(load.buffer for load in body.loads)
        buffers.update(store.buffer for store in body.stores)
    return buffers


def _cascaded(
    plan: KernelPlan, passes: tuple[Step, ...], locals_: list[Buffer], config: CpuConfig
) -> tuple[tuple[Step, ...], tuple[Buffer, ...]]:
    """Keep the sums along a long row accurate, as they would be in a kernel of their own."""
    alone = replace(plan, steps=passes, locals=tuple(locals_))
    cascaded = cascade_sums(alone, config, in_lanes=False).plan
    return cascaded.steps, cascaded.locals


def _kernel(
    like: KernelPlan,
    outer: Sequence[LoopVar],
    steps: tuple[Step, ...],
    locals_: tuple[Buffer, ...],
    products: Sequence[BlockedProduct],
) -> KernelPlan:
    for product in products:
        locals_ += product.locals
    return replace(like, outer=tuple(outer), steps=steps, locals=locals_, kind="loops")
