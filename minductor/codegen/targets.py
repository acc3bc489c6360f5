"""Finds the target that an option names, and chooses between targets by a kernel's device.

Inductor keeps its table in `codegen/common.py`.
"""

from collections.abc import Collection, Mapping

import torch

from ..errors import OptionError
from ..ir.instructions import Instruction
from ..options import Options, check_target
from ..scheduler.plan import KernelPlan
from .cpu import NumbaTarget
from .gpu import TritonTarget
from .interpreter import InterpreterTarget
from .target import KernelCode, Target


class ByDevice(Target):
    """Gives each kernel to the target for its device. Inductor's table is `device_codegens`."""

    def __init__(self, targets: dict[str, Target]) -> None:
        self.targets = targets

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return device.type in self.targets and self.targets[device.type].supports(device, dtype)

    def workers(self, device: torch.device) -> int:
        return self.targets[device.type].workers(device)

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        return self.targets[plan.device.type].emit(plan, options)


NAMED = {"numba": NumbaTarget(), "triton": TritonTarget(), "interpreter": InterpreterTarget()}
# The instances claim contractions and scans, and not their classes. A user's subclass may have been
# written for plans of other kinds, and must claim them for itself.
for _target in NAMED.values():
    _target.claims_contractions = _target.claims_scans = _target._orders_scans = True
BY_DEVICE = {"cpu": NAMED["numba"], "cuda": NAMED["triton"]}


def get_target(target: str | Target | Mapping[str, str | Target]) -> Target:
    """The target that a value of the `target` option stands for."""
    if isinstance(target, Mapping):
        chosen = {_device_type(device): get_target(one) for device, one in target.items()}
        return ByDevice(BY_DEVICE | chosen)
    check_target(target)
    if isinstance(target, str):
        return ByDevice(dict(BY_DEVICE)) if target == "auto" else NAMED[target]
    return target


def register_target(device_type: str, target: str | Target) -> None:
    """From now on, `target="auto"` gives the kernels on this type of device to `target`."""
    BY_DEVICE[_device_type(device_type)] = get_target(target)


def target_for(target: Target, device: torch.device) -> Target:
    """The one target that would be given a kernel on this device."""
    while isinstance(target, ByDevice) and device.type in target.targets:
        target = target.targets[device.type]
    return target


def claims_scans(target: Target, device: torch.device) -> bool:
    """Whether the target for this device is given scans, and reductions by a combine function."""
    target = target_for(target, device)
    return isinstance(target, Target) and target.claims_scans


def orders_scans(target: Target, device: torch.device) -> bool:
    """Whether it also chooses the order of their terms for itself."""
    return claims_scans(target, device) and target_for(target, device)._orders_scans


def native_instructions(target: Target, device: torch.device) -> Collection[Instruction]:
    """The instructions that the kernels on this device may use."""
    target = target_for(target, device)
    return target.native_instructions if isinstance(target, Target) else ()


def _device_type(name: str) -> str:
    try:
        return torch.device(name).type
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"{name!r} is not a type of device: {error}") from None
