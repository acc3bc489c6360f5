"""Whether two loop nests can be one.

First their loops are lined up, which is a guess guided by a buffer that both use. Then comes the
one rule that makes the result right: wherever one nest writes a buffer that the other uses, both
must use the same element in the same iteration. (A reduction's result is not complete until its
inner loops end, so `passes` later puts its readers in a pass of their own.)
Inductor's is `Scheduler.can_fuse`.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sympy import Expr

from ..ir.bounds import known_equal
from ..ir.simplify import exact_quotient
from ..ir.symbols import LoopVar, index_text, loop_var
from .nests import LoopNest, MemoryDep, iterations, stride, traffic

MAX_ALIGNMENTS = 4


class Refusal(Exception):
    """Two nests are not to be fused. The message says why."""

    def __init__(self, reason: str, rule: str = "policy", indices: tuple[str, ...] = ()) -> None:
        super().__init__(reason)
        self.rule, self.indices = rule, indices


def shared_accesses(first: LoopNest, second: LoopNest) -> Iterator[tuple[MemoryDep, MemoryDep]]:
    others = second.accesses_to
    for storage, accesses in first.accesses_to.items():
        if storage in others:
            yield from itertools.product(accesses, others[storage])


def align(first: LoopNest, second: LoopNest) -> tuple[LoopNest, LoopNest]:
    """Both nests in the same loops, such that fusing them is legal. Otherwise, a `Refusal`."""
    if first.is_scatter or second.is_scatter:
        reason = "a scatter's result is not complete until all its iterations have run"
        raise Refusal(reason, "no scatter")
    guides = sorted(shared_accesses(first, second), key=lambda pair: -min(map(traffic, pair)))
    refusals = []
    for a, b in guides[:MAX_ALIGNMENTS] or [(first.accesses[-1], second.accesses[-1])]:
        try:
            aligned = _line_up(first, a.index, second, b.index)
            check_same_elements(*aligned)
            return aligned
        except Refusal as refusal:
            refusals.append(refusal)
    raise refusals[0]


def check_same_elements(first: LoopNest, second: LoopNest) -> None:
    for a, b in shared_accesses(first, second):
        if (a.is_write or b.is_write) and (a.buffer is not b.buffer or a.index != b.index):
            reason = f"{_describe(first, a)} but {_describe(second, b)}"
            raise Refusal(reason, "same element", (str(a), str(b)))


def _describe(nest: LoopNest, dep: MemoryDep) -> str:
    return f"{nest.name} {'writes' if dep.is_write else 'reads'} {dep}"


def _line_up(first: LoopNest, a: Expr, second: LoopNest, b: Expr) -> tuple[LoopNest, LoopNest]:
    """Pair off the loops of two nests, in the order in which indices `a` and `b` walk memory."""
    if known_equal(iterations(first.loops), iterations(second.loops)):
        # Element for element. Beside a reduction, a pointwise nest joins the inner loops too.
        outer, inner, mappings = _pair_off(first, first.loops, a, second, second.loops, b)
        if inner:
            first, second = _inside_inner_loops(first), _inside_inner_loops(second)
    elif bool(first.inner) != bool(second.inner) and _same_rows(first, second):
        # The nest with no inner loops runs once for each row of the other.
        outer, _, mappings = _pair_off(first, first.outer, a, second, second.outer, b)
        inner = [*first.inner, *second.inner]
    else:
        raise Refusal(f"their loops differ: {_sizes(first)} and {_sizes(second)}", "same loops")
    return first.substitute(outer, inner, mappings[0]), second.substitute(outer, inner, mappings[1])


def _same_rows(first: LoopNest, second: LoopNest) -> bool:
    return known_equal(iterations(first.outer), iterations(second.outer))


def _inside_inner_loops(nest: LoopNest) -> LoopNest:
    if nest.inner:
        return nest
    return replace(nest, members=tuple(replace(m, is_inner=True) for m in nest.members))


def _pair_off(
    first: LoopNest,
    xs: Sequence[LoopVar],
    a: Expr,
    second: LoopNest,
    ys: Sequence[LoopVar],
    b: Expr,
) -> tuple[list[LoopVar], list[LoopVar], list[dict[Expr, Expr]]]:
    """New outer and inner loops to replace both `xs` and `ys`, and each old loop in their terms."""
    pieces = _common_refinement(_by_stride(xs, a), _by_stride(ys, b))
    if pieces is None:
        reason = f"their loops cannot be matched: {_sizes(first)} and {_sizes(second)}"
        raise Refusal(reason, "same loops")
    # Put the loops in the order that the larger nest has, so that it need not be rewritten.
    order = list(range(len(pieces)))
    if len(first.members) > len(second.members):
        order.sort(key=lambda k: xs.index(pieces[k][1]))
    elif len(second.members) > len(first.members):
        order.sort(key=lambda k: ys.index(pieces[k][2]))

    outer: list[LoopVar] = []
    inner: list[LoopVar] = []
    new: dict[int, LoopVar] = {}
    for k in order:
        size, x, y = pieces[k]
        if first.inner and second.inner and (x in first.inner) != (y in second.inner):
            raise Refusal("they reduce along different dimensions", "same loops")
        prefix, loops = ("r", inner) if x in first.inner or y in second.inner else ("i", outer)
        new[k] = loop_var(f"{prefix}{len(loops)}", size)
        loops.append(new[k])

    mappings: list[dict[Expr, Expr]] = [{}, {}]
    for k, (size, x, y) in enumerate(pieces):
        for old, mapping in zip((x, y), mappings, strict=True):
            mapping[old] = mapping.get(old, 0) * size + new[k]  # one more digit of the old loop
    return outer, inner, mappings


def _by_stride(loops: Sequence[LoopVar], index: Expr) -> list[LoopVar]:
    return sorted(loops, key=lambda var: -stride(index, var))


def _common_refinement(
    xs: Sequence[LoopVar], ys: Sequence[LoopVar]
) -> list[tuple[Expr, LoopVar, LoopVar]] | None:
    """Sizes that both lists of loops can be cut into, each with the two loops that it is part of.

    Loops of (6, 4) and (2, 12) both cut into (2, 3, 4).
    """
    left, right = ([(var, var.size) for var in reversed(loops)] for loops in (xs, ys))
    pieces = []
    while left and right:
        (x, x_size), (y, y_size) = left.pop(), right.pop()
        if known_equal(x_size, y_size):
            pieces.append((x_size, x, y))
        elif (rest := exact_quotient(x_size, y_size)) is not None:
            pieces.append((y_size, x, y))
            left.append((x, rest))
        elif (rest := exact_quotient(y_size, x_size)) is not None:
            pieces.append((x_size, x, y))
            right.append((y, rest))
        else:
            return None
    return None if left or right else pieces


def _sizes(nest: LoopNest) -> str:
    outer, inner = (" x ".join(index_text(v.size) for v in vs) for vs in (nest.outer, nest.inner))
    return (outer or "1") + (f" reducing {inner}" if inner else "")
