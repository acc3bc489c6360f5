"""Loop nests as the scheduler sees them, and the changes of variable that tidy them.

Lowering gives an operation one loop for each dimension of its tensor. Here loops are split to
remove divisions, sorted so that the innermost one walks memory in order, and merged where two of
them count as one. Inductor does this in `simplify_and_reorder`, in `ir.py`.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from sympy import Expr

from ..ir import ops
from ..ir.bounds import known_equal
from ..ir.layout import Buffer
from ..ir.program import ComputedBuffer
from ..ir.simplify import exact_quotient, simplify
from ..ir.symbols import (
    ZERO,
    FloorDiv,
    LoopVar,
    ModularIndexing,
    cached,
    hint,
    index_text,
    linear_terms,
    loop_var,
    product,
    variables,
)
from ..ir.values import LoopBody

Item = TypeVar("Item")


@dataclass(frozen=True)
class MemoryDep:
    """A read or a write of `buffer[index]`."""

    buffer: Buffer
    index: Expr
    is_write: bool

    @functools.cached_property
    def weight(self) -> float:
        """Its say in the order of loops. Large accesses and writes count most."""
        return (1 + traffic(self)) * (1.5 if self.is_write else 1)

    def __str__(self) -> str:
        return f"{self.buffer.name}[{index_text(self.index)}]"


@dataclass(frozen=True, eq=False)
class Member:
    """One operation, with its body written in the variables of the nest that holds it."""

    operation: ComputedBuffer
    body: LoopBody
    is_inner: bool  # whether it runs inside the inner loops too

    @functools.cached_property
    def accesses(self) -> list[MemoryDep]:
        reads = [MemoryDep(load.buffer, load.index, False) for load in self.body.loads]
        return reads + [MemoryDep(store.buffer, store.index, True) for store in self.body.stores]

    @property
    def is_reduction(self) -> bool:
        return self.operation.store.mode is not None and not self.operation.is_scatter


@dataclass(frozen=True, eq=False)
class LoopNest:
    """Operations that share their loops, and will be one kernel: Inductor's `FusedSchedulerNode`.

    As in a `ComputedBuffer`, iterations of the `outer` loops are independent of each other.
    """

    outer: tuple[LoopVar, ...]
    inner: tuple[LoopVar, ...]
    members: tuple[Member, ...]

    @staticmethod
    def of(operation: ComputedBuffer) -> LoopNest:
        member = Member(operation, operation.body, is_inner=bool(operation.inner))
        return tidy(LoopNest(operation.outer, operation.inner, (member,)))

    def followed_by(self, other: LoopNest) -> LoopNest:
        """One nest that does the work of both. They must already have the same loops."""
        both = LoopNest(self.outer, self.inner, self.members + other.members)
        accesses_to = self.accesses_to | other.accesses_to
        for storage in self.accesses_to.keys() & other.accesses_to.keys():
            accesses_to[storage] = _union(self.accesses_to[storage], other.accesses_to[storage])
        # Fill in its cached properties from those of its two parts. A nest often grows one member
        # at a time, and to go through all its members at each step would take quadratic time.
        vars(both).update(
            name=f"{self.name}_{other.name}",
            value_count=self.value_count + other.value_count,
            has_checks=self.has_checks or other.has_checks,
            _accesses=self._accesses | other._accesses,
            accesses_to=accesses_to,
            indices=_union(self.indices, other.indices),
            reads=_union(self.reads, other.reads),
            writes=_union(self.writes, other.writes),
        )
        return both

    @functools.cached_property
    def name(self) -> str:
        return "_".join(member.operation.name for member in self.members)

    def holds(self, operation: str) -> bool:
        """Whether it does the work of the operation with this name, or a half of it."""
        names = (operation, operation + "a", operation + "b")
        return any(member.operation.name in names for member in self.members)

    @property
    def has_reduction(self) -> bool:
        return any(member.is_reduction for member in self.members)

    @property
    def loops(self) -> tuple[LoopVar, ...]:
        return self.outer + self.inner

    @property
    def device(self) -> torch.device:
        return self.members[0].operation.store.buffer.device

    @property
    def is_scatter(self) -> bool:
        return self.members[0].operation.is_scatter

    @functools.cached_property
    def value_count(self) -> int:
        return sum(len(member.body.values) for member in self.members)

    @functools.cached_property
    def has_checks(self) -> bool:
        return any(value.op == "check" for member in self.members for value in member.body.values)

    @functools.cached_property
    def _accesses(self) -> dict[MemoryDep, None]:  # a set that keeps its order
        return dict.fromkeys(dep for member in self.members for dep in member.accesses)

    @property
    def accesses(self) -> list[MemoryDep]:
        return list(self._accesses)

    @functools.cached_property
    def accesses_to(self) -> dict[Buffer, list[MemoryDep]]:
        """The accesses to each piece of memory."""
        found: dict[Buffer, list[MemoryDep]] = {}
        for dep in self.accesses:
            found.setdefault(dep.buffer.storage, []).append(dep)
        return found

    @functools.cached_property
    def indices(self) -> list[Expr]:
        return list(dict.fromkeys(index for m in self.members for index in m.body.indices))

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(dep.buffer for dep in self.accesses if not dep.is_write))

    @functools.cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(dep.buffer for dep in self.accesses if dep.is_write))

    def substitute(
        self, outer: Sequence[LoopVar], inner: Sequence[LoopVar], mapping: Mapping[Expr, Expr]
    ) -> LoopNest:
        """The same work in new loops. `mapping` gives each old variable in terms of the new."""
        members = self.members
        if any(old != new for old, new in mapping.items()):
            members = tuple(replace(m, body=ops.rewrite(m.body, mapping)) for m in members)
        elif (tuple(outer), tuple(inner)) == (self.outer, self.inner):
            return self  # which keeps its cached properties
        return LoopNest(tuple(outer), tuple(inner), members)


def _union(first: list[Item], second: list[Item]) -> list[Item]:
    return list(dict.fromkeys(first + second))


def iterations(loops: Sequence[LoopVar]) -> Expr:
    return product(var.size for var in loops)


@cached
def stride(index: Expr, var: LoopVar) -> int:
    """About how far `index` moves when `var` goes up by one."""
    moving = (step for term, step in linear_terms(index).items() if var in variables(term))
    return sum(abs(hint(step)) for step in moving)


def traffic(dep: MemoryDep) -> int:
    """About how many different bytes an access touches."""
    return min(_places(dep.index) * dep.buffer.dtype.itemsize, dep.buffer.bytes_hint)


@cached
def _places(index: Expr) -> int:
    return math.prod(hint(var.size) for var in variables(index) if isinstance(var, LoopVar))


def in_memory_order(loops: Sequence[LoopVar], accesses: Sequence[MemoryDep]) -> list[LoopVar]:
    """`loops` from the longest strides to the shortest, on a weighted average of the accesses."""
    if len(loops) < 2:
        return list(loops)
    weights: dict[Expr, float] = collections.defaultdict(float)
    for dep in accesses:
        weights[dep.index] += dep.weight

    def typical_stride(var: LoopVar) -> float:
        moving = [index for index in weights if stride(index, var)]
        if not moving:
            return math.inf
        logs = sum(weights[index] * math.log(stride(index, var)) for index in moving)
        return logs / sum(weights[index] for index in moving)

    return sorted(loops, key=typical_stride, reverse=True)


def walks_columns(nest: LoopNest) -> bool:
    """Whether memory is contiguous along an outer loop, as in `x.sum(0)`, and not an inner one."""
    if not (nest.outer and nest.inner):
        return False
    candidates = [nest.inner[-1], nest.outer[-1]][::-1]
    return in_memory_order(candidates, nest.accesses)[-1] is nest.outer[-1]


def tidy(nest: LoopNest) -> LoopNest:
    while split := _division_to_remove(nest):
        nest = _split(nest, *split)
    outer = in_memory_order(nest.outer, nest.accesses)
    # A scatter's order decides which of two writes to one place wins.
    inner = nest.inner if nest.is_scatter else in_memory_order(nest.inner, nest.accesses)
    mapping: dict[Expr, Expr] = {}
    merged: dict[str, list[LoopVar]] = {"i": [], "r": []}
    for prefix, loops in (("i", outer), ("r", inner)):
        for number, run in enumerate(_contiguous_runs(loops, nest.indices)):
            merged[prefix].append(loop_var(f"{prefix}{number}", iterations(run)))
            # The last loop of the run carries on counting where the others would have stepped.
            mapping |= dict.fromkeys(run, ZERO) | {run[-1]: merged[prefix][-1]}
    return nest.substitute(merged["i"], merged["r"], mapping)


def _contiguous_runs(loops: Sequence[LoopVar], indices: Sequence[Expr]) -> list[list[LoopVar]]:
    runs = [[var] for var in loops[:1]]
    for slow, fast in itertools.pairwise(loops):
        if all(counts_as_one(index, slow, fast) for index in indices):
            runs[-1].append(fast)
        else:
            runs.append([fast])
    return runs


@cached
def counts_as_one(index: Expr, slow: LoopVar, fast: LoopVar) -> bool:
    """Whether `index` depends on the two variables only through `slow * fast.size + fast`."""
    terms = linear_terms(index)
    functions = [term for term in terms if not term.is_Atom]
    return known_equal(terms.get(slow, ZERO), terms.get(fast, ZERO) * fast.size) and all(
        counts_as_one(argument, slow, fast) for function in functions for argument in function.args
    )


def _division_to_remove(nest: LoopNest) -> tuple[LoopVar, Expr] | None:
    """A loop and a size such that `var // size` or `var % size` appears, and divides evenly."""
    for term in (term for index in nest.indices for term in linear_terms(index)):
        if isinstance(term, FloorDiv | ModularIndexing):
            size = term.args[1] if term.args[1] != 1 else term.args[-1]
            for var in nest.loops:
                if linear_terms(term.args[0]).get(var) == 1 and size != 1:
                    count = exact_quotient(var.size, size)
                    if count is not None and count != 1:
                        return var, size
    return None


def _split(nest: LoopNest, var: LoopVar, size: Expr) -> LoopNest:
    count = simplify(exact_quotient(var.size, size))
    slow, fast = loop_var(f"{var.name}a", count), loop_var(f"{var.name}b", size)

    def with_both(loops: Sequence[LoopVar]) -> list[LoopVar]:
        return [new for old in loops for new in ((slow, fast) if old == var else (old,))]

    return nest.substitute(with_both(nest.outer), with_both(nest.inner), {var: slow * size + fast})
