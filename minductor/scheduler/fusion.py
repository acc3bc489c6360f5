"""Which loop nests to fuse: greedily, the pairs that save the most memory traffic first.

Fusion is *vertical* when one nest reads what the other writes, and *horizontal* when both read the
same data. Inductor's is `Scheduler.fuse_nodes`, with its scores in `choices.py`.
"""

import collections

from ..ir.layout import Buffer
from ..ir.symbols import hint
from ..records import Decision
from .dependencies import DependencyGraph, may_raise
from .legality import Refusal, align, shared_accesses
from .nests import LoopNest, iterations, tidy, traffic

MAX_FUSED_VALUES = 512  # a larger kernel compiles slowly, and runs out of registers anyway
MAX_FUSED_BUFFERS = 32
MAX_NEIGHBOURS = 8  # a buffer's reader is paired with this many others, which keeps time linear
MAX_HORIZONTAL_DISTANCE = 64  # a result computed much too early holds memory until it is needed


def fuse(graph: DependencyGraph, inputs: set[Buffer], log: list[Decision]) -> None:
    refused: set[tuple[LoopNest, LoopNest]] = set()
    # One fusion can make another possible, so go round until nothing changes.
    while pairs := [pair for pair in candidates(graph) if pair not in refused]:
        fused_into: dict[LoopNest, LoopNest] = {}
        for pair in sorted(pairs, key=lambda pair: -score_fusion(*pair)):
            first, second = sorted((_latest(n, fused_into) for n in pair), key=graph.position.get)  # type: ignore[arg-type]
            if first is second or (first, second) in refused:
                continue
            try:
                fused, reason = try_to_fuse(graph, first, second, inputs)
            except Refusal as refusal:
                refused.add((first, second))
                log.append(Decision("refuse", (first.name, second.name), str(refusal)))
            else:
                graph.merge(first, second, fused)
                fused_into[first] = fused_into[second] = fused
                log.append(Decision("fuse", (first.name, second.name), reason))


def _latest(nest: LoopNest, fused_into: dict[LoopNest, LoopNest]) -> LoopNest:
    while nest in fused_into:
        nest = fused_into[nest]
    return nest


def candidates(graph: DependencyGraph) -> list[tuple[LoopNest, LoopNest]]:
    """Pairs of nests that use the same buffer, the earlier one first."""
    users: dict[Buffer, list[LoopNest]] = collections.defaultdict(list)
    pairs: dict[tuple[LoopNest, LoopNest], None] = {}
    for nest in graph.nodes:
        if isinstance(nest, LoopNest):
            for storage in dict.fromkeys(dep.buffer.storage for dep in nest.accesses):
                earlier = users[storage]
                pairs |= {(other, nest): None for other in earlier[:1] + earlier[-MAX_NEIGHBOURS:]}
                earlier.append(nest)
    return list(pairs)


def score_fusion(first: LoopNest, second: LoopNest) -> int:
    """How many bytes the two have in common."""
    shared = {a.buffer: min(traffic(a), traffic(b)) for a, b in shared_accesses(first, second)}
    return sum(shared.values())


def try_to_fuse(
    graph: DependencyGraph, first: LoopNest, second: LoopNest, inputs: set[Buffer]
) -> tuple[LoopNest, str]:
    """The fused nest and why it is worth having, or a `Refusal`."""
    is_vertical = any(a.is_write or b.is_write for a, b in shared_accesses(first, second))
    if not is_vertical and graph.position[second] - graph.position[first] > MAX_HORIZONTAL_DISTANCE:
        raise Refusal("they are too far apart")
    members = first.members + second.members
    values = sum(len(member.body.values) for member in members)
    buffers = {*first.reads, *first.writes, *second.reads, *second.writes}
    written = {*first.writes, *second.writes}
    if values > MAX_FUSED_VALUES or len(buffers - written) > MAX_FUSED_BUFFERS:
        raise Refusal("the kernel would be too large")
    if not inputs.isdisjoint(written) and (may_raise(first) or may_raise(second)):
        raise Refusal("an input must not change until every index has been checked")
    if middle := graph.between(first, second) & graph.before[second]:
        name = min(middle, key=graph.position.get).name  # type: ignore[arg-type]
        raise Refusal(f"it would make a cycle, since {name} must run between them")

    first, second = align(first, second)
    shared = {a for a, b in shared_accesses(first, second) if a.index == b.index}
    saved = sum({dep.buffer: traffic(dep) for dep in shared}.values())
    if not is_vertical and saved < hint(iterations(first.outer)):
        raise Refusal("they read little of the same data in the same iteration")
    fused = tidy(LoopNest(first.outer, first.inner, first.members + second.members))
    return fused, f"{'vertical' if is_vertical else 'horizontal'}, sharing {saved} bytes"
