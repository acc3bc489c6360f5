"""This module gathers the switches and sizes from which the Triton target chooses its blocks.

A user has one option for all the sizes, `block_size`. It is taken apart here, so that each field
means one thing. Inductor's settings of this kind are the class `triton` in `config.py`.
"""

from dataclasses import dataclass

from ...options import Options
from ..transposes import TransposeLimits

WARP = 32  # the threads that an NVIDIA GPU runs together, as one group
LARGEST_BLOCK = 1024  # with 8 elements for each thread, it is 4 warps and uses few registers
SHORTEST_DOT_SIDE = 16  # `tl.dot` needs a depth of at least this
LONGEST_DOT_SIDE, LONGEST_DOT_DEPTH = 64, 32  # modest sizes, which have not been tuned on a GPU


@dataclass(frozen=True, kw_only=True)
class GpuConfig:
    """Triton needs each side of a block to be a power of two, and so these sizes must be."""

    block_elements: int  # the most in a block of a pointwise kernel or a reduction
    tiling: bool
    transposes: TransposeLimits
    tile_side: int  # of the square block in which a transpose is done
    product_side: int  # the most rows, and the most columns, in a block of a matrix product
    product_depth: int  # the most terms of each sum that one `tl.dot` adds

    @staticmethod
    def of(options: Options) -> "GpuConfig":
        block_size = next_power_of_2(options.block_size)
        return GpuConfig(
            block_elements=min(LARGEST_BLOCK, block_size),
            tiling=options.tiling,
            transposes=TransposeLimits.of(options.block_size),
            tile_side=min(WARP, block_size),
            product_side=min(LONGEST_DOT_SIDE, block_size),
            product_depth=min(LONGEST_DOT_DEPTH, block_size),
        )


def next_power_of_2(number: int) -> int:
    """The smallest power of two that is at least `number`: 128 for 100, and for 128."""
    power = 1
    while power < number:
        power *= 2
    return power
