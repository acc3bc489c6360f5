"""A `Program` in, a `Schedule` out. Inductor's is the `Scheduler` class, in `scheduler.py`."""

import collections
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ..frontend.graphs import operator_name
from ..ir.lines import Line, paragraphs, text_of
from ..ir.program import ComputedBuffer, Program, buffers_in
from ..records import Decision, Fallback
from .dependencies import DependencyGraph, Node, live_operations
from .fusion import fuse
from .memory import MemoryPlan, Task, plan_memory
from .nests import LoopNest
from .passes import plan_kernel
from .plan import KernelPlan
from .policy import FusionPolicy
from .splitting import split_if_long


@dataclass(frozen=True, repr=False)
class Schedule:
    """Kernels and ATen calls, in the order in which they run."""

    program: Program
    tasks: tuple[Task, ...]
    memory: MemoryPlan
    unfused: tuple[Node, ...]  # what fusion was given
    fused: tuple[Node, ...]  # and what it made of that: one node for each task

    @property
    def kernels(self) -> list[KernelPlan]:
        return [task for task in self.tasks if isinstance(task, KernelPlan)]

    @property
    def fallbacks(self) -> list[Fallback]:
        calls = [task for task in self.tasks if not isinstance(task, KernelPlan)]
        return [Fallback(operator_name(c.operator), c.reason, c.origins[0]) for c in calls]

    @property
    def lines(self) -> list[Line]:
        groups = [self._handovers(k) + task.lines for k, task in enumerate(self.tasks)]
        return paragraphs(groups) or [Line("nothing to run")]

    def _handovers(self, position: int) -> list[Line]:
        """A kernel that overwrites its operand reads it under the result's name. These say so."""
        task, reuses = self.tasks[position], self.memory.reuses
        lines = []
        for buffer in self.memory.allocate[position]:
            if buffer in reuses and buffer in task.reads:
                lines.append(Line(f"{buffer.name} = {reuses[buffer].name}  # to be overwritten"))
        return lines

    def __repr__(self) -> str:
        return text_of(self.lines)


def schedule(
    program: Program, workers: Callable[[torch.device], int], log: list[Decision]
) -> Schedule:
    """`workers` says how many outer iterations it takes to keep a device busy."""
    options = program.options
    nodes: list[Node] = []
    for operation in live_operations(program):
        if isinstance(operation, ComputedBuffer):
            nest = LoopNest.of(operation)
            nodes += split_if_long(nest, workers(nest.device), options.split_size, log)
        else:
            nodes.append(operation)

    inputs = {buffer.storage for buffer in buffers_in(program.inputs)}
    graph = DependencyGraph(nodes, inputs)
    if options.fusion:
        fuse(graph, inputs, options.fusion_policy or FusionPolicy(), log)

    users = collections.Counter(
        buffer.storage for buffer in (*inputs, *buffers_in(program.outputs))
    )
    for node in graph.nodes:
        users.update({buffer.storage for buffer in (*node.reads, *node.writes)})
    numbers = itertools.count()

    def task(node: Node) -> Task:
        if not isinstance(node, LoopNest):
            return node
        private = {buffer for buffer in node.writes if users[buffer.storage] == 1}
        return plan_kernel(node, next(numbers), private, log)

    tasks, memory = plan_memory([task(node) for node in graph.nodes], program, log)
    return Schedule(program, tuple(tasks), memory, tuple(nodes), tuple(graph.nodes))
