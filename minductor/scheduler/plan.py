"""A fused nest in, a `KernelPlan` out: the loops that a target prints.

Inside the outer loops, a plan alternates between passes over the inner loops and scalar steps.
A reduction's result is only ready after its pass, so softmax has three passes, while its row stays
in cache. Inductor makes this arrangement separately in each backend.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from sympy import Expr

from ..ir import ops
from ..ir.dtypes import identity
from ..ir.layout import Buffer, Layout
from ..ir.printer import BodyPrinter, declaration, indent, nest, operator_names
from ..ir.simplify import simplify
from ..ir.symbols import ZERO, LoopVar, SizeVar, hint, index_text, variables
from ..ir.values import LoopBody, Store, Value
from ..records import Decision, Origin, unique_origins
from .nests import LoopNest, Member, iterations, walks_columns

MAX_ROW_BYTES = 1 << 18  # a longer row would not stay in cache


@dataclass(frozen=True)
class Loop:
    """`for var in range(start, stop)`, run in order. The range lies within that of `var`."""

    var: LoopVar
    start: Expr
    stop: Expr
    steps: tuple[Step, ...]

    @staticmethod
    def over(loops: Sequence[LoopVar], steps: tuple[Step, ...]) -> tuple[Step, ...]:
        for var in reversed(loops):
            steps = (Loop(var, ZERO, var.size, steps),)
        return steps


Step = Loop | LoopBody


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from walk(step.steps)


def bodies(steps: Sequence[Step]) -> list[LoopBody]:
    return [step for step in walk(steps) if isinstance(step, LoopBody)]


@dataclass(frozen=True, repr=False)
class KernelPlan:
    """Run `steps` for every value of the `outer` variables, in any order or all at once."""

    name: str
    outer: tuple[LoopVar, ...]
    steps: tuple[Step, ...]
    locals: tuple[Buffer, ...]  # each outer iteration has its own; with no dimensions, a variable
    origins: tuple[Origin, ...]
    walks_columns: bool  # whether memory is contiguous along the last outer loop, not an inner one

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        loads = (load.detail for body in bodies(self.steps) for load in body.loads)
        return [buffer for buffer in dict.fromkeys(loads) if buffer not in self.locals]

    @functools.cached_property
    def writes(self) -> list[Buffer]:
        stores = (store.buffer for body in bodies(self.steps) for store in body.stores)
        return [buffer for buffer in dict.fromkeys(stores) if buffer not in self.locals]

    @property
    def buffers(self) -> list[Buffer]:
        """The tensors that the wrapper must pass."""
        return list(dict.fromkeys(self.reads + self.writes))

    @functools.cached_property
    def sizes(self) -> list[SizeVar]:
        """The symbolic sizes that the wrapper must pass."""
        exprs = [var.size for var in self.outer] + [local.layout.numel for local in self.locals]
        for step in walk(self.steps):
            exprs += [step.start, step.stop] if isinstance(step, Loop) else step.indices
        found = {var for expr in exprs for var in variables(expr) if isinstance(var, SizeVar)}
        return sorted(found, key=lambda var: var.name)

    @property
    def host_scalars(self) -> list[Value]:
        """The floats and bools that the wrapper must compute and pass."""
        values = (value for body in bodies(self.steps) for value in body.values)
        return list(dict.fromkeys(value for value in values if value.op == "host_scalar"))

    def __repr__(self) -> str:
        lines = [f"local {declaration(buffer)}" for buffer in self.locals]
        lines = nest(self.outer, lines + _steps_text(self.steps, BodyPrinter()))
        return "\n".join([f"kernel {self.name}:", *indent(lines)])


def range_text(loop: Loop, text: Callable[[Expr], str] = index_text) -> str:
    limits = [loop.stop] if loop.start == 0 else [loop.start, loop.stop]
    return f"for {loop.var.name} in range({', '.join(map(text, limits))}):"


def _steps_text(steps: Sequence[Step], printer: BodyPrinter) -> list[str]:
    lines = []
    for step in steps:
        if isinstance(step, Loop):
            lines += [range_text(step), *indent(_steps_text(step.steps, printer))]
        else:
            lines += printer.body(step)
    return lines


def stages(members: Sequence[Member]) -> list[int]:
    """When each member runs, as early as it can. Odd stages are passes over the inner loops."""
    readable: dict[Buffer, int] = {}  # from which stage a buffer holds its value
    used: dict[Buffer, int] = {}
    result = []
    for member in members:
        earliest = [
            (used if dep.is_write else readable).get(dep.buffer, 0) for dep in member.accesses
        ]
        stage = max(earliest)
        stage += stage % 2 != member.is_inner
        for dep in member.accesses:
            used[dep.buffer] = max(used.get(dep.buffer, 0), stage)
        readable[member.operation.store.buffer] = stage + member.is_reduction
        result.append(stage)
    return result


def plan_kernel(
    fused: LoopNest, number: int, private: set[Buffer], log: list[Decision]
) -> KernelPlan:
    """`private` holds the buffers that nothing outside this nest uses."""
    member_stages = stages(fused.members)
    staged: list[list[LoopBody]] = [[] for _ in range(max(member_stages) + 2)]
    for member, stage in zip(fused.members, member_stages, strict=True):
        staged[stage].append(member.body)
    merged = [_merge(group) for group in staged]

    # Where each buffer is kept inside the kernel: a local, and the index into it.
    homes: dict[Buffer, tuple[Buffer, Expr]] = {}
    still_read = {load.detail for body in merged for load in body.loads}
    in_cache = hint(iterations(fused.inner)) * 4 <= MAX_ROW_BYTES and not walks_columns(fused)
    private = set(private)
    for member, stage in zip(fused.members, member_stages, strict=True):
        (store,) = member.body.stores
        buffer, row = (
            store.buffer,
            fused.inner if member.is_inner and not member.is_reduction else (),
        )
        if member.is_reduction or (
            buffer in private and buffer in still_read and (in_cache or not row)
        ):
            layout = Layout.dense([var.size for var in row])
            local = replace(buffer, name=f"{'row' if row else 'acc'}{len(homes)}", layout=layout)
            homes[buffer] = local, simplify(layout.position(row))
        elif buffer in still_read:
            private.discard(buffer)

    def localize(value: Value) -> Value:
        if value.op == "load" and value.detail in homes:
            return ops.load(*homes[value.detail])
        return value

    stores: list[list[Store]] = [[] for _ in merged]
    for stage, body in enumerate(merged):
        for store in ops.rewrite(body, {}, localize).stores:
            if store.buffer not in homes:
                stores[stage] += [store] * (store.buffer not in private)
                continue
            local, index = homes[store.buffer]
            stores[stage].append(replace(store, buffer=local, index=index))
            if store.mode is not None:
                start = ops.constant(identity(store.mode, local.dtype), local.dtype)
                stores[stage - 1].append(Store(local, index, start))
                if store.buffer not in private:
                    stores[stage + 1].append(
                        Store(store.buffer, store.index, ops.load(local, index))
                    )
    for buffer in fused.writes:
        if buffer in private:
            log.append(Decision("localize", (buffer.name,), "only one kernel uses it"))

    steps = (
        Loop.over(fused.inner if stage % 2 else (), (LoopBody(tuple(group)),))
        for stage, group in enumerate(stores)
        if group
    )
    origins = unique_origins(member.operation.origins for member in fused.members)
    return KernelPlan(
        _kernel_name(origins, number),
        fused.outer,
        tuple(itertools.chain(*steps)),
        tuple(local for local, _ in homes.values()),
        origins,
        walks_columns(fused),
    )


def _merge(group: Sequence[LoopBody]) -> LoopBody:
    """One body that does the work of several in turn. A stored value is passed on, not reloaded."""
    stores: dict[Buffer, Store] = {}

    def forward(value: Value) -> Value:
        return (
            stores[value.detail].value if value.op == "load" and value.detail in stores else value
        )

    for body in group:
        (store,) = ops.rewrite(body, {}, forward).stores
        stores[store.buffer] = store
    return LoopBody(tuple(stores.values()))


def _kernel_name(origins: Sequence[Origin], number: int) -> str:
    """Named after the last operators in it, which are the ones that its results come from."""
    words = [
        word.strip("_")
        for word in operator_names(origins)
        if word.isascii() and word.isidentifier()
    ]
    return "_".join(["fused", *words[-4:], str(number)])
