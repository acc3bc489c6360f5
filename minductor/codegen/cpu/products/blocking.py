"""This rewrite does a product in blocks that are small enough to stay in the cache.

The plain loops read all of `b` for each row of `a`, and a large `b` has left the cache by the time
that the next row wants it. So the result is made a *block* at a time, and the terms of a block are
added a run at a time. The part of `b` that one run needs is then used by all the block's rows:

    for row in range(512):                  for column_block in range(6):
        for column in range(768):               for row_block in range(2):
            acc = 0                                 sums[:, :] = 0
            for k in range(1024):       ->          for k_block in range(4):
                acc += a[row, k] * (                    for row, k and column in this block:
                    b[k, column])                           sums[row, column] += a[...] * b[...]
            out[row, column] = relu(acc)            for row and column in this block:
                                                        out[...] = relu(sums[row, column])

The epilogue, here `relu`, finds the sums still in the cache. The last block each way may be short.
Inductor calls this cache blocking, in `codegen/cpp_gemm_template.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from sympy import Expr, Integer

from ....ir import ops
from ....ir.layout import Buffer, Layout
from ....ir.simplify import exact_quotient, simplify
from ....ir.symbols import ZERO, LoopVar, Min, ceil_div, hint, loop_var
from ....ir.values import LoopBody, ReductionType, Store, Value
from ....scheduler.plan import KernelPlan, Loop, Step, map_bodies
from ...rewriting import Blocks, substitute
from .matrices import Matrices
from .tilings import Tiling, round_up

MAX_FLOAT32_TERMS = 8192  # with more, the runs are so many that they are added up in float64


@dataclass(frozen=True)
class BlockedProduct:
    """The loops above, in parts. Each later rewrite replaces a part, and `plan` joins them up."""

    matrices: Matrices
    tiling: Tiling
    rows: Blocks
    columns: Blocks
    depth: Blocks
    suffix: str  # ends the name of each local, since attention has two products in one kernel
    sums: Buffer
    # Each gives an element of an operand, from its place in the current block.
    left: Callable[[Expr, Expr], Value]  # from a row, and k
    right: Callable[[Expr, Expr, Expr], Value]  # from k, a tile of columns, and a column in that

    pack_once: tuple[Step, ...] = ()  # runs before the loop over blocks of rows
    pack: tuple[Step, ...] = ()  # runs before `multiply`
    multiply: tuple[Step, ...] = ()  # adds one run of terms to the sums
    finish: tuple[Step, ...] = ()  # runs the epilogue on the sums
    is_cleared: bool = True  # whether the sums must be set to 0 before the first run
    locals: tuple[Buffer, ...] = ()
    lanes: frozenset[LoopVar] = frozenset()  # the loops that are meant to become vectors

    @property
    def has_whole_tiles(self) -> bool:
        """Whether the columns are sure to end where a tile does."""
        tile_columns = Integer(self.tiling.tile_columns)
        return exact_quotient(self.matrices.column.size, tile_columns) is not None

    def new_local(self, name: str, *size: Expr | int) -> Buffer:
        layout = Layout.dense([simplify(Integer(1) * length) for length in size])
        return replace(self.matrices.accumulator, name=name + self.suffix, layout=layout)

    def store_sum(self, row: Expr, column: Expr, value: Value, mode: ReductionType | None) -> Store:
        place = self.sums.layout.position([row, column])
        return Store(self.sums, place, ops.to_dtype(value, self.sums.dtype), mode)

    def one_block(self) -> tuple[Step, ...]:
        """The steps that make one block of the result."""
        clear: tuple[Step, ...] = ()
        if self.is_cleared:
            place = loop_var("place", self.sums.layout.numel)
            zero = Store(self.sums, place, ops.constant(0, self.sums.dtype))
            clear = Loop.over([place], (LoopBody((zero,)),))
        runs = Loop.over(self.depth.across, self.pack + self.multiply)
        return self.tagged(clear + runs + self.finish)

    def tagged(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        """Mark the stores that rewrites have added as the product's work, for the explorer."""

        def tag(old: LoopBody) -> list[Step]:
            stores = [replace(store, node=store.node or self.matrices.node) for store in old.stores]
            return [replace(old, stores=tuple(stores))]

        return map_bodies(steps, tag)

    def plan(self, like: KernelPlan, batch: Sequence[LoopVar]) -> KernelPlan:
        shared, steps = share_rows(self.rows, self.tiling, self.one_block())
        outer = (*batch, *shared, *self.columns.across)
        return KernelPlan(
            like.name, outer, self.pack_once + steps, self.locals, like.origins, walks_columns=False
        )


def share_rows(
    rows: Blocks, tiling: Tiling, one_block: tuple[Step, ...]
) -> tuple[tuple[LoopVar, ...], tuple[Step, ...]]:
    """Return the outer loops by which threads share the blocks of rows, and the steps in those."""
    if not rows.across or not tiling.packs_once:
        return rows.across, one_block
    if tiling.row_shares == 1:
        return (), Loop.over(rows.across, one_block)
    (block,) = rows.across
    share = loop_var("share", Integer(tiling.row_shares))
    blocks_in_share = ceil_div(block.size, tiling.row_shares)
    start = simplify(share * blocks_in_share)
    stop = simplify(Min(start + blocks_in_share, block.size))
    return (share,), (Loop(block, start, stop, one_block),)


def in_blocks(
    plan: KernelPlan, matrices: Matrices, tiling: Tiling, suffix: str = ""
) -> BlockedProduct:
    rows = Blocks.of(plan, matrices.row, tiling.block_rows)
    columns = Blocks.of(plan, matrices.column, tiling.block_columns)
    depth = Blocks.of(plan, matrices.k, tiling.block_depth)

    def left(row: Expr, k: Expr) -> Value:
        place = {matrices.row: rows.start + row, matrices.k: depth.start + k}
        return ops.substitute(matrices.left, place)

    def right(k: Expr, tile: Expr, column: Expr) -> Value:
        column = columns.start + tiling.tile_columns * tile + column
        return ops.substitute(
            matrices.right, {matrices.k: depth.start + k, matrices.column: column}
        )

    # The sums have room for whole tiles, and if they will be transposed, for whole squares.
    height = tiling.block_rows
    if tiling.transposes_sums:
        height = round_up(height, tiling.lanes)
    is_by_columns = tiling.along_depth and not matrices.stores_along_rows
    size = [Integer(height), Integer(tiling.block_columns)]
    layout = Layout.dense(size, order=[1, 0] if is_by_columns else [0, 1])
    sums = replace(matrices.accumulator, name=f"sums{suffix}", layout=layout)
    if hint(matrices.k.size) > MAX_FLOAT32_TERMS:
        sums = replace(sums, dtype=torch.float64)
    product = BlockedProduct(matrices, tiling, rows, columns, depth, suffix, sums, left, right)
    finish = run_epilogue(product, sums)
    return replace(product, multiply=plain_multiply(product), finish=finish, locals=(sums,))


def plain_multiply(product: BlockedProduct) -> tuple[Step, ...]:
    """The loops that add one run of terms to the sums, an element at a time."""
    row, k = product.rows.within, product.depth.within
    tile, count = tiles_of(product.columns, product.tiling.tile_columns)
    column = loop_var("column", Integer(product.tiling.tile_columns))
    first_column = column.size * tile
    term = product.left(row, k) * product.right(k, tile, column)
    add = product.store_sum(row, first_column + column, term, "sum")
    steps = loop(column, Min(column.size, product.columns.length - first_column), [body(add)])
    steps = loop(k, product.depth.length, steps)
    return loop(row, product.rows.length, loop(tile, count, steps))


def run_epilogue(product: BlockedProduct, sums: Buffer) -> tuple[Step, ...]:
    """The loops that run the epilogue on each of `sums`, in the order of the result's memory."""
    matrices, rows, columns = product.matrices, product.rows, product.columns
    place = sums.layout.position([rows.within, columns.within])

    def load_sum(value: Value) -> Value:
        is_sum = value.op == "load" and value.buffer is matrices.accumulator
        return ops.to_dtype(ops.load(sums, place), value.dtype) if is_sum else value

    mapping = {matrices.row: rows.position, matrices.column: columns.position}
    epilogue = ops.rewrite(matrices.epilogue, mapping, load_sum)
    slow, fast = (rows, columns) if matrices.stores_along_rows else (columns, rows)
    return loop(slow.within, slow.length, loop(fast.within, fast.length, [epilogue]))


def tiles_of(blocks: Blocks, side: int) -> tuple[LoopVar, Expr]:
    """A loop over the tiles of a block, and how many of them the current block has."""
    tile = loop_var(f"{blocks.within.name}_tile", simplify(ceil_div(blocks.within.size, side)))
    return tile, ceil_div(blocks.length, side)


def loop(var: LoopVar, stop: Expr, steps: Sequence[Step]) -> tuple[Step, ...]:
    """`for var in range(stop)`, or the steps alone if that is sure to run just once."""
    stop = simplify(stop)
    if stop == 1:
        return substitute(steps, {var: ZERO})
    return (Loop(var, ZERO, stop, tuple(steps)),)


def body(*stores: Store) -> LoopBody:
    return LoopBody(tuple(replace(store, index=simplify(store.index)) for store in stores))
