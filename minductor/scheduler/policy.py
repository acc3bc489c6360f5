"""Chooses which fusions are worth making, and in what order to try them.

To *fuse* two loop nests is to run both in one set of loops. The gain is in memory traffic. In a
*vertical* fusion, one nest uses what the other writes, and can have it without a trip to memory. In
a *horizontal* one, both only read the same data, which is then read once. The default policy takes
any vertical fusion, and a horizontal one if enough is shared, so long as the kernel stays small.

A policy decides only speed. It is asked to approve a fusion once that is known to be legal, so no
policy can make an answer wrong. Inductor's is `InductorChoices`, in `choices.py`.
"""

import math
from collections.abc import Iterable

from ..errors import OptionError
from ..ir.layout import Buffer
from ..ir.symbols import hint
from .accesses import traffic
from .legality import Refusal, shared_accesses
from .nests import LoopNest, iterations

MAX_FUSED_VALUES = 512  # a larger kernel compiles slowly, and runs out of registers anyway
MAX_FUSED_BUFFERS = 32  # each buffer that it reads takes a register too, for its address
MAX_HORIZONTAL_DISTANCE = 64  # a result computed much too early holds memory until it is needed

NamePair = tuple[str, str]


class FusionPolicy:
    """The default policy. Subclass it, and override `score_fusion` or `worth_fusing`.

    `force` and `forbid` hold pairs of operations, named as in the `ir` stage: `("op0", "op2")`.
    They come before both methods. A forced fusion that is not legal is refused, with a warning.
    """

    force: tuple[NamePair, ...] = ()
    forbid: tuple[NamePair, ...] = ()

    def __init__(self, *, force: Iterable[NamePair] = (), forbid: Iterable[NamePair] = ()) -> None:
        self.force, self.forbid = _checked_pairs(force), _checked_pairs(forbid)

    def score_fusion(self, first: LoopNest, second: LoopNest) -> float:
        """Pairs with higher scores are tried first. By default, the bytes that they share."""
        shared: dict[Buffer, int] = {}  # so that a buffer counts once, however often it is used
        for a, b in shared_accesses(first, second):
            shared[a.buffer] = min(traffic(a), traffic(b))
        return sum(shared.values())

    def worth_fusing(self, first: LoopNest, second: LoopNest, distance: int) -> bool:
        """Whether to fuse two nests that legally can be. To give a reason, raise a `Refusal`.

        They are already written in the same loops, and are `distance` steps apart in the program.
        """
        values = first.value_count + second.value_count
        operands = set(first.reads + second.reads) - set(first.writes + second.writes)
        if values > MAX_FUSED_VALUES or len(operands) > MAX_FUSED_BUFFERS:
            raise Refusal("the kernel would be too large")
        if is_vertical(first, second):
            return True
        if distance > MAX_HORIZONTAL_DISTANCE:
            raise Refusal("they are too far apart")
        # Ask for at least a byte in each outer iteration. Sharing a short bias is not enough.
        if bytes_saved(first, second) < hint(iterations(first.outer)):
            raise Refusal("they read little of the same data in the same iteration")
        return True


def priority(policy: FusionPolicy, first: LoopNest, second: LoopNest) -> float:
    """Score a pair of nests. One that is forced comes before all others."""
    if _would_join(policy.force, first, second):
        return math.inf
    return policy.score_fusion(first, second)


def approve(policy: FusionPolicy, first: LoopNest, second: LoopNest, distance: int) -> str:
    """Ask the policy about two nests in the same loops. Say why to fuse, or raise a `Refusal`."""
    if forbids(policy, first, second):
        raise Refusal("the fusion policy forbids it")
    if _would_join(policy.force, first, second):
        kind = "forced"
    elif policy.worth_fusing(first, second, distance):
        kind = "vertical" if is_vertical(first, second) else "horizontal"
    else:
        raise Refusal("the fusion policy declined")
    return f"{kind}, sharing {bytes_saved(first, second)} bytes"


def forbids(policy: FusionPolicy, first: LoopNest, second: LoopNest) -> bool:
    return _would_join(policy.forbid, first, second)


def is_vertical(first: LoopNest, second: LoopNest) -> bool:
    """Whether one nest uses what the other writes."""
    return any(a.is_write or b.is_write for a, b in shared_accesses(first, second))


def bytes_saved(first: LoopNest, second: LoopNest) -> int:
    """Count the bytes that two nests in the same loops both touch in the same iteration."""
    saved: dict[Buffer, int] = {}
    for a, b in shared_accesses(first, second):
        if a.index == b.index:
            saved[a.buffer] = traffic(a)
    return sum(saved.values())


def _would_join(pairs: Iterable[NamePair], first: LoopNest, second: LoopNest) -> bool:
    """Whether fusing two nests would bring together the two operations of any of `pairs`."""
    for one, other in pairs:
        if first.holds(one) and second.holds(other):
            return True
        if first.holds(other) and second.holds(one):
            return True
    return False


def _checked_pairs(given: Iterable[NamePair]) -> tuple[NamePair, ...]:
    pairs = tuple(given)
    for pair in pairs:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not is_pair or not all(isinstance(name, str) and name.startswith("op") for name in pair):
            raise OptionError(f"expected a list of pairs such as ('op0', 'op2'), not of {pair!r}")
    return pairs
