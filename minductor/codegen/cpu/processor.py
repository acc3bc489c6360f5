"""This module describes the processor, as far as the rewrites depend on it.

A *register* is one of the few places in which a processor does arithmetic. A vector register holds
several numbers, one in each *lane*, and one instruction works on them all. Inductor reads the same
facts in `cpu_vec_isa.py`.
"""

import functools
from dataclasses import dataclass, replace

import torch

from ...runtime import jit


@dataclass(frozen=True)
class Processor:
    vector_bytes: int
    registers: int  # how many vectors it can hold
    partial_sums: int = 32  # LLVM adds a float32 sum up in at least this many, as 4 vectors of 8
    is_x86: bool = True
    has_fma: bool = True  # whether it multiplies and adds in one instruction
    has_masked_loads: bool = True  # whether it can load only some lanes of a vector
    has_gathers: bool = True  # whether it can load each lane from a place of its own
    has_matrix_unit: bool = False  # hardware for whole products, which only ATen's libraries use
    multiplies_bfloat16: bool = False  # whether it has an instruction for that, which ATen uses
    suits_mkl: bool = True  # Intel's library is slower than it could be on AMD's processors

    def lanes(self, dtype: torch.dtype) -> int:
        return self.vector_bytes // dtype.itemsize


AVX2 = Processor(vector_bytes=32, registers=16)
AVX512 = Processor(vector_bytes=64, registers=32)
SSE = Processor(
    vector_bytes=16,
    registers=16,
    partial_sums=8,
    has_fma=False,
    has_masked_loads=False,
    has_gathers=False,
)
NEON = replace(SSE, registers=32, is_x86=False, has_fma=True)


@functools.cache
def host_processor() -> Processor:
    _triple, name, _features = jit.host()
    if jit.has_feature("neon"):
        return NEON
    suits_mkl = not name.startswith("znver")  # LLVM's names for AMD's Zen processors
    if jit.has_feature("avx512f"):
        return replace(
            AVX512,
            has_matrix_unit=jit.has_feature("amx-tile"),
            multiplies_bfloat16=jit.has_feature("avx512bf16"),
            suits_mkl=suits_mkl,
        )
    if jit.has_feature("avx2") and jit.has_feature("fma"):
        return replace(AVX2, suits_mkl=suits_mkl)
    return SSE
