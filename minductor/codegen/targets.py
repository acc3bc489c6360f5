"""The targets that have names, and the one that chooses between them by device."""

import torch

from ..options import Options
from ..scheduler.plan import KernelPlan
from .cpu import NumbaTarget
from .gpu import TritonTarget
from .interpreter import InterpreterTarget
from .target import KernelCode, Target


class ByDevice:
    """Gives each kernel to the target for its device. Inductor's table is `device_codegens`."""

    def __init__(self, targets: dict[str, Target]) -> None:
        self.targets = targets

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return device.type in self.targets and self.targets[device.type].supports(device, dtype)

    def workers(self, device: torch.device) -> int:
        return self.targets[device.type].workers(device)

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        return self.targets[plan.device.type].emit(plan, options)


TARGETS: dict[str, Target] = {
    "auto": ByDevice({"cpu": NumbaTarget(), "cuda": TritonTarget()}),
    "numba": NumbaTarget(),
    "triton": TritonTarget(),
    "interpreter": InterpreterTarget(),
}
