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
from collections.abc import Sequence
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
    return list(itertools.accumulate(changes))


@dataclass(frozen=True)
class Pool:
    """The size of a graph's pool, and where each buffer in it starts. Both are in bytes."""

    size: Expr = ZERO
    offsets: dict[Buffer, Expr] = field(default_factory=dict)  # empty if it needs no pool


@dataclass(frozen=True)
class _Place:
    start: Bytes
    stop: Bytes


def plan_pool(allocations: Sequence[Allocation], task_count: int) -> Pool:
    """Put in a pool as many allocations as the peak of memory allows."""
    places = _place([allocation for allocation in allocations if _can_pool(allocation)])
    places = _within_peak(places, allocations, task_count)
    size: Bytes = Counter()
    offsets = {}
    for allocation, place in places.items():
        size |= place.stop
        offsets[allocation.buffer] = _formula(place.start)
    return Pool(_formula(size), offsets)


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

    The largest go first, since small ones can fill the holes that large ones leave.
    """
    places: dict[Allocation, _Place] = {}
    for allocation in sorted(reversed(allocations), key=lambda each: -each.buffer.bytes_hint):
        tasks, length = allocation.tasks, _length(allocation.buffer)
        taken = []
        for other, place in places.items():
            if other.tasks.start < tasks.stop and tasks.start < other.tasks.stop:
                taken.append(place)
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
    places: dict[Allocation, _Place], allocations: Sequence[Allocation], task_count: int
) -> dict[Allocation, _Place]:
    """Cut the pool short, until it and the most that is ever outside it are near the old peak."""
    limit = MAX_PEAK_GROWTH * max(bytes_in_use(allocations, task_count))
    stops = {allocation: _hint(place.stop) for allocation, place in places.items()}
    for size in sorted(set(stops.values()), reverse=True):
        inside = {
            allocation: place for allocation, place in places.items() if stops[allocation] <= size
        }
        outside = [allocation for allocation in allocations if allocation not in inside]
        if size + max(bytes_in_use(outside, task_count)) <= limit:
            return inside
    return {}


def _length(buffer: Buffer) -> Bytes:
    """The room that a buffer takes, in whole cache lines."""
    lines = simplify(ceil_div(buffer.layout.numel * buffer.dtype.itemsize, ALIGNMENT))
    count, unit = lines.as_content_primitive()  # 24*s0 gives (24, s0), and 24 gives (24, 1)
    return Counter({unit: int(count) * ALIGNMENT})


def _formula(amount: Bytes) -> Expr:
    return Add(*(count * unit for unit, count in amount.items()))


def _hint(amount: Bytes) -> int:
    return sum(count * hint(unit) for unit, count in amount.items())
