"""This module lists the ways in which a product can be cut into blocks and tiles.

A *block* is the part of the result that is kept in the cache while its sums are made. A *tile* is
the smaller part that is kept in registers. The best of each depends on the product:

    512 x 768 times 768 x 768     tiles of 6 rows by 2 vectors fill 12 of 16 registers
     24 x 768 times 768 x 768     swap the operands, so that the small one is what gets packed
      1 x 768 times 768 x 768     one row cannot fill a tile, so run the vectors along the depth

There is no rule for each such case. `tilings` lists every tile that fits, with blocks to suit it,
and `costs.py` ranks them. Inductor's rules for these sizes are in `codegen/cpp_gemm_template.py`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ....ir.symbols import hint
from ....records import Tile
from ..config import CpuConfig
from .matrices import Matrices, bytes_read, loads_as_vectors, main_load, runs_along

MAX_TILE_ROWS = 8  # each needs an address in a register, and a place of its own in the cache
TILE_VECTORS = (4, 2, 1)  # in a row. LLVM is good only at vectors whose length is a power of two
MAX_DOT_SIDE = 4  # of a tile whose vectors run along the depth
MAX_DOT_COLUMNS = 16  # more would fill vectors by themselves
LOWER_BLOCKS = 2.5  # where there are several blocks of rows, they are this many times lower
MAX_STRETCH = 4  # how many times wider, and shallower, a block may be made
STRETCH_IN_PLACE = 16  # the same, if `right` is not packed
MAX_LEFT_OVER = 1 / 16  # of its columns
MAX_PACKED_VECTORS = 1 << 16  # to keep for many blocks of rows: 2 MiB, if each has 32 bytes
LEAST_SYMBOLIC_BLOCK = 32  # with fewer rows or columns, a product would wait for memory


@dataclass(frozen=True)
class Tiling:
    is_transposed: bool  # whether the operands swap places
    along_depth: bool  # whether vectors run along the depth, and not along a row
    lanes: int
    tile_rows: int
    tile_columns: int
    block_rows: int
    block_columns: int
    block_depth: int
    row_shares: int  # threads share the blocks of columns, and this many runs of blocks of rows
    transposes_sums: bool  # whether vectors run along a row, but the epilogue down a column
    packs_once: bool  # whether such a run has several blocks, which one packing can serve
    packs_right: bool  # or else the right operand is read where it is, like the left
    packs_all_columns: bool = False  # whether that packing is of every block of columns, too

    @property
    def tile(self) -> Tile:
        return Tile(self.is_transposed, self.along_depth, self.tile_rows, self.tile_columns)


@dataclass(frozen=True)
class Facts:
    """All that the choice depends on, for one order of the operands."""

    is_transposed: bool
    batch: int
    rows: int
    columns: int
    depth: int
    lanes: int
    left_is_plain: bool  # whether it can be read where it is, an element at a time
    left_has_vectors: bool  # whether it can be read where it is, in vectors along the depth
    left_runs_along_depth: bool
    right_runs_along_depth: bool
    right_has_vectors: bool  # whether it can be read where it is, in vectors along a row
    exact_rows: bool  # whether `rows` is the same in every call, and the next two likewise
    exact_columns: bool
    exact_depth: bool
    stores_along_rows: bool

    @staticmethod
    def of(matrices: Matrices, is_transposed: bool, batch: int, config: CpuConfig) -> "Facts":
        left, k = matrices.left, matrices.k
        return Facts(
            is_transposed=is_transposed,
            batch=max(batch, 1),
            rows=max(hint(matrices.row.size), 1),
            columns=max(hint(matrices.column.size), 1),
            depth=max(hint(k.size), 1),
            lanes=config.processor.lanes(left.dtype),
            left_is_plain=is_plain(matrices, config),
            left_has_vectors=loads_as_vectors(left, k),
            left_runs_along_depth=runs_along(left, k, matrices.row),
            right_runs_along_depth=runs_along(matrices.right, k, matrices.column),
            right_has_vectors=loads_as_vectors(matrices.right, matrices.column),
            exact_rows=matrices.row.size.is_Integer,
            exact_columns=matrices.column.size.is_Integer,
            exact_depth=k.size.is_Integer,
            stores_along_rows=matrices.stores_along_rows,
        )


def is_plain(matrices: Matrices, config: CpuConfig) -> bool:
    """Whether the left operand is a bare load, and the elements of a row are close together."""
    left = matrices.left
    if left.op != "load" or left.args:
        return False
    is_small = bytes_read(main_load(left)) <= config.transposes.small_bytes
    return is_small or runs_along(left, matrices.k, matrices.row)


def tilings(facts: Facts, config: CpuConfig) -> Iterator[Tiling]:
    """Yield a tiling for each tile, and for each way in which threads can share the rows."""
    for tile in _tiles(facts, config.processor.registers):
        for shares in range(1, config.threads + 1):
            if config.threads % shares == 0:
                yield _with_blocks(facts, config, tile, shares)


def _tiles(facts: Facts, registers: int) -> Iterator[Tile]:
    """Yield each tile that fits in the registers."""

    def fits(rows: int, vectors: int) -> bool:
        # The sums, one row of the right operand, and one element of the left.
        return rows * vectors + vectors + 1 <= registers

    for rows in range(min(MAX_TILE_ROWS, facts.rows), 0, -1):
        for vectors in TILE_VECTORS:
            if fits(rows, vectors):
                yield Tile(facts.is_transposed, False, rows, vectors * facts.lanes)
    if facts.left_has_vectors and facts.columns <= MAX_DOT_COLUMNS:
        for rows in range(min(MAX_DOT_SIDE, facts.rows), 0, -1):
            for columns in range(min(MAX_DOT_SIDE, facts.columns), 0, -1):
                if fits(rows, columns):
                    yield Tile(facts.is_transposed, True, rows, columns)


def _with_blocks(facts: Facts, config: CpuConfig, tile: Tile, shares: int) -> Tiling:
    """Choose blocks for a tile: about equal, within the limits, and enough for every thread."""
    rows_in_share = math.ceil(facts.rows / shares)

    packs_right = _packs_right(facts, tile)

    widest, deepest = config.block_columns, config.block_depth
    if tile.along_depth:  # each lane adds up only a part of the terms
        deepest *= facts.lanes
    else:
        stretch = _stretch(facts, config, rows_in_share, packs_right)
        widest, deepest = widest * stretch, max(deepest // stretch, 1)
    threads_for_columns = math.ceil(config.threads / (shares * facts.batch))
    column_blocks = round_up(math.ceil(facts.columns / widest), threads_for_columns)
    width = math.ceil(facts.columns / column_blocks)
    depth = _equal_parts(facts.depth, deepest)

    # One packed copy can serve all the blocks of rows, and then lower blocks cost nothing.
    fits_packed = facts.depth * width <= MAX_PACKED_VECTORS * facts.lanes
    packs_once = rows_in_share > config.block_rows and fits_packed
    highest = config.block_rows / LOWER_BLOCKS if packs_once else config.block_rows
    height = _equal_parts(rows_in_share, highest)

    # A symbolic size that was small when traced may be large in a later call.
    if not facts.exact_rows and shares == 1:
        height = max(height, min(LEAST_SYMBOLIC_BLOCK, config.block_rows))
    if not facts.exact_columns and column_blocks == 1:
        width = max(width, min(LEAST_SYMBOLIC_BLOCK, config.block_columns))
    if not facts.exact_depth:
        depth = max(depth, min(deepest, config.block_depth))
    return Tiling(
        is_transposed=tile.is_transposed,
        along_depth=tile.along_depth,
        lanes=facts.lanes,
        tile_rows=tile.rows,
        tile_columns=tile.columns,
        block_rows=round_up(height, tile.rows),
        block_columns=round_up(width, tile.columns),
        block_depth=round_up(depth, facts.lanes),
        row_shares=shares,
        transposes_sums=not (tile.along_depth or facts.stores_along_rows),
        packs_once=packs_once,
        packs_right=packs_right,
    )


def _packs_right(facts: Facts, tile: Tile) -> bool:
    """To pack is a waste if only one tile will read the copy, and it can read the original."""
    if facts.rows > tile.rows or tile.along_depth or not facts.right_has_vectors:
        return True
    # Without packing, the columns after the last whole tile get slow loops, so they must be few.
    left_over = facts.columns % tile.columns
    return left_over > MAX_LEFT_OVER * facts.columns


def _stretch(facts: Facts, config: CpuConfig, rows: int, packs_right: bool) -> int:
    """How many times wider than usual a block should be, and so how many times shallower."""
    if facts.right_runs_along_depth:
        return 1
    if not packs_right:
        return STRETCH_IN_PLACE
    if not (facts.left_is_plain or facts.left_runs_along_depth):
        # This is a weight's gradient, `x.T @ y`. Each block of columns packs `left` again.
        return MAX_STRETCH
    # With few rows the time goes on reading `right`, and memory delivers long rows of it fastest.
    return min(max(config.block_rows // rows, 1), MAX_STRETCH)


def _equal_parts(total: int, longest: float) -> int:
    """The length of the fewest equal parts that cover `total`. For 300, and at most 256: 150."""
    return math.ceil(total / math.ceil(total / longest))


def round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
