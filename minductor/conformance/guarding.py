"""Wraps a target, and watches what its kernels do to memory.

A *launch* is one call of a kernel. Each launch is given copies of its tensors, with a margin on
either side:

    [ margin | the tensor's elements | margin ]

A write that strays a little lands in a margin and is seen, rather than damaging some other tensor.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..codegen.allocators import allocator_for
from ..codegen.choosing import claims_contractions
from ..codegen.target import KernelCode, Target
from ..codegen.targets import claims_scans, native_instructions, orders_scans
from ..ir.layout import Buffer
from ..options import Options
from ..runtime.tensors import elements_spanned
from ..scheduler.plan import KernelPlan

MARGIN = 1024  # elements
FILLER = 85  # not 0, which a wrong kernel is likely to write, nor NaN, which `+=` would not change


class Failure(Exception):
    """Fails a case. The first line of its message is the reason, and the rest is evidence."""


class Guarded(Target):
    """Passes each plan on to `target`, guards its launches, and keeps both for the report.

    `announce` is called with the text of a plan just before it is emitted or run. If `target`
    claims contractions, it gets them all, even those that its own rule would leave to ATen.
    """

    def __init__(
        self, target: Target, device: torch.device, announce: Callable[[str], None]
    ) -> None:
        self.target, self.announce = target, announce
        self.claims_contractions = claims_contractions(target, device)
        self.claims_scans = claims_scans(target, device)
        self._orders_scans = orders_scans(target, device)
        self.native_instructions = native_instructions(target, device)
        self.allocate_buffer = allocator_for(target, device)
        self.plans: list[KernelPlan] = []
        self.sources: list[str] = []
        self.launches = 0
        self.first_writer: dict[Buffer, KernelPlan] = {}
        self.inputs: set[Buffer] = set()  # plans do not mark these, so a case has to name them
        self.refused: list[tuple[torch.device, torch.dtype]] = []  # what it does not support

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        is_supported = self.target.supports(device, dtype)
        if not is_supported:
            self.refused.append((device, dtype))
        return is_supported

    def workers(self, device: torch.device) -> int:
        return self.target.workers(device)

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        self.plans.append(plan)
        self.announce(repr(plan))
        code = self.target.emit(plan, options)
        if not isinstance(code, KernelCode):
            raise Failure(f"emit returned {type(code).__name__}, not a KernelCode")
        self.sources.append(code.source)
        for buffer in plan.writes:
            if buffer not in plan.reads:
                self.first_writer.setdefault(buffer, plan)

        # The wrapper, which is the generated function that runs the kernels in turn, will call
        # `self.launch` with all its variables, in place of the target's own statement.
        name = f"guarding_{plan.name}"
        objects = {**code.objects, name: functools.partial(self.launch, plan, code.launch)}
        return replace(code, launch=name + "({**globals(), **locals()})", objects=objects)

    def launch(self, plan: KernelPlan, statement: str, variables: dict[str, Any]) -> None:
        """Run the target's own statement among the wrapper's variables, but on padded copies."""
        copies = {}
        swapped = dict(variables)
        for buffer in plan.buffers:
            is_new = self.first_writer.get(buffer) is plan and buffer not in self.inputs
            copies[buffer] = _Padded(variables[buffer.name], is_new)
            swapped[buffer.name] = copies[buffer].tensor
        self.announce(repr(plan))
        self.launches += 1
        try:
            exec(statement, swapped)
        finally:  # a kernel that faults must stay inside its tensors too
            for buffer, copy in copies.items():
                if damage := copy.finish(is_written=buffer in plan.writes):
                    raise Failure(f"{plan.name} wrote to {buffer.name}{damage}")


class _Padded:
    """A copy of a tensor, with its strides, in the middle of a longer piece of memory.

    A tensor `is_new` if nothing has been written to it yet, so its contents are not worth copying.
    """

    def __init__(self, original: Tensor, is_new: bool) -> None:
        self.extent = elements_spanned(original.shape, original.stride())
        self.original = original.data.as_strided([self.extent], [1])  # its memory, as one row
        self.before = _filled(MARGIN + self.extent + MARGIN, original.dtype)
        inside = self.before[MARGIN:-MARGIN]
        if not is_new:
            inside.copy_(self.original)
        elif original.is_floating_point():  # fresh memory may hold the right answer, left by eager
            inside.fill_(torch.nan)
        self.memory = self.before.to(original.device, copy=True)
        self.tensor = self.memory.as_strided(original.shape, original.stride(), MARGIN)

    def finish(self, is_written: bool) -> str:
        """Pass the writes on to the original, and describe the first that was not allowed.

        The description follows the buffer's name, as in "buf0" + "[7], outside its 7 elements".
        It is empty if all is well.
        """
        after = self.memory.cpu()
        # Bytes are compared, since a NaN is not equal to itself.
        changed = (_bytes_of(self.before) != _bytes_of(after)).any(dim=1)
        if is_written:
            self.original.copy_(after[MARGIN:-MARGIN])
            changed[MARGIN:-MARGIN] = False
        if not changed.any():
            return ""
        place = int(changed.nonzero()[0]) - MARGIN
        if 0 <= place < self.extent:
            return f"[{place}], though it should only read that buffer"
        return f"[{place}], outside its {self.extent} elements"


def _filled(length: int, dtype: torch.dtype) -> Tensor:
    """Make memory in which a stray write is likely to show."""
    if dtype == torch.bool:  # no value is an unlikely one, so the two take turns
        return torch.arange(length, device="cpu") % 2 == 0
    return torch.full([length], FILLER, dtype=dtype, device="cpu")


def _bytes_of(vector: Tensor) -> Tensor:
    """View a vector as a matrix, with a row of bytes for each element."""
    return vector.view(torch.uint8).view(len(vector), -1)
