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
            first, second = sorted(
                (_latest(n, fused_into) for n in pair), key=graph.position.__getitem__
            )
            if first is second or (first, second) in refused:
                continue
            try:
                a, b = can_fuse(graph, first, second, inputs)
                reason = worth_fusing(a, b, graph.position[second] - graph.position[first])
            except Refusal as refusal:
                refused.add((first, second))
                log.append(Decision("refuse", (first.name, second.name), str(refusal)))
            else:
                fused = tidy(LoopNest(a.outer, a.inner, a.members + b.members))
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
            for storage in nest.accesses_to:
                earlier = users[storage]
                pairs |= {(other, nest): None for other in earlier[:1] + earlier[-MAX_NEIGHBOURS:]}
                earlier.append(nest)
    return list(pairs)


def score_fusion(first: LoopNest, second: LoopNest) -> int:
    """How many bytes the two have in common."""
    shared = {a.buffer: min(traffic(a), traffic(b)) for a, b in shared_accesses(first, second)}
    return sum(shared.values())


def can_fuse(
    graph: DependencyGraph, first: LoopNest, second: LoopNest, inputs: set[Buffer]
) -> tuple[LoopNest, LoopNest]:
    """The two nests in the same loops, if fusing them keeps the answer right; else a `Refusal`."""
    if first.device != second.device:
        raise Refusal("they run on different devices")
    writes_input = any(buffer.storage in inputs for buffer in (*first.writes, *second.writes))
    if writes_input and (may_raise(first) or may_raise(second)):
        raise Refusal("an input must not change until every index has been checked")
    if middle := graph.between(first, second) & graph.before[second]:
        name = min(middle, key=graph.position.__getitem__).name
        raise Refusal(f"it would make a cycle, since {name} must run between them")
    return align(first, second)


def worth_fusing(first: LoopNest, second: LoopNest, distance: int) -> str:
    """What two aligned nests gain by fusing, or a `Refusal`. This is about speed alone."""
    values = sum(len(member.body.values) for member in first.members + second.members)
    operands = {*first.reads, *second.reads} - {*first.writes, *second.writes}
    if values > MAX_FUSED_VALUES or len(operands) > MAX_FUSED_BUFFERS:
        raise Refusal("the kernel would be too large")
    shared = list(shared_accesses(first, second))
    saved = sum({a.buffer: traffic(a) for a, b in shared if a.index == b.index}.values())
    if any(a.is_write or b.is_write for a, b in shared):
        return f"vertical, sharing {saved} bytes"
    if distance > MAX_HORIZONTAL_DISTANCE:
        raise Refusal("they are too far apart")
    if saved < hint(iterations(first.outer)):
        raise Refusal("they read little of the same data in the same iteration")
    return f"horizontal, sharing {saved} bytes"
