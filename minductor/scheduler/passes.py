"""Lays out a fused loop nest as one kernel: a `KernelPlan`.

The operations in a nest, its *members*, share outer loops, which usually run over rows, and inner
loops, which run along a row. A *reduction*, such as a sum, is complete only when its inner loops
end, so whatever reads it needs inner loops of its own. Each run through the inner loops is a
*pass*. A member that `is_inner` runs in a pass, as every reduction does. Any other runs once for
each row. The two members of `x / x.sum(1, keepdim=True)` become one kernel with two passes:

    for i0 in range(8):                         for i0 in range(8):
        for r0 in range(50):                        acc0 = 0.0
            total[i0] += x[50*i0 + r0]              for r0 in range(50):
    for i0 in range(8):                   ->            acc0 += x[50*i0 + r0]
        for r0 in range(50):                        for r0 in range(50):
            y[50*i0 + r0] = (                           y[50*i0 + r0] = x[50*i0 + r0] / acc0
                x[50*i0 + r0] / total[i0])

The second pass finds its row of `x` still in cache. And nothing outside the kernel uses `total`, so
that buffer is never stored: a *local*, `acc0`, takes its place.

Inductor gets this effect on the CPU from `OuterLoopFusedSchedulerNode`, in `codegen/cpp.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sympy import Expr

from ..ir import ops
from ..ir.dtypes import identity
from ..ir.layout import Buffer, Layout
from ..ir.printer import identifier
from ..ir.simplify import simplify
from ..ir.symbols import hint
from ..ir.values import LoopBody, Store, Value
from ..records import Decision, Origin, unique_origins
from .nests import LoopNest, SchedulerNode, iterations, walks_columns
from .plan import KernelPlan, Loop, Step

MAX_ROW_ELEMENTS = 1 << 18  # a longer row would not stay in cache
ELEMENTS_PER_CACHE_LINE = 16  # of float32, in 64 bytes
AFTER_FIRST_PASS = 2  # the position of that section
OPERATORS_IN_A_NAME = 3  # enough to recognise a kernel by


@dataclass
class Section:
    """One part of an outer iteration: a pass, or else the code that runs once between passes.

    The two kinds alternate, and the first section is not a pass. Any section may be empty. A kernel
    with no inner loops does all its work in the first.
    """

    is_pass: bool
    bodies: list[LoopBody] = field(default_factory=list)  # of the members that run in it, in order


@dataclass(frozen=True)
class Local:
    """A variable or a row of the kernel's own. `buffer[index]` stands in for a tensor's element."""

    buffer: Buffer
    index: Expr


def plan_kernel(
    nest: LoopNest, number: int, private: set[Buffer], log: list[Decision], first_local: int = 0
) -> KernelPlan:
    """Lay out `nest` as a kernel. `private` holds those of its results that nothing else uses."""
    sections = split_into_sections(nest.members)
    bodies = [_merge_bodies(section.bodies) for section in sections]
    loaded: set[Buffer] = set()  # a result is still loaded only if another section reads it
    for body in bodies:
        loaded.update(load.buffer for load in body.loads)
    local_for = choose_locals(nest, private & loaded, first_local)

    # A private buffer needs no memory if a local replaces it, or if nothing loads it any more.
    unstored = {buffer for buffer in private if buffer in local_for or buffer not in loaded}
    for buffer in nest.writes:
        if buffer in unstored:
            log.append(Decision("localize", (buffer.name,), "only one kernel uses it"))

    steps: list[Step] = []
    for section, stores in zip(sections, _use_locals(bodies, local_for, unstored), strict=True):
        if not stores:
            continue
        body = LoopBody(tuple(stores))
        if section.is_pass:
            steps += Loop.over(nest.inner, (body,))
        else:
            steps.append(body)

    origins = unique_origins(member.operation.origins for member in nest.members)
    return KernelPlan(
        name=kernel_name(origins, number),
        outer=nest.outer,
        steps=tuple(steps),
        locals=tuple(local.buffer for local in local_for.values()),
        origins=origins,
        walks_columns=walks_columns(nest),
        kind="contraction" if nest.is_contraction else "loops",
    )


def split_into_sections(members: Sequence[SchedulerNode]) -> list[Section]:
    """Put each member in the earliest section of the right kind at which its operands are ready.

    Softmax has four members, and they take three passes:

        section 1, a pass:   largest = max(x)
        section 3, a pass:   e = exp(x - largest), and total = sum(e)
        section 5, a pass:   y = e / total

    `total` needs only the element of `e` that was just made, so the two share a pass.
    """
    sections = [Section(is_pass=False)]
    readable_from: dict[Buffer, int] = {}  # the first section in which a result is complete
    # A member that updates a buffer in place must not run before those that use its old value.
    writable_from: dict[Buffer, int] = {}
    for member in members:
        position = 0
        if members[0].operation.is_contraction and member is not members[0]:
            position = AFTER_FIRST_PASS  # all of an epilogue comes after the sum
        for dep in member.accesses:
            earliest = writable_from if dep.is_write else readable_from
            position = max(position, earliest.get(dep.buffer, 0))
        if sections[position].is_pass != member.is_inner:
            position += 1  # the next one is of the other kind

        # Keep a section after this one too. A reduction's result is stored there.
        while len(sections) <= position + 1:
            sections.append(Section(is_pass=not sections[-1].is_pass))
        sections[position].bodies.append(member.body)

        result = member.operation.store.buffer
        readable_from[result] = position + 1 if member.is_reduction else position
        for dep in member.accesses:
            writable_from[dep.buffer] = max(writable_from.get(dep.buffer, 0), position)
    return sections


def _merge_bodies(bodies: Sequence[LoopBody]) -> LoopBody:
    """Make one body that does the work of several, passing stored values on without a reload.

        a[i] = exp(x[i])                t = exp(x[i])
        b[i] = a[i] + 1         ->      a[i] = t
                                        b[i] = t + 1

    No indices need be compared. Bodies are fused only if they use the same element of `a`.
    """
    stores: dict[Buffer, Store] = {}

    def use_stored_value(value: Value) -> Value:
        if value.op == "load" and value.buffer in stores:
            return stores[value.buffer].value
        return value

    for body in bodies:
        (store,) = ops.rewrite(body, {}, use_stored_value).stores
        stores[store.buffer] = store
    return LoopBody(tuple(stores.values()))


def choose_locals(
    nest: LoopNest, temporaries: set[Buffer], first_number: int = 0
) -> dict[Buffer, Local]:
    """Choose the buffers that get a local. `temporaries` only carry values between sections.

    A reduction always gets a variable, its *accumulator*, to hold the running result. A temporary
    gets a variable if it is made outside the passes. If a pass makes it, it has a value for each
    inner iteration, and gets a row, provided that a row is short enough to stay in cache.

    Variables of both kinds are called `acc`, and all locals are numbered in one series. Those of
    softmax are `acc0` for the maximum, `row1` for the exponentials, and `acc2` for their sum.
    """
    elements_in_use = hint(iterations(nest.inner))  # a symbolic size counts as it was when traced
    if walks_columns(nest):
        # For `x.softmax(0)`, a target will run many columns together, each with a row of its own.
        elements_in_use *= ELEMENTS_PER_CACHE_LINE
    row_stays_in_cache = elements_in_use <= MAX_ROW_ELEMENTS

    local_for: dict[Buffer, Local] = {}
    for member in nest.members:
        buffer = member.operation.store.buffer
        if not member.is_reduction and buffer not in temporaries:
            continue
        number = first_number + len(local_for)
        if member.is_reduction or not member.is_inner or not nest.inner:
            name, loops = f"acc{number}", []
        elif row_stays_in_cache:
            name, loops = f"row{number}", list(nest.inner)
        else:
            continue
        layout = Layout.dense([var.size for var in loops])
        index = simplify(layout.position(loops))
        local_for[buffer] = Local(replace(buffer, name=name, layout=layout), index)
    return local_for


def _use_locals(
    bodies: Sequence[LoopBody], local_for: dict[Buffer, Local], unstored: set[Buffer]
) -> list[list[Store]]:
    """Send loads and stores to the locals, and return the stores that each section then makes.

    An accumulator is set in the section before its pass. In the section after, it is copied to its
    buffer, unless that is one of those left `unstored`. If something outside does use `total`:

                                            acc0 = 0.0
        for r0 in range(50):          ->    for r0 in range(50):
            total[i0] += x[50*i0 + r0]          acc0 += x[50*i0 + r0]
                                            total[i0] = acc0
    """

    def load_from_local(value: Value) -> Value:
        if value.op == "load" and value.buffer in local_for:
            local = local_for[value.buffer]
            return ops.load(local.buffer, local.index)
        return value

    stores: list[list[Store]] = [[] for _ in bodies]
    for position, body in enumerate(bodies):
        for store in ops.rewrite(body, {}, load_from_local).stores:
            if store.buffer not in local_for:
                if store.buffer not in unstored:
                    stores[position].append(store)
                continue
            local = local_for[store.buffer]
            stores[position].append(replace(store, buffer=local.buffer, index=local.index))
            if (start := starting_value(store)) is not None:  # it is the store of a reduction
                stores[position - 1].append(
                    Store(local.buffer, local.index, start, node=store.node)
                )
                if store.buffer not in unstored:
                    result = ops.load(local.buffer, local.index)
                    stores[position + 1].append(replace(store, value=result, mode=None))
    return stores


def starting_value(store: Store) -> Value | None:
    """What a reduction's result is before its first term, or None for any other store."""
    if store.value.op == "reduce":
        return store.value.combine.identity[store.value.component.number]
    if store.mode is None:
        return None
    return ops.constant(identity(store.mode, store.buffer.dtype), store.buffer.dtype)


def kernel_name(origins: Sequence[Origin], number: int) -> str:
    """Name a kernel after the last few operators that the user called, as in `fused_sum_div_0`."""
    words: list[str] = []
    for origin in origins:
        word = identifier(origin.called).strip("_")
        if word and word not in words:
            words.append(word)
    return "_".join(["fused", *words[-OPERATORS_IN_A_NAME:], str(number)])
