"""This module chooses the sizes of a product's blocks and tiles, by estimating their costs.

A *block* is the part of the result that is kept in the cache while its sums are made. A *tile* is
the smaller part that is kept in registers. The best of each depends on the product:

    512 x 768 times 768 x 768     tiles of 6 rows by 4 vectors fill the registers
     24 x 768 times 768 x 768     swap the operands, so that the small one is what gets packed
      1 x 768 times 768 x 768     one row cannot fill a tile, so run the vectors along the depth

There is no rule for each such case. `tilings` lists all the ways, and sorts them by a rough count
of the processor's cycles. Inductor's rules for these sizes are in `codegen/cpp_gemm_template.py`.
"""

import functools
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
MAX_STRETCH = 4  # how many times wider, and shallower, the block of a product with few rows may be
STRETCH_IN_PLACE = 16  # the same, if `right` is not packed
LEAST_SYMBOLIC_BLOCK = 32  # with fewer rows or columns, a product would wait for memory

# Rough costs, in cycles.
PER_CYCLE = 2  # how many multiply-adds a processor starts in one, and how many loads
INSTRUCTIONS_PER_CYCLE = 3
LOOP_INSTRUCTIONS = 4  # to count each round, and move the addresses on
LATENCY = 4  # of a multiply-add, so a sum can take a term only this often
TILE_OVERHEAD = 30  # to start and finish a tile's loop, apart from storing its sums
STORE_SUM = 1.5  # for each vector
SUM_LANES = 6.0  # to add up the lanes of one vector
READ_CACHED = 2.5  # for a vector that comes from the second-level cache
COPY = 0.7  # for each element, and the rest likewise
TRANSPOSE = 0.5
READ_MEMORY = 0.3
SHORT_RUNS = 1.0  # extra, if memory is read or written in runs no longer than a block is high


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


@functools.lru_cache(maxsize=1024)
def tilings(orders: tuple[Facts, ...], config: CpuConfig) -> list[Tiling]:
    """List the ways to tile a product, in any of these orders of its operands, the best first."""
    costs = {}
    for facts in orders:
        for along_depth, rows, columns in _tiles(facts, config.processor.registers):
            for shares in _divisors(config.threads):
                tiling = _with_blocks(facts, config, along_depth, rows, columns, shares)
                costs[tiling] = _cycles(facts, tiling, config.threads)
    return sorted(costs, key=costs.__getitem__)


def _tiles(facts: Facts, registers: int) -> Iterator[tuple[bool, int, int]]:
    """Yield whether it runs along the depth, its rows and its columns, for each tile that fits."""

    def fits(rows: int, vectors: int) -> bool:
        # The sums, one row of the right operand, and one element of the left.
        return rows * vectors + vectors + 1 <= registers

    for rows in range(min(MAX_TILE_ROWS, facts.rows), 0, -1):
        for vectors in TILE_VECTORS:
            if fits(rows, vectors):
                yield False, rows, vectors * facts.lanes
    if facts.left_has_vectors and facts.columns <= MAX_DOT_COLUMNS:
        for rows in range(min(MAX_DOT_SIDE, facts.rows), 0, -1):
            for columns in range(min(MAX_DOT_SIDE, facts.columns), 0, -1):
                if fits(rows, columns):
                    yield True, rows, columns


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def _with_blocks(
    facts: Facts, config: CpuConfig, along_depth: bool, rows: int, columns: int, shares: int
) -> Tiling:
    """Choose blocks for a tile: about equal, within the limits, and enough for every thread."""
    rows_in_share = math.ceil(facts.rows / shares)
    row_blocks = 1
    if rows_in_share > config.block_rows:  # packing is then shared, so lower blocks cost nothing
        row_blocks = math.ceil(LOWER_BLOCKS * rows_in_share / config.block_rows)

    # To pack is a waste if only one tile will read the copy. But a vector must not run off the end.
    has_whole_tiles = facts.exact_columns and facts.columns % columns == 0
    is_read_once = facts.rows <= rows and facts.right_has_vectors and not along_depth
    packs_right = not (is_read_once and has_whole_tiles)

    widest, deepest = config.block_columns, config.block_depth
    if along_depth:  # each lane adds up only a part of the terms
        deepest *= facts.lanes
    elif row_blocks == 1 and not facts.right_runs_along_depth:
        # The time goes on reading `right`, and memory delivers long rows of it fastest.
        stretch = (
            min(config.block_rows // rows_in_share, MAX_STRETCH)
            if packs_right
            else STRETCH_IN_PLACE
        )
        widest, deepest = widest * stretch, max(deepest // stretch, 1)
    threads_for_columns = math.ceil(config.threads / (shares * facts.batch))
    column_blocks = round_up(math.ceil(facts.columns / widest), threads_for_columns)

    height = math.ceil(rows_in_share / row_blocks)
    width = math.ceil(facts.columns / column_blocks)
    depth = math.ceil(facts.depth / math.ceil(facts.depth / deepest))
    # A symbolic size that was small when traced may be large in a later call.
    if not facts.exact_rows and shares == 1:
        height = max(height, min(LEAST_SYMBOLIC_BLOCK, config.block_rows))
    if not facts.exact_columns and column_blocks == 1:
        width = max(width, min(LEAST_SYMBOLIC_BLOCK, config.block_columns))
    if not facts.exact_depth:
        depth = max(depth, min(deepest, config.block_depth))
    return Tiling(
        is_transposed=facts.is_transposed,
        along_depth=along_depth,
        lanes=facts.lanes,
        tile_rows=rows,
        tile_columns=columns,
        block_rows=round_up(height, rows),
        block_columns=round_up(width, columns),
        block_depth=round_up(depth, facts.lanes),
        row_shares=shares,
        transposes_sums=not (along_depth or facts.stores_along_rows),
        packs_once=row_blocks > 1,
        packs_right=packs_right,
    )


def _cycles(facts: Facts, tiling: Tiling, threads: int) -> float:
    """Estimate how long the busiest thread takes."""
    rows = round_up(math.ceil(facts.rows / tiling.row_shares), tiling.tile_rows)
    column_blocks = math.ceil(facts.columns / tiling.block_columns)
    steps = math.ceil(facts.batch * tiling.row_shares * column_blocks / threads)
    # The last block of columns may be short. It helps only if the same thread has the others.
    columns = tiling.block_columns
    if steps >= column_blocks:
        columns = round_up(facts.columns, tiling.tile_columns) // column_blocks

    tiles = rows * columns / (tiling.tile_rows * tiling.tile_columns)
    cycles = tiles * _cycles_for_a_tile(facts, tiling)

    left_cost, right_cost = READ_MEMORY, READ_MEMORY
    if tiling.packs_right:
        right_cost += COPY
    if not (tiling.along_depth or facts.left_is_plain):
        left_cost += COPY if facts.left_runs_along_depth else COPY + SHORT_RUNS
    if facts.right_runs_along_depth != tiling.along_depth:
        right_cost += TRANSPOSE
    cycles += facts.depth * (rows * left_cost + columns * right_cost)
    if tiling.transposes_sums:
        cycles += rows * columns * (TRANSPOSE + SHORT_RUNS)
    return steps * cycles


def _cycles_for_a_tile(facts: Facts, tiling: Tiling) -> float:
    """Each round of a tile's loop takes as long as the busiest part of the processor."""
    if tiling.along_depth:
        vectors, rounds, finish = tiling.tile_columns, facts.depth / facts.lanes, SUM_LANES
    else:
        vectors, rounds, finish = tiling.tile_columns // facts.lanes, facts.depth, STORE_SUM
    sums, loads = tiling.tile_rows * vectors, tiling.tile_rows + vectors
    one_round = max(
        sums / PER_CYCLE,
        loads / PER_CYCLE,
        (sums + loads + LOOP_INSTRUCTIONS) / INSTRUCTIONS_PER_CYCLE,
        0 if tiling.along_depth else vectors * READ_CACHED,
        LATENCY,
    )
    depth_blocks = math.ceil(facts.depth / tiling.block_depth)
    return rounds * one_round + depth_blocks * (TILE_OVERHEAD + sums * finish)


def round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
