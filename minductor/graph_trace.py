"""Defines the record of one graph's compilation, which the debugging tools and the explorer read.

`compile_fx.py` fills in a `GraphTrace` for each graph: what each stage made, and the *decisions*
that it took on the way. The trace is dropped afterwards, unless `explain` or `record` is listening.
Inductor writes the same things to files under `TORCH_COMPILE_DEBUG=1`, from `debug.py`.
"""

import contextlib
import textwrap
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypedDict

import torch

from .codegen.kernel import Kernel, OptimisedKernels
from .codegen.module import Module
from .first_call import FirstCall
from .frontend.graphs import FxGraph
from .ir.program import Program
from .ir.subgraphs import SubgraphCall
from .records import Decision, Fallback, GraphKind, Timing
from .scheduler.plan import KernelPlan
from .scheduler.plan_passes import PlannedKernels
from .scheduler.schedule import Schedule
from .torch_internals.call_stack import Caller, callers


class Stages(TypedDict, total=False):
    """What each stage made, in order. If a stage failed, it and those after it are missing."""

    captured: FxGraph
    aten: FxGraph
    decomposed: FxGraph
    simplified: FxGraph
    ir: Program
    planned: PlannedKernels  # only with `plan_passes`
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
    is_kept: bool = field(default=False, repr=False)  # so stages record what only tools need
    timings: list[Timing] = field(default_factory=list, repr=False)  # if it was autotuned
    name: str = field(default="", repr=False)  # if it is a subgraph
    # The branches, loop bodies and regions that it runs, at any depth, by name. Their kernels and
    # fallbacks are in the two lists above too.
    subgraphs: dict[str, "GraphTrace"] = field(default_factory=dict, repr=False)
    # The lines that led to its calls, where Dynamo did not capture them along with it.
    callers: list[Caller] = field(default_factory=list, repr=False)
    _first_call: FirstCall | None = field(default=None, repr=False)  # what `inputs` held then

    def keeping_inputs(self, compiled: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        """Wrap `compiled` so that its first call leaves its inputs here, for tools to rerun."""

        def call(args: list[Any]) -> Any:
            if self.inputs is None:
                self.inputs = [x.detach() if isinstance(x, torch.Tensor) else x for x in args]
                self._first_call = FirstCall(self.inputs, self.stages["code"].objects.values())
            if recorders.get():  # on any call, since a helper may be called from several lines
                self.callers += [line for line in callers() if line not in self.callers]
            return compiled(args)

        return call

    def __str__(self) -> str:
        return "\n".join(graph._listing() for graph in (self, *self.subgraphs.values()))

    def _listing(self) -> str:
        """List the kernels and the calls, in the order they run, and then any timings."""
        lines = [f"subgraph {self.name}" if self.name else f"{self.kind} graph"]
        if "code" in self.stages:  # or else the compilation failed
            fallbacks = iter(self.stages["schedule"].fallbacks)  # one for each call to ATen
            for task in self.stages["schedule"].tasks:
                if isinstance(task, KernelPlan):
                    lines.append(f"  kernel {task.name}")
                elif isinstance(task, SubgraphCall):
                    lines.append(f"  run    {task.operator}: {', '.join(map(str, task.subgraphs))}")
                else:
                    lines.append(f"  call   {next(fallbacks)}")
        lines += [textwrap.indent(str(timing), "  ") for timing in self.timings]
        return "\n".join(lines)


# The lists that compilations begun now should add their traces to.
recorders: ContextVar[tuple[list[GraphTrace], ...]] = ContextVar("recorders", default=())


@contextlib.contextmanager
def recording_into(graphs: list[GraphTrace]) -> Iterator[None]:
    """Append to `graphs` the trace of each compilation that begins inside this block."""
    token = recorders.set((*recorders.get(), graphs))
    try:
        yield
    finally:
        recorders.reset(token)
