"""The `KernelPlan`: one kernel's loops, in the form that every target prints.

Inductor has no such stage. Each of its backends arranges a kernel's loops for itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from sympy import Expr, sympify

from ..ir.layout import Buffer
from ..ir.lines import Line, belonging_to, block, indent, text_of
from ..ir.printer import BodyPrinter, declaration, in_loops
from ..ir.symbols import ZERO, LoopVar, SizeVar, index_text, variables
from ..ir.values import LoopBody, Value
from ..records import Origin


@dataclass(frozen=True)
class Loop:
    """`for var in range(start, stop)`, run in order. The range lies within that of `var`."""

    var: LoopVar
    start: Expr
    stop: Expr
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        # A target that rewrites a plan may give a limit as a plain int.
        object.__setattr__(self, "start", sympify(self.start))
        object.__setattr__(self, "stop", sympify(self.stop))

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


def loops_in(steps: Sequence[Step]) -> list[Loop]:
    return [step for step in walk(steps) if isinstance(step, Loop)]


def map_bodies(
    steps: Sequence[Step], change: Callable[[LoopBody], Sequence[Step]]
) -> tuple[Step, ...]:
    """`steps` with each loop body replaced by any number of others."""
    changed: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            changed.append(replace(step, steps=map_bodies(step.steps, change)))
        else:
            changed += change(step)
    return tuple(changed)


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
        loads = (load.buffer for body in bodies(self.steps) for load in body.loads)
        return [buffer for buffer in dict.fromkeys(loads) if buffer not in self.locals]

    @functools.cached_property
    def writes(self) -> list[Buffer]:
        stores = (store.buffer for body in bodies(self.steps) for store in body.stores)
        return [buffer for buffer in dict.fromkeys(stores) if buffer not in self.locals]

    @property
    def device(self) -> torch.device:
        return self.writes[0].device

    @functools.cached_property
    def accumulators(self) -> set[Buffer]:
        stores = (store for body in bodies(self.steps) for store in body.stores)
        return {store.buffer for store in stores if store.mode and store.buffer in self.locals}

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
        found = {var for expr in exprs for var in variables(expr) if isinstance(var, SizeVar)}
        return sorted(found, key=lambda var: var.name)

    @property
    def host_scalars(self) -> list[Value]:
        """The floats and bools that the wrapper must compute and pass."""
        values = (value for body in bodies(self.steps) for value in body.values)
        return list(dict.fromkeys(value for value in values if value.op == "host_scalar"))

    @property
    def has_checks(self) -> bool:
        """Whether it can find a fault, such as an index that is out of range."""
        values = (value for body in bodies(self.steps) for value in body.values)
        return any(value.op == "check" for value in values)

    @property
    def scalar_parameters(self) -> dict[str, str]:
        """The source of each size and host scalar, and a name for it inside the kernel."""
        sources = [var.name for var in self.sizes] + [v.source for v in self.host_scalars]
        return {s: s if s.isidentifier() else f"scalar{k}" for k, s in enumerate(sources)}

    @property
    def lines(self) -> list[Line]:
        lines = [Line(f"local {declaration(buffer)}") for buffer in self.locals]
        lines = in_loops(self.outer, lines + _step_lines(self.steps, BodyPrinter()))
        return belonging_to(self.origins, [Line(f"kernel {self.name}:"), *indent(lines)])

    def __repr__(self) -> str:
        return text_of(self.lines)


def range_text(loop: Loop, text: Callable[[Expr], str] = index_text) -> str:
    limits = [loop.stop] if loop.start == 0 else [loop.start, loop.stop]
    return f"for {loop.var.name} in range({', '.join(map(text, limits))}):"


def _step_lines(steps: Sequence[Step], printer: BodyPrinter) -> list[Line]:
    lines = []
    for step in steps:
        if isinstance(step, Loop):
            lines += block(range_text(step), _step_lines(step.steps, printer))
        else:
            lines += printer.body(step)
    return lines
