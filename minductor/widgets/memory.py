"""A traced graph in; when each of its buffers is made, used, handed on and freed out."""

import collections
from typing import Any

from ..graph_trace import GraphTrace
from ..ir.layout import Buffer, Opaque
from ..ir.printer import declaration
from ..ir.program import buffers_in


def memory_data(graph: GraphTrace) -> dict[str, Any]:
    """An allocation is a list of the buffers that take turns in one piece of memory."""
    schedule = graph.stages["schedule"]
    plan, program = schedule.memory, schedule.program
    borrowed = {*buffers_in(program.inputs), *program.constants}
    outputs = {buffer.storage for buffer in buffers_in(program.outputs)}
    reads: dict[Buffer, list[int]] = collections.defaultdict(list)
    writes: dict[Buffer, list[int]] = collections.defaultdict(list)
    # Before planning, a buffer that is overwritten in place still had its own name.
    for step, (node, task) in enumerate(zip(schedule.fused, schedule.tasks, strict=True)):
        stored = {buffer.storage for buffer in task.writes}
        for buffer in stored:
            writes[buffer].append(step)
        for buffer in {b.storage for b in node.reads} - {b.storage for b in node.writes}:
            reads[buffer].append(step)

    allocations: dict[Buffer, list[dict[str, Any]]] = {}
    first_owner: dict[Buffer, Buffer] = {}
    for buffer in sorted(writes, key=lambda buffer: (writes[buffer][0], buffer.name)):
        if buffer in borrowed or isinstance(buffer, Opaque):
            continue
        owner = first_owner[buffer] = first_owner.get(plan.reuses.get(buffer), buffer)
        last_use = max(writes[buffer] + reads[buffer])
        allocations.setdefault(owner, []).append(
            {
                "name": buffer.name,
                "type": declaration(buffer).partition(": ")[2].partition(" strides")[0],
                "bytes": buffer.bytes_hint,
                "first": writes[buffer][0],
                "last": len(schedule.tasks) - 1 if buffer in outputs else last_use,
                "writes": writes[buffer],
                "reads": reads[buffer],
                "isOutput": buffer in outputs,
            }
        )
    input_bytes = sum(buffer.bytes_hint for buffer in borrowed if not isinstance(buffer, Opaque))
    return {"allocations": list(allocations.values()), "inputBytes": input_bytes}
