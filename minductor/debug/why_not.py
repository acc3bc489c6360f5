"""Explains why two operations are in one kernel, or why they are not.

The scheduler *fuses* loop nests into kernels, and records a decision for each pair that it refuses.
A refusal may be overtaken by a later fusion, so the one that counts is between the two nests as
they finally are. If there is none, the pair was never tried, and this file works out why.

Inductor logs its refusals under `TORCH_LOGS=fusion`, through `WhyNoFuse` in `scheduler.py`.
"""

import itertools
from dataclasses import dataclass

from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.program import ExternKernel
from ..scheduler.attention import AttentionNest
from ..scheduler.dependencies import Node
from ..scheduler.legality import shared_accesses
from ..scheduler.nests import LoopNest
from ..scheduler.schedule import Schedule

MAX_NAMES_SUGGESTED = 20  # in the message for an unknown name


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
    """Give the verdict on two names. Each is of an operation, a kernel, a buffer or an FX node."""
    schedule = graph.stages["schedule"]
    positions_of_a, positions_of_b = _positions(schedule, a), _positions(schedule, b)
    for position in positions_of_a:
        if position in positions_of_b and isinstance(schedule.fused[position], LoopNest):
            return Verdict(True, "", f"both are in kernel {schedule.tasks[position].name}")

    # An FX node's formula can be in several kernels. The nearest pair is the likeliest to be meant.
    pairs = itertools.product(positions_of_a, positions_of_b)
    nearest = min(pairs, key=lambda pair: abs(pair[0] - pair[1]))
    first, second = schedule.fused[min(nearest)], schedule.fused[max(nearest)]
    if isinstance(first, ExternKernel):
        return _verdict_on_call(first)
    if isinstance(second, ExternKernel):
        return _verdict_on_call(second)
    if not schedule.program.options.fusion:
        return Verdict(False, "fusion option", "fusion is switched off")
    sides = [set(names_in_decisions(first)), set(names_in_decisions(second))]
    for decision in reversed(graph.decisions):
        is_theirs = all(not names.isdisjoint(decision.subjects) for names in sides)
        if decision.action == "refuse" and is_theirs:
            return Verdict(False, decision.rule, decision.reason, decision.indices)
    if not any(shared_accesses(first, second)):
        return Verdict(False, "candidates", f"{first.name} and {second.name} share no memory")
    return Verdict(False, "candidates", "too many other users of their buffer lie between them")


def names_in_decisions(node: Node) -> list[str]:
    """What a final node was called when it was last refused. An attention was still in parts."""
    if isinstance(node, AttentionNest):
        return [part.name for part in node.parts]
    return [node.name]


def _verdict_on_call(call: ExternKernel) -> Verdict:
    reason = f"{call.name} is a call to {operator_name(call.operator)}, because {call.reason}"
    return Verdict(False, "loops only", reason)


def _positions(schedule: Schedule, name: str) -> list[int]:
    """Find the tasks that a name refers to. An FX node is the last thing that it may mean."""
    named, from_fx_node = [], []
    for position, (node, task) in enumerate(zip(schedule.fused, schedule.tasks, strict=True)):
        if name == task.name or _goes_by(node, name):
            named.append(position)
        if any(origin.node == name for origin in task.origins):
            from_fx_node.append(position)
    if not named and not from_fx_node:
        operations = ", ".join(node.name for node in schedule.unfused[:MAX_NAMES_SUGGESTED])
        raise ValueError(
            f"nothing in this schedule is called {name!r}. Give a buffer, a kernel, a node of the "
            f"simplified graph, or an operation: {operations}"
        )
    return named or from_fx_node


def _goes_by(node: Node, name: str) -> bool:
    """Whether `name` is the node's own, or that of one of its operations or results."""
    if name == node.name or any(buffer.name == name for buffer in node.writes):
        return True
    return isinstance(node, LoopNest) and node.holds(name)
