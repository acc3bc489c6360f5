"""A target that generates no code: it runs each kernel plan with NumPy.

It is slow and easy to trust, so a wrong answer that it does not share is a fault of another
target. It also checks every address. Inductor has no counterpart.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..ir.evaluate import Iterations, numpy_dtype
from ..ir.symbols import LoopVar
from ..options import Options
from ..runtime.faults import raise_fault
from ..scheduler.independence import is_independent
from ..scheduler.plan import KernelPlan, Loop, Step, loops_in
from .rewriting import float_sums, widen
from .target import KernelCode, Target


class InterpreterTarget(Target):
    def workers(self, device: torch.device) -> int:
        return torch.get_num_threads()  # so that it sees the plans which the CPU target would

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        scalars = list(plan.scalar_parameters)

        def run(*arguments: Any) -> None:
            count = len(plan.buffers)
            interpret(plan, arguments[:count], dict(zip(scalars, arguments[count:], strict=True)))

        return KernelCode.calling(run, plan, listing=repr(plan))


def interpret(plan: KernelPlan, tensors: Sequence[torch.Tensor], scalars: dict[str, Any]) -> None:
    memory = dict(zip(plan.buffers, map(_flat_array, tensors), strict=True))
    if not all(map(is_independent, loops_in(plan.steps))):
        plan = widen(plan, float_sums(plan))  # a sum may then grow one term at a time
    state = Iterations(memory, {}, scalars, active=np.array(True))
    for var in plan.outer:
        state = _enter(state, var)
    # Outer iterations all run at once, so each needs its own copy of the locals.
    rows = np.arange(state.active.size).reshape(state.active.shape)
    for local in plan.locals:
        length = int(state.index(local.layout.numel))
        memory[local] = np.zeros(rows.size * length, numpy_dtype(local.dtype))
        state = replace(state, offsets={**state.offsets, local: rows * length})
    if faults := _run(plan.steps, state):
        raise_fault(faults, plan.name)


def _run(steps: Sequence[Step], state: Iterations) -> int:
    faults = 0
    for step in steps:
        if isinstance(step, Loop) and not is_independent(step):
            faults |= _run_in_order(step, state)
        elif isinstance(step, Loop):
            inside = _enter(state, step.var)
            start, position, stop = map(inside.index, (step.start, step.var, step.stop))
            inside.active &= state.active[..., None] & (start <= position) & (position < stop)
            faults |= _run(step.steps, inside)
        elif state.active.size:
            faults |= state.run(step)
    return faults


def _run_in_order(loop: Loop, state: Iterations) -> int:
    """Finish each iteration before the next, for a loop whose iterations cannot run at once."""
    faults = 0
    start, stop = state.index(loop.start), state.index(loop.stop)
    for position in range(int(state.index(loop.var.size))):
        active = state.active & (start <= position) & (position < stop)
        if active.any():
            scalars = {**state.scalars, loop.var.name: position}
            faults |= _run(loop.steps, replace(state, scalars=scalars, active=active))
    return faults


def _enter(state: Iterations, var: LoopVar) -> Iterations:
    """Add a last axis to every array, along which `var` counts."""
    count = int(state.index(var.size))
    scalars = {
        name: np.asarray(x)[..., None] if np.ndim(x) else x for name, x in state.scalars.items()
    }
    return Iterations(
        state.memory,
        {local: offset[..., None] for local, offset in state.offsets.items()},
        {**scalars, var.name: np.arange(count)},
        np.ones((*state.active.shape, count), bool),
    )


def _flat_array(tensor: torch.Tensor) -> Any:
    """The memory that `tensor` spans, shared with it. `.numpy()` would forbid resizing it."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    extent = 1 + sum((size - 1) * stride for size, stride in pairs) if tensor.numel() else 0
    memory: Any = (ctypes.c_char * (extent * tensor.itemsize)).from_address(tensor.data_ptr())
    return np.frombuffer(memory if extent else bytearray(), numpy_dtype(tensor.dtype))
