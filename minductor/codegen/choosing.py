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
from .targets import target_for


def choose(target: Target, options: Options, workload: Workload, timings: list[Timing]) -> Choice:
    """Answer for one workload. Whatever is timed on the way is added to `timings`."""
    target = target_for(target, workload.device)
    if not workload.has_library_kernel:
        return _choose_with_no_rival(target, options, workload)
    is_offered = claims_contractions(target, workload.device)
    if workload.kind == "attention":  # unless it is one kernel, all its scores would need memory
        is_offered = options.fusion and fuses_attention(target, workload.device)
    if not is_offered:
        return Choice(False, "ATen has a tuned library kernel for it")
    if options.contractions == "autotune":
        return autotune(target, options, workload, timings)
    if options.contractions != "auto":
        generates = options.contractions == "generated"
        return Choice(generates, f"the `contractions` option is {options.contractions!r}")
    return target._choose(workload)


def _choose_with_no_rival(target: Target, options: Options, workload: Workload) -> Choice:
    """Generate a `flex_attention` of any size, if it can be one kernel."""
    if not fuses_attention(target, workload.device):
        return Choice(False, "its target cannot make an attention one kernel")
    if not options.fusion:
        return Choice(False, "the `fusion` option is off")
    if options.contractions == "aten":
        return Choice(False, "the `contractions` option is 'aten'")
    return Choice(True, "ATen has no kernel for it, and would hold all its scores")


def claims_contractions(target: Target, device: torch.device) -> bool:
    """Whether the target for this device is offered matrix products."""
    target = target_for(target, device)
    # Any object with the right three methods can be a target. It may pass on what else it is asked.
    return isinstance(target, Target) and target.claims_contractions


def fuses_attention(target: Target, device: torch.device) -> bool:
    """Whether the kernels on this device may be whole attentions."""
    return claims_contractions(target, device) and target_for(target, device)._fuses_attention
