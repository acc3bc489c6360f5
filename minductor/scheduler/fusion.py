"""Fuses loop nests: greedily, the pairs that its `policy` scores highest first.

Fusion is *vertical* when one nest reads what the other writes, and *horizontal* when both read the
same data. Inductor's is `Scheduler.fuse_nodes`.
"""

import collections
import warnings

from ..ir.layout import Buffer
from ..records import Decision
from .dependencies import DependencyGraph, may_raise
from .legality import Refusal, align
from .nests import LoopNest, tidy
from .policy import FusionPolicy, approve, priority

MAX_NEIGHBOURS = 8  # a buffer's reader is paired with this many others, which keeps time linear

Pairs = list[tuple[LoopNest, LoopNest]]


def fuse(
    graph: DependencyGraph, inputs: set[Buffer], policy: FusionPolicy, log: list[Decision]
) -> None:
    refused: dict[tuple[LoopNest, LoopNest], str] = {}
    # One fusion can make another possible, so go round until nothing changes.
    while pairs := [p for p in candidates(graph) + _forced(graph, policy) if p not in refused]:
        fused_into: dict[LoopNest, LoopNest] = {}
        for pair in sorted(pairs, key=lambda pair: -priority(policy, *pair)):
            first, second = sorted(
                (_latest(n, fused_into) for n in pair), key=graph.position.__getitem__
            )
            if first is second or (first, second) in refused:
                continue
            names = first.name, second.name
            try:
                a, b = can_fuse(graph, first, second, inputs)
                reason = approve(policy, a, b, graph.position[second] - graph.position[first])
            except Refusal as no:
                refused[first, second] = str(no)
                log.append(Decision("refuse", names, str(no), no.rule, no.indices))
            else:
                fused = tidy(a.followed_by(b))
                graph.merge(first, second, fused)
                fused_into[first] = fused_into[second] = fused
                log.append(Decision("fuse", names, reason))
    for first, second in _forced(graph, policy):
        message = f"cannot force {first.name} and {second.name} to fuse: {refused[first, second]}"
        warnings.warn(message, stacklevel=1)


def _latest(nest: LoopNest, fused_into: dict[LoopNest, LoopNest]) -> LoopNest:
    """The nest that `nest` is now a part of."""
    passed = []
    while nest in fused_into:
        passed.append(nest)
        nest = fused_into[nest]
    for part in passed:  # so that the next search takes one step
        fused_into[part] = nest
    return nest


def candidates(graph: DependencyGraph) -> Pairs:
    """Pairs of nests that use the same buffer, the earlier one first."""
    users: dict[Buffer, list[LoopNest]] = collections.defaultdict(list)
    pairs: dict[tuple[LoopNest, LoopNest], None] = {}
    for nest in graph.nodes:
        if isinstance(nest, LoopNest):
            for storage in nest.accesses_to:
                earlier = users[storage]
                pairs |= {(other, nest): None for other in earlier[:1] + earlier[-MAX_NEIGHBOURS:]}
                earlier.append(nest)
    return list(pairs)


def _forced(graph: DependencyGraph, policy: FusionPolicy) -> Pairs:
    """The pairs that the policy insists on, and that are still apart. They may share nothing."""
    pairs = []
    for names in policy.force:
        # The last, because a reduction that has been split ends in its second half.
        nests = [node for node in graph.nodes if isinstance(node, LoopNest)]
        holders = set({name: n for n in nests for name in names if n.holds(name)}.values())
        if len(holders) == 2:
            first, second = sorted(holders, key=graph.position.__getitem__)
            pairs.append((first, second))
    return pairs


def can_fuse(
    graph: DependencyGraph, first: LoopNest, second: LoopNest, inputs: set[Buffer]
) -> tuple[LoopNest, LoopNest]:
    """The two nests in the same loops, if fusing them keeps the answer right; else a `Refusal`."""
    if first.device != second.device:
        raise Refusal("they run on different devices", "same device")
    has_checks = may_raise(first) or may_raise(second)
    if has_checks and any(buffer.storage in inputs for buffer in first.writes + second.writes):
        raise Refusal("an input must not change until every index has been checked", "checks first")
    if middle := graph.in_the_way(first, second):
        name = min(middle, key=graph.position.__getitem__).name
        raise Refusal(f"it would make a cycle, since {name} must run between them", "no cycle")
    return align(first, second)
