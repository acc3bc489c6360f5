"""The record of one graph's compilation, which is all that the tools in `debug/` read.

Inductor writes the same things to files under `TORCH_COMPILE_DEBUG=1`, from `debug.py`.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypedDict

import torch

from .codegen.kernel import Kernel, OptimisedKernels
from .codegen.module import Module
from .frontend.graphs import FxGraph
from .ir.program import Program
from .records import Decision, Fallback, GraphKind
from .scheduler.schedule import Schedule


class Stages(TypedDict, total=False):
    """What each stage made, in order. If a stage failed, it and those after it are missing."""

    captured: FxGraph
    aten: FxGraph
    decomposed: FxGraph
    simplified: FxGraph
    ir: Program
    schedule: Schedule
    optimised: OptimisedKernels
    code: Module


@dataclass
class GraphTrace:
    """All that happened to one graph. `str()` of any stage is readable text."""

    kind: GraphKind
    stages: Stages = field(default_factory=lambda: Stages(), repr=False)
    kernels: list[Kernel] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list, repr=False)
    inputs: list[Any] | None = field(default=None, repr=False)  # of its first call, not copied

    def keeping_inputs(self, compiled: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        """`compiled`, which now leaves its first inputs here, so that tools can run it again."""

        def call(args: list[Any]) -> Any:
            if self.inputs is None:
                self.inputs = [x.detach() if isinstance(x, torch.Tensor) else x for x in args]
            return compiled(args)

        return call

    def __str__(self) -> str:
        lines = [f"{self.kind} graph"]
        kernels, calls = {kernel.plan.name for kernel in self.kernels}, iter(self.fallbacks)
        for task in self.stages["schedule"].tasks if "code" in self.stages else ():
            lines.append(
                f"  kernel {task.name}" if task.name in kernels else f"  call   {next(calls)}"
            )
        return "\n".join(lines)


# The lists that compilations begun now should add their traces to.
recorders: ContextVar[tuple[list[GraphTrace], ...]] = ContextVar("recorders", default=())


@contextlib.contextmanager
def recording_into(graphs: list[GraphTrace]) -> Iterator[None]:
    token = recorders.set((*recorders.get(), graphs))
    try:
        yield
    finally:
        recorders.reset(token)
