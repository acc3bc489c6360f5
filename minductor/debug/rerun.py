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

from ..first_call import FirstCall, has_lost_its_memory
from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.layout import Buffer
from ..ir.program import ExternKernel
from ..scheduler.schedule import Schedule
from ..torch_internals.modes import DisableAutocast
from .protection import copy_written, restoring_generators
from .traffic import is_view_call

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
    tensors = [x for x in _first_call(graph).inputs if isinstance(x, torch.Tensor)]
    if any(map(has_lost_its_memory, tensors)):
        return "the memory of one of its inputs has been freed"
    return ""


def _first_call(graph: GraphTrace) -> FirstCall:
    assert graph._first_call is not None, "the graph has not been called"
    return graph._first_call


def changed_inputs(graph: GraphTrace) -> list[str]:
    """Name the inputs that were too large to copy, and have changed since the first call began."""
    names = list(graph.stages["ir"].inputs)
    return [names[position] for position in _first_call(graph).changed()]


def unwatched_inputs(graph: GraphTrace) -> list[str]:
    """Name the inputs, such as sparse ones, that could have changed without our knowing."""
    names = list(graph.stages["ir"].inputs)
    return [names[position] for position in _first_call(graph).unwatched]


def safe_inputs(graph: GraphTrace) -> list[Any]:
    """Return the recorded inputs, with a copy in place of each that the graph could write to."""
    schedule = graph.stages["schedule"]
    written = set()
    for task in schedule.tasks:
        if isinstance(task, ExternKernel) and is_view_call(task):
            continue
        written |= {buffer.storage for buffer in task.writes}
        if isinstance(task, ExternKernel) and _may_have_effects(task):
            written |= {buffer.storage for buffer in task.reads}
    declared = schedule.program.inputs.values()
    is_written = [isinstance(x, Buffer) and x.storage in written for x in declared]
    return copy_written(_first_call(graph).inputs, is_written)


def cuda_devices(schedule: Schedule) -> set[torch.device]:
    devices = set()
    for task in schedule.tasks:
        devices |= {buffer.device for buffer in (*task.reads, *task.writes)}
    return {device for device in devices if device.type == "cuda"}


@contextlib.contextmanager
def leaving_no_mark(graph: GraphTrace) -> Iterator[None]:
    """Run the block as a compiled graph is run, and put the random generators back afterwards.

    It draws the random numbers of the graph's first call. Gradients and autocast are off, since
    tracing has already written both into the graph.
    """
    inputs = graph.inputs or []
    constants = list(graph.stages["code"].objects.values())
    with restoring_generators(inputs + constants), torch.no_grad(), DisableAutocast():
        _first_call(graph).rewind_generators()
        yield
