"""Defines the `LoopNest`, the scheduler's view of some loops, and simplifies those loops.

A nest is a set of loops, one inside another, with the operations that run in them: its *members*.
It starts with one member, and gains more by fusion. Its loops are of two kinds:

    for i0 in range(64):                    # outer: each iteration writes its own elements
        for r0 in range(100):               # inner: these iterations write the same element
            total[i0] += x[100*i0 + r0]

Only three things bring inner loops: a *reduction*, which combines many elements into one as this
sum does; a *scatter*, which writes to positions that come from data; and a *scan*, which keeps a
running total. Outer loops may run in any order.

An operation arrives with one loop for each dimension of its tensor. `simplify_and_reorder` chooses
better loops for it, as does the method of that name in Inductor's `ir.py`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
from sympy import Expr

from ..ir import ops
from ..ir.layout import Buffer
from ..ir.program import ComputedBuffer
from ..ir.simplify import exact_quotient, simplify
from ..ir.symbols import ZERO, FloorDiv, LoopVar, ModularIndexing, linear_terms, loop_var, product
from ..ir.values import LoopBody
from .accesses import MemoryDep, counts_as_one, in_memory_order

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class SchedulerNode:
    """One member of a nest: an operation, with its body written in the nest's loop variables."""

    operation: ComputedBuffer
    body: LoopBody
    is_inner: bool  # whether it runs inside the inner loops, or only once for each outer iteration
    split_from: str | None = None  # for a half of a split reduction, the name of the whole

    @functools.cached_property
    def accesses(self) -> list[MemoryDep]:
        reads = [MemoryDep(load.buffer, load.index, is_write=False) for load in self.body.loads]
        writes = [MemoryDep(store.buffer, store.index, is_write=True) for store in self.body.stores]
        return reads + writes

    @property
    def is_reduction(self) -> bool:
        return self.operation.is_reduction


@dataclass(frozen=True)
class Summary:
    """What the members of a nest do, taken together. Nothing is listed twice.

    A nest often grows by one member at a time, and to go through all its members after each fusion
    would take quadratic time. So a fusion merges the summaries of its two parts.
    """

    name: str
    value_count: int
    has_checks: bool
    has_scan: bool
    accesses: dict[MemoryDep, None]  # a set that keeps its order
    accesses_to: dict[Buffer, list[MemoryDep]]
    indices: list[Expr]
    reads: list[Buffer]
    writes: list[Buffer]

    @staticmethod
    def of(members: Sequence[SchedulerNode]) -> Summary:
        values, indices, every_access = [], [], []
        for member in members:
            values += member.body.values
            indices += member.body.indices
            every_access += member.accesses
        accesses = dict.fromkeys(every_access)
        accesses_to: dict[Buffer, list[MemoryDep]] = {}
        for dep in accesses:
            accesses_to.setdefault(dep.buffer.storage, []).append(dep)
        return Summary(
            name="_".join(member.operation.name for member in members),
            value_count=len(values),
            has_checks=any(value.op == "check" for value in values),
            has_scan=any(member.operation.is_scan for member in members),
            accesses=accesses,
            accesses_to=accesses_to,
            indices=_unique(indices),
            reads=_unique([dep.buffer for dep in accesses if not dep.is_write]),
            writes=_unique([dep.buffer for dep in accesses if dep.is_write]),
        )

    def merge(self, other: Summary) -> Summary:
        """The summary of this one's members followed by the other's."""
        accesses_to = self.accesses_to | other.accesses_to
        for storage in self.accesses_to.keys() & other.accesses_to.keys():
            accesses_to[storage] = _unique(self.accesses_to[storage] + other.accesses_to[storage])
        return Summary(
            name=f"{self.name}_{other.name}",
            value_count=self.value_count + other.value_count,
            has_checks=self.has_checks or other.has_checks,
            has_scan=self.has_scan or other.has_scan,
            accesses=self.accesses | other.accesses,
            accesses_to=accesses_to,
            indices=_unique(self.indices + other.indices),
            reads=_unique(self.reads + other.reads),
            writes=_unique(self.writes + other.writes),
        )


def _unique(items: list[Item]) -> list[Item]:
    return list(dict.fromkeys(items))


@dataclass(frozen=True, eq=False)
class LoopNest:
    """Operations that share their loops, and will be one kernel: Inductor's `FusedSchedulerNode`.

    As in a `ComputedBuffer`, iterations of the `outer` loops are independent of each other.
    """

    outer: tuple[LoopVar, ...]
    inner: tuple[LoopVar, ...]
    members: tuple[SchedulerNode, ...]
    summary: Summary = field(repr=False)

    @staticmethod
    def create(
        outer: Sequence[LoopVar], inner: Sequence[LoopVar], members: Sequence[SchedulerNode]
    ) -> LoopNest:
        return LoopNest(tuple(outer), tuple(inner), tuple(members), Summary.of(members))

    @staticmethod
    def of(operation: ComputedBuffer, split_from: str | None = None) -> LoopNest:
        """Make the nest of one operation, with its loops simplified."""
        member = SchedulerNode(operation, operation.body, bool(operation.inner), split_from)
        return simplify_and_reorder(LoopNest.create(operation.outer, operation.inner, [member]))

    def followed_by(self, other: LoopNest) -> LoopNest:
        """Make one nest that does the work of both. They must already have the same loops."""
        summary = self.summary.merge(other.summary)
        return LoopNest(self.outer, self.inner, self.members + other.members, summary)

    def substitute(
        self, outer: Sequence[LoopVar], inner: Sequence[LoopVar], mapping: Mapping[Expr, Expr]
    ) -> LoopNest:
        """Do the same work in new loops. `mapping` gives each old variable in terms of the new."""
        if all(old == new for old, new in mapping.items()):
            return LoopNest(tuple(outer), tuple(inner), self.members, self.summary)
        members = [replace(m, body=ops.rewrite(m.body, mapping)) for m in self.members]
        return LoopNest.create(outer, inner, members)

    def holds(self, name: str) -> bool:
        """Whether the operation with this name is a member, or was split and has a half here."""
        return any(name in (member.operation.name, member.split_from) for member in self.members)

    @property
    def name(self) -> str:
        """The names of its members, as in "op0_op2"."""
        return self.summary.name

    @property
    def loops(self) -> tuple[LoopVar, ...]:
        return self.outer + self.inner

    @property
    def device(self) -> torch.device:
        return self.members[0].operation.store.buffer.device

    @property
    def has_reduction(self) -> bool:
        return any(member.is_reduction for member in self.members)

    @property
    def has_scan(self) -> bool:
        """If so it has one inner loop, which must be neither cut up nor reversed."""
        return self.summary.has_scan

    @property
    def is_scatter(self) -> bool:
        return self.members[0].operation.is_scatter  # a scatter is never fused

    @property
    def is_contraction(self) -> bool:
        """Whether it is a matrix product. Any other members are that product's epilogue."""
        return self.members[0].operation.is_contraction

    @property
    def value_count(self) -> int:
        """How many scalar operations its bodies hold."""
        return self.summary.value_count

    @property
    def has_checks(self) -> bool:
        """Whether it tests for a bad index or a division by zero, and so may raise an error."""
        return self.summary.has_checks

    @property
    def accesses(self) -> list[MemoryDep]:
        return list(self.summary.accesses)

    @property
    def accesses_to(self) -> dict[Buffer, list[MemoryDep]]:
        """Its accesses, grouped by `Buffer.storage`: the buffer that owns the memory."""
        return self.summary.accesses_to

    @property
    def indices(self) -> list[Expr]:
        return self.summary.indices

    @property
    def reads(self) -> list[Buffer]:
        return self.summary.reads

    @property
    def writes(self) -> list[Buffer]:
        return self.summary.writes


def iterations(loops: Sequence[LoopVar]) -> Expr:
    """How many times a body inside all these loops runs."""
    return product(var.size for var in loops)


def walks_columns(nest: LoopNest) -> bool:
    """Whether neighbours in memory lie along the last outer loop, rather than the last inner one.

    For a matrix that is stored row by row, this is true of `x.sum(0)` and false of `x.sum(1)`.
    """
    if not nest.outer or not nest.inner:
        return False
    order = in_memory_order([nest.outer[-1], nest.inner[-1]], nest.accesses)
    return order[-1] is nest.outer[-1]


def simplify_and_reorder(nest: LoopNest) -> LoopNest:
    """Split loops to remove divisions, sort them by stride, and merge those that count as one.

    Sorting puts the loop with the shortest strides innermost:

        for a in range(5):                      for i0 in range(8):
            for b in range(8):           ->         for i1 in range(5):
                y[a + 5*b] = x[a + 9*b]                 y[5*i0 + i1] = x[9*i0 + i1]

    Outer and inner loops are kept apart. The new ones are called `i0`, `i1`... and `r0`, `r1`...
    """
    while division := _division_to_remove(nest):
        var, divisor = division
        nest = _split_loop(nest, var, divisor)

    outer = in_memory_order(nest.outer, nest.accesses)
    # A scatter keeps its order, which decides which of two writes to one place wins.
    inner = list(nest.inner) if nest.is_scatter else in_memory_order(nest.inner, nest.accesses)

    outer, outer_mapping = _merge_loops(outer, nest.indices, prefix="i")
    inner, inner_mapping = _merge_loops(inner, nest.indices, prefix="r")
    return nest.substitute(outer, inner, outer_mapping | inner_mapping)


def _division_to_remove(nest: LoopNest) -> tuple[LoopVar, Expr] | None:
    """Find a `var // divisor` or `var % divisor` that splitting `var`'s loop would remove."""
    for index in nest.indices:
        for term in linear_terms(index):
            if not isinstance(term, FloorDiv | ModularIndexing):
                continue
            dividend, divisor = term.args[:2]
            if isinstance(term, ModularIndexing) and divisor == 1:
                divisor = term.args[2]  # `x // 1 % modulus` divides only by the modulus
            for var in nest.outer if nest.has_scan else nest.loops:
                if linear_terms(dividend).get(var) == 1 and _splits_evenly(var, divisor):
                    return var, divisor
    return None


def _splits_evenly(var: LoopVar, size: Expr) -> bool:
    """Whether a loop is a whole number of runs of `size`, where neither of those numbers is 1."""
    if size == 1:
        return False
    count = exact_quotient(var.size, size)
    return count is not None and count != 1


def _split_loop(nest: LoopNest, var: LoopVar, size: Expr) -> LoopNest:
    """Replace one loop by two, of which the second has `size` iterations.

        for i in range(12):                 for ia in range(3):
            y[i] = x[i % 4]          ->         for ib in range(4):
                                                    y[4*ia + ib] = x[ib]

    The remainder has gone, because `(4*ia + ib) % 4` simplifies to `ib`.
    """
    slow = loop_var(f"{var.name}a", simplify(exact_quotient(var.size, size)))
    fast = loop_var(f"{var.name}b", size)
    outer, inner = list(nest.outer), list(nest.inner)
    loops = outer if var in outer else inner
    position = loops.index(var)
    loops[position : position + 1] = [slow, fast]
    return nest.substitute(outer, inner, {var: slow * size + fast})


def _merge_loops(
    loops: Sequence[LoopVar], indices: Sequence[Expr], prefix: str
) -> tuple[list[LoopVar], dict[Expr, Expr]]:
    """Replace each run of loops that every index counts as one, by a single loop.

        for a in range(8):                      for i0 in range(40):
            for b in range(5):           ->         y[i0] = x[i0]
                y[5*a + b] = x[5*a + b]

    Return the new loops, and each old variable in terms of them. Here that is `{a: 0, b: i0}`: the
    last loop of a run carries on counting, where the others would have stepped.
    """
    if not loops:
        return [], {}
    runs = [[loops[0]]]
    for slow, fast in itertools.pairwise(loops):
        if all(counts_as_one(index, slow, fast) for index in indices):
            runs[-1].append(fast)
        else:
            runs.append([fast])

    merged: list[LoopVar] = []
    mapping: dict[Expr, Expr] = {}
    for number, run in enumerate(runs):
        new = loop_var(f"{prefix}{number}", iterations(run))
        merged.append(new)
        for var in run[:-1]:
            mapping[var] = ZERO
        mapping[run[-1]] = new
    return merged, mapping
