"""Gathers the data for the explorer's fusion view, which steps through the scheduler's decisions.

The view draws a box for each *node* that the scheduler was given, which is a loop nest or a call to
ATen, and an arrow for each dependency. Fusion gathers the nodes into *tasks*: kernels and calls.
The nodes, the arrows and the result of each fusion are read from the graph's `Schedule`.

Inductor can draw its nodes after fusion, with `draw_buffers` in `debug.py`.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from ..debug.arithmetic import count_flops
from ..debug.sizes import guessed_sizes
from ..debug.traffic import task_traffic
from ..debug.why_not import names_in_decisions
from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.layout import Buffer, Opaque
from ..ir.printer import operator_names, shape_text
from ..ir.program import ExternKernel, Operation, buffers_in
from ..scheduler.attention import AttentionNest, plan_attention
from ..scheduler.dependencies import Node
from ..scheduler.legality import sizes_text
from ..scheduler.nests import LoopNest
from ..scheduler.passes import plan_kernel
from ..scheduler.schedule import Schedule, count_users, private_buffers, storages_used
from .drawing import Box, lay_out
from .roles import Role, roles_of
from .stages import LoopListings

MAX_TITLE, MAX_INPUT_TITLE = 26, 16  # characters
SMALL_GRAPH = 24  # nodes; in a larger one, the weights that only ATen reads are not drawn


def task_data(graph: GraphTrace, listings: LoopListings) -> list[dict[str, Any]]:
    """Describe each kernel and ATen call, in order. The other views refer to these too."""
    schedule = graph.stages["schedule"]
    tasks = []
    for node, task in zip(schedule.fused, schedule.tasks, strict=True):
        if isinstance(task, ExternKernel):
            name, reason = operator_name(task.operator), task.reason
        else:
            name, reason = task.name, ""
        traffic = task_traffic(task)
        tasks.append(
            {
                "name": name,
                "nest": node.name,
                "knownAs": names_in_decisions(node),
                "result": _result_text(task.writes),
                "isKernel": not isinstance(task, ExternKernel),
                "reason": reason,
                "storages": sorted({storage.name for storage in storages_used(node)}),
                "bytes": traffic.bytes,
                "isLowerBound": traffic.is_lower_bound,
                "flops": count_flops(node),
                "nodes": sorted(listings.work_of(task)),
            }
        )
    return tasks


def _result_text(writes: Sequence[Buffer]) -> str:
    """Give the size of a task's first result, if it has one and that is known."""
    if not writes or isinstance(writes[0], Opaque):
        return ""
    return shape_text(writes[0].layout.size)


def fusion_data(graph: GraphTrace, listings: LoopListings) -> dict[str, Any]:
    """Describe the boxes, the arrows between them, and each decision to fuse or to refuse."""
    schedule = graph.stages["schedule"]
    task_of: dict[Operation, int] = {}
    for position, node in enumerate(schedule.fused):
        for operation in _operations(node):
            task_of[operation] = position

    roles = roles_of(graph)
    entries: list[dict[str, Any]] = []  # one for each box: first the nodes, and then the inputs
    for node in schedule.unfused:
        (operation,) = _operations(node)
        entries.append(
            {
                "name": node.name,
                "title": _title(operation),
                "detail": f"{node.name} · {_loops_text(node)}",
                "task": task_of[operation],
                "writes": _writes_text(operation, roles),
                "nodes": sorted(listings.work_of(operation)),
            }
        )
    edges = list(schedule.edges)
    for buffer, readers in _input_readers(schedule).items():
        edges += [(len(entries), reader) for reader in readers]
        entries.append({"title": _input_title(buffer), "isInput": True})

    boxes = [Box(entry["title"], entry.get("detail", ""), entry.get("task")) for entry in entries]
    bytes_at_first, decisions = _decisions(graph)
    return {
        "isOn": schedule.program.options.fusion,
        "operations": entries,
        "edges": edges,
        "drawing": lay_out(boxes, edges),
        "bytes": bytes_at_first,
        "guesses": guessed_sizes(task_of),
        "decisions": decisions,
    }


def _operations(node: Node) -> Sequence[Operation]:
    if isinstance(node, LoopNest):
        return [member.operation for member in node.members]
    return [node]


def _writes_text(operation: Operation, roles: Mapping[Buffer, Role]) -> str:
    """List the buffers that an operation makes, as in "buf0, buf1 (output)"."""
    made = (
        buffers_in(operation.results) if isinstance(operation, ExternKernel) else operation.writes
    )
    texts = []
    for buffer in made:
        role = roles[buffer].text
        texts.append(f"{buffer.name} ({role})" if role else buffer.name)
    return ", ".join(texts)


def _title(operation: Operation) -> str:
    """List an operation's operators. If they do not fit, keep the last, which it is known by."""
    names = operator_names(operation.origins)
    title = ", ".join(names)
    while len(title) > MAX_TITLE and len(names) > 1:
        names = names[1:]
        title = ", ".join(["…", *names])
    if len(title) > MAX_TITLE:
        return names[0][: MAX_TITLE - 1] + "…"
    return title


def _input_title(buffer: Buffer) -> str:
    """Shorten an input's name. Keep its end, which is what tells a model's weights apart."""
    name = buffer.name.removeprefix("in_")
    if len(name) > MAX_INPUT_TITLE:
        return "…" + name[-(MAX_INPUT_TITLE - 1) :]
    return name


def _loops_text(node: Node) -> str:
    """Give the sizes of a node's loops, as in "6 x 5, reduce 4"."""
    if not isinstance(node, LoopNest):
        return "ATen"
    if not node.inner:
        return sizes_text(node.outer)
    verb = "scatter" if node.is_scatter else "reduce"
    return f"{sizes_text(node.outer)}, {verb} {sizes_text(node.inner)}"


def _input_readers(schedule: Schedule) -> dict[Buffer, list[int]]:
    """Map each input that is drawn to the positions of the nodes that read it."""
    inputs = set(buffers_in(schedule.program.inputs))
    is_small = len(schedule.unfused) <= SMALL_GRAPH
    readers = collections.defaultdict(list)
    for position, node in enumerate(schedule.unfused):
        if is_small or isinstance(node, LoopNest):
            for buffer in dict.fromkeys(node.reads):
                if buffer in inputs:
                    readers[buffer].append(position)
    return readers


def _decisions(graph: GraphTrace) -> tuple[int, list[dict[str, Any]]]:
    """Return the bytes moved with no fusion, and each decision with the bytes moved after it."""
    schedule = graph.stages["schedule"]
    traffic = RunningTraffic(schedule)
    bytes_at_first = traffic.total
    fusions = iter(schedule.fusions)
    decisions = []
    for decision in graph.decisions:
        if decision.action == "fuse":
            first, second = decision.subjects
            traffic.replace(first, second, next(fusions).nest())
        if decision.action in ("fuse", "refuse"):
            decisions.append(
                {
                    "isFusion": decision.action == "fuse",
                    "pair": decision.subjects,
                    "reason": decision.reason,
                    "rule": decision.rule,
                    "indices": decision.indices,
                    "bytes": traffic.total,
                }
            )
    return bytes_at_first, decisions


class RunningTraffic:
    """A running total of the bytes that the graph would move, if fusion went no further."""

    def __init__(self, schedule: Schedule) -> None:
        names = [node.name for node in schedule.fused]
        self.tasks = dict(zip(names, schedule.tasks, strict=True))
        self.users = count_users(schedule.unfused, schedule.program)
        self.nodes = {node.name: node for node in schedule.unfused}
        self.bytes = {node.name: self._bytes_moved(node) for node in schedule.unfused}
        self.total = sum(self.bytes.values())

    def replace(self, first: str, second: str, fused: LoopNest) -> None:
        """Count `fused` in place of the two nests with these names."""
        shared = storages_used(self.nodes.pop(first)) & storages_used(self.nodes.pop(second))
        self.users.subtract(shared)  # two of their users have become one
        self.nodes[fused.name] = fused
        self.bytes[fused.name] = self._bytes_moved(fused)
        self.total += self.bytes[fused.name] - self.bytes.pop(first) - self.bytes.pop(second)

    def _bytes_moved(self, node: Node) -> int:
        if isinstance(node, LoopNest) and node.name not in self.tasks:
            # It was fused further, so the scheduler made no kernel of it. See what one would move.
            private = private_buffers(node, self.users)
            if isinstance(node, AttentionNest):
                return task_traffic(plan_attention(node, number=0, private=private, log=[])).bytes
            return task_traffic(plan_kernel(node, number=0, private=private, log=[])).bytes
        return task_traffic(self.tasks[node.name]).bytes
