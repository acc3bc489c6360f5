"""Which fusions are worth making, and in what order. Inductor's are in `choices.py`.

A policy is only ever asked about speed. `legality` has its say first, so no policy can make a
wrong answer.
"""

import math
from collections.abc import Iterable

from ..errors import OptionError
from ..ir.symbols import hint
from .legality import Refusal, shared_accesses
from .nests import LoopNest, iterations, traffic

MAX_FUSED_VALUES = 512  # a larger kernel compiles slowly, and runs out of registers anyway
MAX_FUSED_BUFFERS = 32
MAX_HORIZONTAL_DISTANCE = 64  # a result computed much too early holds memory until it is needed

Pair = tuple[str, str]


class FusionPolicy:
    """The default policy. Subclass it, and override `score_fusion` or `worth_fusing`.

    `force` and `forbid` hold pairs of operations, named as in the `ir` stage: `("op0", "op2")`.
    They come before both methods. A forced fusion that is not legal is refused, with a warning.
    """

    force: tuple[Pair, ...] = ()
    forbid: tuple[Pair, ...] = ()

    def __init__(self, *, force: Iterable[Pair] = (), forbid: Iterable[Pair] = ()) -> None:
        self.force, self.forbid = _pairs(force), _pairs(forbid)

    def score_fusion(self, first: LoopNest, second: LoopNest) -> float:
        """Pairs with higher scores are tried first. By default, the bytes that they share."""
        shared = {a.buffer: min(traffic(a), traffic(b)) for a, b in shared_accesses(first, second)}
        return sum(shared.values())

    def worth_fusing(self, first: LoopNest, second: LoopNest, distance: int) -> bool:
        """Whether to fuse two nests that legally can be. To give a reason, raise a `Refusal`.

        They are already written in the same loops, and are `distance` steps apart in the program.
        """
        values = first.value_count + second.value_count
        operands = {*first.reads, *second.reads} - {*first.writes, *second.writes}
        if values > MAX_FUSED_VALUES or len(operands) > MAX_FUSED_BUFFERS:
            raise Refusal("the kernel would be too large")
        if is_vertical(first, second):
            return True
        if distance > MAX_HORIZONTAL_DISTANCE:
            raise Refusal("they are too far apart")
        if bytes_saved(first, second) < hint(iterations(first.outer)):
            raise Refusal("they read little of the same data in the same iteration")
        return True


def priority(policy: FusionPolicy, first: LoopNest, second: LoopNest) -> float:
    return math.inf if _joins(policy.force, first, second) else policy.score_fusion(first, second)


def approve(policy: FusionPolicy, first: LoopNest, second: LoopNest, distance: int) -> str:
    """Why two aligned nests are to be fused, or else a `Refusal`."""
    if _joins(policy.forbid, first, second):
        raise Refusal("the fusion policy forbids it")
    if _joins(policy.force, first, second):
        kind = "forced"
    elif policy.worth_fusing(first, second, distance):
        kind = "vertical" if is_vertical(first, second) else "horizontal"
    else:
        raise Refusal("the fusion policy declined")
    return f"{kind}, sharing {bytes_saved(first, second)} bytes"


def is_vertical(first: LoopNest, second: LoopNest) -> bool:
    """Whether one nest uses what the other writes."""
    return any(a.is_write or b.is_write for a, b in shared_accesses(first, second))


def bytes_saved(first: LoopNest, second: LoopNest) -> int:
    """How many bytes two nests in the same loops both touch in the same iteration."""
    shared = shared_accesses(first, second)
    return sum({a.buffer: traffic(a) for a, b in shared if a.index == b.index}.values())


def _joins(pairs: Iterable[Pair], first: LoopNest, second: LoopNest) -> bool:
    return any(
        (first.holds(a) and second.holds(b)) or (first.holds(b) and second.holds(a))
        for a, b in pairs
    )


def _pairs(given: Iterable[Pair]) -> tuple[Pair, ...]:
    pairs = tuple(given)
    for pair in pairs:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not is_pair or not all(isinstance(name, str) and name[:2] == "op" for name in pair):
            raise OptionError(f"expected a list of pairs such as ('op0', 'op2'), not of {pair!r}")
    return pairs
