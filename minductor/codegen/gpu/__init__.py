"""The Triton target turns a kernel plan into a kernel for a GPU.

Where a CPU kernel loops, a Triton kernel holds a whole *block* of iterations in each variable.
`blocks` chooses the blocks, `printer` spells a loop body, and `emitter` prints the kernel.
A first reading can skip `usual` and `as_written`, which are for plans that a target has rewritten,
`products` and `dot_emitter`, which are for matrix products, and `scans`.

Inductor's Triton backend is `codegen/triton.py`.
"""

from dataclasses import replace

import torch

from ...ir.dtypes import SUPPORTED
from ...lowering.choices import Choice, Workload
from ...options import Options
from ...scheduler.plan import KernelPlan
from ...scheduler.scans import has_scans
from ..instructions import expand_instructions
from ..target import KernelCode, Target
from .blocks import Style, choose_blocks
from .config import GpuConfig
from .dot_emitter import DotBody
from .emitter import KernelBody, emit_kernel
from .scans import ScanBody

PROGRAMS_TO_FILL_A_GPU = 128  # about one for each multiprocessor of a large one


class TritonTarget(Target):
    """On CPU tensors, the same kernels run in Triton's interpreter."""

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return device.type in ("cuda", "cpu") and dtype in SUPPORTED

    def workers(self, device: torch.device) -> int:
        return PROGRAMS_TO_FILL_A_GPU

    def _choose(self, workload: Workload) -> Choice:
        return Choice(False, "generated contractions have not been measured on a GPU")

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        plan = expand_instructions(plan)  # another target may have passed its own plan on
        blocked = choose_blocks(plan, self._configure(plan, options))
        body = ScanBody if has_scans(plan) else KernelBody
        if blocked.style is Style.DOT:
            body = DotBody
        return replace(emit_kernel(blocked, body), rewrites=blocked.rewrites)

    def _configure(self, plan: KernelPlan, options: Options) -> GpuConfig:
        """The configuration for one kernel. To try another, override this."""
        return GpuConfig.of(options)
