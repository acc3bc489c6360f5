"""Fuses loop nests, which is to merge their loops, so that data is used while it is at hand.

    for i in range(8):                  for i in range(8):
        y[i] = exp(x[i])         ->         y[i] = exp(x[i])
    for i in range(8):                      z[i] = y[i] + 1
        z[i] = y[i] + 1

That fusion is *vertical*: one nest reads what the other writes. It is *horizontal* when both only
read the same data.

The method is greedy. It lists the pairs of nests that use a common buffer, and tries those that the
*policy* scores highest first. A pair is fused if that is legal (`can_fuse`) and the policy
approves. Either says no by raising a `Refusal`. No fusion is ever undone.

Inductor's loop is `Scheduler.fuse_nodes`, in `scheduler.py`.
"""

import collections
import warnings
from collections.abc import Container
from dataclasses import dataclass

from ..ir.layout import Buffer
from ..ir.symbols import LoopVar
from ..records import Decision
from .contractions import check_is_epilogue, check_keeps_its_matrix
from .dependencies import DependencyGraph, may_raise
from .legality import Refusal, align
from .nests import LoopNest, SchedulerNode, simplify_and_reorder
from .policy import FusionPolicy, approve, priority

MAX_NEIGHBOURS = 8  # to pair each user of a buffer with all the others would take quadratic time

Pair = tuple[LoopNest, LoopNest]


@dataclass(frozen=True)
class Fusion:
    """A record of the nest that one fusion made, for tools that show fusion step by step.

    It leaves out the nest's `Summary`, which takes far more memory than the rest.
    """

    outer: tuple[LoopVar, ...]
    inner: tuple[LoopVar, ...]
    members: tuple[SchedulerNode, ...]

    def nest(self) -> LoopNest:
        return LoopNest.create(self.outer, self.inner, self.members)


def fuse(
    graph: DependencyGraph, inputs: set[Buffer], policy: FusionPolicy, log: list[Decision]
) -> list[Fusion]:
    """Fuse the nests of `graph`, in place. Return a record for each "fuse" added to `log`."""
    fusions = []
    refused: dict[Pair, str] = {}
    # One fusion can make another possible, so go round until every pair has been refused.
    while pairs := _pairs_to_try(graph, policy, refused):
        fused_into: dict[LoopNest, LoopNest] = {}
        for one, other in pairs:
            # Either may have become part of a larger nest since the pairs were listed.
            first, second = _in_order(graph, _latest(one, fused_into), _latest(other, fused_into))
            if first is second or (first, second) in refused:
                continue
            names = (first.name, second.name)
            distance = graph.position[second] - graph.position[first]
            try:
                aligned_first, aligned_second = can_fuse(graph, first, second, inputs)
                reason = approve(policy, aligned_first, aligned_second, distance)
            except Refusal as refusal:
                refused[first, second] = str(refusal)
                log.append(Decision("refuse", names, str(refusal), refusal.rule, refusal.indices))
                continue
            fused = simplify_and_reorder(aligned_first.followed_by(aligned_second))
            graph.merge(first, second, fused)
            fused_into[first] = fused_into[second] = fused
            log.append(Decision("fuse", names, reason))
            fusions.append(Fusion(fused.outer, fused.inner, fused.members))

    for first, second in _forced_pairs(graph, policy):
        message = f"cannot force {first.name} and {second.name} to fuse: {refused[first, second]}"
        warnings.warn(message, stacklevel=1)
    return fusions


def can_fuse(
    graph: DependencyGraph, first: LoopNest, second: LoopNest, inputs: set[Buffer]
) -> tuple[LoopNest, LoopNest]:
    """Return both nests in the same loops. Raise a `Refusal` if fusing them could be wrong."""
    if first.device != second.device:
        raise Refusal("they run on different devices", "same device")
    has_checks = may_raise(first) or may_raise(second)
    if has_checks and any(buffer.storage in inputs for buffer in first.writes + second.writes):
        raise Refusal("an input must not change until every index has been checked", "checks first")
    if obstacles := graph.in_the_way(first, second):
        name = graph.in_order(obstacles)[0].name
        raise Refusal(f"it would make a cycle, since {name} must run between them", "no cycle")
    check_is_epilogue(first, second)
    aligned_first, aligned_second = align(first, second)
    if first.is_contraction:
        check_keeps_its_matrix(first, aligned_first, aligned_second)
    return aligned_first, aligned_second


def candidates(graph: DependencyGraph) -> list[Pair]:
    """List pairs of nests that use the same buffer, with the earlier one first.

    A nest is paired with the buffer's first user, which is usually its writer, and with the few
    users that come just before itself.
    """
    users: dict[Buffer, list[LoopNest]] = collections.defaultdict(list)
    pairs = []
    for nest in graph.nodes:
        if not isinstance(nest, LoopNest):
            continue
        for storage in nest.accesses_to:
            earlier = users[storage]
            for other in earlier[:1] + earlier[-MAX_NEIGHBOURS:]:
                pairs.append((other, nest))
            earlier.append(nest)
    return list(dict.fromkeys(pairs))  # each pair once


def _pairs_to_try(
    graph: DependencyGraph, policy: FusionPolicy, refused: Container[Pair]
) -> list[Pair]:
    """List the pairs that have not been refused, with the highest score first."""
    pairs = candidates(graph) + _forced_pairs(graph, policy)
    untried = [pair for pair in pairs if pair not in refused]
    return sorted(untried, key=lambda pair: priority(policy, *pair), reverse=True)


def _forced_pairs(graph: DependencyGraph, policy: FusionPolicy) -> list[Pair]:
    """List the pairs that the policy insists on, and that are still apart."""
    pairs = []
    for one_name, other_name in policy.force:
        one, other = _nest_holding(graph, one_name), _nest_holding(graph, other_name)
        if one is not None and other is not None and one is not other:
            pairs.append(_in_order(graph, one, other))
    return pairs


def _nest_holding(graph: DependencyGraph, name: str) -> LoopNest | None:
    """Find the nest that finishes an operation. For a split reduction, that is its second half."""
    for node in reversed(graph.nodes):
        if isinstance(node, LoopNest) and node.holds(name):
            return node
    return None


def _in_order(graph: DependencyGraph, one: LoopNest, other: LoopNest) -> Pair:
    if graph.position[one] <= graph.position[other]:
        return one, other
    return other, one


def _latest(nest: LoopNest, fused_into: dict[LoopNest, LoopNest]) -> LoopNest:
    """Follow a nest through its fusions, to the nest that it is now a part of."""
    passed = []
    while nest in fused_into:
        passed.append(nest)
        nest = fused_into[nest]
    for part in passed:  # so that the next search takes one step
        fused_into[part] = nest
    return nest
