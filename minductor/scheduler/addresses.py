"""Tries the indices of a plan, to find one that leaves its buffer or a result that is left unset.

It goes through the loops with NumPy, working out only indices and masks. So what it reports is sure
to happen, and comes with an example:

    for block in range(7):
        for lane in range(8):                   x[8*block + lane] is element 50 of 50,
            ... x[8*block + lane] ...    ->     when block = 6 and lane = 2

A small plan has every iteration tried. A large one has a sample, which favours the ends of loops.
Symbolic sizes are tried as they were traced, one larger, and as small as they can be. A first
reading can skip this file, and Inductor has no counterpart.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sympy import Expr

from ..ir.evaluate import SPELLINGS, Array, Iterations
from ..ir.layout import Buffer
from ..ir.symbols import ComputedVar, SizeVar, Var, index_text, variables
from ..ir.values import LoopBody, Value, indirect_variables
from .plan import KernelPlan, Loop, Step

MAX_POINTS = 1 << 16  # the most iterations of one body that are tried
SIZE_CHOICES: tuple[Callable[[Var], int], ...] = (
    lambda size: size.hint,
    lambda size: size.hint + 1,
    lambda size: int(size.lower) if size.lower.is_finite else size.hint,
)
# The ops of a mask that depends on the loops alone. Any other mask is not known.
PLAIN_OPS = {"constant", "index_expr", "nonnegative", "where", "add", *SPELLINGS}

Points = dict[str, Array]  # for each loop that has been entered, its variable at every point


class InvalidPlan(ValueError):
    """A plan breaks one of the rules that book/extending.md lists."""


def check_addresses(plan: KernelPlan, before: KernelPlan) -> None:
    """Raise if `plan` goes out of bounds, or misses an element that `before` stores to."""
    for choose in SIZE_CHOICES:
        try:
            old = DryRun(before, choose)
        except InvalidPlan:
            continue  # so these are sizes that a guard or the wrapper would turn away
        new = DryRun(plan, choose)
        for buffer in [b for b in new.stored if b in old.stored]:
            for place in np.setdiff1d(old.stored[buffer], new.stored[buffer]):
                lost = f"part of the output {buffer} is lost: nothing stores to element {place}"
                raise InvalidPlan(lost + new.example({}, 0))


class DryRun:
    """Making one tries a plan, and may raise. Each size has the value that `choose` gives it."""

    def __init__(self, plan: KernelPlan, choose: Callable[[Var], int]) -> None:
        self.plan, self.choose = plan, choose
        self.random = np.random.default_rng(0)  # so that a plan always gets the same answer
        # The places that are stored to. A tensor is dropped from here if they are not all known.
        self.stored = {buffer: np.empty(0, np.int64) for buffer in plan.writes}
        try:
            self.sizes = {size.name: self.number(size) for size in plan.sizes}
            for local in plan.locals:
                if (length := self.length(local)) < 0:
                    raise InvalidPlan(f"{local} has the length {length}{self.example({}, 0)}")
            with np.errstate(divide="raise"):
                self.steps(Loop.over(plan.outer, plan.steps), {}, is_sample=False)
        except (FloatingPointError, ZeroDivisionError):
            raise InvalidPlan("an index or a size divides by zero") from None

    def steps(self, steps: Sequence[Step], points: Points, is_sample: bool) -> None:
        count = min(map(len, points.values()), default=1)
        state = Iterations({}, {}, self.sizes | points, np.ones(count, bool))
        for step in steps:
            if isinstance(step, Loop):
                self.loop(step, state, points, is_sample)
            else:
                self.body(step, state, points, is_sample)

    def loop(self, loop: Loop, state: Iterations, points: Points, is_sample: bool) -> None:
        size = self.number(loop.var.size)
        has = f"the loop variable {loop.var} has the size {size}"
        if size < 0:
            raise InvalidPlan(has + self.example({}, 0))
        start, stop = _at_each(state, loop.start), _at_each(state, loop.stop)
        for k in np.flatnonzero((start < stop) & ((start < 0) | (stop > size))):
            runs = f"runs over range({start[k]}, {stop[k]}){self.example(points, k)}"
            raise InvalidPlan(f"{has}, but {runs}")

        # Each point inside the loop comes from one outside it, its parent, and adds an offset.
        counts = np.maximum(stop - start, 0)
        if counts.sum(dtype=np.float64) <= MAX_POINTS:
            parents = np.repeat(np.arange(len(counts)), counts)
            offsets = np.arange(len(parents)) - np.searchsorted(parents, parents)
        else:
            entering = np.flatnonzero(counts)
            parents = entering[np.linspace(0, len(entering) - 1, MAX_POINTS).astype(np.int64)]
            offsets, is_sample = self.below(counts[parents]), True
        if len(parents) > 0:
            inside = {name: values[parents] for name, values in points.items()}
            self.steps(loop.steps, inside | {loop.var.name: start[parents] + offsets}, is_sample)

    def body(self, body: LoopBody, state: Iterations, points: Points, is_sample: bool) -> None:
        for index in body.indices:  # what comes from data could be anywhere in its range
            for var in indirect_variables(index):
                size = self.number(var.size)
                state.values[var.value] = self.below(np.full(len(state.active), size))
        known: dict[Value | None, Array] = {None: True}  # to have no mask is to have a true one
        for value in body.values:
            is_plain = value.op in PLAIN_OPS and not value.dtype.is_floating_point
            if is_plain and all(arg in known for arg in value.args):
                known[value] = state.compute(value, [known[arg] for arg in value.args])

        def places(buffer: Buffer, index: Expr, mask: Value | None) -> Array:
            happens = state.active & known.get(mask, False)
            place, length = _at_each(state, index), self.length(buffer)
            for k in np.flatnonzero(happens & ((place < 0) | (place >= length))):
                element = f"{buffer}[{index_text(index, _short_name)}]"
                is_at = f"it is element {place[k]} of {length}{self.example(points, k)}"
                raise InvalidPlan(f"{element} is out of bounds: {is_at}")
            return place[happens]

        for load in body.loads:
            places(load.buffer, load.index, load.args[0] if load.args else None)
        for store in body.stores:
            stored = places(store.buffer, store.index, store.mask)
            if is_sample or store.mask not in known or indirect_variables(store.index):
                self.stored.pop(store.buffer, None)
            elif store.buffer in self.stored:
                self.stored[store.buffer] = np.append(self.stored[store.buffer], stored)

    def below(self, limits: Array) -> Array:
        """Pick a number below each limit: 0 a third of the time, and the largest another third."""
        fractions = self.random.uniform(-1, 2, len(limits)).clip(0, 1)
        fractions[0], fractions[-1] = 0, 1  # so that one point is last in all the loops at once
        return (fractions * np.maximum(limits - 1, 0)).astype(np.int64)

    def number(self, size: Expr) -> int:
        """The value of a formula of sizes."""
        if isinstance(size, ComputedVar):
            return self.number(size.formula)
        if isinstance(size, SizeVar):
            return self.choose(size)
        return int(size.xreplace({var: self.number(var) for var in variables(size)}))

    def length(self, buffer: Buffer) -> int:
        """How many elements of memory it has."""
        count = self.number(buffer.layout.numel)
        if buffer in self.plan.locals or count == 0:
            return count
        return self.number(buffer.layout.extent)

    def example(self, points: Points, k: Any) -> str:
        """The sizes, and the loops' variables at point number `k`."""
        values = self.sizes | {name: values[k] for name, values in points.items()}
        equations = [f"{name} = {value}" for name, value in values.items()]
        return f" when {', '.join(equations)}" if equations else ""


def _at_each(state: Iterations, formula: Expr) -> Array:
    return np.broadcast_to(state.index(formula), state.active.shape)


def _short_name(var: Var) -> str:
    return "<data>" if indirect_variables(var) else var.name
