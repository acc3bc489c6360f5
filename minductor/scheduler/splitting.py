"""Cuts a long reduction into two: one that makes partial results, and one that combines them.

`x.sum()` has one outer iteration, and so work for one thread. The sums of its chunks have as many
as there are chunks. In the same way, partial results give a reduction whose contiguous dimension is
short something long to vectorise. Inductor's is `Reduction.create_multilayer`, in `ir.py`.
"""

from collections.abc import Sequence
from dataclasses import replace

from sympy import Integer

from ..ir import ops
from ..ir.dtypes import identity
from ..ir.layout import Buffer, Layout
from ..ir.program import ComputedBuffer
from ..ir.simplify import simplify
from ..ir.symbols import ZERO, LoopVar, ceil_div, hint, loop_var, loop_vars
from ..ir.values import LoopBody, Store
from ..records import Decision
from .nests import LoopNest, in_memory_order, iterations, walks_columns

WIDE = 64  # a thread with fewer columns would use only part of each cache line that it loads
SHORT = 16


def split_if_long(nest: LoopNest, workers: int, work: int, log: list[Decision]) -> list[LoopNest]:
    """Two nests, if this is a reduction of at least `work` that would run badly as one."""
    (member,) = nest.members
    if not member.is_reduction or not nest.inner or hint(iterations(nest.loops)) < work:
        return [nest]
    results = hint(iterations(nest.outer))
    if _has_short_runs(nest):
        reason = "its contiguous runs are too short to fill a vector"
        halves = _in_two(nest, member.body.stores[0], [], nest.inner[-1:], nest.inner[:-1])
    elif (steps := results // WIDE if walks_columns(nest) else results) < workers:
        reason = f"it has too few results ({results}) to occupy every thread"
        # A few chunks for each worker, so long as each is still worth a step.
        most = hint(iterations(nest.inner)) // max(work // 32, 1)
        chunks = min(4 * workers // max(steps, 1), most)
        halves = _in_chunks(nest, chunks) if chunks >= 4 else []
    else:
        halves = []
    if halves:
        log.append(Decision("split", (nest.name,), reason))
    return halves or [nest]


def _has_short_runs(nest: LoopNest) -> bool:
    """Whether memory runs a short way along an inner loop, and then on along an outer one."""
    if len(nest.inner) < 2 or not nest.outer or hint(nest.inner[-1].size) >= SHORT:
        return False
    return in_memory_order(nest.loops, nest.accesses)[-2:] == [nest.outer[-1], nest.inner[-1]]


def _in_chunks(nest: LoopNest, chunks: int) -> list[LoopNest]:
    var = next((var for var in nest.inner if hint(var.size) >= chunks), None)
    if var is None:
        return []
    # With only a few columns, several neighbouring rows count as one wide row.
    is_narrow = walks_columns(nest) and var == nest.inner[-1] and hint(nest.outer[-1].size) < SHORT
    rows = SHORT if is_narrow else 1
    length = simplify(ceil_div(var.size, chunks * rows))
    chunk, row = loop_vars("part", [Integer(chunks), Integer(rows)])
    within = loop_var("within", length)
    position = (chunk * length + within) * rows + row

    (store,) = ops.rewrite(nest.members[0].body, {var: position}).stores
    assert store.mode is not None
    # The last chunks may run past the end. Counted in elements, that still lets loops merge.
    width, column = (nest.outer[-1].size, nest.outer[-1]) if is_narrow else (1, ZERO)
    exists = ops.nonnegative((var.size - position) * width - column - 1)
    value = ops.masked(exists, store.value, identity(store.mode, store.value.dtype))
    inner = [within if other == var else other for other in nest.inner]
    return _in_two(
        nest, replace(store, value=value), [chunk, row] if is_narrow else [chunk], [], inner
    )


def _in_two(
    nest: LoopNest,
    store: Store,
    before: Sequence[LoopVar],
    after: Sequence[LoopVar],
    inner: Sequence[LoopVar],
) -> list[LoopNest]:
    """Reduce over `inner`, and then over the loops that go `before` and `after` the outer ones."""
    operation = nest.members[0].operation
    outer = (*before[:1], *nest.outer[:-1], *before[1:], *nest.outer[-1:], *after)
    layout = Layout.dense([var.size for var in outer])
    partial = Buffer(f"{store.buffer.name}_parts", store.buffer.dtype, store.buffer.device, layout)
    place = simplify(layout.position(outer))
    first = LoopBody((replace(store, buffer=partial, index=place),))
    second = LoopBody((replace(store, value=ops.load(partial, place)),))
    name, origins = operation.name, operation.origins
    return [
        LoopNest.of(ComputedBuffer(f"{name}a", outer, tuple(inner), first, origins)),
        LoopNest.of(ComputedBuffer(f"{name}b", nest.outer, (*before, *after), second, origins)),
    ]
