"""This module gathers the switches and sizes from which the Triton target chooses its blocks.

A user has one option for all the sizes, `block_size`. It is taken apart here, so that each field
means one thing. Inductor's settings of this kind are the class `triton` in `config.py`.
"""

from dataclasses import dataclass

from ...options import Options
from ..transposes import TransposeLimits

WARP = 32  # the threads that an NVIDIA GPU runs together, as one group
LARGEST_BLOCK = 1024  # with 8 elements for each thread, it is 4 warps and uses few registers


@dataclass(frozen=True, kw_only=True)
class GpuConfig:
    """Triton needs each side of a block to be a power of two, and so the two sizes must be."""

    block_elements: int  # the most in a block of a pointwise kernel or a reduction
    tiling: bool
    transposes: TransposeLimits
    tile_side: int  # of the square block in which a transpose is done

    @staticmethod
    def of(options: Options) -> "GpuConfig":
        block_size = next_power_of_2(options.block_size)
        return GpuConfig(
            block_elements=min(LARGEST_BLOCK, block_size),
            tiling=options.tiling,
            transposes=TransposeLimits.of(options.block_size),
            tile_side=min(WARP, block_size),
        )


def next_power_of_2(number: int) -> int:
    """The smallest power of two that is at least `number`: 128 for 100, and for 128."""
    power = 1
    while power < number:
        power *= 2
    return power
