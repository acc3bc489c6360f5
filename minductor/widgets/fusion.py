"""A traced graph in; a drawing of its operations, and the scheduler's decisions in order, out."""

import collections
from collections.abc import Iterator
from typing import Any

from ..debug.traffic import task_bytes
from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.layout import Buffer
from ..ir.printer import operator_names, shape_text
from ..ir.program import ExternKernel, buffers_in
from ..ir.symbols import index_text
from ..scheduler.dependencies import DependencyGraph, Node
from ..scheduler.legality import align
from ..scheduler.nests import LoopNest, tidy
from ..scheduler.passes import plan_kernel
from .drawing import Box, lay_out
from .stages import LoopListings

MAX_TITLE, MAX_INPUT_TITLE = 26, 16  # characters
SMALL_GRAPH = 24  # in a larger one, the weights that only ATen reads are not drawn


def task_data(graph: GraphTrace, listings: LoopListings) -> list[dict[str, Any]]:
    """Each kernel and ATen call, in order. Every view refers to these."""
    schedule, tasks = graph.stages["schedule"], []
    for node, task in zip(schedule.fused, schedule.tasks, strict=True):
        is_call = isinstance(task, ExternKernel)
        tasks.append(
            {
                "name": operator_name(task.operator) if is_call else task.name,
                "nest": node.name,
                "result": next((shape_text(b.layout.size) for b in task.writes), ""),
                "isKernel": not is_call,
                "reason": task.reason if is_call else "",
                "storages": sorted({b.storage.name for b in (*node.reads, *node.writes)}),
                "bytes": task_bytes(task),
                "nodes": sorted(listings.work_of(task)),
            }
        )
    return tasks


def fusion_data(graph: GraphTrace, listings: LoopListings) -> dict[str, Any]:
    schedule = graph.stages["schedule"]
    nodes, program = schedule.unfused, schedule.program
    task_of = {name: k for k, node in enumerate(schedule.fused) for name in node.name.split("_")}
    outputs = set(buffers_in(program.outputs))
    operations: list[dict[str, Any]] = [
        {
            **_label(node),
            "task": task_of[node.name],
            "isOutput": not outputs.isdisjoint(node.writes),
            "nodes": sorted(listings.work_of(_operation(node))),
        }
        for node in nodes
    ]
    inputs = buffers_in(program.inputs)
    dependencies = DependencyGraph(nodes, {buffer.storage for buffer in inputs})
    position = dependencies.position
    edges = sorted((position[a], position[b]) for b in nodes for a in dependencies.before[b])
    for buffer, readers in _readers(inputs, nodes).items():
        edges += [(len(operations), reader) for reader in readers]
        name = buffer.name.removeprefix("in_")
        title = name if len(name) <= MAX_INPUT_TITLE else "…" + name[1 - MAX_INPUT_TITLE :]
        operations.append({"title": title, "isInput": True})
    boxes = [Box(op["title"], op.get("detail", ""), op.get("task")) for op in operations]
    traffic = Traffic(graph)
    return {
        "isOn": program.options.fusion,
        "operations": operations,
        "edges": edges,
        "drawing": lay_out(boxes, edges),
        "bytes": traffic.total,
        "decisions": list(_decisions(graph, traffic)),
    }


def _operation(node: Node) -> Any:
    return node.members[0].operation if isinstance(node, LoopNest) else node


def _label(node: Node) -> dict[str, str]:
    names = operator_names(_operation(node).origins)
    title = ", ".join(names)
    while len(title) > MAX_TITLE and len(names) > 1:  # the last are the ones that it is known by
        names = names[1:]
        title = ", ".join(["…", *names])
    if len(title) > MAX_TITLE:
        title = title.removeprefix("…, ")[: MAX_TITLE - 1] + "…"
    loops = "ATen"
    if isinstance(node, LoopNest):
        outer, inner = ([index_text(var.size) for var in vs] for vs in (node.outer, node.inner))
        verb = "scatter" if node.is_scatter else "reduce"
        loops = " x ".join(outer or ["1"]) + f", {verb} {' x '.join(inner)}" * bool(inner)
    return {"name": node.name, "title": title, "detail": f"{node.name} · {loops}"}


def _readers(inputs: list[Buffer], nodes: tuple[Node, ...]) -> dict[Buffer, list[int]]:
    readers, given = collections.defaultdict(list), set(inputs)
    for position, node in enumerate(nodes):
        if isinstance(node, LoopNest) or len(nodes) <= SMALL_GRAPH:
            for buffer in dict.fromkeys(node.reads):
                if buffer in given:
                    readers[buffer].append(position)
    return readers


def _decisions(graph: GraphTrace, traffic: "Traffic") -> Iterator[dict[str, Any]]:
    for decision in graph.decisions:
        if decision.action == "fuse":
            traffic.fuse(*decision.subjects)
        if decision.action in ("fuse", "refuse"):
            yield {
                "isFusion": decision.action == "fuse",
                "pair": decision.subjects,
                "reason": decision.reason,
                "rule": decision.rule,
                "indices": decision.indices,
                "bytes": traffic.total,
            }


class Traffic:
    """The bytes that would be moved if fusion stopped now. It repeats the scheduler's fusions."""

    def __init__(self, graph: GraphTrace) -> None:
        schedule = graph.stages["schedule"]
        self.nodes = {node.name: node for node in schedule.unfused}
        outside = buffers_in((schedule.program.inputs, schedule.program.outputs))
        self.users = collections.Counter(buffer.storage for buffer in outside)
        for node in schedule.unfused:
            self.users.update(_storages(node))
        finished = zip(schedule.fused, schedule.tasks, strict=True)
        self.finished = {node.name: task_bytes(task) for node, task in finished}
        self.bytes = {name: self.cost(node) for name, node in self.nodes.items()}
        self.total = sum(self.bytes.values())

    def cost(self, node: Node) -> int:
        if node.name in self.finished or not isinstance(node, LoopNest):
            return self.finished[node.name]
        private = {buffer for buffer in node.writes if self.users[buffer.storage] == 1}
        return task_bytes(plan_kernel(node, 0, private, []))

    def fuse(self, *names: str) -> None:
        a, b = align(*(self.nodes.pop(name) for name in names))
        fused = tidy(LoopNest(a.outer, a.inner, a.members + b.members))
        self.users.subtract(_storages(a) & _storages(b))
        self.nodes[fused.name], self.bytes[fused.name] = fused, self.cost(fused)
        self.total += self.bytes[fused.name] - sum(self.bytes.pop(name) for name in names)


def _storages(node: Node) -> set[Buffer]:
    return {buffer.storage for buffer in (*node.reads, *node.writes)}
