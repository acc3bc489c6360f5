"""This module asks for memory ahead of time, while the processor is busy multiplying.

A model's weights are too large to stay in the cache, and to fetch one line of them takes as long as
a hundred multiplications. A *prefetch* starts that fetch, and does not wait for it. So each tile
prefetches a little of what the next block will read:

    for k in range(256):
        prefetch(a[..., k + 256])
        tile0[:] += a[0, k] * packed[k, :]

A prefetch is only a hint. It changes no result, and its address may be anywhere, even past the end
of the tensor. Inductor's micro-kernels do the same, in `codegen/cpp_micro_gemm.py`.
"""

import math

from sympy import Expr, Integer

from ....ir import ops
from ....ir.simplify import simplify
from ....ir.symbols import ONE, ZERO, FloorDiv, LoopVar, ModularIndexing, hint, loop_var
from ....ir.values import Value
from ....scheduler.plan import Step
from ..config import CACHE_LINE_BYTES
from ..vectors import Prefetch
from .blocking import BlockedProduct, loop
from .matrices import bytes_read, main_load, runs_along
from .tilings import MAX_TILE_ROWS

MIN_BYTES = 1 << 17  # a smaller operand is likely to be in the cache already
MIN_RESULT_BYTES = 1 << 20  # and a smaller result, to reuse memory that is
MAX_USES = 128  # of each element. With more, the wait is short beside the work, and hints cost more


def prefetch_before_tile(
    product: BlockedProduct, row_tile: Expr, column_tile: Expr
) -> tuple[Step, ...]:
    """The prefetches for memory that lies across the depth, and so suits no round of the loop."""
    matrices, tiling = product.matrices, product.tiling
    column = product.columns.start + tiling.tile_columns * column_tile
    steps: tuple[Step, ...] = ()

    # A store waits for its line of memory too. With few terms in each sum, that wait shows.
    if matrices.stores_along_rows and hint(matrices.k.size) <= MAX_USES:
        row = product.rows.start + tiling.tile_rows * row_tile
        for store in matrices.epilogue.stores:
            result = ops.load(store.buffer, store.index)
            if bytes_read(result) >= MIN_RESULT_BYTES:
                count = tiling.tile_rows
                steps += _prefetch_rows(product, result, matrices.row, row, count, column)

    # The tiles that lie one above another share out the rows of the right operand's next block.
    right = main_load(matrices.right)
    is_by_rows = runs_along(matrices.right, matrices.column, matrices.k)
    if right is not None and is_by_rows and tiling.packs_right and not tiling.packs_once:
        next_k, moves_on = _next_block(product)
        share = math.ceil(tiling.block_depth / (tiling.block_rows // tiling.tile_rows))
        column += tiling.block_columns * moves_on
        first_k = next_k + share * row_tile
        steps += _prefetch_rows(product, right, matrices.k, first_k, share, column)
    return steps


def _prefetch_rows(
    product: BlockedProduct, load: Value, down: LoopVar, first: Expr, count: int, column: Expr
) -> tuple[Step, ...]:
    """Prefetch a tile's width from `column` on, for `count` values of `down` from `first` on."""
    per_line = CACHE_LINE_BYTES // load.dtype.itemsize
    row = loop_var("ahead", Integer(count))
    hints: tuple[Step, ...] = ()
    for offset in range(0, product.tiling.tile_columns, per_line):
        hints += _prefetch(load, {down: first + row, product.matrices.column: column + offset})
    return loop(row, row.size, hints) if hints else ()


def prefetch_in_each_round(
    product: BlockedProduct, row_tile: Expr, column_tile: Expr, k: LoopVar
) -> tuple[Step, ...]:
    """One prefetch, which covers the larger operand's next block if that lies along the depth."""
    matrices, tiling = product.matrices, product.tiling
    left, right = main_load(matrices.left), main_load(matrices.right)
    next_k, moves_on = _next_block(product)

    if bytes_read(right) >= bytes_read(left):
        is_by_columns = runs_along(matrices.right, matrices.k, matrices.column)
        if right is None or not is_by_columns or hint(matrices.row.size) > MAX_USES:
            return ()
        # A cache line lasts for many rounds. So rounds, and tiles of rows, take turns at columns.
        per_line = CACHE_LINE_BYTES // right.dtype.itemsize
        turn = per_line * row_tile + ModularIndexing(k, 1, per_line)
        column = product.columns.start + tiling.block_columns * moves_on
        column += tiling.tile_columns * column_tile + ModularIndexing(turn, 1, tiling.tile_columns)
        return _prefetch(right, {matrices.k: next_k + k, matrices.column: column})

    is_by_rows = runs_along(matrices.left, matrices.k, matrices.row)
    if left is None or not is_by_rows or hint(matrices.column.size) > MAX_USES:
        return ()
    row = product.rows.start + tiling.block_rows * moves_on + tiling.tile_rows * row_tile
    row += ModularIndexing(k, 1, MAX_TILE_ROWS)  # rounds take turns at the tile's rows
    return _prefetch(left, {matrices.k: next_k + k, matrices.row: row})


def _next_block(product: BlockedProduct) -> tuple[Expr, Expr]:
    """Return the depth at which the next block begins, and 1 if it is of new rows or columns.

    That is the next run of the depth. After the last run, it is the first run of new results.
    """
    if not product.depth.across:
        return ZERO, ONE
    (run,) = product.depth.across
    next_k = product.tiling.block_depth * ModularIndexing(run + 1, 1, run.size)
    return next_k, FloorDiv(run + 1, run.size)


def prefetch_next_tile(product: BlockedProduct, row_tile: Expr, k: Expr) -> tuple[Step, ...]:
    """For a tile that runs along the depth: a prefetch for each row of the next tile."""
    matrices, rows = product.matrices, product.tiling.tile_rows
    left = main_load(matrices.left)
    if left is None:  # it is a constant
        return ()
    steps: tuple[Step, ...] = ()
    for number in range(rows):
        row = product.rows.start + rows * (row_tile + 1) + number
        steps += _prefetch(left, {matrices.row: row, matrices.k: product.depth.start + k})
    return steps


def _prefetch(load: Value, place: dict[Expr, Expr]) -> tuple[Step, ...]:
    if bytes_read(load) < MIN_BYTES:
        return ()
    return (Prefetch((), load.buffer, simplify(load.index.xreplace(place))),)
