"""Gathers the data for the explorer's memory view, which shows when each buffer is alive.

Time is counted in *steps*: positions in the schedule's list of kernels and ATen calls. A buffer can
take over the memory of one that is finished with, so an *allocation* is a list of the buffers that
take turns in one piece of memory.

Inductor works out such lifetimes in `memory.py`, to estimate the peak.
"""

import collections
from typing import Any

from ..debug.sizes import known_bytes
from ..debug.traffic import is_view_call
from ..graph_trace import GraphTrace
from ..ir.dtypes import dtype_name
from ..ir.layout import Buffer, Opaque
from ..ir.program import ExternKernel, buffers_in
from ..ir.symbols import index_text
from ..scheduler.schedule import Schedule
from .roles import roles_of

Steps = dict[Buffer, list[int]]


def memory_data(graph: GraphTrace) -> dict[str, Any]:
    """Describe each allocation, and add up the inputs and constants, which are not drawn."""
    schedule = graph.stages["schedule"]
    program, reuses = schedule.program, schedule.memory.reuses
    borrowed = {*buffers_in(program.inputs), *program.constants}
    outputs = {buffer.storage for buffer in buffers_in(program.outputs)}
    reads, writes = _steps_that_use(schedule)
    roles = roles_of(graph)

    allocations: list[list[dict[str, Any]]] = []
    allocation_of: dict[Buffer, list[dict[str, Any]]] = {}
    opaque = []  # the lifetimes of values that only ATen can read, whose sizes we do not know
    for buffer in sorted(writes, key=lambda buffer: (writes[buffer][0], buffer.name)):
        if buffer in borrowed:
            continue
        first, last = writes[buffer][0], max(writes[buffer] + reads[buffer])
        if buffer in outputs:
            last = len(schedule.tasks) - 1
        if isinstance(buffer, Opaque):
            opaque.append((first, last))
            continue
        if buffer in reuses and reuses[buffer] in allocation_of:
            allocation_of[buffer] = allocation_of[reuses[buffer]]
        else:
            allocation_of[buffer] = []
            allocations.append(allocation_of[buffer])
        allocation_of[buffer].append(
            {
                "name": buffer.name,
                "type": _type_text(buffer),
                "bytes": known_bytes(buffer),  # None if it depends on data
                "first": first,
                "last": last,
                "writes": writes[buffer],
                "reads": reads[buffer],
                "isReturned": buffer in outputs,
                "isPooled": buffer in schedule.memory.pool.offsets,
                "role": roles[buffer].text,
            }
        )
    input_sizes = [known_bytes(buffer) for buffer in borrowed]
    return {
        "allocations": allocations,
        "inputBytes": sum(size or 0 for size in input_sizes),
        "hasUnknownInputs": None in input_sizes,
        "opaque": opaque,
    }


def _steps_that_use(schedule: Schedule) -> tuple[Steps, Steps]:
    """Find the steps that only read each buffer, and those that write it."""
    reads: Steps = collections.defaultdict(list)
    writes: Steps = collections.defaultdict(list)
    for step, (node, task) in enumerate(zip(schedule.fused, schedule.tasks, strict=True)):
        if isinstance(task, ExternKernel) and is_view_call(task):  # it needs the memory, no more
            for storage in {buffer.storage for buffer in task.reads}:
                reads[storage].append(step)
            continue
        for storage in {buffer.storage for buffer in task.writes}:
            writes[storage].append(step)
        # A kernel that overwrites its operand reads it under the result's name. The node that the
        # kernel was made from still has the operand's own.
        read = {buffer.storage for buffer in node.reads}
        written = {buffer.storage for buffer in node.writes}
        for storage in read - written:
            reads[storage].append(step)
    return reads, writes


def _type_text(buffer: Buffer) -> str:
    """Give a buffer's type and size, as in "float32[8, 50]"."""
    sizes = ", ".join(index_text(size) for size in buffer.layout.size)
    return f"{dtype_name(buffer.dtype)}[{sizes}]"
