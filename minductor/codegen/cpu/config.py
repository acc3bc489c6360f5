"""This module gathers the switches and sizes that steer the CPU target's rewrites.

A user has one option for all the sizes, `block_size`. It is taken apart here, so that each field
means one thing, and the rewrites never see the options. Inductor's settings of this kind are the
class `cpp` in `config.py`.
"""

from dataclasses import dataclass

from ...options import Options
from ..transposes import TransposeLimits
from .processor import AVX2, Processor, host_processor

CACHE_LINE_BYTES = 64  # memory is fetched in lines of this size
SHORTEST_SUM_BLOCK = 2  # a block of one term would add nothing up
LARGEST_TILE_SIDE = 64  # a square of float32 is then 16 KiB, and stays in the first-level cache
SQUARE_SIDE = 8  # of the parts of such a square that are transposed in registers
LARGEST_STAGED_BLOCK = 64  # few enough that the next lookups can start during the arithmetic
LARGEST_SCAN_BLOCK = 64  # few enough that the processor can start on the next block meanwhile


@dataclass(frozen=True, kw_only=True)
class CpuConfig:
    threads: int  # how many there are to keep busy
    processor: Processor

    loop_merging: bool
    tiling: bool
    unrolling: bool
    loop_peeling: bool

    vector_sum_block: int  # the most terms in a block of a sum that is added up in vectors
    scalar_sum_block: int  # the same, for a sum that is added up one term at a time
    max_lanes: int  # the most rows or columns that run side by side
    transposes: TransposeLimits
    tile_side: int  # of the squares in which a transpose is done
    staged_block: int  # the most elements that are looked up ahead of their arithmetic
    scan_block: int  # the most terms of a scan that are computed ahead of it
    thread_block: int  # the most iterations in a thread's step, where a loop is cut to make steps

    # For matrix products. With one of these switches off, the rewrites after it are left out too.
    packing: bool = True
    register_tiling: bool = True
    prefetching: bool = True
    vectorization: bool
    block_rows: int  # about the most rows of results in a block, and the next two likewise
    block_columns: int
    block_depth: int  # terms

    @staticmethod
    def of(options: Options, threads: int) -> "CpuConfig":
        block_size, processor = options.block_size, host_processor()
        # With fewer partial sums a block is shorter, so that each sum gets no more terms.
        fewer_sums = AVX2.partial_sums // processor.partial_sums
        return CpuConfig(
            threads=threads,
            loop_merging=options.loop_merging,
            tiling=options.tiling,
            unrolling=options.unrolling,
            loop_peeling=options.loop_peeling,
            vector_sum_block=max(block_size // fewer_sums, 1),
            scalar_sum_block=max(block_size // AVX2.partial_sums, SHORTEST_SUM_BLOCK),
            max_lanes=block_size,
            transposes=TransposeLimits.of(block_size),
            tile_side=min(LARGEST_TILE_SIDE, block_size),
            staged_block=min(LARGEST_STAGED_BLOCK, block_size),
            scan_block=min(LARGEST_SCAN_BLOCK, block_size),
            thread_block=block_size,
            processor=processor,
            vectorization=options.vectorization,
            block_rows=max(block_size // 16, 1),
            block_columns=max(block_size // 32, 1),
            block_depth=max(block_size // 16, 1),
        )
