"""A fused nest in, a `KernelPlan` out.

A reduction's result is ready only when its inner loops end. So inside the outer loops, a kernel
alternates between passes over the inner loops and scalar steps: softmax makes three passes, while
its row stays in cache. Inductor gets this effect on the CPU from `OuterLoopFusedSchedulerNode`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sympy import Expr

from ..ir import ops
from ..ir.dtypes import identity
from ..ir.layout import Buffer, Layout
from ..ir.printer import identifier
from ..ir.simplify import simplify
from ..ir.symbols import hint
from ..ir.values import LoopBody, Store, Value
from ..records import Decision, Origin, unique_origins
from .nests import LoopNest, Member, iterations, walks_columns
from .plan import KernelPlan, Loop, Step

MAX_ROW_ELEMENTS = 1 << 18  # a longer row would not stay in cache


@dataclass(frozen=True)
class Home:
    """Where a kernel keeps the current element of a buffer."""

    local: Buffer
    index: Expr


def plan_kernel(
    nest: LoopNest, number: int, private: set[Buffer], log: list[Decision]
) -> KernelPlan:
    """`private` holds the buffers that nothing outside this nest uses."""
    phases = [_merge(group) for group in split_into_phases(nest.members)]
    reread = {load.buffer for body in phases for load in body.loads}
    homes = choose_locals(nest, private & reread)
    unstored = {buffer for buffer in private if buffer in homes or buffer not in reread}
    for buffer in (buffer for buffer in nest.writes if buffer in unstored):
        log.append(Decision("localize", (buffer.name,), "only one kernel uses it"))

    steps: list[Step] = []
    for phase, stores in enumerate(_use_locals(phases, homes, unstored)):
        if stores:
            steps += Loop.over(nest.inner if _is_pass(phase) else (), (LoopBody(tuple(stores)),))
    origins = unique_origins(member.operation.origins for member in nest.members)
    locals_ = tuple(home.local for home in homes.values())
    name = _kernel_name(origins, number)
    return KernelPlan(name, nest.outer, tuple(steps), locals_, origins, walks_columns(nest))


def _is_pass(phase: int) -> bool:
    """Phases go scalar step, pass, scalar step, and so on. Any of them may be empty."""
    return phase % 2 == 1


def split_into_phases(members: Sequence[Member]) -> list[list[LoopBody]]:
    """Put each member in the first phase of its kind that its operands are ready for."""
    phases: list[list[LoopBody]] = []
    ready: dict[Buffer, int] = {}  # the phase from which a buffer may be read
    last_use: dict[Buffer, int] = {}  # and that from which it may be overwritten
    for member in members:
        phase = max((last_use if d.is_write else ready).get(d.buffer, 0) for d in member.accesses)
        if _is_pass(phase) != member.is_inner:
            phase += 1
        for dep in member.accesses:
            last_use[dep.buffer] = max(last_use.get(dep.buffer, 0), phase)
        ready[member.operation.store.buffer] = phase + 1 if member.is_reduction else phase
        phases += ([] for _ in range(len(phases), phase + 2))
        phases[phase].append(member.body)
    return phases


def _merge(group: Sequence[LoopBody]) -> LoopBody:
    """One body that does the work of several in turn. A stored value is passed on, not reloaded."""
    stores: dict[Buffer, Store] = {}

    def forward(value: Value) -> Value:
        was_stored = value.op == "load" and value.buffer in stores
        return stores[value.buffer].value if was_stored else value

    for body in group:
        (store,) = ops.rewrite(body, {}, forward).stores
        stores[store.buffer] = store
    return LoopBody(tuple(stores.values()))


def choose_locals(nest: LoopNest, handed_on: set[Buffer]) -> dict[Buffer, Home]:
    """A variable for each accumulator; and a variable or a row for what phases pass each other."""
    rows_at_once = 16 if walks_columns(nest) else 1  # columns come a cache line at a time
    row_is_cached = rows_at_once * hint(iterations(nest.inner)) <= MAX_ROW_ELEMENTS
    homes: dict[Buffer, Home] = {}
    for member in nest.members:
        buffer = member.operation.store.buffer
        row = nest.inner if member.is_inner and not member.is_reduction else ()
        if member.is_reduction or (buffer in handed_on and (row_is_cached or not row)):
            layout = Layout.dense([var.size for var in row])
            local = replace(buffer, name=f"{'row' if row else 'acc'}{len(homes)}", layout=layout)
            homes[buffer] = Home(local, simplify(layout.position(row)))
    return homes


def _use_locals(
    phases: Sequence[LoopBody], homes: dict[Buffer, Home], unstored: set[Buffer]
) -> list[list[Store]]:
    """Each phase's stores, once buffers have moved to their homes."""

    def from_home(value: Value) -> Value:
        home = homes.get(value.buffer) if value.op == "load" else None
        return value if home is None else ops.load(home.local, home.index)

    stores: list[list[Store]] = [[] for _ in phases]
    for phase, body in enumerate(phases):
        for store in ops.rewrite(body, {}, from_home).stores:
            if (home := homes.get(store.buffer)) is None:
                if store.buffer not in unstored:
                    stores[phase].append(store)
                continue
            stores[phase].append(replace(store, buffer=home.local, index=home.index))
            if store.mode is not None:  # an accumulator is cleared before its pass, and saved after
                start = ops.constant(identity(store.mode, store.buffer.dtype), store.buffer.dtype)
                stores[phase - 1].append(Store(home.local, home.index, start, node=store.node))
                if store.buffer not in unstored:
                    result = ops.load(home.local, home.index)
                    stores[phase + 1].append(replace(store, value=result, mode=None))
    return stores


def _kernel_name(origins: Sequence[Origin], number: int) -> str:
    """Named after the last few operators that the user called, rather than their pieces."""
    words = dict.fromkeys(identifier(origin.called).strip("_") for origin in origins)
    return "_".join(["fused", *[word for word in words if word][-3:], str(number)])
