"""A target that stands in front of another, and watches what its kernels do to memory.

Each launch is given copies of its tensors, with a margin on either side. A write that strays a
little lands there and is seen, rather than damaging some other tensor.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..codegen.target import KernelCode, Target
from ..ir.layout import Buffer
from ..options import Options
from ..runtime.tensors import elements_spanned
from ..scheduler.plan import KernelPlan

MARGIN = 1024  # elements
FILLER = 85  # not 0, which a wrong kernel is likely to write, nor NaN, which `+=` would not change


class Failure(Exception):
    """The first line of its message is the reason that a case failed, and the rest is evidence."""


class Guarded(Target):
    def __init__(self, target: Target, announce: Callable[[str], None]) -> None:
        self.target, self.announce = target, announce
        self.plans: list[KernelPlan] = []
        self.sources: list[str] = []
        self.launches = 0
        self.first_writer: dict[Buffer, KernelPlan] = {}

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return self.target.supports(device, dtype)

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
            if buffer not in plan.reads and not buffer.name.startswith("in_"):
                self.first_writer.setdefault(buffer, plan)
        name = f"guarding_{plan.name}"
        objects = {**code.objects, name: functools.partial(self.launch, plan, code.launch)}
        return replace(code, launch=f"{name}({{**globals(), **locals()}})", objects=objects)

    def launch(self, plan: KernelPlan, statement: str, variables: dict[str, Any]) -> None:
        """Run the target's own launch among the wrapper's variables, with the tensors swapped."""
        copies = {
            buffer: _Padded(variables[buffer.name], self.first_writer.get(buffer) is plan)
            for buffer in plan.buffers
        }
        self.announce(repr(plan))
        self.launches += 1
        try:
            exec(statement, variables | {buffer.name: c.tensor for buffer, c in copies.items()})
        finally:  # a kernel that faults must stay inside its tensors too
            for buffer, copy in copies.items():
                if damage := copy.finish(is_written=buffer in plan.writes):
                    raise Failure(f"{plan.name} wrote to {buffer.name}{damage}")


class _Padded:
    """A copy of a tensor, with its strides, in the middle of a longer piece of memory."""

    def __init__(self, original: Tensor, is_new: bool) -> None:
        self.extent = elements_spanned(original.shape, original.stride())
        self.original = original.data.as_strided([self.extent], [1])
        length, dtype = self.extent + 2 * MARGIN, original.dtype
        if dtype == torch.bool:
            self.before = torch.arange(length, device="cpu") % 2 == 0
        else:
            self.before = torch.full([length], FILLER, dtype=dtype, device="cpu")
        inside = self.before[MARGIN:-MARGIN]
        if not is_new:
            inside.copy_(self.original)
        elif dtype.is_floating_point:  # fresh memory may hold the right answer, left by eager
            inside.fill_(torch.nan)
        self.memory = self.before.to(original.device, copy=True)
        self.tensor = self.memory.as_strided(original.shape, original.stride(), MARGIN)

    def finish(self, is_written: bool) -> str:
        """Pass the writes on to the original, and describe the first that was not allowed."""
        after = self.memory.cpu()
        was, now = (x.view(torch.uint8).view(len(x), -1) for x in (self.before, after))
        changed = (was != now).any(1)
        if is_written:
            self.original.copy_(after[MARGIN:-MARGIN])
            changed[MARGIN:-MARGIN] = False
        if not changed.any():
            return ""
        place = int(changed.nonzero()[0]) - MARGIN
        if 0 <= place < self.extent:
            return f"[{place}], though it should only read that buffer"
        return f"[{place}], outside its {self.extent} elements"
