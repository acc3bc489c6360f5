"""Estimates how many bytes a compiled graph moves to and from memory.

A *task* is one kernel, or one call to ATen. Inductor makes the same estimate in `scheduler.py`, as
`get_read_write_buffers_sizes`.
"""

from ..graph_trace import GraphTrace
from ..scheduler.memory import Task


def bytes_moved(graph: GraphTrace) -> int:
    """Add up the sizes of the buffers that each task reads, and of those that it writes.

    This is a model, not a measurement. It supposes that a kernel touches the whole of a buffer,
    that a second read within a kernel is free, and that nothing stays in cache between kernels.
    """
    return sum(map(task_bytes, graph.stages["schedule"].tasks))


def task_bytes(task: Task) -> int:
    read = sum(buffer.bytes_hint for buffer in set(task.reads))
    written = sum(buffer.bytes_hint for buffer in set(task.writes))
    return read + written
