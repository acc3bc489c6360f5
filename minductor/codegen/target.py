"""Defines a `Target`, which turns the plan of one kernel into code for some kind of processor.

Inductor's counterpart is `BaseScheduling`, in `scheduler.py`.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..ir.dtypes import SUPPORTED
from ..ir.instructions import Instruction
from ..ir.lines import Line
from ..lowering.choices import Choice, Workload
from ..options import Options
from ..scheduler.plan import KernelPlan

# Makes a tensor of this size, strides, dtype and device, with whatever its memory happens to hold.
Allocator = Callable[[Sequence[int], Sequence[int], torch.dtype, torch.device], torch.Tensor]


@dataclass(frozen=True)
class PlanRewrite:
    """One of a target's own rewrites of a kernel plan: whether it was made, and why."""

    name: str  # such as "tiling"
    applied: bool
    reason: str
    plan: KernelPlan = field(repr=False)  # as it stands afterwards


@dataclass(frozen=True)
class KernelCode:
    """One kernel, as pieces of the generated module."""

    source: str  # at the top level
    launch: str  # a statement in the wrapper, where each buffer and size is a variable
    imports: tuple[str, ...] = ()
    objects: dict[str, Any] = field(default_factory=dict)  # globals that source cannot spell

    # The built-in targets also fill these in, for the trace. Nothing that runs depends on them.
    language: str = "Python"
    lines: tuple[Line, ...] = field(default=(), repr=False)  # those of `source`, with their tags
    rewrites: tuple[PlanRewrite, ...] = field(default=(), repr=False)
    # Whether `launch` itself tells `torch.profiler` its name. If not, the wrapper does.
    _tells_profiler: bool = field(default=False, repr=False)

    @staticmethod
    def calling(function: Callable[..., Any], plan: KernelPlan, listing: str) -> "KernelCode":
        """A kernel that is `function(*tensors, *scalars)`. A trace shows `listing` for it.

        The tensors are those of `plan.buffers`, and the scalars of `plan.scalar_parameters`.
        """
        arguments = [buffer.name for buffer in plan.buffers] + list(plan.scalar_parameters)
        source = "\n".join(f"# {line}" for line in listing.splitlines())
        launch = f"{plan.name}({', '.join(arguments)})"
        return KernelCode(source, launch, objects={plan.name: function})


class Target:
    """Turns kernel plans into kernels. Subclass it; only `emit` has no default."""

    # Set it to True to be given matrix products too, each as a plan with its epilogue.
    claims_contractions = False
    _fuses_attention: bool = False  # whether a plan may also be a whole attention
    # Set it to True to be given scans too. Their loops must run in order.
    claims_scans = False
    _orders_scans: bool = False  # whether they come as `scan` and `reduce` ops, not plain loops
    # The instructions that its plans may hold. Any other is replaced by its definition.
    native_instructions: Collection[Instruction] = ()
    # Define this as a method, to supply the memory for the wrapper's buffers.
    allocate_buffer: Allocator | None = None

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        """Whether its kernels can use such tensors. Operators on any others are left to ATen."""
        return device.type == "cpu" and dtype in SUPPORTED

    def workers(self, device: torch.device) -> int:
        """How many outer iterations it takes to keep the hardware busy."""
        return 1

    def _choose(self, workload: Workload) -> Choice:
        """Whether to generate a contraction that it could, if no option forces the answer."""
        return Choice(True, "its target claims contractions")

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        """The code for one kernel."""
        raise NotImplementedError(f"{type(self).__name__} must define emit(plan, options)")
