"""Runs a compiled graph again, and keeps the memory that each of its loop nests read and wrote.

A *loop nest* is one operation of the loop IR: loops round a *body* that computes one element of a
buffer. The explorer shows the numbers that pass through a body. The real kernels cannot supply
them, because fusion has merged the nests and removed most of their buffers. So we make a schedule
with one kernel for each nest, and a target that runs each in NumPy and keeps a `Snapshot` of it.
Inductor has no counterpart.
"""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..codegen.target import KernelCode, Target
from ..compile_fx import compile_graph
from ..graph_trace import GraphTrace, Stages
from ..ir.combining import combining_values
from ..ir.dtypes import HALVES
from ..ir.evaluate import Array, Iterations, batches, convert
from ..ir.layout import Buffer
from ..ir.program import ComputedBuffer, buffers_in
from ..ir.symbols import LoopVar, hint
from ..ir.values import Value
from ..options import Options
from ..scheduler.dependencies import live_operations
from ..scheduler.memory import plan_memory
from ..scheduler.nests import iterations
from ..scheduler.passes import starting_value
from ..scheduler.plan import KernelPlan, Loop
from ..scheduler.schedule import Schedule
from .rerun import changed_inputs, leaving_no_mark, obstacle, safe_inputs
from .sizes import guessed_sizes

MAX_KEPT_BYTES = 1 << 30  # we keep every buffer
MAX_GRAPH_VALUES = 20_000_000_000  # NumPy computes this many in about a minute
MAX_INNER_VALUES = 50_000_000  # it holds all those of one result's inner loops at once


@dataclass(frozen=True)
class Snapshot:
    """One run of a loop nest. Each buffer is a flat array."""

    operation: ComputedBuffer
    reads: Mapping[Buffer, Array]  # as they were before it ran
    result: Array  # the buffer that it wrote, afterwards
    scalars: Mapping[str, Any]  # the sizes and other numbers that it was given, by name
    changed_inputs: Sequence[str]  # those of the graph that did not hold what they first did

    def values(self, point: Mapping[str, Array]) -> dict[Value, Array]:
        """Compute each value of the body, with the loop variables set to the arrays in `point`."""
        state = _iterations_at(self.operation, point, self.reads, self.scalars)
        shape = state.active.shape
        with np.errstate(all="ignore"):
            for value in self.operation.body.values:
                args = [state.values[arg] for arg in value.args]
                state.values[value] = np.asarray(state.compute(value, args))
        return {value: np.broadcast_to(array, shape) for value, array in state.values.items()}

    def values_at(self, point: Mapping[str, int]) -> dict[Value, Array]:
        """Compute each value of the body in one iteration."""
        nest = self.operation
        if not combining_values(nest.body):
            return self.values({name: np.array(position) for name, position in point.items()})
        # A scan needs the rest of its row too.
        row = _points(nest, [range(point[var.name], point[var.name] + 1) for var in nest.outer])
        place = (*(0 for _ in nest.outer), *(point[var.name] for var in nest.inner))
        return {value: array[place] for value, array in self.values(row).items()}


def _iterations_at(
    nest: ComputedBuffer,
    point: Mapping[str, Array],
    memory: Mapping[Buffer, Array],
    scalars: Mapping[str, Any],
) -> Iterations:
    shape = np.broadcast_shapes(*(np.shape(axis) for axis in point.values()))
    return Iterations(memory, {}, {**scalars, **point}, np.ones(shape, bool), len(nest.outer))


def loop_nests(graph: GraphTrace) -> list[ComputedBuffer]:
    return [op for op in live_operations(graph.stages["ir"]) if isinstance(op, ComputedBuffer)]


def value_count(operation: ComputedBuffer) -> int:
    """Count the scalars that a loop nest computes, over all its iterations."""
    steps = sum(value.op != "constant" for value in operation.body.values)
    return steps * hint(iterations(operation.outer + operation.inner))


def _values_for_each_result(operation: ComputedBuffer) -> int:
    return value_count(operation) // max(hint(iterations(operation.outer)), 1)


def every_point(operation: ComputedBuffer) -> dict[str, Array]:
    """Give each loop variable all its values, along an axis of its own.

    For loops of 2 and 3 iterations those are `[[0], [1]]` and `[[0, 1, 2]]`. NumPy broadcasts
    them, so that one evaluation of the body covers all six iterations.
    """
    return _points(operation, _ranges(operation.outer))


def _points(operation: ComputedBuffer, outer: Sequence[range]) -> dict[str, Array]:
    """Do as `every_point` does, but keep each outer variable to its range in `outer`."""
    ranges = [*outer, *_ranges(operation.inner)]
    axes = np.ix_(*(np.arange(positions.start, positions.stop) for positions in ranges))
    loops = operation.outer + operation.inner
    return {var.name: axis for var, axis in zip(loops, axes, strict=True)}


def _ranges(loops: Sequence[LoopVar]) -> list[range]:
    return [range(hint(var.size)) for var in loops]


def obstacle_to_values(graph: GraphTrace) -> str:
    """Say why `evaluate` cannot give a graph's values, whatever its size, or return ""."""
    if guessed_sizes(loop_nests(graph)):
        return "some of its sizes depend on data"
    return obstacle(graph)


def evaluate(graph: GraphTrace) -> dict[str, Snapshot]:
    """Take a snapshot of each loop nest, by name. The calls between them are made for real."""
    nests = loop_nests(graph)
    if reason := obstacle_to_values(graph):
        raise ValueError(reason)
    kept: set[Buffer] = set()
    for nest in nests:
        kept.update(nest.reads, nest.writes)
    too_long = any(_values_for_each_result(nest) > MAX_INNER_VALUES for nest in nests)
    if too_long or sum(buffer.bytes_hint for buffer in kept) > MAX_KEPT_BYTES:
        raise ValueError("its tensors are too large to keep every value of")
    if (count := sum(map(value_count, nests))) > MAX_GRAPH_VALUES:
        raise ValueError(f"its loops compute {count:,} values, which would take NumPy too long")

    recorder = Recorder(graph)
    unfused = _unfused_schedule(graph)
    given = Stages(simplified=graph.stages["simplified"], ir=unfused.program, schedule=unfused)
    options = replace(unfused.program.options, target=recorder)
    trace = GraphTrace(graph.kind, given, subgraphs=dict(graph.subgraphs))  # they run as they are
    compiled = compile_graph(graph.stages["decomposed"], options, trace)
    with leaving_no_mark(graph):
        compiled(safe_inputs(graph))
    return recorder.snapshots


def _unfused_schedule(graph: GraphTrace) -> Schedule:
    """Make each loop nest a kernel just as it is, and give each buffer memory of its own."""
    program = graph.stages["ir"]
    program = replace(program, options=replace(program.options, buffer_reuse=False))
    operations = live_operations(program)
    plans = [_as_plan(op) if isinstance(op, ComputedBuffer) else op for op in operations]
    tasks, memory = plan_memory(plans, program, [])
    return replace(graph.stages["schedule"], program=program, tasks=tuple(tasks), memory=memory)


def _as_plan(operation: ComputedBuffer) -> KernelPlan:
    steps = Loop.over(operation.inner, (operation.body,))
    return KernelPlan(
        operation.name, operation.outer, steps, (), operation.origins, walks_columns=False
    )


class Recorder(Target):
    """A target whose kernels are single operations, and leave a snapshot when they run."""

    claims_scans = _orders_scans = True

    def __init__(self, graph: GraphTrace) -> None:
        program = graph.stages["ir"]
        self.nests = {nest.name: nest for nest in loop_nests(graph)}
        self.snapshots: dict[str, Snapshot] = {}
        self.changed = changed_inputs(graph)
        # Memory that we only borrow, or that is written twice, is copied for each snapshot. Even
        # reading the user's tensor through NumPy would stop it from being resized.
        writes: collections.Counter[Buffer] = collections.Counter()
        for operation in program.operations:
            writes.update(buffer.storage for buffer in operation.writes)
        self.copied = {storage for storage, count in writes.items() if count > 1}
        self.copied.update(buffers_in(program.inputs), program.constants)

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        def run(*arguments: Any) -> None:
            count = len(plan.buffers)
            tensors = dict(zip(plan.buffers, arguments[:count], strict=True))
            scalars = dict(zip(plan.scalar_parameters, arguments[count:], strict=True))
            sizes_agree = all(scalars[var.name] == var.hint for var in plan.sizes)
            shapes_agree = all(_shape(buffer) == t.shape for buffer, t in tensors.items())
            if not sizes_agree or not shapes_agree:
                raise ValueError("it was called with other sizes than these, which were traced")
            self.record(self.nests[plan.name], tensors, scalars)

        return KernelCode.calling(run, plan, listing="")

    def record(
        self, nest: ComputedBuffer, tensors: Mapping[Buffer, torch.Tensor], scalars: dict[str, Any]
    ) -> None:
        """Run `nest` on the tensors of its buffers, and keep a snapshot of the run."""
        written = nest.store.buffer
        flat, memory = {}, {}
        for buffer, tensor in tensors.items():
            flat[buffer] = _flat(tensor, hint(buffer.layout.extent))
            memory[buffer] = flat[buffer].to("cpu", copy=buffer.storage in self.copied).numpy()
        reads = {buffer: memory[buffer] for buffer in nest.reads}
        if written in reads:
            reads[written] = reads[written].copy()  # it is about to change

        if nest.is_reduction and (start := starting_value(nest.store)) is not None:
            memory[written][:] = start.number  # a sum starts from 0, and so on
        # A failed check is not raised. It made its index safe, and the values show which it was.
        for batch in batches(_ranges(nest.outer), work_each=hint(iterations(nest.inner))):
            _iterations_at(nest, _points(nest, batch), memory, scalars).run(nest.body)
        flat[written].copy_(torch.from_numpy(memory[written]))
        self.snapshots[nest.name] = Snapshot(nest, reads, memory[written], scalars, self.changed)


def _shape(buffer: Buffer) -> tuple[int, ...]:
    return tuple(map(hint, buffer.layout.size))


def _flat(tensor: torch.Tensor, extent: int) -> torch.Tensor:
    """View the `extent` elements that a tensor spans as one row, in a type that NumPy has."""
    flat = tensor.detach().as_strided([extent if tensor.numel() else 0], [1])
    return flat.view(torch.int16) if tensor.dtype in HALVES else flat


def as_numbers(array: Array, dtype: torch.dtype) -> list[Any]:
    """List the elements as Python numbers, in row-major order."""
    if dtype in HALVES:  # NumPy has held these 16-bit floats as their bits
        array = convert(array, dtype, torch.float32)
    return np.ravel(array).tolist()
