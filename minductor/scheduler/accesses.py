"""Describes how loops read and write memory: how many bytes they touch, and in what order.

A buffer is a flat array, and an *index* is a formula for a position in it. An *access* is a read
or a write of a buffer at an index. These loops read a matrix of 64 rows and 100 columns:

    for i0 in range(64):
        for i1 in range(100):
            ... x[100*i0 + i1]

The *stride* of a loop is how far the index moves in one iteration: 100 for `i0`, and 1 for `i1`.
Loops are fastest with the shortest stride innermost, since neighbours in memory are fetched
together. A size may be a symbol. Estimates then use its *hint*, the value that it had when traced.

Inductor's `MemoryDep` is in `dependencies.py`.
"""

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from sympy import Expr

from ..ir.bounds import known_equal
from ..ir.layout import Buffer
from ..ir.symbols import ZERO, LoopVar, cached, hint, index_text, linear_terms, variables
from ..ir.values import Value, in_order, indirect_variables

WRITE_WEIGHT = 1.5  # to write out of order costs more than to read out of order


@dataclass(frozen=True)
class MemoryDep:
    """A read or a write of `buffer[index]`."""

    buffer: Buffer
    index: Expr
    is_write: bool

    @functools.cached_property
    def weight(self) -> float:
        """How much this access counts when an order is chosen for the loops. It is never 0."""
        weight = 1 + traffic(self)
        return WRITE_WEIGHT * weight if self.is_write else weight

    def __str__(self) -> str:
        return f"{self.buffer.name}[{index_text(self.index)}]"


def traffic(dep: MemoryDep) -> int:
    """Estimate how many different bytes an access touches, over all iterations."""
    return min(_position_count(dep.index) * dep.buffer.dtype.itemsize, dep.buffer.bytes_hint)


@cached
def _position_count(index: Expr) -> int:
    """The most values that an index can take: the product of the sizes of the loops in it."""
    return math.prod(hint(var.size) for var in variables(index) if isinstance(var, LoopVar))


@cached
def stride(index: Expr, var: LoopVar) -> int:
    """Estimate how far `index` moves when `var` goes up by one. It is 0 if `var` is not used."""
    distance = 0
    for term, coefficient in linear_terms(index).items():
        if var in variables(term):
            distance += abs(hint(coefficient))
    return distance


@cached
def _stride_with_lookups(index: Expr, var: LoopVar) -> int:
    """Like `stride`, but count the jumps that `var` makes through values that come from data.

    In `table[64*ids[r] + i]`, each `r` picks another row, so its stride is taken to be 64.
    """
    distance = stride(index, var)
    for looked_up in indirect_variables(index):
        if var in loops_used(looked_up.value):
            distance += stride(index, looked_up)
    return distance


def loops_used(value: Value) -> set[LoopVar]:
    """The loops on which a value depends."""
    used: set[LoopVar] = set()
    for part in in_order([value]):
        if part.index is not None:
            used.update(var for var in variables(part.index) if isinstance(var, LoopVar))
    return used


def in_memory_order(loops: Sequence[LoopVar], accesses: Sequence[MemoryDep]) -> list[LoopVar]:
    """Sort loops from the longest stride to the shortest, which is from outermost to innermost.

    Accesses may disagree, as the read and the write of a transpose do. So a loop's stride is taken
    to be its geometric mean over the accesses that use the loop, in which heavier ones count more.
    """
    if len(loops) < 2:
        return list(loops)
    weights: dict[Expr, float] = collections.defaultdict(float)
    for dep in accesses:
        weights[dep.index] += dep.weight

    def mean_log_stride(var: LoopVar) -> float:
        strides = {index: _stride_with_lookups(index, var) for index in weights}
        indices = [index for index in weights if strides[index] != 0]
        if not indices:
            return math.inf  # a loop that moves nothing goes outermost
        total = sum(weights[index] * math.log(strides[index]) for index in indices)
        return total / sum(weights[index] for index in indices)

    return sorted(loops, key=mean_log_stride, reverse=True)


@cached
def counts_as_one(index: Expr, slow: LoopVar, fast: LoopVar) -> bool:
    """Whether `index` uses two loops only as `fast.size*slow + fast`, so that one loop would do.

    If `fast` has 5 iterations, that is true of `5*slow + fast` and of `10*slow + 2*fast`. It is
    false of `8*slow + fast`, which jumps over three elements after every five.
    """
    terms = linear_terms(index)  # `5*slow + fast` gives {slow: 5, fast: 1}
    if not known_equal(terms.get(slow, ZERO), terms.get(fast, ZERO) * fast.size):
        return False
    # The same must hold inside any term that is not a plain variable, such as `(...) // 4`.
    inside: list[Expr] = []
    for term in terms:
        inside += term.args
    return all(counts_as_one(argument, slow, fast) for argument in inside)
