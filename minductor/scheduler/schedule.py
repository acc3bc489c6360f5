"""Turns a `Program`, which has a set of loops for each tensor, into a `Schedule` of kernels.

A *kernel* is one generated function. A schedule is a list of *tasks*, each of which is a kernel or
a call to ATen, PyTorch's library. Until it becomes a task, each is a *node*: a `LoopNest` or a
call. For `(x @ w).softmax(-1)`, the nodes and the tasks are:

    op0  call mm                        call mm
    op1  loops for the maxima           kernel for op1, op2, op3 and op4, which keeps its
    op2  loops for the exponentials  ->     maxima, exponentials and sums to itself, and
    op3  loops for the sums                 writes its result over the product
    op4  loops for the quotients

Inductor does this in its `Scheduler` class, in `scheduler.py`.
"""

import collections
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from ..frontend.graphs import operator_name
from ..ir.layout import Buffer
from ..ir.lines import Line, paragraphs, text_of
from ..ir.program import ComputedBuffer, Program, buffers_in
from ..ir.subgraphs import SubgraphCall
from ..ir.values import Value
from ..records import Decision, Fallback
from .attention import AttentionNest, fuse_attention, plan_attention
from .dependencies import DependencyGraph, Node, live_operations
from .fusion import Fusion, fuse
from .memory import MemoryPlan, Task, plan_memory
from .nests import LoopNest
from .passes import plan_kernel
from .plan import KernelPlan
from .plan_passes import PlannedKernels, run_plan_passes
from .policy import FusionPolicy
from .splitting import split_if_long


@dataclass(frozen=True, repr=False)
class Schedule:
    """Kernels and ATen calls, in the order in which they run."""

    program: Program
    tasks: tuple[Task, ...]
    memory: MemoryPlan
    # The rest records how the tasks came about, for tools to show.
    unfused: tuple[Node, ...]  # the nodes before fusion
    fused: tuple[Node, ...]  # the nodes after it: one for each task
    edges: tuple[tuple[int, int], ...] = ()  # (a, b) if `unfused[b]` directly follows `unfused[a]`
    fusions: tuple[Fusion, ...] = ()  # what each "fuse" decision made, in order
    planned: PlannedKernels | None = None  # the kernels before and after each of the user's passes

    @property
    def kernels(self) -> list[KernelPlan]:
        return [task for task in self.tasks if isinstance(task, KernelPlan)]

    @property
    def fallbacks(self) -> list[Fallback]:
        calls = [task for task in self.tasks if not isinstance(task, KernelPlan | SubgraphCall)]
        return [
            Fallback(operator_name(call.operator), call.reason, call.origins[0]) for call in calls
        ]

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
    program: Program,
    workers: Callable[[torch.device], int],
    log: list[Decision],
    takes_attention: Callable[[torch.device], bool] = lambda device: False,
    first_kernel: int = 0,
) -> Schedule:
    """Order and fuse a program's operations, and plan its memory. Decisions are added to `log`.

    `workers` says how many independent iterations it takes to keep a device busy.
    `takes_attention` says whether its target can be given a whole attention as one kernel.
    Kernels are numbered from `first_kernel`, since subgraphs' kernels are in the same module.
    """
    options = program.options
    unfused: list[Node] = []
    parts_of: dict[Value, Buffer] = {}  # the partial results that split reductions may share
    for operation in live_operations(program):
        if isinstance(operation, ComputedBuffer):
            nest = LoopNest.of(operation)
            unfused += split_if_long(nest, workers(nest.device), options.split_size, log, parts_of)
        else:
            unfused.append(operation)

    inputs = {buffer.storage for buffer in buffers_in(program.inputs)}
    graph = DependencyGraph(unfused, inputs)
    edges = graph.edges()
    fusions = []
    if options.fusion:
        policy = options.fusion_policy or FusionPolicy()
        fusions = fuse(graph, inputs, policy, log)
        fusions += fuse_attention(graph, inputs, policy, takes_attention, log)
    fused = graph.nodes

    tasks = _plan_tasks(fused, program, first_kernel, log)
    planned = None
    if options.plan_passes:
        tasks, planned = run_plan_passes(tasks, options.plan_passes, log)
    tasks, memory = plan_memory(tasks, program, log)
    return Schedule(
        program,
        tuple(tasks),
        memory,
        unfused=tuple(unfused),
        fused=tuple(fused),
        edges=tuple(edges),
        fusions=tuple(fusions),
        planned=planned,
    )


def _plan_tasks(
    nodes: Sequence[Node], program: Program, first_kernel: int, log: list[Decision]
) -> list[Task]:
    """Lay out each loop nest as a kernel. A call is a task as it stands."""
    users = count_users(nodes, program)
    tasks: list[Task] = []
    kernel_count = first_kernel
    for node in nodes:
        if not isinstance(node, LoopNest):
            tasks.append(node)
            continue
        private = private_buffers(node, users)
        if isinstance(node, AttentionNest):
            tasks.append(plan_attention(node, kernel_count, private, log))
        else:
            plan = plan_kernel(node, kernel_count, private, log)
            if node.is_contraction:
                product = node.members[0].operation.origins[-1]
                plan = replace(plan, tile=program.tiles.get(product.node))
            tasks.append(plan)
        kernel_count += 1
    return tasks


def storages_used(node: Node) -> set[Buffer]:
    """The memory that a node reads or writes. Buffers that share memory have one `storage`."""
    return {buffer.storage for buffer in node.reads + node.writes}


def count_users(nodes: Iterable[Node], program: Program) -> collections.Counter[Buffer]:
    """Count the nodes that use each storage. The caller is one more user of an input or output."""
    seen_by_caller = buffers_in((program.inputs, program.outputs))
    users = collections.Counter({buffer.storage for buffer in seen_by_caller})
    for node in nodes:
        users.update(storages_used(node))
    return users


def private_buffers(nest: LoopNest, users: collections.Counter[Buffer]) -> set[Buffer]:
    """Find the results of a nest that nothing else uses, and that it may therefore never store."""
    return {buffer for buffer in nest.writes if users[buffer.storage] == 1}
