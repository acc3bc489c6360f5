"""Defines the `KernelPlan`, which holds one kernel's loops in the form that every target prints.

A *kernel* is one generated function, and a *target* is what writes it, in Numba or Triton for
example. A plan has *outer* loops, whose iterations may run in any order or all at once. Inside them
is a list of *steps*, which run in order. A step is a `LoopBody`, which computes some values and
then stores them, or a `Loop` round more steps. This is the plan for `x.sum(1)`:

    for i0 in range(8):                     # an outer loop, round three steps:
        acc0 = 0.0                          #   a LoopBody
        for r0 in range(50):                #   a Loop, whose one step is a LoopBody
            acc0 += x[50*i0 + r0]
        y[i0] = acc0                        #   a LoopBody

`acc0` is one of the plan's *locals*: a variable or an array that exists only inside the kernel.

Inductor has no such stage. Each of its backends arranges a kernel's loops for itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import torch
from sympy import Expr, sympify

from ..ir import ops
from ..ir.bounds import known_equal
from ..ir.layout import Buffer
from ..ir.lines import Line, belonging_to, block, indent, text_of
from ..ir.printer import BodyPrinter, combine_lines, declaration, in_loops
from ..ir.simplify import simplify
from ..ir.symbols import ZERO, LoopVar, SizeVar, index_text, variables
from ..ir.values import LoopBody, Store, Value
from ..records import Origin, Tile


@dataclass(frozen=True)
class Loop:
    """`for var in range(start, stop)`, run in order. The range lies within that of `var`."""

    var: LoopVar
    start: Expr
    stop: Expr
    steps: tuple[Step, ...]

    function: ClassVar[str] = "range"  # how a listing spells it. A target may have other kinds

    def __post_init__(self) -> None:
        # A target that rewrites a plan may give a limit as a plain int.
        object.__setattr__(self, "start", sympify(self.start))
        object.__setattr__(self, "stop", sympify(self.stop))

    @staticmethod
    def over(loops: Sequence[LoopVar], steps: tuple[Step, ...]) -> tuple[Step, ...]:
        """Put `steps` inside a loop over the whole of each variable, the first outermost."""
        for var in reversed(loops):
            steps = (Loop(var, ZERO, var.size, steps),)
        return steps


Step = Loop | LoopBody


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield every step, at any depth, in the order in which they are written."""
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from walk(step.steps)


def bodies(steps: Sequence[Step]) -> list[LoopBody]:
    return [step for step in walk(steps) if isinstance(step, LoopBody)]


def loops_in(steps: Sequence[Step]) -> list[Loop]:
    return [step for step in walk(steps) if isinstance(step, Loop)]


def stores_in(steps: Sequence[Step]) -> list[Store]:
    stores: list[Store] = []
    for body in bodies(steps):
        stores += body.stores
    return stores


def is_full_nest(step: Step) -> bool:
    """Whether `step` is one body, inside any number of loops that run over their whole ranges."""
    while isinstance(step, Loop):
        if step.start != 0 or not known_equal(step.stop, step.var.size) or len(step.steps) != 1:
            return False
        (step,) = step.steps
    return True


def map_bodies(
    steps: Sequence[Step], change: Callable[[LoopBody], Sequence[Step]]
) -> tuple[Step, ...]:
    """Replace each loop body in `steps`, at any depth, by the steps that `change` makes of it."""
    changed: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            changed.append(replace(step, steps=map_bodies(step.steps, change)))
        else:
            changed += change(step)
    return tuple(changed)


def move_locals(
    body: LoopBody,
    moved: Mapping[Buffer, Buffer],
    new_index: Callable[[Buffer, Expr], Expr],
    mapping: Mapping[Expr, Expr],
) -> LoopBody:
    """Turn each `local[index]` into `moved[local][new_index(local, index)]`.

    The body's variables are first replaced by `mapping`. Locals that are not in `moved` stay.
    """

    def move_load(value: Value) -> Value:
        if value.op != "load" or value.buffer not in moved:
            return value
        index = new_index(value.buffer, value.index)
        return ops.make("load", value.dtype, *value.args, index=index, detail=moved[value.buffer])

    stores = []
    for store in ops.rewrite(body, mapping, move_load).stores:
        if store.buffer in moved:
            index = simplify(new_index(store.buffer, store.index))
            store = replace(store, buffer=moved[store.buffer], index=index)
        stores.append(store)
    return LoopBody(tuple(stores))


@dataclass(frozen=True, repr=False)
class KernelPlan:
    """Run `steps` for every value of the `outer` variables, in any order or all at once."""

    name: str
    outer: tuple[LoopVar, ...]
    steps: tuple[Step, ...]
    locals: tuple[Buffer, ...]  # each outer iteration has its own; with no dimensions, a variable
    origins: tuple[Origin, ...]
    walks_columns: bool  # whether memory is contiguous along the last outer loop, not an inner one
    # The last two are ordinary loops as well, in a form that a target can take apart. It meets them
    # only if it has asked to. See contractions.py and attention.py.
    kind: Literal["loops", "contraction", "attention"] = "loops"
    tile: Tile | None = None  # advice for a contraction, from autotuning. A target may ignore it
    is_rewritten: bool = False  # by a user's pass, so that its loops may have any shape

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        """The buffers that it loads from, apart from its locals."""
        loaded = dict.fromkeys(value.buffer for value in self._values() if value.op == "load")
        return [buffer for buffer in loaded if buffer not in self.locals]

    @functools.cached_property
    def writes(self) -> list[Buffer]:
        """The buffers that it stores to, apart from its locals."""
        stored = dict.fromkeys(store.buffer for store in stores_in(self.steps))
        return [buffer for buffer in stored if buffer not in self.locals]

    @property
    def device(self) -> torch.device:
        return self.writes[0].device

    @functools.cached_property
    def accumulators(self) -> set[Buffer]:
        """The locals that hold the running result of a reduction, as in `acc0 += ...`."""
        combined = {store.buffer for store in stores_in(self.steps) if store.mode is not None}
        return combined.intersection(self.locals)

    @property
    def buffers(self) -> list[Buffer]:
        """The tensors that the wrapper must pass."""
        return list(dict.fromkeys(self.reads + self.writes))

    @functools.cached_property
    def sizes(self) -> list[SizeVar]:
        """The symbolic sizes that the wrapper must pass."""
        exprs = [var.size for var in self.outer] + [local.layout.numel for local in self.locals]
        for step in walk(self.steps):
            if isinstance(step, Loop):
                exprs += [step.start, step.stop, step.var.size]
            else:
                exprs += step.indices
        found: set[SizeVar] = set()
        for expr in exprs:
            found.update(var for var in variables(expr) if isinstance(var, SizeVar))
        return sorted(found, key=lambda var: var.name)

    @property
    def host_scalars(self) -> list[Value]:
        """The floats and bools that the wrapper must compute and pass."""
        return list(dict.fromkeys(value for value in self._values() if value.op == "host_scalar"))

    @property
    def has_checks(self) -> bool:
        """Whether it can find a fault, such as an index that is out of range."""
        return any(value.op == "check" for value in self._values())

    @property
    def scalar_parameters(self) -> dict[str, str]:
        """Map the wrapper's source for each size and host scalar to a name inside the kernel."""
        sources = [var.name for var in self.sizes] + [value.source for value in self.host_scalars]
        names = {}
        for number, source in enumerate(sources):
            names[source] = source if source.isidentifier() else f"scalar{number}"
        return names

    def _values(self) -> list[Value]:
        values = []
        for body in bodies(self.steps):
            values += body.values
        return values

    @property
    def lines(self) -> list[Line]:
        lines = [Line(f"local {declaration(buffer)}") for buffer in self.locals]
        lines = in_loops(self.outer, lines + _step_lines(self.steps, BodyPrinter()))
        lines = combine_lines(bodies(self.steps)) + lines
        note = "" if self.kind == "loops" else f"  # {self.kind}"
        return belonging_to(self.origins, [Line(f"kernel {self.name}:{note}"), *indent(lines)])

    def __repr__(self) -> str:
        return text_of(self.lines)


def range_text(loop: Loop, text: Callable[[Expr], str] = index_text) -> str:
    limits = [loop.stop] if loop.start == 0 else [loop.start, loop.stop]
    return f"for {loop.var.name} in {loop.function}({', '.join(map(text, limits))}):"


def _step_lines(steps: Sequence[Step], printer: BodyPrinter) -> list[Line]:
    lines = []
    for step in steps:
        if isinstance(step, Loop):
            lines += block(range_text(step), _step_lines(step.steps, printer))
        else:
            lines += printer.body(step)
    return lines
