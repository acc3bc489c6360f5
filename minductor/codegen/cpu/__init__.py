"""The Numba target. Inductor's CPU backend is `codegen/cpp.py`.

A plan is made fast by a few rewrites, each from a plan to an equal one, and is then printed as a
Python function by `emitter`. LLVM vectorises its innermost loops.
"""

import functools
import platform

import torch

from ...options import Options
from ...runtime import jit
from ...scheduler.plan import KernelPlan
from ..target import KernelCode, Target
from .cascade import cascade_sums
from .emitter import emit_kernel
from .flattening import flatten_deep_nests
from .merging import merge_short_loop
from .parallel import share_between_threads, threads_worth_starting
from .peeling import peel_loops
from .tiling import tile_lanes, tile_transposes, wants_lanes
from .unrolling import unroll_short_loops


class NumbaTarget(Target):
    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        convertible = dtype != torch.float16 or _converts_float16()
        return super().supports(device, dtype) and convertible

    def workers(self, device: torch.device) -> int:
        return torch.get_num_threads()

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        threads = threads_worth_starting(plan, options.thread_work)
        return emit_kernel(flatten_deep_nests(self.optimise(plan, options)), threads, options)

    def optimise(self, plan: KernelPlan, options: Options) -> KernelPlan:
        workers = self.workers(plan.device)
        plan = merge_short_loop(plan) if options.loop_merging else plan
        in_lanes = options.tiling and wants_lanes(plan)
        plan = cascade_sums(plan, options.block_size, in_lanes or plan.walks_columns)
        if in_lanes:
            plan = tile_lanes(plan, workers, options.block_size)
        elif options.tiling:
            plan = tile_transposes(plan, options.block_size)
        plan = share_between_threads(plan, workers, options.block_size)
        if options.unrolling:
            plan = unroll_short_loops(plan)
        return peel_loops(plan) if options.loop_peeling else plan


@functools.cache
def _converts_float16() -> bool:
    """Without an instruction for it, LLVM would call a library that is not linked in."""
    return "+f16c" in jit.host()[2] or platform.machine() in ("arm64", "aarch64")
