"""Joins the three loop nests of attention into one kernel, which never holds all the scores.

After fusion, `softmax(q @ k.T) @ v` is a contraction, a softmax and a second contraction. They
cannot run in the same loops, since each needs a whole row from the one before. But they can share
the loop over rows, and then one row of scores is all that has to be kept:

    for i in range(queries):                        for i in range(queries):
        for j in range(keys):                           for j in range(keys):
            scores[i, j] = dot(q[i], k[j])                  scores[j] = dot(q[i], k[j])
    for i in range(queries):                  ->        weights = softmax(scores)
        weights[i] = softmax(scores[i])                 for d in range(width):
    for i in range(queries):                                out[i, d] = dot(weights, v[:, d])
        for d in range(width):
            out[i, d] = dot(weights[i], v[:, d])

Nothing here knows what a softmax is. Any work along the rows will do, unless it has a combine function.
The one rule is that wherever a nest writes a buffer that another uses, both must use the same *row*
in the same iteration. A first reading can skip this file.

Inductor shares loops in this way in `OuterLoopFusedSchedulerNode`, though never with a product.
"""

import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from sympy import Expr

from ..ir.combining import combining_values
from ..ir.layout import Buffer, Layout
from ..ir.program import ExternKernel
from ..ir.simplify import simplify
from ..ir.symbols import ZERO, LoopVar, hint, linear_terms, loop_var, variables
from ..ir.values import LoopBody
from ..records import Decision, Origin, unique_origins
from ..torch_internals.flex import FLEX_ATTENTION, FLEX_ATTENTION_BACKWARD
from .accesses import loops_used
from .contractions import is_contraction, operands_of
from .dependencies import DependencyGraph
from .fusion import Fusion
from .legality import Refusal, match_loops, shared_accesses
from .nests import LoopNest, iterations
from .passes import kernel_name, plan_kernel
from .plan import KernelPlan, Loop, Step, map_bodies, move_locals
from .policy import FusionPolicy, forbids

# The kernel keeps all of `k` and `v` at hand while it works through the rows. With heads wider than
# this, as in two linear layers round a norm, they would take more cache than the scores save.
MAX_HEAD_WIDTH = 256

RULE = "same row"


@dataclass(frozen=True, eq=False)
class AttentionNest(LoopNest):
    """Nests that share their first outer loops, and run one after another inside those."""

    parts: tuple[LoopNest, ...]

    @staticmethod
    def joining(shared: Sequence[LoopVar], parts: Sequence[LoopNest]) -> "AttentionNest":
        members = tuple(member for part in parts for member in part.members)
        whole = LoopNest.create(shared, (), members)
        return AttentionNest(whole.outer, (), members, whole.summary, tuple(parts))


@dataclass(frozen=True)
class AttentionFusion(Fusion):
    """The record of an `AttentionNest`. Only its parts know all the loops of its members."""

    parts: tuple[LoopNest, ...]

    def nest(self) -> LoopNest:
        return AttentionNest.joining(self.outer, self.parts)


def fuse_attention(
    graph: DependencyGraph,
    inputs: set[Buffer],
    policy: FusionPolicy,
    takes_attention: Callable[[torch.device], bool],
    log: list[Decision],
) -> list[Fusion]:
    """Join each three nests that make an attention, in place. Return a record for each "fuse"."""
    fusions: list[Fusion] = []
    for nest in graph.nodes:
        if isinstance(nest, ExternKernel):
            if nest.operator in (FLEX_ATTENTION, FLEX_ATTENTION_BACKWARD):
                _warn_of_memory(nest.origins[-1], nest.reason)
            continue
        parts = _attention_ending_in(graph, nest)
        if parts is None or not takes_attention(nest.device):
            continue
        first, second, third = parts
        try:
            _check_can_move(graph, parts, inputs, policy)
            shared, aligned = _share_rows(first, second, third)
        except Refusal as refusal:
            log.append(Decision("refuse", (first.name, third.name), str(refusal), refusal.rule))
            if _is_flex(first):
                _warn_of_memory(_product_of(first), str(refusal))
            continue
        so_far = first
        for count in (2, 3):
            joined, part = AttentionNest.joining(shared, aligned[:count]), parts[count - 1]
            graph.merge(so_far, part, joined)
            log.append(Decision("fuse", (so_far.name, part.name), "attention, sharing its rows"))
            fusions.append(AttentionFusion(joined.outer, (), joined.members, joined.parts))
            so_far = joined
    return fusions


def _product_of(contraction: LoopNest) -> Origin:
    """The FX node whose sum it is."""
    return contraction.members[0].operation.origins[-1]


def _is_flex(contraction: LoopNest) -> bool:
    return _product_of(contraction).operator == FLEX_ATTENTION.name()


def _warn_of_memory(unfused: Origin, reason: str) -> None:
    """People call `flex_attention` to save memory, so they are told even if they read no trace."""
    warnings.warn(
        f"{unfused.operator} is not one kernel, so all its scores will be in memory at once: "
        f"batch x heads x queries x keys of them. The reason is that {reason}.\n  {unfused}",
        stacklevel=1,
    )


def _attention_ending_in(graph: DependencyGraph, third: LoopNest) -> list[LoopNest] | None:
    """Find a contraction, a reduction that reads it, and `third`, a contraction that reads that."""

    def feeding(nest: LoopNest) -> list[LoopNest]:
        earlier = [n for n in graph.in_order(graph.before[nest]) if type(n) is LoopNest]
        return [n for n in earlier if len(n.inner) == 1 and _along_rows(n, nest) is not None]

    if not third.is_contraction or len(third.inner) != 1:
        return None
    for second in feeding(third):
        combines = any(combining_values(member.body) for member in second.members)
        if second.is_contraction or second.is_scatter or combines:
            continue
        for first in feeding(second):
            if first.is_contraction:
                return [first, second, third]
    return None


def _along_rows(writer: LoopNest, reader: LoopNest) -> tuple[Expr, Expr] | None:
    """Find where `writer` stores something that `reader` reads in its inner loop, and the read."""
    for write, read in shared_accesses(writer, reader):
        if write.is_write and not read.is_write and reader.inner[0] in linear_terms(read.index):
            return write.index, read.index
    return None


def _check_can_move(
    graph: DependencyGraph, parts: list[LoopNest], inputs: set[Buffer], policy: FusionPolicy
) -> None:
    """Raise a `Refusal` unless the three nests may run together."""
    for earlier, later in itertools.combinations(parts, 2):
        if forbids(policy, earlier, later):
            raise Refusal("the fusion policy forbids it")
        if obstacles := graph.in_the_way(earlier, later) - set(parts):
            name = graph.in_order(obstacles)[0].name
            raise Refusal(f"it would make a cycle, since {name} must run between them", "no cycle")
    if any(buffer.storage in inputs for part in parts for buffer in part.writes):
        raise Refusal("attention is not fused with a change to an input")


def _share_rows(
    first: LoopNest, second: LoopNest, third: LoopNest
) -> tuple[list[LoopVar], list[LoopNest]]:
    """Return the loops over rows, and each nest rewritten to start with them."""
    scores, weights = _along_rows(first, second), _along_rows(second, third)
    assert scores is not None and weights is not None
    key_stride = linear_terms(scores[1])[second.inner[0]]
    keys = [var for var in first.outer if linear_terms(scores[0]).get(var) == key_stride]
    widths = [var for var in third.outer if var not in variables(weights[1])]
    if len(keys) != 1 or len(widths) != 1:
        raise Refusal("the contractions do not each have one loop of their own", RULE)
    for part, own in ((first, keys[0]), (third, widths[0])):
        if all(own in loops_used(operand) for operand in operands_of(part)):
            raise Refusal(f"the rows of {part.name} run across its batch", RULE)
    width = max(hint(iterations(first.inner)), hint(widths[0].size))
    if width > MAX_HEAD_WIDTH and not _is_flex(first):  # which is called to save memory
        raise Refusal(f"its heads would be more than {MAX_HEAD_WIDTH} wide")

    first, third = _with_own_loop(first, keys[0], "j0"), _with_own_loop(third, widths[0], "j1")
    parts = [first]
    shared = list(first.outer[:-1])
    for part, rows in ((second, second.outer), (third, third.outer[:-1])):
        guide = _along_rows(parts[-1], part)
        assert guide is not None
        new, earlier_mapping, mapping = match_loops(shared, guide[0], rows, guide[1])
        parts = [_starting_with(new, earlier, earlier_mapping) for earlier in parts]
        parts.append(_starting_with(new, part, mapping))
        shared = new

    for earlier, later in itertools.combinations(parts, 2):
        for a, b in shared_accesses(earlier, later):
            is_same = a.buffer is b.buffer and _row(a.index, shared) == _row(b.index, shared)
            if (a.is_write or b.is_write) and not is_same:
                raise Refusal(f"{a} and {b} are not in the same row", RULE)
    return shared, parts


def _with_own_loop(nest: LoopNest, var: LoopVar, name: str) -> LoopNest:
    """Make `var` the last outer loop, under a name that no shared loop will have."""
    own = loop_var(name, var.size)
    others = [other for other in nest.outer if other != var]
    return nest.substitute([*others, own], nest.inner, {var: own})


def _starting_with(shared: list[LoopVar], nest: LoopNest, mapping: dict[Expr, Expr]) -> LoopNest:
    own = [var for var in nest.outer if var not in mapping]
    return nest.substitute([*shared, *own], nest.inner, mapping)


def _row(index: Expr, shared: Sequence[LoopVar]) -> tuple[Expr, Expr, Expr] | Expr:
    """Describe the elements that an index runs over in one iteration of the shared loops.

    If `j` has 50 iterations, `50*i + j` starts at `50*i`, and takes 50 steps of 1.
    """
    along = _loop_along(index, shared)
    if along is None:
        return index
    step = linear_terms(index).get(along, ZERO)
    # If the index is not of that simple form, what is left of it matches no other nest's start.
    return simplify(index - step * along), along.size, step


def _loop_along(index: Expr, shared: Sequence[LoopVar]) -> LoopVar | None:
    """The loop in an index that is not shared, if it has one."""
    own = [var for var in variables(index) if isinstance(var, LoopVar) and var not in shared]
    return min(own, key=lambda var: var.name, default=None)


def is_attention(plan: KernelPlan) -> bool:
    """Whether `plan_attention` made this plan, and no target has since changed its products."""
    if plan.kind != "attention" or len(plan.steps) < 2:
        return False
    for step in (plan.steps[0], plan.steps[-1]):
        if not isinstance(step, Loop) or not is_contraction(step.steps):
            return False
        if step.start != 0 or step.stop != step.var.size:
            return False
    return True


def plan_attention(
    nest: AttentionNest, number: int, private: set[Buffer], log: list[Decision]
) -> KernelPlan:
    """Lay out each part as a kernel of its own, and run their steps in turn."""
    passed_on: dict[Buffer, Buffer] = {}  # the local for each buffer that one part leaves the next
    for earlier, later in itertools.combinations(nest.parts, 2):
        for write, _ in shared_accesses(earlier, later):
            if write.is_write and write.buffer in private and write.buffer not in passed_on:
                along = _loop_along(write.index, nest.outer)
                layout = Layout.dense([] if along is None else [along.size])
                name = f"passed{len(passed_on)}"
                passed_on[write.buffer] = replace(write.buffer, name=name, layout=layout)
                log.append(Decision("localize", (write.buffer.name,), "only one kernel uses it"))

    def in_locals(body: LoopBody) -> list[Step]:
        return [move_locals(body, passed_on, lambda _, at: _loop_along(at, nest.outer) or ZERO, {})]

    steps: list[Step] = []
    locals_: list[Buffer] = []
    for part in nest.parts:
        plan = plan_kernel(part, number, private - set(passed_on), log, first_local=len(locals_))
        steps += Loop.over(part.outer[len(nest.outer) :], map_bodies(plan.steps, in_locals))
        locals_ += plan.locals
    origins = unique_origins(member.operation.origins for member in nest.members)
    return KernelPlan(
        name=kernel_name(origins, number),
        outer=nest.outer,
        steps=tuple(steps),
        locals=(*locals_, *passed_on.values()),
        origins=origins,
        walks_columns=False,
        kind="attention",
    )
