"""A traced graph in; the memory that each of its loop nests read and wrote out.

The compiled code cannot tell us this, because fusion has removed most of the buffers. So the loop
IR is run again, one operation at a time, by `ir/evaluate.py`. Inductor has no counterpart.
"""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..codegen.target import KernelCode, Target
from ..codegen.wrapper import generate
from ..graph_trace import GraphTrace
from ..ir.dtypes import HALVES, identity
from ..ir.evaluate import Array, Iterations, convert
from ..ir.layout import Buffer
from ..ir.program import ComputedBuffer, buffers_in
from ..ir.symbols import hint
from ..ir.values import Value
from ..options import Options
from ..scheduler.dependencies import live_operations
from ..scheduler.memory import plan_memory
from ..scheduler.nests import iterations
from ..scheduler.plan import KernelPlan, Loop
from .rerun import leaving_no_mark, obstacle, safe_inputs

# NumPy holds every value of every iteration of a nest at once, and we keep every buffer.
MAX_NEST_VALUES = 50_000_000
MAX_KEPT_BYTES = 1 << 30


@dataclass(frozen=True)
class Snapshot:
    """One run of a loop nest. Each buffer is a flat array."""

    operation: ComputedBuffer
    reads: Mapping[Buffer, Array]  # as they were before it ran
    result: Array  # the buffer that it wrote, afterwards
    scalars: Mapping[str, Any]

    def values(self, point: Mapping[str, Array]) -> dict[Value, Array]:
        """Each value of the body, where the loop variables are the arrays in `point`."""
        shape = np.broadcast_shapes(*map(np.shape, point.values()))
        state = Iterations(self.reads, {}, {**self.scalars, **point}, np.ones(shape, bool))
        with np.errstate(all="ignore"):
            for value in self.operation.body.values:
                args = [state.values[arg] for arg in value.args]
                state.values[value] = np.asarray(state.compute(value, args))
        return {value: np.broadcast_to(array, shape) for value, array in state.values.items()}


def loop_nests(graph: GraphTrace) -> list[ComputedBuffer]:
    return [op for op in live_operations(graph.stages["ir"]) if isinstance(op, ComputedBuffer)]


def value_count(operation: ComputedBuffer) -> int:
    """How many scalars it computes, over all its iterations."""
    steps = sum(value.op != "constant" for value in operation.body.values)
    return steps * hint(iterations(operation.outer + operation.inner))


def every_point(operation: ComputedBuffer) -> dict[str, Array]:
    loops = operation.outer + operation.inner
    axes = np.indices([hint(var.size) for var in loops], sparse=True)
    return {var.name: axis for var, axis in zip(loops, axes, strict=True)}


def evaluate(graph: GraphTrace) -> dict[str, Snapshot]:
    """A snapshot of each loop nest, by name. ATen calls, and opaque ones, are made for real."""
    nests = loop_nests(graph)
    if reason := obstacle(graph):
        raise ValueError(reason)
    kept = {buffer for nest in nests for buffer in (*nest.reads, *nest.writes)}
    too_long = any(value_count(nest) > MAX_NEST_VALUES for nest in nests)
    if too_long or sum(buffer.bytes_hint for buffer in kept) > MAX_KEPT_BYTES:
        raise ValueError("its tensors are too large to keep every value of")

    program = graph.stages["ir"]
    program = replace(program, options=replace(program.options, buffer_reuse=False))
    operations = live_operations(program)
    plans = [_as_plan(op) if isinstance(op, ComputedBuffer) else op for op in operations]
    tasks, memory = plan_memory(plans, program, [])
    unfused = replace(graph.stages["schedule"], program=program, tasks=tuple(tasks), memory=memory)
    recorder = Recorder(graph)
    with leaving_no_mark(graph):
        generate(unfused, recorder, graph.kind).load()(safe_inputs(graph))
    return recorder.snapshots


def _as_plan(operation: ComputedBuffer) -> KernelPlan:
    steps = Loop.over(operation.inner, (operation.body,))
    return KernelPlan(operation.name, operation.outer, steps, (), operation.origins, False)


class Recorder(Target):
    """A target whose kernels are single operations, and leave a snapshot when they run."""

    def __init__(self, graph: GraphTrace) -> None:
        program = graph.stages["ir"]
        self.nests = {nest.name: nest for nest in loop_nests(graph)}
        self.snapshots: dict[str, Snapshot] = {}
        # Memory that we only borrow, or that is written twice, is copied for each snapshot. Even
        # reading the user's tensor through NumPy would stop it from being resized.
        writes = collections.Counter(b.storage for op in program.operations for b in op.writes)
        self.copied = {storage for storage, count in writes.items() if count > 1}
        self.copied.update(buffers_in(program.inputs), program.constants)

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        def run(*arguments: Any) -> None:
            count = len(plan.buffers)
            tensors = dict(zip(plan.buffers, arguments[:count], strict=True))
            scalars = dict(zip(plan.scalar_parameters, arguments[count:], strict=True))
            sizes_agree = all(scalars[var.name] == var.hint for var in plan.sizes)
            if not sizes_agree or any(_shape(b) != t.shape for b, t in tensors.items()):
                raise ValueError("some of its sizes depend on data, and those shown are guesses")
            self.record(self.nests[plan.name], tensors, scalars)

        return KernelCode.calling(run, plan, listing="")

    def record(
        self, nest: ComputedBuffer, tensors: Mapping[Buffer, torch.Tensor], scalars: dict[str, Any]
    ) -> None:
        store, point = nest.store, every_point(nest)
        flat = {b: _flat(tensor, hint(b.layout.extent)) for b, tensor in tensors.items()}
        memory = {b: t.to("cpu", copy=b.storage in self.copied).numpy() for b, t in flat.items()}
        reads = {b: memory[b].copy() if b is store.buffer else memory[b] for b in nest.reads}
        if store.mode and not nest.is_scatter:
            memory[store.buffer][:] = identity(store.mode, store.buffer.dtype)
        active = np.ones(np.broadcast_shapes(*map(np.shape, point.values())), bool)
        # A failed check is not raised. It made its index safe, and the values show which it was.
        Iterations(memory, {}, {**scalars, **point}, active).run(nest.body)
        flat[store.buffer].copy_(torch.from_numpy(memory[store.buffer]))
        self.snapshots[nest.name] = Snapshot(nest, reads, memory[store.buffer], scalars)


def _shape(buffer: Buffer) -> tuple[int, ...]:
    return tuple(map(hint, buffer.layout.size))


def _flat(tensor: torch.Tensor, extent: int) -> torch.Tensor:
    flat = tensor.detach().as_strided([extent if tensor.numel() else 0], [1])
    return flat.view(torch.int16) if tensor.dtype in HALVES else flat


def as_numbers(array: Array, dtype: torch.dtype) -> list[Any]:
    """Python numbers, in row-major order. NumPy has held 16-bit floats as their bits."""
    return np.ravel(convert(array, dtype, torch.float32) if dtype in HALVES else array).tolist()
