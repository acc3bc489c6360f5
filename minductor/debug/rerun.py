"""Says whether a compiled graph can be run again on its recorded inputs, and makes that safe.

The profiler and the explorer do this long after the user's call. What ATen's operators change can
be protected, by `protection.py`. Any other call, such as a custom operator or a Python callable,
may have an *effect* that cannot be undone. Inductor times a graph on random inputs instead, in
`codegen/wrapper.py`.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.layout import Buffer
from ..ir.program import ExternKernel
from ..runtime.tensors import elements_spanned
from ..scheduler.schedule import Schedule
from ..torch_internals.modes import DisableAutocast
from ..torch_internals.tensors import is_zero_tensor
from .protection import copy_written, restoring_generators

ATEN_WITH_EFFECTS = (torch.ops.aten._print.default,)


def calls_with_effects(graph: GraphTrace) -> list[str]:
    """Name the calls that could do anything at all, and so are only run again on request."""
    names = []
    for task in graph.stages["schedule"].tasks:
        if isinstance(task, ExternKernel) and _may_have_effects(task):
            names.append(operator_name(task.operator))
    return list(dict.fromkeys(names))  # each name once


def _may_have_effects(call: ExternKernel) -> bool:
    is_aten = getattr(call.operator, "namespace", None) in ("aten", "prims")
    return not is_aten or call.operator in ATEN_WITH_EFFECTS


def obstacle(graph: GraphTrace) -> str:
    """Say why the graph cannot be run again, or return "" if it can."""
    if graph.name:
        return "it is a subgraph, whose inputs are not recorded"
    if graph.inputs is None:
        return "it has not been called, so there are no inputs to run it on"
    if any(isinstance(x, torch.Tensor) and _has_lost_its_memory(x) for x in graph.inputs):
        return "the memory of one of its inputs has been freed"
    return ""


def _has_lost_its_memory(x: torch.Tensor) -> bool:
    """Whether its storage is too short for its elements, as after `resize_(0)` on the storage."""
    is_plain = x.layout == torch.strided and not x.is_nested and (x.is_cpu or x.is_cuda)
    if not is_plain or x.numel() == 0 or is_zero_tensor(x):
        return False
    elements = x.storage_offset() + elements_spanned(x.shape, x.stride())
    return x.untyped_storage().nbytes() < elements * x.element_size()


def safe_inputs(graph: GraphTrace) -> list[Any]:
    """Return the recorded inputs, with a copy in place of each that the graph could write to."""
    assert graph.inputs is not None, obstacle(graph)
    schedule = graph.stages["schedule"]
    written = set()
    for task in schedule.tasks:
        written |= {buffer.storage for buffer in task.writes}
        if isinstance(task, ExternKernel) and _may_have_effects(task):
            written |= {buffer.storage for buffer in task.reads}
    declared = schedule.program.inputs.values()
    is_written = [isinstance(x, Buffer) and x.storage in written for x in declared]
    return copy_written(graph.inputs, is_written)


def cuda_devices(schedule: Schedule) -> set[torch.device]:
    devices = set()
    for task in schedule.tasks:
        devices |= {buffer.device for buffer in (*task.reads, *task.writes)}
    return {device for device in devices if device.type == "cuda"}


@contextlib.contextmanager
def leaving_no_mark(graph: GraphTrace) -> Iterator[None]:
    """Run the block as a compiled graph is run, and put the random generators back afterwards.

    Gradients and autocast are off, since tracing has already written both into the graph.
    """
    inputs = graph.inputs or []
    constants = list(graph.stages["code"].objects.values())
    with restoring_generators(inputs + constants), torch.no_grad(), DisableAutocast():
        yield
