"""Traced graphs in; the measured time of each kernel and ATen call out.

The generated module is run whole, with a stopwatch round each launch, so that a kernel finds the
cache as its predecessor left it. Inductor's is `wrapper_benchmark.py`.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from ..codegen.module import print_module
from ..codegen.wrapper_ir import ExternKernelLine, KernelCallLine, PythonLine, Wrapper, WrapperLine
from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.program import ExternKernel
from .rerun import cuda_devices, leaving_no_mark, obstacle, safe_inputs
from .traffic import task_bytes


@dataclass(frozen=True)
class ProfileRow:
    """One kernel or ATen call. Its time is measured, and its bytes are those of its buffers."""

    graph: int
    step: int  # its position in that graph's schedule
    name: str
    kind: str  # "kernel" or "aten"
    seconds: float
    bytes: int

    @property
    def bandwidth(self) -> float:
        """In bytes a second."""
        return self.bytes / self.seconds


@dataclass(frozen=True, repr=False)
class Profile:
    """A row for each kernel and ATen call, in the order in which they run."""

    rows: tuple[ProfileRow, ...]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def __iter__(self) -> Iterator[ProfileRow]:
        return iter(self.rows)

    def __repr__(self) -> str:
        total = self.seconds
        table = [["graph", "kernel or call", "time (µs)", "share", "bytes", "GB/s"]]
        for row in self.rows:
            times = f"{row.seconds * 1e6:,.1f}", f"{row.seconds / total:.0%}"
            traffic = f"{row.bytes:,}", f"{row.bandwidth / 1e9:.2f}"
            table.append([str(row.graph), row.name, *times, *traffic])
        table.append(
            ["", "total", f"{total * 1e6:,.1f}", "", f"{sum(r.bytes for r in self):,}", ""]
        )
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        pads = [str.ljust] * 2 + [str.rjust] * 4
        lines = ([pad(c, w) for pad, c, w in zip(pads, row, widths, strict=True)] for row in table)
        return "\n".join("  ".join(cells).rstrip() for cells in lines)


def profile(graphs: Sequence[GraphTrace], rounds: int) -> Profile:
    """Graphs that were compiled but never called have no inputs, and are left out."""
    if type(rounds) is not int or rounds < 1:
        raise ValueError(f"rounds must be a positive integer, not {rounds!r}")
    called = {k: graph for k, graph in enumerate(graphs) if graph.inputs is not None}
    if not called:
        raise ValueError("there is nothing to measure: no graph of this trace has been called")
    for number, graph in called.items():
        if reason := obstacle(graph):
            raise ValueError(f"graph {number} cannot be measured: {reason}")
    return Profile(tuple(row for k, graph in called.items() for row in _rows(k, graph, rounds)))


def _rows(number: int, graph: GraphTrace, rounds: int) -> Iterator[ProfileRow]:
    tasks = graph.stages["schedule"].tasks
    for step, seconds in _best_times(graph, rounds).items():
        task = tasks[step]
        is_call = isinstance(task, ExternKernel)
        name, kind = (operator_name(task.operator), "aten") if is_call else (task.name, "kernel")
        yield ProfileRow(number, step, name, kind, seconds, task_bytes(task))


class Stopwatch:
    """Keeps the best time of each step, since other programs can only add to it."""

    def __init__(self, devices: set[torch.device]) -> None:
        self.devices, self.started = devices, 0
        self.best: dict[int, float] = {}

    def now(self) -> int:
        for device in self.devices:  # a GPU launch returns before its work is done
            torch.cuda.synchronize(device)
        return time.perf_counter_ns()

    def start(self) -> None:
        self.started = self.now()

    def stop(self, step: int) -> None:
        seconds = max(self.now() - self.started, 1) / 1e9
        self.best[step] = min(self.best.get(step, math.inf), seconds)


def _best_times(graph: GraphTrace, rounds: int) -> dict[int, float]:
    stopwatch = Stopwatch(cuda_devices(graph.stages["schedule"]))
    module = print_module(_with_stopwatch(graph.stages["code"].wrapper))
    objects = {**module.objects, "stopwatch": stopwatch}
    with leaving_no_mark(graph):
        # With no `kernels`, loading it leaves the trace's own kernels as they were.
        call = replace(module, kernels=[], objects=objects).load()
        for _ in range(rounds):
            call(safe_inputs(graph))
    return stopwatch.best


def _with_stopwatch(wrapper: Wrapper) -> Wrapper:
    statements: list[WrapperLine] = []
    step = 0
    for statement in wrapper.statements:
        if isinstance(statement, KernelCallLine | ExternKernelLine):
            start, stop = PythonLine("stopwatch.start()"), PythonLine(f"stopwatch.stop({step})")
            statements += [start, statement, stop]
            step += 1
        else:
            statements.append(statement)
    return replace(wrapper, statements=tuple(statements))
