"""Chooses between ATen and generated code, for each matrix product, convolution or attention.

A target is offered them only if it *claims* contractions. Then the `contractions` option may force
either answer. Otherwise the target's own rule decides, from the sizes alone, so that the same
program always compiles to the same code. Only if the option asks for it does `autotuning.py` time
them. Inductor's default is to call ATen, and its `select_algorithm.py` times the alternatives.
"""

import torch

from ..lowering.choices import Choice, Workload
from ..options import Options
from ..records import Timing
from .autotuning import autotune
from .target import Target
from .targets import ByDevice


def choose(target: Target, options: Options, workload: Workload, timings: list[Timing]) -> Choice:
    """Answer for one workload. Whatever is timed on the way is added to `timings`."""
    target = _target_for(target, workload.device)
    can_fuse = options.fusion and fuses_attention(target, workload.device)
    if not _claims(target) or (workload.kind == "attention" and not can_fuse):
        return Choice(False, "ATen has a tuned library kernel for it")
    if options.contractions == "autotune":
        return autotune(target, options, workload, timings)
    if options.contractions != "auto":
        generates = options.contractions == "generated"
        return Choice(generates, f"the `contractions` option is {options.contractions!r}")
    return target._choose(workload)


def fuses_attention(target: Target, device: torch.device) -> bool:
    """Whether the kernels on this device may be whole attentions."""
    target = _target_for(target, device)
    return _claims(target) and target._fuses_attention


def _claims(target: object) -> bool:
    # Any object with the right three methods can be a target. It may pass on what else it is asked.
    return isinstance(target, Target) and target.claims_contractions


def _target_for(target: Target, device: torch.device) -> Target:
    while isinstance(target, ByDevice):
        target = target.targets[device.type]
    return target
