"""Whether two loop nests can be one.

First their loops are lined up, which is a guess guided by a buffer that both use. Then comes the
one rule that makes the result right: wherever one nest writes a buffer that the other uses, both
must use the same element in the same iteration. Inductor's is `Scheduler.can_fuse`.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sympy import Expr

from ..ir.bounds import known_equal
from ..ir.simplify import exact_quotient, flatten
from ..ir.symbols import LoopVar, index_text, loop_var
from .nests import LoopNest, MemoryDep, iterations, stride, traffic

MAX_ALIGNMENTS = 4


class Refusal(Exception):
    """Two nests cannot be fused. The message says why."""


def shared_accesses(first: LoopNest, second: LoopNest) -> Iterator[tuple[MemoryDep, MemoryDep]]:
    for a, b in itertools.product(first.accesses, second.accesses):
        if a.buffer.storage is b.buffer.storage:
            yield a, b


def align(first: LoopNest, second: LoopNest) -> tuple[LoopNest, LoopNest]:
    """Both nests in the same loops, such that fusing them is legal. Otherwise, a `Refusal`."""
    if first.is_scatter or second.is_scatter:
        raise Refusal("a scatter's result is not complete until all its iterations have run")
    guides = sorted(shared_accesses(first, second), key=lambda pair: -min(map(traffic, pair)))
    refusals = []
    for a, b in guides[:MAX_ALIGNMENTS]:
        try:
            aligned = _line_up(first, a.index, second, b.index)
            check_same_elements(*aligned)
            return aligned
        except Refusal as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else Refusal("they share no memory")


def check_same_elements(first: LoopNest, second: LoopNest) -> None:
    for a, b in shared_accesses(first, second):
        if (a.is_write or b.is_write) and (a.buffer is not b.buffer or a.index != b.index):
            raise Refusal(f"{_describe(first, a)} but {_describe(second, b)}")


def _describe(nest: LoopNest, dep: MemoryDep) -> str:
    verb = "writes" if dep.is_write else "reads"
    return f"{nest.name} {verb} {dep.buffer.name}[{index_text(dep.index)}]"


def _line_up(first: LoopNest, a: Expr, second: LoopNest, b: Expr) -> tuple[LoopNest, LoopNest]:
    """Pair off the loops of two nests, in the order in which indices `a` and `b` walk memory."""
    nests = first, second
    loops = [first.loops, second.loops]
    same_count = known_equal(*map(iterations, loops))
    if not same_count:  # a nest with no inner loops may still run once for each row of the other
        loops = [first.outer, second.outer]
        if bool(first.inner) == bool(second.inner) or not known_equal(*map(iterations, loops)):
            raise Refusal(f"their loops differ: {_sizes(first)} and {_sizes(second)}")
    pieces = _common_refinement(_by_stride(loops[0], a), _by_stride(loops[1], b))
    if pieces is None:
        raise Refusal(f"their loops cannot be matched: {_sizes(first)} and {_sizes(second)}")

    new: dict[bool, list[LoopVar]] = {False: [], True: []}  # the outer and the inner loops
    digits: list[dict[LoopVar, list[LoopVar]]] = [{}, {}]
    for size, *olds in pieces:
        roles = {old in nest.inner for old, nest in zip(olds, nests, strict=True) if nest.inner}
        if len(roles) > 1:
            raise Refusal("they reduce along different dimensions")
        is_inner = True in roles
        new[is_inner].append(loop_var(f"{'r' if is_inner else 'i'}{len(new[is_inner])}", size))
        for old, own in zip(olds, digits, strict=True):
            own.setdefault(old, []).append(new[is_inner][-1])
    inner = new[True] if same_count else first.inner or second.inner

    def moved(nest: LoopNest, own: dict[LoopVar, list[LoopVar]]) -> LoopNest:
        if same_count and inner and not nest.inner:
            nest = replace(nest, members=tuple(replace(m, is_inner=True) for m in nest.members))
        mapping = {old: flatten(parts, [p.size for p in parts]) for old, parts in own.items()}
        return nest.substitute(new[False], inner, mapping)

    return moved(first, digits[0]), moved(second, digits[1])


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
