"""This target generates no code: it runs each kernel plan with NumPy.

It runs all the iterations of a loop at once, by making the loop's variable an array of all its
values. Each loop adds an axis to the arrays, so that they broadcast against each other:

    for i in range(2):                  i = [[0], [1]]
        for r in range(3):        ->    r = [0, 1, 2]
            ... x[3*i + r] ...          ... x[[[0, 1, 2], [3, 4, 5]]] ...

An `Iterations` holds those arrays, and evaluates a loop body for all of them. Its array `active`
says which iterations lie within the limits of their loops. A *fault* is a check that failed, such
as that of an index. Each kind is one bit of an integer, and is raised once the kernel has finished.
So that the arrays stay small, the iterations of a plan's outer loops are taken a *batch* at a time.

The interpreter is slow and easy to trust, so if another target disagrees with it, suspect the
other. It also checks every address. Inductor has no counterpart.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..ir.evaluate import Iterations, batches, numpy_dtype
from ..ir.symbols import LoopVar
from ..lowering.choices import Choice, Workload
from ..options import Options
from ..runtime.faults import raise_fault
from ..runtime.tensors import elements_spanned
from ..scheduler.independence import is_independent
from ..scheduler.plan import KernelPlan, Loop, Step, loops_in
from .rewriting import float_sums, widen
from .target import KernelCode, Target


class InterpreterTarget(Target):
    _fuses_attention = True

    def _choose(self, workload: Workload) -> Choice:
        return Choice(False, "the interpreter is far slower than ATen")

    def workers(self, device: torch.device) -> int:
        return torch.get_num_threads()  # so that it sees the plans which the CPU target would

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        scalar_names = list(plan.scalar_parameters)
        tensor_count = len(plan.buffers)

        def run(*arguments: Any) -> None:
            tensors, scalars = arguments[:tensor_count], arguments[tensor_count:]
            interpret(plan, tensors, dict(zip(scalar_names, scalars, strict=True)))

        return KernelCode.calling(run, plan, listing=repr(plan))


def interpret(
    plan: KernelPlan, tensors: Sequence[torch.Tensor], scalars: Mapping[str, float]
) -> None:
    """Run `plan` on a tensor for each of its buffers. `scalars` has its sizes and host scalars."""
    memory = {}
    for buffer, tensor in zip(plan.buffers, tensors, strict=True):
        memory[buffer] = _flat_array(tensor)
    if not all(is_independent(loop) for loop in loops_in(plan.steps)):
        plan = widen(plan, float_sums(plan))  # a sum may grow a term at a time, and lose digits
    state = Iterations(memory, offsets={}, scalars=scalars, active=np.array(True))
    outer = [_whole_range(state, var) for var in plan.outer]
    lengths = [int(state.index(local.layout.numel)) for local in plan.locals]
    work_each = max([_most_at_once(plan.steps, state), *lengths])
    faults = 0
    for batch in batches(outer, work_each):
        faults |= _run_batch(plan, batch, state)
    if faults:
        raise_fault(faults, plan.name)


def _most_at_once(steps: Sequence[Step], state: Iterations) -> int:
    """The most iterations of these steps that `_run` holds at once, for each outer iteration."""
    most = 1
    for step in steps:
        if isinstance(step, Loop):
            count = len(_whole_range(state, step.var)) if is_independent(step) else 1
            most = max(most, count * _most_at_once(step.steps, state))
    return most


def _run_batch(plan: KernelPlan, batch: Sequence[range], state: Iterations) -> int:
    """Run the plan with each outer variable in its range in `batch`, and return the faults."""
    for var, positions in zip(plan.outer, batch, strict=True):
        state = _enter(state, var, positions)

    # These iterations all run at once, so each needs its own copy of the locals. The copies of one
    # local lie end to end in one array, and an iteration finds its own at an offset.
    copy_numbers = np.arange(state.active.size).reshape(state.active.shape)
    memory, offsets = dict(state.memory), {}
    for local in plan.locals:
        length = int(state.index(local.layout.numel))
        memory[local] = np.zeros(copy_numbers.size * length, numpy_dtype(local.dtype))
        offsets[local] = copy_numbers * length
    return _run(plan.steps, replace(state, memory=memory, offsets=offsets, outer_axes=len(batch)))


def _run(steps: Sequence[Step], state: Iterations) -> int:
    """Run each step for all the iterations in `state`, and return their faults."""
    faults = 0
    for step in steps:
        if isinstance(step, Loop) and is_independent(step):
            faults |= _run_at_once(step, state)
        elif isinstance(step, Loop):
            faults |= _run_in_order(step, state)
        elif state.active.size > 0:
            faults |= state.run(step)
    return faults


def _run_at_once(loop: Loop, state: Iterations) -> int:
    """Run the whole range of the loop's variable, with only the part within its limits active."""
    inside = _enter(state, loop.var, _whole_range(state, loop.var))
    position = inside.index(loop.var)
    is_within = (inside.index(loop.start) <= position) & (position < inside.index(loop.stop))
    inside.active &= state.active[..., None] & is_within
    return _run(loop.steps, inside)


def _run_in_order(loop: Loop, state: Iterations) -> int:
    """Finish each iteration before the next, for a loop whose iterations cannot run at once."""
    faults = 0
    start, stop = state.index(loop.start), state.index(loop.stop)
    for position in _whole_range(state, loop.var):
        active = state.active & (start <= position) & (position < stop)
        if active.any():
            scalars = {**state.scalars, loop.var.name: position}
            faults |= _run(loop.steps, replace(state, scalars=scalars, active=active))
    return faults


def _whole_range(state: Iterations, var: LoopVar) -> range:
    return range(int(state.index(var.size)))


def _enter(state: Iterations, var: LoopVar, positions: range) -> Iterations:
    """Add a last axis to every array, along which `var` counts through `positions`."""
    scalars = {}
    for name, value in state.scalars.items():
        scalars[name] = value[..., None] if np.ndim(value) > 0 else value
    scalars[var.name] = np.arange(positions.start, positions.stop)
    offsets = {local: offset[..., None] for local, offset in state.offsets.items()}
    active = np.ones((*state.active.shape, len(positions)), bool)
    return Iterations(state.memory, offsets, scalars, active, state.outer_axes)


def _flat_array(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """The memory that `tensor` spans, shared with it. `.numpy()` would forbid resizing it."""
    dtype = numpy_dtype(tensor.dtype)
    if tensor.numel() == 0:
        return np.empty(0, dtype)
    bytes_type = ctypes.c_char * (elements_spanned(tensor.shape, tensor.stride()) * tensor.itemsize)
    return np.frombuffer(memoryview(bytes_type.from_address(tensor.data_ptr())), dtype)
