"""How many bytes a compiled graph moves to and from memory."""

from ..graph_trace import GraphTrace
from ..scheduler.memory import Task


def bytes_moved(graph: GraphTrace) -> int:
    """The sizes of the buffers that each kernel or ATen call reads, and of those that it writes.

    This is a model, not a measurement. It supposes that a kernel touches the whole of a buffer,
    that a second read within a kernel is free, and that nothing stays in cache between kernels.
    """
    return sum(map(task_bytes, graph.stages["schedule"].tasks))


def task_bytes(task: Task) -> int:
    return sum(buffer.bytes_hint for buffer in (*set(task.reads), *set(task.writes)))
