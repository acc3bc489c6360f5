"""Cuts a long reduction with few results into two, so that threads can share it.

`x.sum()` has one outer iteration, and so work for one thread. Summing chunks of `x`, and then the
chunks' sums, has as many as there are chunks. Inductor's is `Reduction.create_multilayer`.
"""

from dataclasses import replace

from sympy import Integer

from ..ir import ops
from ..ir.dtypes import identity
from ..ir.layout import Buffer, Layout
from ..ir.program import ComputedBuffer
from ..ir.simplify import simplify
from ..ir.symbols import ceil_div, hint, loop_var
from ..ir.values import LoopBody, Store
from ..records import Decision
from .nests import LoopNest, iterations, walks_columns

COLUMNS_PER_STEP = 64  # a thread with fewer would use only part of each cache line that it loads


def split_if_long(nest: LoopNest, workers: int, work: int, log: list[Decision]) -> list[LoopNest]:
    """Two nests, if this is a reduction of at least `work` that cannot occupy `workers`."""
    (member,) = nest.members
    results = hint(iterations(nest.outer))
    steps = results // COLUMNS_PER_STEP if walks_columns(nest) else results
    if not member.is_reduction or steps >= workers or hint(iterations(nest.loops)) < work:
        return [nest]
    chunks = 4 * workers
    var = next((var for var in nest.inner if hint(var.size) >= chunks), None)
    if var is None:
        return [nest]

    operation, (store,) = member.operation, member.body.stores
    assert store.mode is not None
    length = simplify(ceil_div(var.size, chunks))
    chunk, within = loop_var("chunk", Integer(chunks)), loop_var("within", length)
    position = chunk * length + within
    (moved,) = ops.rewrite(member.body, {var: position}).stores
    exists = ops.nonnegative(var.size - 1 - position)  # the last chunks may run past the end
    value = ops.masked(exists, moved.value, identity(store.mode, store.value.dtype))

    layout = Layout.dense([chunk.size, *(outer.size for outer in nest.outer)])
    partial = Buffer(f"{store.buffer.name}_parts", value.dtype, store.buffer.device, layout)
    place = simplify(layout.position([chunk, *nest.outer]))
    first = ComputedBuffer(
        f"{operation.name}a",
        (chunk, *nest.outer),
        tuple(within if inner == var else inner for inner in nest.inner),
        LoopBody((Store(partial, place, value, store.mode),)),
        operation.origins,
    )
    total = LoopBody((replace(store, value=ops.load(partial, place)),))
    second = ComputedBuffer(f"{operation.name}b", nest.outer, (chunk,), total, operation.origins)
    log.append(
        Decision("split", (operation.name,), f"{results} results cannot occupy every thread")
    )
    return [LoopNest.of(first), LoopNest.of(second)]
