"""Gathers the data for the explorer's memory view, which shows when each buffer is alive.

Time is counted in *steps*: positions in the schedule's list of kernels and ATen calls. A buffer can
take over the memory of one that is finished with, so an *allocation* is a list of the buffers that
take turns in one piece of memory.

Inductor works out such lifetimes in `memory.py`, to estimate the peak.
"""

import collections
from typing import Any

from ..graph_trace import GraphTrace
from ..ir.dtypes import dtype_name
from ..ir.layout import Buffer, Opaque
from ..ir.program import buffers_in
from ..ir.symbols import index_text
from ..scheduler.schedule import Schedule

Steps = dict[Buffer, list[int]]


def memory_data(graph: GraphTrace) -> dict[str, Any]:
    """Describe each allocation, and add up the inputs and constants, which are not drawn."""
    schedule = graph.stages["schedule"]
    program, reuses = schedule.program, schedule.memory.reuses
    borrowed = {*buffers_in(program.inputs), *program.constants}
    outputs = {buffer.storage for buffer in buffers_in(program.outputs)}
    reads, writes = _steps_that_use(schedule)

    allocations: list[list[dict[str, Any]]] = []
    allocation_of: dict[Buffer, list[dict[str, Any]]] = {}
    for buffer in sorted(writes, key=lambda buffer: (writes[buffer][0], buffer.name)):
        if buffer in borrowed or isinstance(buffer, Opaque):
            continue
        if buffer in reuses and reuses[buffer] in allocation_of:
            allocation_of[buffer] = allocation_of[reuses[buffer]]
        else:
            allocation_of[buffer] = []
            allocations.append(allocation_of[buffer])
        last_use = max(writes[buffer] + reads[buffer])
        allocation_of[buffer].append(
            {
                "name": buffer.name,
                "type": _type_text(buffer),
                "bytes": buffer.bytes_hint,
                "first": writes[buffer][0],
                "last": len(schedule.tasks) - 1 if buffer in outputs else last_use,
                "writes": writes[buffer],
                "reads": reads[buffer],
                "isOutput": buffer in outputs,
            }
        )
    input_bytes = sum(buffer.bytes_hint for buffer in borrowed if not isinstance(buffer, Opaque))
    return {"allocations": allocations, "inputBytes": input_bytes}


def _steps_that_use(schedule: Schedule) -> tuple[Steps, Steps]:
    """Find the steps that only read each buffer, and those that write it."""
    reads: Steps = collections.defaultdict(list)
    writes: Steps = collections.defaultdict(list)
    for step, (node, task) in enumerate(zip(schedule.fused, schedule.tasks, strict=True)):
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
