"""Running a traced graph again on its recorded inputs, without the user's program noticing."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch

from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.layout import Buffer
from ..ir.program import ExternKernel
from ..scheduler.schedule import Schedule


def calls_with_effects(graph: GraphTrace) -> list[str]:
    """The calls that could do anything at all, and so are only run again on request."""
    calls = [task for task in graph.stages["schedule"].tasks if isinstance(task, ExternKernel)]
    return list(dict.fromkeys(operator_name(c.operator) for c in calls if not _is_known(c)))


def _is_known(call: ExternKernel) -> bool:
    """ATen's operators change only their operands and the random state, which we can protect."""
    is_aten = getattr(call.operator, "namespace", None) in ("aten", "prims")
    return is_aten and "print" not in operator_name(call.operator)


def obstacle(graph: GraphTrace) -> str:
    """Why the graph cannot be run again, if it cannot."""
    if graph.inputs is None:
        return "it has not been called, so there are no inputs to run it on"
    if any(isinstance(x, torch.Tensor) and _has_lost_its_memory(x) for x in graph.inputs):
        return "the memory of one of its inputs has been freed"
    return ""


def _has_lost_its_memory(x: torch.Tensor) -> bool:
    if x.layout != torch.strided or x.is_nested or not (x.is_cpu or x.is_cuda) or not x.numel():
        return False
    last = x.storage_offset() + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
    return not x._is_zerotensor() and x.untyped_storage().nbytes() <= last * x.element_size()


def safe_inputs(graph: GraphTrace) -> list[Any]:
    """The recorded inputs, with a copy in place of each that the graph could write to."""
    schedule = graph.stages["schedule"]
    written = {buffer.storage for task in schedule.tasks for buffer in task.writes}
    for task in schedule.tasks:
        if isinstance(task, ExternKernel) and not _is_known(task):
            written.update(buffer.storage for buffer in task.reads)
    copies: dict[int, Any] = {}  # shared, so that inputs which overlap still do

    def safe(declared: Any, x: Any) -> Any:
        is_written = isinstance(declared, Buffer) and declared.storage in written
        return copy.deepcopy(x, copies) if is_written and isinstance(x, torch.Tensor) else x

    return list(map(safe, schedule.program.inputs.values(), graph.inputs or ()))


def cuda_devices(schedule: Schedule) -> set[torch.device]:
    buffers = (buffer for task in schedule.tasks for buffer in (*task.reads, *task.writes))
    return {buffer.device for buffer in buffers if buffer.device.type == "cuda"}


@contextlib.contextmanager
def leaving_no_mark(graph: GraphTrace) -> Iterator[None]:
    """Run as AOTAutograd would, and put every random generator back afterwards."""
    schedule = graph.stages["schedule"]
    given = [*(graph.inputs or ()), *graph.stages["code"].objects.values()]
    generators = [torch.default_generator, *(x for x in given if isinstance(x, torch.Generator))]
    generators += [torch.cuda.default_generators[d.index or 0] for d in cuda_devices(schedule)]
    states = [generator.get_state() for generator in generators]
    try:
        with torch.no_grad(), torch._C._DisableAutocast():
            yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
