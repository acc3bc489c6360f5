"""Gives large intermediate buffers places in a *pool*: a block of memory that outlives the call.

The C library may return a large buffer to the operating system when it is freed. The next call then
gets fresh pages, and is interrupted by a *page fault* as it first touches each. That can take
longer than the kernel's own work. A pool is kept from call to call, so it pays that only once.

Buffers that are never alive in the same task can have the same place:

    task 0:  a = x @ up         a is  0 to 400 kB
    task 1:  b = a @ down       b is 400 to 500 kB, since a is still alive
    task 2:  c = b @ wide       c is  0 to 300 kB, since a is dead

`runtime/pools.py` keeps the pools. Inductor's is `MemoryPlanner`, in `codegen/memory_planning.py`.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from sympy import Add, Expr

from ..ir.bounds import known_equal
from ..ir.layout import Buffer
from ..ir.simplify import simplify
from ..ir.symbols import ZERO, UnbackedVar, ceil_div, hint

MIN_POOLED_BYTES = 64 * 1024  # the C library keeps smaller blocks itself, and is quicker at it
MAX_PEAK_GROWTH = 1.1  # a pool is held all through a call, even while little of it is in use
ALIGNMENT = 64  # bytes. As in PyTorch's own allocator, a buffer starts on a cache line

# These two keep the planning of a huge graph quick.
MAX_OVERLAPS = 100  # a buffer that is alive beside more than this many in the pool stays out of it
MAX_CUTS = 32  # how many sizes of pool are tried

# A number of bytes, which may depend on symbolic sizes. `256*s0 + 128` is {s0: 256, 1: 128}.
# Counters compare term by term, so `a <= b` proves that a is no more than b for any sizes.
# In the same way `a | b` has the larger of each term, and so is never less than either.
Bytes: TypeAlias = Counter[Expr]


@dataclass(frozen=True, eq=False)
class Allocation:
    """A piece of memory that one buffer has, or several in turn."""

    buffers: tuple[Buffer, ...]
    tasks: range  # the positions of those during which it is held
    is_private: bool  # the wrapper makes it, and nobody else can see it once it is freed

    @property
    def buffer(self) -> Buffer:
        """The one that it is made for."""
        return self.buffers[0]


def bytes_in_use(allocations: Sequence[Allocation], task_count: int) -> list[int]:
    """Add up the memory that these hold during each task."""
    changes = [0] * (task_count + 1)  # how much the total goes up just before each task
    for allocation in allocations:
        changes[allocation.tasks.start] += allocation.buffer.bytes_hint
        changes[allocation.tasks.stop] -= allocation.buffer.bytes_hint
    return list(itertools.accumulate(changes[:task_count]))


@dataclass(frozen=True)
class Pool:
    """The size of a graph's pool, and where each buffer in it starts. Both are in bytes."""

    size: Expr = ZERO
    offsets: dict[Buffer, Expr] = field(default_factory=dict)  # empty if it needs no pool


@dataclass(frozen=True)
class _Place:
    start: Bytes
    stop: Bytes


def plan_pool(allocations: Sequence[Allocation], workspaces: Sequence[int]) -> Pool:
    """Put in a pool as many allocations as the peak of memory allows.

    `workspaces` has a number for each task: the bytes that ATen may take for itself during it.
    """
    places = _place([allocation for allocation in allocations if _can_pool(allocation)])
    places = _within_peak(places, allocations, workspaces)
    offsets = {allocation.buffer: _formula(place.start) for allocation, place in places.items()}
    return Pool(_formula(_room_for(places.values())), offsets)


def _can_pool(allocation: Allocation) -> bool:
    buffer, layout = allocation.buffer, allocation.buffer.layout
    if not allocation.is_private or buffer.device.type != "cpu":  # PyTorch keeps a GPU's memory
        return False
    if buffer.bytes_hint < MIN_POOLED_BYTES:
        return False
    if layout.numel.has(UnbackedVar):  # its size is not yet known when the call starts
        return False
    return known_equal(layout.extent, layout.numel)  # it has no gaps between its elements


def _place(allocations: Sequence[Allocation]) -> dict[Allocation, _Place]:
    """Give each allocation the lowest place that is free for as long as it is held.

    The largest go first, since small ones can fill the holes that large ones leave. Of equals the
    latest go first, so that those which are alive beside the outputs are the last to be cut.
    """
    places: dict[Allocation, _Place] = {}
    by_size = sorted(allocations, key=lambda each: (each.buffer.bytes_hint, each.tasks.start))
    for allocation in reversed(by_size):
        tasks, length = allocation.tasks, _length(allocation.buffer)
        taken = []
        for other, place in places.items():
            if other.tasks.start < tasks.stop and tasks.start < other.tasks.stop:
                taken.append(place)
        if len(taken) <= MAX_OVERLAPS:
            places[allocation] = _lowest_free_place(length, taken)
    return places


def _lowest_free_place(length: Bytes, taken: Sequence[_Place]) -> _Place:
    """Start at 0, and move to the end of whatever is in the way, until nothing is."""
    place = _Place(Counter(), length)
    has_moved = True
    while has_moved:
        has_moved = False
        for other in taken:
            if not (other.stop <= place.start or place.stop <= other.start):
                start = place.start | other.stop
                place = _Place(start, start + length)
                has_moved = True
    return place


def _within_peak(
    places: dict[Allocation, _Place], allocations: Sequence[Allocation], workspaces: Sequence[int]
) -> dict[Allocation, _Place]:
    """Cut the pool short, until it and what is outside it never take much more than the old peak.

    The workspaces are a guess, so that has to hold both with them and without.
    """
    peak, padded_peak = _peaks(allocations, workspaces)
    stops = {allocation: _hint(place.stop) for allocation, place in places.items()}
    cuts = sorted(set(stops.values()), reverse=True)
    for cut in cuts[:: 1 + len(cuts) // MAX_CUTS]:
        inside = {each: place for each, place in places.items() if stops[each] <= cut}
        size = _hint(_room_for(inside.values()))
        rest, padded_rest = _peaks([each for each in allocations if each not in inside], workspaces)
        if max((size + rest) / peak, (size + padded_rest) / padded_peak) <= MAX_PEAK_GROWTH:
            return inside
    return {}


def _peaks(allocations: Sequence[Allocation], workspaces: Sequence[int]) -> tuple[int, int]:
    """The most bytes that are in use during any one task: without its workspace, and with it."""
    in_use = bytes_in_use(allocations, len(workspaces))
    padded = [own + more for own, more in zip(in_use, workspaces, strict=True)]
    return max(in_use, default=0), max(padded, default=0)


def _room_for(places: Iterable[_Place]) -> Bytes:
    """The size of a pool that has all these places."""
    size: Bytes = Counter()
    for place in places:
        size |= place.stop
    return size


def _length(buffer: Buffer) -> Bytes:
    """The room that a buffer takes, in whole cache lines."""
    lines = simplify(ceil_div(buffer.layout.numel * buffer.dtype.itemsize, ALIGNMENT))
    count, unit = lines.as_content_primitive()  # 24*s0 gives (24, s0), and 24 gives (24, 1)
    return Counter({unit: int(count) * ALIGNMENT})


def _formula(amount: Bytes) -> Expr:
    return Add(*(count * unit for unit, count in amount.items()))


def _hint(amount: Bytes) -> int:
    return sum(count * hint(unit) for unit, count in amount.items())
