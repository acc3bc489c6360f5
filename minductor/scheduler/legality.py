"""Decides whether two loop nests can be fused, which is to run in one set of loops.

Apart, the first nest finishes before the second starts. Fused, they advance together, and only the
element that was just made is sure to be ready. That gives the one rule: wherever one nest writes a
buffer that the other uses, both must use the same element in the same iteration.

    for i in range(8):                      for i in range(8):
        y[i] = exp(x[i])                        y[i] = exp(x[i])
        z[i] = y[i] + 1     # legal             z[i] = y[7 - i]     # y[7] is not ready when i is 0

"The same iteration" means nothing until the nests have the same loops, so `align` first rewrites
both in new ones. That step is a guess, guided by a buffer that both use. A bad guess can lose a
fusion, but cannot give a wrong answer, since the rule is checked afterwards.

A nest holds one or more assignments, its *members*. A *reduction*, such as a sum, has *inner* loops
to make each result, inside its *outer* loops over the results. A member runs either inside the
inner loops or outside them. A sum is complete only when the inner loops end, and yet it may be
fused with a member that reads it, because `passes.py` will run the inner loops twice:

    for i in range(8):
        for r in range(50):
            total[i] += x[i, r]
        for r in range(50):
            y[i, r] = x[i, r] / total[i]

Inductor's test is `Scheduler.can_fuse`, in `scheduler.py`.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sympy import Expr

from ..ir.bounds import known_equal
from ..ir.simplify import exact_quotient
from ..ir.symbols import ZERO, LoopVar, index_text, loop_var, variables
from .accesses import MemoryDep, stride, traffic
from .nests import LoopNest, iterations

MAX_GUESSES = 4  # each may rewrite both nests, so only the largest shared accesses are tried


class Refusal(Exception):
    """Two nests are not to be fused. The message says why."""

    def __init__(self, reason: str, rule: str = "policy", indices: tuple[str, ...] = ()) -> None:
        super().__init__(reason)
        self.rule, self.indices = rule, indices


def shared_accesses(first: LoopNest, second: LoopNest) -> Iterator[tuple[MemoryDep, MemoryDep]]:
    """Yield each pair of a read or write by `first`, and one by `second` of the same memory."""
    accesses_of_second = second.accesses_to
    for storage, accesses in first.accesses_to.items():
        if storage in accesses_of_second:
            yield from itertools.product(accesses, accesses_of_second[storage])


def check_same_elements(first: LoopNest, second: LoopNest) -> None:
    """Raise a `Refusal` if two nests, which have the same loops, break the rule."""
    for a, b in shared_accesses(first, second):
        if not a.is_write and not b.is_write:
            continue  # two reads cannot disturb each other
        # Two buffers may be views of one storage, and then equal indices prove nothing.
        if a.buffer is not b.buffer or a.index != b.index:
            reason = f"{_describe(first, a)} but {_describe(second, b)}"
            raise Refusal(reason, "same element", (str(a), str(b)))


def align(first: LoopNest, second: LoopNest) -> tuple[LoopNest, LoopNest]:
    """Rewrite both nests in the same loops, so that they obey the rule, or raise a `Refusal`.

    Here the first nest's loop is cut in two, to match the second's:

        for i0 in range(300):                       for i0 in range(6):
            y[i0] = exp(x[i0])                          for r0 in range(50):
        for i0 in range(6):                   ->            y[50*i0 + r0] = exp(x[50*i0 + r0])
            for r0 in range(50):                    for i0 in range(6):
                total[i0] += y[50*i0 + r0]              for r0 in range(50):
                                                            total[i0] += y[50*i0 + r0]
    """
    if first.is_scatter or second.is_scatter:  # it writes to positions that come from data
        reason = "a scatter's result is not complete until all its iterations have run"
        raise Refusal(reason, "no scatter")
    refusals = []
    for first_guide, second_guide in _guides(first, second):
        try:
            new_first, new_second = _line_up(first, first_guide.index, second, second_guide.index)
            if first.has_scan or second.has_scan:
                new_first, new_second = _along_the_scan(new_first, new_second)
            check_same_elements(new_first, new_second)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            return new_first, new_second
    raise refusals[0]  # that of the best guess


def _along_the_scan(first: LoopNest, second: LoopNest) -> tuple[LoopNest, LoopNest]:
    """Keep a scan's loop whole and in its own direction, and turn the other nest round if need be.

    In `x.cumsum(0).flip(0)`, the scan writes `sums[r]`, and `y[r] = sums[7 - r]` reads it. Run
    backwards, the second is `y[7 - r] = sums[r]`, and the two can be fused.
    """
    if len(first.inner) > 1:
        raise Refusal("they would cut up the loop that a scan runs along", "same loops")
    (var,) = first.inner
    uses_of_results = [(a, b) for a, b in shared_accesses(first, second) if a.is_write]
    backwards = {var: var.size - 1 - var}
    is_mirrored = any(
        var in variables(a.index) and known_equal(a.index, b.index.xreplace(backwards))
        for a, b in uses_of_results
    )
    if is_mirrored and not second.has_scan:
        second = second.substitute(second.outer, second.inner, backwards)
    elif is_mirrored and not first.has_scan:
        first = first.substitute(first.outer, first.inner, backwards)
    return first, second


def _guides(first: LoopNest, second: LoopNest) -> list[tuple[MemoryDep, MemoryDep]]:
    """Choose pairs of accesses to line the loops up by. Those that share most bytes come first."""
    shared = list(shared_accesses(first, second))
    if not shared:  # only a forced fusion gets here, and any guide will do
        return [(first.accesses[-1], second.accesses[-1])]
    shared.sort(key=lambda pair: min(traffic(pair[0]), traffic(pair[1])), reverse=True)
    return shared[:MAX_GUESSES]


def _line_up(
    first: LoopNest, first_index: Expr, second: LoopNest, second_index: Expr
) -> tuple[LoopNest, LoopNest]:
    """Give two nests the same loops, pairing them off in the order that two indices walk memory."""
    same_iterations = known_equal(iterations(first.loops), iterations(second.loops))
    if same_iterations:
        first_loops, second_loops = first.loops, second.loops
    elif _one_runs_once_per_result(first, second):
        first_loops, second_loops = first.outer, second.outer
    else:
        reason = f"their loops differ: {_loops_text(first)} and {_loops_text(second)}"
        raise Refusal(reason, "same loops")

    pieces = _cut_to_match(
        _by_stride(first_loops, first_index), _by_stride(second_loops, second_index)
    )
    if pieces is None:
        reason = f"their loops cannot be matched: {_loops_text(first)} and {_loops_text(second)}"
        raise Refusal(reason, "same loops")
    outer, inner, new_loop = _make_loops(pieces, first, second)

    if not same_iterations:
        inner = list(first.inner or second.inner)  # the reduction keeps its own
    elif inner:
        first, second = _inside_inner_loops(first), _inside_inner_loops(second)

    first_mapping, second_mapping = _old_in_terms_of_new(pieces, new_loop)
    return (
        first.substitute(outer, inner, first_mapping),
        second.substitute(outer, inner, second_mapping),
    )


def match_loops(
    first_loops: Sequence[LoopVar],
    first_index: Expr,
    second_loops: Sequence[LoopVar],
    second_index: Expr,
) -> tuple[list[LoopVar], dict[Expr, Expr], dict[Expr, Expr]]:
    """Line up only some outer loops. Return the new loops, and each side's in terms of them."""
    pieces = _cut_to_match(
        _by_stride(first_loops, first_index), _by_stride(second_loops, second_index)
    )
    if pieces is None:
        sizes = f"{sizes_text(first_loops)} and {sizes_text(second_loops)}"
        raise Refusal(f"their loops cannot be matched: {sizes}", "same loops")
    new_loop = {piece: loop_var(f"i{number}", piece.size) for number, piece in enumerate(pieces)}
    return list(new_loop.values()), *_old_in_terms_of_new(pieces, new_loop)


def _old_in_terms_of_new(
    pieces: list["Piece"], new_loop: dict["Piece", LoopVar]
) -> tuple[dict[Expr, Expr], dict[Expr, Expr]]:
    """Write each loop of the first nest, and each of the second, in terms of the new loops."""
    # The pieces of an old loop are its digits: a loop cut into a of 6 and b of 4 is `4*a + b`.
    # They come longest stride first, in whatever order the new loops are nested.
    first_mapping: dict[Expr, Expr] = {}
    second_mapping: dict[Expr, Expr] = {}
    for piece in pieces:
        for old, mapping in ((piece.of_first, first_mapping), (piece.of_second, second_mapping)):
            mapping[old] = mapping.get(old, ZERO) * piece.size + new_loop[piece]
    return first_mapping, second_mapping


def _one_runs_once_per_result(first: LoopNest, second: LoopNest) -> bool:
    """Whether one nest reduces, and the other has an iteration for each result, as in `sum / n`."""
    only_one_reduces = bool(first.inner) != bool(second.inner)
    return only_one_reduces and known_equal(iterations(first.outer), iterations(second.outer))


def _inside_inner_loops(nest: LoopNest) -> LoopNest:
    """Mark the members of a nest that had no inner loops as running inside the new ones."""
    if nest.inner:
        return nest
    members = tuple(replace(member, is_inner=True) for member in nest.members)
    return replace(nest, members=members)


def _by_stride(loops: Sequence[LoopVar], index: Expr) -> list[LoopVar]:
    """Sort loops by how far each one moves `index`, the farthest first."""
    return sorted(loops, key=lambda var: stride(index, var), reverse=True)


@dataclass(frozen=True, eq=False)
class Piece:
    """A loop that the nests will share. It is the whole or a part of one loop of each."""

    size: Expr
    of_first: LoopVar
    of_second: LoopVar


def _cut_to_match(
    first_loops: Sequence[LoopVar], second_loops: Sequence[LoopVar]
) -> list[Piece] | None:
    """Cut two lists of loops into the same sizes, from the outside in, or return None.

    Loops of (6, 4) and (2, 12) both cut into (2, 3, 4). First the 2 is cut from the 6, which leaves
    a 3. That is cut from the 12, which leaves a 4. But (6, 4) and (4, 6) have no such cut, since
    neither of 6 and 4 divides the other.
    """
    # Each loop with the size that is left of it. The next to be cut is at the end.
    first_stack = [(var, var.size) for var in reversed(first_loops)]
    second_stack = [(var, var.size) for var in reversed(second_loops)]
    pieces = []
    while first_stack and second_stack:
        first_var, first_size = first_stack.pop()
        second_var, second_size = second_stack.pop()
        if known_equal(first_size, second_size):
            size = first_size
        elif (rest := exact_quotient(first_size, second_size)) is not None:
            size = second_size
            first_stack.append((first_var, rest))
        elif (rest := exact_quotient(second_size, first_size)) is not None:
            size = first_size
            second_stack.append((second_var, rest))
        else:
            return None
        pieces.append(Piece(size, first_var, second_var))
    if first_stack or second_stack:
        return None
    return pieces


def _make_loops(
    pieces: list[Piece], first: LoopNest, second: LoopNest
) -> tuple[list[LoopVar], list[LoopVar], dict[Piece, LoopVar]]:
    """Make a loop for each piece. Return the outer ones, the inner ones, and each piece's own."""
    # Any order is right. In that of the nest with more members, its variables often stay as they
    # were, which saves the time that it would take to rewrite all those members.
    in_order = pieces
    if len(first.members) > len(second.members):
        in_order = sorted(pieces, key=lambda piece: first.loops.index(piece.of_first))
    elif len(second.members) > len(first.members):
        in_order = sorted(pieces, key=lambda piece: second.loops.index(piece.of_second))

    outer: list[LoopVar] = []
    inner: list[LoopVar] = []
    new_loop: dict[Piece, LoopVar] = {}
    for piece in in_order:
        first_reduces = piece.of_first in first.inner
        second_reduces = piece.of_second in second.inner
        if first.inner and second.inner and first_reduces != second_reduces:
            raise Refusal("they reduce along different dimensions", "same loops")
        if first_reduces or second_reduces:
            new_loop[piece] = loop_var(f"r{len(inner)}", piece.size)
            inner.append(new_loop[piece])
        else:
            new_loop[piece] = loop_var(f"i{len(outer)}", piece.size)
            outer.append(new_loop[piece])
    return outer, inner, new_loop


def _describe(nest: LoopNest, dep: MemoryDep) -> str:
    verb = "writes" if dep.is_write else "reads"
    return f"{nest.name} {verb} {dep}"


def _loops_text(nest: LoopNest) -> str:
    """The sizes of a nest's loops, as in "6 x 5 reducing 4"."""
    text = sizes_text(nest.outer)
    if nest.inner:
        text += f" reducing {sizes_text(nest.inner)}"
    return text


def sizes_text(loops: Sequence[LoopVar]) -> str:
    """The sizes of some loops, as in "6 x 5". With no loops, a body runs once."""
    return " x ".join(index_text(var.size) for var in loops) or "1"
