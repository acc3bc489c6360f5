"""The Numba target turns a kernel plan into a Python function, which Numba compiles for the CPU.

Numba hands the function to LLVM, which *vectorises* its innermost loops: it makes one instruction
do several iterations at once. That works well only on a loop that is long, walks along memory and
does the same thing every time round. So a plan first goes through a few *rewrites*, each from a
plan to an equivalent plan, and only then does `emitter` print it. A rewrite returns a
`PlanRewrite`, which holds the plan afterwards, and says whether it changed anything and why.

A first reading can skip `products/` and `scans`, the rewrites for matrix products and scans.

Inductor's CPU backend is `codegen/cpp.py`.
"""

import functools
from contextvars import ContextVar
from dataclasses import replace

import torch

from ...lowering.choices import Choice, Workload
from ...options import Options
from ...runtime import jit
from ...scheduler.attention import is_attention
from ...scheduler.contractions import Contraction
from ...scheduler.plan import KernelPlan
from ...scheduler.scans import as_plain_loops, has_scans
from ..instructions import expand_instructions
from ..rewriting import applied
from ..target import KernelCode, PlanRewrite, Target
from .cascade import cascade_sums
from .config import CpuConfig
from .emitter import emit_kernel
from .flattening import flatten_deep_nests
from .lanes import choose_lanes, tile_in_lanes
from .merging import merge_short_loop
from .parallel import share_between_threads, threads_worth_starting
from .peeling import peel_loops
from .processor import host_processor
from .products.attention import optimise_attention
from .products.rewrites import optimise_contraction
from .products.rule import choose_on_cpu
from .scans import order_scans
from .squares import transpose_in_registers
from .staging import stage_gathers
from .tiling import tile_transposes
from .unrolling import unroll_short_loops

# The rewrites of the kernel that is being emitted. A subclass may override `optimise`, which takes
# and returns only a plan, so they cannot travel through its arguments or its result.
_rewrites: ContextVar[list[PlanRewrite] | None] = ContextVar("rewrites", default=None)


class NumbaTarget(Target):
    _fuses_attention = True

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        convertible = dtype != torch.float16 or _converts_float16()
        return super().supports(device, dtype) and convertible

    def workers(self, device: torch.device) -> int:
        return torch.get_num_threads()

    def _choose(self, workload: Workload) -> Choice:
        return choose_on_cpu(workload, host_processor())

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        plan = expand_instructions(plan)  # another target may have passed its own plan on
        threads = threads_worth_starting(as_plain_loops(plan), options.thread_work)
        rewrites = self._optimise_and_record(plan, options)
        optimised = rewrites[-1].plan if rewrites else plan
        if plan.kind == "loops":
            # This makes vector loops. It comes after `optimise`, so that a subclass which
            # overrides that method only has to understand ordinary ones.
            rewrites.append(transpose_in_registers(optimised, self._configure(plan, options)))
            optimised = rewrites[-1].plan
        # Python cannot compile a deep nest, so this one is made whatever `optimise` does.
        flattening = flatten_deep_nests(optimised)
        code = emit_kernel(flattening.plan, threads, options)
        return replace(code, rewrites=(*rewrites, flattening))

    def optimise(self, plan: KernelPlan, options: Options) -> KernelPlan:
        """Offer the plan to each rewrite in turn. One that would not help leaves it as it is."""
        config = self._configure(plan, options)
        if config.tiling and Contraction.of(plan):
            return _record(*optimise_contraction(plan, config))
        if config.tiling and is_attention(plan):
            return _record(*optimise_attention(plan, config))
        plan = _record(merge_short_loop(plan, config))
        lanes = choose_lanes(plan, config)  # chosen early, since a sum in a lane is cut shorter
        if has_scans(plan):
            plan = _record(*order_scans(plan, config, lanes.wanted))
        plan = _record(cascade_sums(plan, config, lanes.wanted))
        plan = _record(tile_in_lanes(plan, config, lanes))
        plan = _record(tile_transposes(plan, config))
        plan = _record(stage_gathers(plan, config))
        plan = _record(share_between_threads(plan, config))
        plan = _record(unroll_short_loops(plan, config))
        plan = _record(peel_loops(plan, config))
        return plan

    def _configure(self, plan: KernelPlan, options: Options) -> CpuConfig:
        """The configuration for one kernel. To try another, override this."""
        return CpuConfig.of(options, threads=self.workers(plan.device))

    def _optimise_and_record(self, plan: KernelPlan, options: Options) -> list[PlanRewrite]:
        rewrites: list[PlanRewrite] = []
        token = _rewrites.set(rewrites)
        try:
            optimised = self.optimise(plan, options)
        finally:
            _rewrites.reset(token)
        last_recorded = rewrites[-1].plan if rewrites else plan
        if optimised is not last_recorded:
            reason = f"{type(self).__name__}.optimise returned a plan of its own"
            rewrites.append(applied("a subclass's rewrite", optimised, reason))
        return rewrites


def _record(*made: PlanRewrite) -> KernelPlan:
    """Keep rewrites for the trace, if a kernel is being emitted, and return the plan after them."""
    rewrites = _rewrites.get()
    if rewrites is not None:
        rewrites += made
    return made[-1].plan


@functools.cache
def _converts_float16() -> bool:
    """Whether the processor has an instruction to convert float16.

    Without one, LLVM would call a library that is not linked in.
    """
    return jit.has_feature("f16c") or jit.has_feature("neon")
