"""What the compiler needs from a code generator. Inductor's counterpart is `BaseScheduling`."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from ..options import Options
from ..scheduler.plan import KernelPlan


@dataclass(frozen=True)
class KernelCode:
    """One kernel, as pieces of the generated module."""

    source: str  # at the top level
    launch: str  # a statement in the wrapper, where each buffer and size is a variable
    imports: tuple[str, ...] = ()
    objects: dict[str, Any] = field(default_factory=dict)  # globals that source cannot spell


class Target(Protocol):
    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        """Whether its kernels can use such tensors. Operators on any others are left to ATen."""

    def workers(self, device: torch.device) -> int:
        """How many outer iterations it takes to keep the hardware busy."""

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        """The code for one kernel."""
