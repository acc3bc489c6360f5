"""This module records what each index was before it was simplified, for the explorer to show.

An *index* is a formula for where a loop reads or writes. Lowering simplifies it at every reshape on
its way from the loop to a buffer, so the whole unsimplified formula never exists. For example, let
`x` be a 4 x 6 matrix in memory, and take the loops `i` and `j` that fill `(x + 1).view(3, 8)`:

    the view is read at     [i, j]
    x + 1 is read at        [(8*i + j) // 6, (8*i + j) % 6]
    x is read at            [(8*i + j) // 6, (8*i + j) % 6]
    its memory is read at   8*i + j

So while a trace is kept, each read of a tensor is noted as a `Read`, with the reads that it made in
turn. When a loop nest is complete, `unsimplified_indices` follows those notes down, and carries an
unsimplified index beside the real one. Here it ends with `6*((8*i + j) // 6) + (8*i + j) % 6`.
Each step replaces something by its proved equal, so the two indices always have the same value.

Inductor keeps no such record.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

import sympy
from sympy import Expr

from .layout import Buffer, ReinterpretView
from .simplify import simplify, simplifying
from .symbols import Index, cached, loop_var, varies
from .values import Indirect, LoopBody, Store, Value, indirect_variables

# A reshape copies the index into each of its dimensions, so a chain of them grows exponentially.
# An index with more numbers, variables and operations than this is dropped. Nobody could read it.
MAX_NODES = 1000


@dataclass(eq=False)
class Read:
    """One read of a tensor, which is in `memory`, or is a view with a `reindex`, or a formula."""

    index: Index
    size: Index
    memory: ReinterpretView | None = None
    reindex: Callable[[Index], Index] | None = None
    reads: list[Read] = field(default_factory=list)  # those that it made in turn


_reads: ContextVar[list[Read] | None] = ContextVar("reads", default=None)


@contextlib.contextmanager
def noting_reads(reads: list[Read] | None) -> Iterator[None]:
    """Add the reads that are made directly inside this block to `reads`, unless that is None."""
    token = _reads.set(reads)
    try:
        yield
    finally:
        _reads.reset(token)


def current_reads() -> list[Read] | None:
    """The list that a read made now should be added to, if there is one."""
    return _reads.get()


def unsimplified_indices(body: LoopBody, reads: list[Read]) -> dict[Value | Store, Expr]:
    """Find the unsimplified index of each load in `body`, from the `reads` that made the body.

    A load is left out if its index has grown past `MAX_NODES`.
    """
    found: dict[tuple[Buffer, Expr], Expr] = {}
    followed: set[int] = set()
    for read in reads:
        _follow(read, read.index, found, followed)

    indices: dict[Value | Store, Expr] = {}
    for load in body.loads:
        stand_ins = _stand_ins(load.index)
        before = found.get((load.buffer, load.index.xreplace(stand_ins)))
        if before is not None:
            indices[load] = before.xreplace({new: old for old, new in stand_ins.items()})
        elif not varies(load.index):
            indices[load] = load.index
    return indices


def _follow(
    read: Read, before: Index, found: dict[tuple[Buffer, Expr], Expr], followed: set[int]
) -> None:
    """Add to `found` the loads that `read` led to. `before` is its index, unsimplified."""
    if any(_count_nodes(entry) > MAX_NODES for entry in before):
        return

    if read.memory is not None:
        after = simplify(read.memory.layout.position(read.index))
        stand_ins = _stand_ins(after)
        position = read.memory.layout.position(before).xreplace(stand_ins)
        # Data that simplification removed from the index may not be in the loop body at all.
        if not indirect_variables(position) and _count_nodes(position) <= MAX_NODES:
            found.setdefault((read.memory.buffer, after.xreplace(stand_ins)), position)
    elif read.reindex is not None and len(read.reads) == 1:  # with more, the view loads data too
        (of_base,) = read.reads
        _follow(of_base, _reindexed(read.reindex, before, of_base.index), found, followed)
    elif id(read.reads) not in followed:  # reads of one element of a formula share one list
        followed.add(id(read.reads))
        changed = {now: old for now, old in zip(read.index, before, strict=True) if now != old}
        for inner in read.reads:
            entries = zip(inner.index, inner.size, strict=True)
            restored = [_restored(entry, size, changed) for entry, size in entries]
            _follow(inner, restored, found, followed)


def _reindexed(reindex: Callable[[Index], Index], before: Index, after: Index) -> Index:
    """Pass an unsimplified index through a view, which gave `after` for the simplified one.

    A user's view may count on simplified indices, and then fail or go wrong. So the result is used
    only if it simplifies to what `after` does.
    """
    token = simplifying.set(False)
    try:
        result = [sympy.sympify(entry) for entry in reindex(before)]
    except Exception:
        return after
    finally:
        simplifying.reset(token)
    is_equal = list(map(simplify, result)) == list(map(simplify, after))
    return result if is_equal else after


def _restored(entry: Expr, size: Expr, changed: dict[Expr, Expr]) -> Expr:
    """Put unsimplified coordinates back into one `entry` of an index that a formula reads at.

    `changed` gives the unsimplified form of the coordinates that the formula was given.
    """
    if size == 1:  # the entry is 0, whatever those coordinates are
        return entry
    if entry in changed:
        return changed[entry]
    varying = {now: old for now, old in changed.items() if varies(now)}
    for now, old in varying.items():
        shift = entry - now  # as padding makes
        if not varies(shift):
            return old + shift
    return entry.xreplace(varying)


def _stand_ins(index: Expr) -> dict[Indirect, Expr]:
    """Number the loaded values in an index. `ops.masked` replaces them, but keeps their order."""
    found = indirect_variables(index)
    return {var: loop_var(f"data{k}", var.size) for k, var in enumerate(found)}


@cached
def _count_nodes(expr: Expr) -> int:
    return 1 + sum(_count_nodes(arg) for arg in expr.args)
