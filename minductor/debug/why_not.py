"""Two names in; the reason that they are, or are not, in one kernel out.

Inductor logs its refusals under `TORCH_LOGS=fusion`, through `WhyNoFuse` in `scheduler.py`.
"""

from dataclasses import dataclass

from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..scheduler.dependencies import Node
from ..scheduler.legality import shared_accesses
from ..scheduler.nests import LoopNest


@dataclass(frozen=True, repr=False)
class Verdict:
    """`rule` is empty if they are fused. `indices` are the two accesses that differ, if any do."""

    fused: bool
    rule: str
    reason: str
    indices: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"fused: {self.reason}" if self.fused else f"not fused ({self.rule}): {self.reason}"


def why_not(graph: GraphTrace, a: str, b: str) -> Verdict:
    schedule = graph.stages["schedule"]
    found = [_positions(graph, name) for name in (a, b)]
    for position in found[0]:
        if position in found[1] and isinstance(schedule.fused[position], LoopNest):
            return Verdict(True, "", f"both are in kernel {schedule.tasks[position].name}")
    # An inlined node can be in several kernels. The nearest pair is the likeliest to be meant.
    nearest = min(((i, j) for i in found[0] for j in found[1]), key=lambda p: abs(p[0] - p[1]))
    first, second = (schedule.fused[position] for position in sorted(nearest))
    for node in (first, second):
        if not isinstance(node, LoopNest):
            call = f"{node.name} is a call to {operator_name(node.operator)}"
            return Verdict(False, "loops only", f"{call}, because {node.reason}")
    if not schedule.program.options.fusion:
        return Verdict(False, "fusion option", "fusion is switched off")
    for decision in reversed(graph.decisions):
        if decision.action == "refuse" and set(decision.subjects) == {first.name, second.name}:
            return Verdict(False, decision.rule, decision.reason, decision.indices)
    if not any(shared_accesses(first, second)):
        return Verdict(False, "candidates", f"{first.name} and {second.name} share no memory")
    return Verdict(False, "candidates", "too many other users of their buffer lie between them")


def _positions(graph: GraphTrace, name: str) -> list[int]:
    """Where in the schedule an operation, a kernel, a buffer's writer or an FX node is."""
    schedule = graph.stages["schedule"]
    pairs = list(enumerate(zip(schedule.fused, schedule.tasks, strict=True)))
    found = [k for k, (node, task) in pairs if name == task.name or _is_called(node, name)]
    found = found or [k for k, (_, task) in pairs if name in (o.node for o in task.origins)]
    if not found:
        operations = ", ".join(node.name for node in schedule.unfused[:20])
        raise ValueError(
            f"nothing in this schedule is called {name!r}. Give a buffer, a kernel, a node of the "
            f"simplified graph, or an operation: {operations}"
        )
    return found


def _is_called(node: Node, name: str) -> bool:
    holds = isinstance(node, LoopNest) and node.holds(name)
    return holds or name in (node.name, *(buffer.name for buffer in node.writes))
