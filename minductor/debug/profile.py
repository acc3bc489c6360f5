"""Measures the time that each kernel and ATen call of a compiled graph takes.

The generated module is run whole, with a stopwatch round each launch, so that a kernel finds the
processor's cache as its predecessor left it. Inductor's profiler is `wrapper_benchmark.py`.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch

from ..codegen.module import print_module
from ..codegen.wrapper_ir import (
    ExternKernelLine,
    KernelCallLine,
    PythonLine,
    ReturnLine,
    Wrapper,
    WrapperLine,
)
from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.program import ExternKernel
from .arithmetic import count_flops
from .rerun import cuda_devices, leaving_no_mark, obstacle, safe_inputs
from .traffic import task_traffic

ROUNDS = 10  # how often a graph is run, unless the user says otherwise

HEADINGS = ("graph", "kernel or call", "time (µs)", "share", "bytes", "GB/s", "GFLOP/s")
TEXT_COLUMNS = 2  # these are aligned to the left, and the numbers after them to the right
AT_LEAST = ">= "


@dataclass(frozen=True)
class ProfileRow:
    """One kernel or ATen call. Its time is measured, and its bytes are counted by `traffic.py`."""

    graph: int
    step: int  # its position in that graph's schedule
    name: str
    kind: Literal["kernel", "aten"]
    seconds: float
    bytes: int
    flops: int = 0  # the floating-point operations in its matrix products, if it has any
    is_lower_bound: bool = False  # it moves more than `bytes`, but how many more is not known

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
        table: list[Sequence[str]] = [HEADINGS]
        for row in self.rows:
            time_taken = _microseconds(row.seconds)
            share = f"{row.seconds / total:.0%}"
            at_least = AT_LEAST if row.is_lower_bound else ""
            gigabytes = f"{at_least}{row.bandwidth / 1e9:.2f}"
            gigaflops = f"{row.flops / row.seconds / 1e9:.2f}" if row.flops else ""
            cells = [time_taken, share, f"{at_least}{row.bytes:,}", gigabytes, gigaflops]
            table.append([str(row.graph), row.name, *cells])
        total_bytes = sum(row.bytes for row in self.rows)
        at_least = AT_LEAST if any(row.is_lower_bound for row in self.rows) else ""
        table.append(["", "total", _microseconds(total), "", f"{at_least}{total_bytes:,}", "", ""])
        if not any(row.flops for row in self.rows):
            table = [line[:-1] for line in table]
        return _aligned(table)


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}"


def _aligned(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        cells = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            cells.append(cell.ljust(width) if column < TEXT_COLUMNS else cell.rjust(width))
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


@dataclass
class Profiler:
    """Keeps the latest profile, so that a trace and its explorers all show the same times."""

    latest: Profile | None = None

    def measure(self, graphs: Sequence[GraphTrace], rounds: int = ROUNDS) -> Profile:
        self.latest = profile(graphs, rounds)
        return self.latest


def profile(graphs: Sequence[GraphTrace], rounds: int) -> Profile:
    """Run each graph `rounds` times. One that was never called has no inputs, and is left out."""
    if type(rounds) is not int or rounds < 1:
        raise ValueError(f"rounds must be a positive integer, not {rounds!r}")
    called = {number: graph for number, graph in enumerate(graphs) if graph.inputs is not None}
    if not called:
        raise ValueError("there is nothing to measure: no graph of this trace has been called")
    for number, graph in called.items():
        if reason := obstacle(graph):
            raise ValueError(f"graph {number} cannot be measured: {reason}")
    rows: list[ProfileRow] = []
    for number, graph in called.items():
        rows += _rows(number, graph, rounds)
    return Profile(tuple(rows))


def _rows(number: int, graph: GraphTrace, rounds: int) -> Iterator[ProfileRow]:
    schedule = graph.stages["schedule"]
    stopwatch = _run_timed(graph, rounds)
    for step, seconds in stopwatch.best.items():
        task = schedule.tasks[step]
        traffic = task_traffic(task, stopwatch.sizes)
        flops = count_flops(schedule.fused[step], stopwatch.sizes) or 0
        amounts = seconds, traffic.bytes, flops, traffic.is_lower_bound
        if isinstance(task, ExternKernel):
            yield ProfileRow(number, step, operator_name(task.operator), "aten", *amounts)
        else:
            yield ProfileRow(number, step, task.name, "kernel", *amounts)


class Stopwatch:
    """Keeps the best time of each step, since other programs can only add to it."""

    def __init__(self, devices: set[torch.device]) -> None:
        self.devices = devices
        self.started = 0
        self.best: dict[int, float] = {}
        self.sizes: dict[str, int] = {}

    def now(self) -> int:
        for device in self.devices:  # a GPU launch returns before its work is done
            torch.cuda.synchronize(device)
        return time.perf_counter_ns()

    def start(self) -> None:
        self.started = self.now()

    def stop(self, step: int) -> None:
        nanoseconds = max(self.now() - self.started, 1)  # a coarse clock may not have moved
        seconds = nanoseconds / 1e9
        self.best[step] = min(self.best.get(step, math.inf), seconds)

    def note_sizes(self, variables: Mapping[str, object]) -> None:
        """Keep the wrapper's integers, among which are the sizes that depend on data."""
        self.sizes = {name: value for name, value in variables.items() if isinstance(value, int)}


def _run_timed(graph: GraphTrace, rounds: int) -> Stopwatch:
    stopwatch = Stopwatch(cuda_devices(graph.stages["schedule"]))
    module = print_module(_with_stopwatch(graph.stages["code"].wrapper))
    objects = {**module.objects, "stopwatch": stopwatch}
    # With no `kernels`, loading it leaves the trace's own kernels as they were.
    call = replace(module, kernels=[], objects=objects).load()
    for _ in range(rounds):
        with leaving_no_mark(graph):  # each round draws the same numbers, and so has the same sizes
            call(safe_inputs(graph))
    return stopwatch


def _with_stopwatch(wrapper: Wrapper) -> Wrapper:
    statements: list[WrapperLine] = []
    step = 0
    for statement in wrapper.statements:
        if isinstance(statement, KernelCallLine | ExternKernelLine):
            start, stop = PythonLine("stopwatch.start()"), PythonLine(f"stopwatch.stop({step})")
            statements += [start, statement, stop]
            step += 1
        elif isinstance(statement, ReturnLine):
            statements += [PythonLine("stopwatch.note_sizes(locals())"), statement]
        else:
            statements.append(statement)
    return replace(wrapper, statements=tuple(statements))
