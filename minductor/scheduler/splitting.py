"""Splits a long reduction in two: one half makes partial results, and the other combines them.

A *reduction* combines many elements into one, as a sum does. Its *outer* loops run over the results
and can be shared between threads. Its *inner* loops run over the elements of one result, and
cannot. So `x.sum()`, with one result, has work for only one thread. The sums of its chunks have
work for as many threads as there are chunks:

                                    for chunk in range(8):                  # outer
    for r in range(160000):             for r in range(20000):
        total += x[r]         ->            parts[chunk] += x[20000*chunk + r]
                                    for chunk in range(8):
                                        total += parts[chunk]

The same cure helps a reduction that reads memory in short runs. A processor's *vector* instructions
work on several neighbouring elements at once, and partial results give them longer runs to work on.
A reduction *walks columns* if neighbours in memory belong to different results, as in `x.sum(0)`.
A target then moves the last outer loop innermost, so its vectors run along that loop.

A size may be a symbol, so choices are made from `hint(size)`, the value that it had when traced.
Inductor splits reductions in `Reduction.create_multilayer`, in `ir.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sympy import Expr, Integer

from ..ir import ops
from ..ir.combining import whole_state
from ..ir.dtypes import identity
from ..ir.layout import Buffer, Layout
from ..ir.program import ComputedBuffer
from ..ir.simplify import simplify
from ..ir.symbols import LoopVar, ceil_div, hint, loop_var
from ..ir.values import LoopBody, Store, Value
from ..records import Decision
from .accesses import in_memory_order
from .nests import LoopNest, iterations, walks_columns

VECTOR_LENGTH = 16  # a run of fewer elements than this does not fill the vector instructions
COLUMNS_PER_WORKER = 64  # with fewer, a thread would use only part of each cache line that it loads
CHUNKS_PER_WORKER = 4  # so that the work can be shared out about evenly
MIN_CHUNKS = 4  # fewer would not pay for a second kernel
CHUNKS_IN_SPLIT_SIZE = 32  # a `split_size` of 32768 allows no chunk shorter than 1024


@dataclass(frozen=True)
class FirstHalf:
    """A reduction's store, in new loops. `outer` has its own outer loops, and some extra ones."""

    store: Store
    outer: Sequence[LoopVar]
    inner: Sequence[LoopVar]


def split_if_long(
    nest: LoopNest,
    workers: int,
    split_size: int,
    log: list[Decision],
    parts_of: dict[Value, Buffer] | None = None,
) -> list[LoopNest]:
    """Return the two halves of `nest` if it is worth splitting, and otherwise `[nest]`.

    Only a reduction over at least `split_size` elements in all is considered. `workers` is how many
    outer iterations it takes to keep the device busy: on a CPU, the number of threads.
    `parts_of` collects the partial results that the nests of one program may share.
    """
    first = _choose_first_half(nest, workers, split_size, log)
    if first is None:
        return [nest]
    return _halves(nest, first, {} if parts_of is None else parts_of)


def _choose_first_half(
    nest: LoopNest, workers: int, split_size: int, log: list[Decision]
) -> FirstHalf | None:
    (member,) = nest.members
    if nest.is_contraction:  # its target arranges its loops
        return None
    if not member.is_reduction or not nest.inner or hint(iterations(nest.loops)) < split_size:
        return None

    if _has_short_runs(nest):
        reason = "its contiguous runs are too short to fill a vector"
        log.append(Decision("split", (nest.name,), reason))
        return _split_off_last_loop(nest)

    chunks = _chunk_count(nest, workers, split_size)
    long_enough = [var for var in nest.inner if hint(var.size) >= chunks]
    if chunks < MIN_CHUNKS or not long_enough:
        return None
    reason = f"it has too few results ({hint(iterations(nest.outer))}) to occupy every thread"
    log.append(Decision("split", (nest.name,), reason))
    var = long_enough[0]
    if _has_few_columns(nest) and var == nest.inner[-1]:
        return _split_narrow_matrix(nest, chunks)
    return _split_into_chunks(nest, var, chunks)


def _chunk_count(nest: LoopNest, workers: int, split_size: int) -> int:
    """Choose how many chunks would keep every worker busy. It is 1 if they are busy already."""
    shares = hint(iterations(nest.outer))  # the pieces of work that it has already: its results
    if walks_columns(nest):  # neighbouring results are best left to one thread
        shares //= COLUMNS_PER_WORKER
    if shares >= workers:
        return 1
    wanted = CHUNKS_PER_WORKER * workers // max(shares, 1)
    shortest_chunk = max(split_size // CHUNKS_IN_SPLIT_SIZE, 1)
    return min(wanted, hint(iterations(nest.inner)) // shortest_chunk)


def _split_into_chunks(nest: LoopNest, var: LoopVar, chunks: int) -> FirstHalf:
    """Cut the inner loop over `var` into chunks, as in the example at the top of this file."""
    length = simplify(ceil_div(var.size, chunks))
    chunk, within = loop_var("chunk", Integer(chunks)), loop_var("within", length)
    position = chunk * length + within
    (store,) = ops.rewrite(nest.members[0].body, {var: position}).stores
    store = _skip_past_the_end(store, elements_left=var.size - position)
    inner = [within if other == var else other for other in nest.inner]
    return FirstHalf(store, (chunk, *nest.outer), inner)


def _has_few_columns(nest: LoopNest) -> bool:
    """Whether it walks columns, and has too few of them to fill a vector."""
    return walks_columns(nest) and hint(nest.outer[-1].size) < VECTOR_LENGTH


def _split_narrow_matrix(nest: LoopNest, chunks: int) -> FirstHalf:
    """Cut sums down a few columns into chunks, and treat 16 short rows as one long one.

    This is `x.sum(0)` with 64,000 rows and 3 columns:

        for chunk in range(8):                                      # outer
            for row in range(16):                                   # outer
                for column in range(3):                             # outer
                    for within in range(500):
                        parts[chunk, row, column] += x[8000*chunk + 16*within + row, column]

    `row` and `column` together step through 48 neighbours. They are later merged into one loop,
    which is long enough for vectors. The second half adds up `parts` over `chunk` and `row`.
    """
    var, column = nest.inner[-1], nest.outer[-1]
    length = simplify(ceil_div(var.size, chunks * VECTOR_LENGTH))
    chunk, within = loop_var("chunk", Integer(chunks)), loop_var("within", length)
    row = loop_var("row", Integer(VECTOR_LENGTH))
    position = (chunk * length + within) * VECTOR_LENGTH + row
    (store,) = ops.rewrite(nest.members[0].body, {var: position}).stores
    # This skips the rows from `var.size` on. It counts elements and not rows, because the two loops
    # can merge only if every index uses them together, as `3*row + column`.
    store = _skip_past_the_end(store, elements_left=(var.size - position) * column.size - column)
    outer = (chunk, *nest.outer[:-1], row, column)
    return FirstHalf(store, outer, (*nest.inner[:-1], within))


def _skip_past_the_end(store: Store, elements_left: Expr) -> Store:
    """Make a reduction ignore the iterations in which no elements are left.

    Chunks are all of one length, so 10 elements in 4 chunks take 12 iterations. The last two load
    nothing, and use a value that leaves the result alone: 0 for a sum, or 1 for a product.
    """
    exists, value = ops.nonnegative(elements_left - 1), store.value
    if store.mode is not None:
        return replace(store, value=ops.masked(exists, value, identity(store.mode, value.dtype)))
    pairs = zip(value.args, value.combine.identity, strict=True)  # it is a `reduce`
    terms = [ops.masked(exists, term, start) for term, start in pairs]
    return replace(store, value=whole_state(value, terms)[value.component.number])


def _has_short_runs(nest: LoopNest) -> bool:
    """Whether each result has its elements in short runs, which alternate with other results'.

    In `x.sum((0, 2))` with a size of (1000, 50, 4), memory holds 4 elements of one result, then 4
    of the next, and so on.
    """
    if len(nest.inner) < 2 or not nest.outer or hint(nest.inner[-1].size) >= VECTOR_LENGTH:
        return False
    order = in_memory_order(nest.loops, nest.accesses)
    return order[-2:] == [nest.outer[-1], nest.inner[-1]]


def _split_off_last_loop(nest: LoopNest) -> FirstHalf:
    """Leave the last inner loop to the second half, so that in the first it is an outer loop.

    For `x.sum((0, 2))` with a size of (1000, 50, 4), runs of 4 elements become runs of 200:

        for i in range(50):                     for i in range(50):
            for a in range(1000):                   for b in range(4):              # outer
                for b in range(4):      ->              for a in range(1000):
                    y[i] += x[a, i, b]                      parts[i, b] += x[a, i, b]

    The second half adds up `parts` over `b`.
    """
    (store,) = nest.members[0].body.stores
    return FirstHalf(store, (*nest.outer, nest.inner[-1]), nest.inner[:-1])


def _halves(nest: LoopNest, first: FirstHalf, parts_of: dict[Value, Buffer]) -> list[LoopNest]:
    """Make the nests. The first half fills a buffer of parts, and the second reduces those."""
    store, outer, inner = first.store, tuple(first.outer), tuple(first.inner)
    name, origins = nest.name, nest.members[0].operation.origins
    layout = Layout.dense([var.size for var in outer])
    index = simplify(layout.position(outer))
    operations = []

    def make_parts(value: Value, suffix: str = "") -> Buffer:
        parts = Buffer(f"{store.buffer.name}_parts{suffix}", value.dtype, nest.device, layout)
        body = LoopBody((replace(store, buffer=parts, index=index, value=value),))
        operations.append(ComputedBuffer(f"{name}a{suffix}", outer, inner, body, origins))
        return parts

    if store.mode is not None:
        term = ops.load(make_parts(store.value), index)
    else:  # a `reduce` needs the parts of its whole state, which its other results need too
        terms = []
        for number, component in enumerate(whole_state(store.value)):
            if component not in parts_of or parts_of[component].layout != layout:
                parts_of[component] = make_parts(component, str(number))
            terms.append(ops.load(parts_of[component], index))
        term = whole_state(store.value, terms)[store.value.component.number]

    extra = tuple(var for var in outer if var not in nest.outer)
    combine_parts = LoopBody((replace(store, value=term),))
    operations.append(ComputedBuffer(f"{name}b", nest.outer, extra, combine_parts, origins))
    return [LoopNest.of(operation, split_from=name) for operation in operations]
