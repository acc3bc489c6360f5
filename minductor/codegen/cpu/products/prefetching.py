"""This module asks for an operand's memory ahead of time, while the processor is busy multiplying.

A model's weights are too large to stay in the cache, and to fetch one line of them takes as long as
a hundred multiplications. A *prefetch* starts that fetch, and does not wait for it. So each round
of a tile's loop prefetches a little of what the next block will read:

    for k in range(256):
        prefetch(a[..., k + 256])
        tile0[:] += a[0, k] * packed[k, :]

A prefetch is only a hint. It changes no result, and its address may be anywhere, even past the end
of the tensor. Inductor's micro-kernels do the same, in `codegen/cpp_micro_gemm.py`.
"""

from sympy import Expr

from ....ir.simplify import simplify
from ....ir.symbols import ONE, FloorDiv, LoopVar, ModularIndexing, hint
from ....ir.values import Value
from ....scheduler.plan import Step
from ..config import CACHE_LINE_BYTES
from ..vectors import Prefetch
from .blocking import BlockedProduct
from .matrices import bytes_read, main_load, runs_along
from .tilings import MAX_TILE_ROWS

MIN_BYTES = 1 << 17  # a smaller operand is likely to be in the cache already
MAX_USES = 128  # of each element. With more, the wait is short beside the work, and hints cost more


def prefetch_next_block(
    product: BlockedProduct, row_tile: Expr, column_tile: Expr, k: LoopVar
) -> tuple[Step, ...]:
    """One prefetch, which over the tiles of a block covers the larger operand's next block."""
    matrices, tiling = product.matrices, product.tiling
    left, right = main_load(matrices.left), main_load(matrices.right)
    # The next block is the next run of the depth. After the last, it is the first of new elements.
    next_k: Expr = k
    moves_on: Expr = ONE
    for run in product.depth.across:
        next_k = tiling.block_depth * ModularIndexing(run + 1, 1, run.size) + k
        moves_on = FloorDiv(run + 1, run.size)

    if bytes_read(right) >= bytes_read(left):
        # The processor follows rows of `right` by itself, but not many short pieces of columns.
        is_by_columns = runs_along(matrices.right, matrices.k, matrices.column)
        if right is None or not is_by_columns or hint(matrices.row.size) > MAX_USES:
            return ()
        # A cache line lasts for many rounds. So rounds, and tiles of rows, take turns at columns.
        per_line = CACHE_LINE_BYTES // right.dtype.itemsize
        turn = per_line * row_tile + ModularIndexing(k, 1, per_line)
        column = product.columns.start + tiling.block_columns * moves_on
        column += tiling.tile_columns * column_tile + ModularIndexing(turn, 1, tiling.tile_columns)
        return _prefetch(right, {matrices.k: next_k, matrices.column: column})

    is_by_rows = runs_along(matrices.left, matrices.k, matrices.row)
    if left is None or not is_by_rows or hint(matrices.column.size) > MAX_USES:
        return ()
    row = product.rows.start + tiling.block_rows * moves_on + tiling.tile_rows * row_tile
    row += ModularIndexing(k, 1, MAX_TILE_ROWS)  # rounds take turns at the tile's rows
    return _prefetch(left, {matrices.k: next_k, matrices.row: row})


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
