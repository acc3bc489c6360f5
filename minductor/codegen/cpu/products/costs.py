"""This module ranks the tilings of a product, by a rough count of the processor's cycles.

A *cycle* is one tick of the processor's clock. In each, it can start two multiply-adds on vectors
and two loads. So this is how a round of a tile's loop is counted, with 8 lanes:

    tile      multiply-adds   loads      cycles   multiply-adds in a cycle
    6 x 16    6 * 2 = 12      6 + 2      8        1.5
    2 x 16    2 * 2 = 4       2 + 2      5        0.8

The first is limited by the number of instructions, and the second by reading the cache. Packing
and transposing are then added. The counts only have to put the tilings in a good order, and
`mode="max-autotune"` times the best few.

Inductor has fixed rules instead, in `codegen/cpp_micro_gemm.py`.
"""

import functools
import math

from ..config import CpuConfig
from .tilings import Facts, Tiling, round_up, tilings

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
SHARED_ROWS = 0.5  # extra, if threads write parts of the same rows, and so of the same pages


@functools.lru_cache(maxsize=1024)
def ranked_tilings(orders: tuple[Facts, ...], config: CpuConfig) -> list[Tiling]:
    """List the ways to tile a product, in any of these orders of its operands, the best first."""
    costs = {}
    for facts in orders:
        for tiling in tilings(facts, config):
            costs[tiling] = _cycles(facts, tiling, config.threads)
    return sorted(costs, key=costs.__getitem__)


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
    elif facts.batch * tiling.row_shares < threads:
        cycles += rows * columns * SHARED_ROWS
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
