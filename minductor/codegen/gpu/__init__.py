"""The Triton target. Inductor's is `codegen/triton.py`.

Where a CPU kernel loops, a Triton kernel holds a whole block of iterations in each variable.
`blocks` chooses the blocks, `printer` spells a loop body, and `emitter` prints the kernel.
A first reading can skip `usual` and `as_written`, which are for plans that a target has rewritten.
"""

import torch

from ...ir.dtypes import SUPPORTED
from ...options import Options
from ...scheduler.plan import KernelPlan
from ..target import KernelCode, Target
from .blocks import in_blocks
from .emitter import emit_kernel

PROGRAMS_TO_FILL_A_GPU = 128  # about one for each multiprocessor of a large one


class TritonTarget(Target):
    """On CPU tensors, the same kernels run in Triton's interpreter."""

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return device.type in ("cuda", "cpu") and dtype in SUPPORTED

    def workers(self, device: torch.device) -> int:
        return PROGRAMS_TO_FILL_A_GPU

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        return emit_kernel(in_blocks(plan, options))
