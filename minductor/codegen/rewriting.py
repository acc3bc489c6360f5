"""This module holds the tools with which targets rewrite kernel plans.

A plan has *outer* loops, whose iterations may run in any order, round a list of *steps*. A step is
a loop with steps of its own, or a *body*: some loads, arithmetic and stores. A *local* is a
variable or an array that belongs to one iteration of the outer loops. Plans are frozen, so a
rewrite returns a new one.

Inductor has no counterpart, since each of its backends arranges loops as it prints them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from sympy import Expr, Integer

from ..ir import ops
from ..ir.bounds import known_le
from ..ir.layout import Buffer, Layout
from ..ir.simplify import simplify, unflatten
from ..ir.symbols import ZERO, LoopVar, Min, ceil_div, hint, loop_var
from ..ir.values import LoopBody, Value
from ..scheduler.builders import substitute as substitute
from ..scheduler.nests import iterations
from ..scheduler.plan import KernelPlan, Loop, Step, loops_in, map_bodies, stores_in
from .target import PlanRewrite


def applied(name: str, plan: KernelPlan, *reasons: str) -> PlanRewrite:
    """The record of a rewrite that made `plan`. A reason that is repeated is given once."""
    return PlanRewrite(name, True, "; ".join(dict.fromkeys(reasons)), plan)


def skipped(name: str, plan: KernelPlan, *reasons: str) -> PlanRewrite:
    """The record of a rewrite that left `plan` as it was."""
    return PlanRewrite(name, False, "; ".join(dict.fromkeys(reasons)), plan)


def amount(count: Expr | int, noun: str) -> str:
    """A count for a reason: "1 row", "30 rows", or "about 30 rows" for a symbol traced as 30."""
    if isinstance(count, int) or count.is_Integer:
        number = int(count)
        return f"1 {noun}" if number == 1 else f"{number} {noun}s"
    return f"about {amount(hint(count), noun)}"


def names(things: Sequence[LoopVar | Buffer]) -> str:
    return ", ".join(thing.name for thing in things)


def is_flat(plan: KernelPlan) -> bool:
    """Whether the plan has no loops but its outer ones."""
    return not any(isinstance(step, Loop) for step in plan.steps)


def innermost_loops(steps: Sequence[Step]) -> list[Loop]:
    return [loop for loop in loops_in(steps) if is_innermost(loop)]


def is_innermost(loop: Loop) -> bool:
    return not any(isinstance(step, Loop) for step in loop.steps)


def as_one_loop(name: str, loops: Sequence[LoopVar]) -> tuple[LoopVar, dict[Expr, Expr]]:
    """One variable that counts through all of `loops`, and each of theirs in terms of it.

    For `a` in range(2) and `b` in range(3), that is `x` in range(6), and {a: x // 3, b: x % 3}.
    """
    var = loop_var(name, iterations(loops))
    digits = unflatten(var, [loop.size for loop in loops])
    return var, dict(zip(loops, digits, strict=True))


def unused_name(plan: KernelPlan, name: str) -> str:
    """`name`, made longer if a loop or a local has it. A plan may be rewritten more than once."""
    taken = {var.name for var in plan.outer} | {local.name for local in plan.locals}
    taken.update(loop.var.name for loop in loops_in(plan.steps))
    while name in taken:
        name += "_"
    return name


def local_arrays(
    plan: KernelPlan, loads: Sequence[Value], name: str, layout: Layout
) -> dict[Value, Buffer]:
    """A new local for each load, to hold copies of what it reads: `tile0`, `tile1` and so on."""
    arrays = {}
    for number, load in enumerate(loads):
        numbered = unused_name(plan, f"{name}{number}")
        arrays[load] = replace(load.buffer, name=numbered, layout=layout, alias_of=None)
    return arrays


def loading_from(
    steps: Sequence[Step], arrays: Mapping[Value, Buffer], place: Expr
) -> tuple[Step, ...]:
    """`steps`, in which each load that has an array reads that array at `place` instead."""

    def from_array(value: Value) -> Value:
        return ops.load(arrays[value], place) if value in arrays else value

    def redirected(body: LoopBody) -> list[Step]:
        return [ops.rewrite(body, {}, from_array)]

    return map_bodies(steps, redirected)


def float_sums(plan: KernelPlan) -> list[Buffer]:
    """The floating-point locals that a loop adds to."""
    found = []
    for store in stores_in([step for step in plan.steps if isinstance(step, Loop)]):
        is_sum = store.mode == "sum" and store.buffer in plan.locals
        if is_sum and store.buffer.dtype.is_floating_point and store.buffer not in found:
            found.append(store.buffer)
    return found


def widen(plan: KernelPlan, sums: Sequence[Buffer]) -> KernelPlan:
    """Keep these locals in float64, which makes a sum accurate in loops of any shape.

    total += x[r]       ->      total += float64(x[r])
    y[i] = total                y[i] = float32(total)
    """
    wide = {s: replace(s, dtype=torch.float64) for s in sums if s.dtype != torch.float64}
    if not wide:
        return plan

    def narrow_again(value: Value) -> Value:
        if value.op != "load" or value.buffer not in wide:
            return value
        local = wide[value.buffer]
        load = ops.make("load", local.dtype, *value.args, index=value.index, detail=local)
        return ops.to_dtype(load, value.dtype)

    def widened(body: LoopBody) -> list[Step]:
        stores = []
        for store in ops.rewrite(body, {}, narrow_again).stores:
            if store.buffer in wide:
                value = ops.to_dtype(store.value, torch.float64)
                store = replace(store, buffer=wide[store.buffer], value=value)
            stores.append(store)
        return [LoopBody(tuple(stores))]

    locals_ = tuple(wide.get(local, local) for local in plan.locals)
    return replace(plan, steps=map_bodies(plan.steps, widened), locals=locals_)


@dataclass(frozen=True)
class Blocks:
    """The parts of a loop that is cut into blocks. Here are 10 iterations in blocks of 4.

    for i in range(10):         for i_block in range(3):                    # across
        ... x[i] ...      ->        for i in range(min(4, 10 - 4*i_block)): # within, length
                                        ... x[4*i_block + i] ...            # position
    """

    across: tuple[LoopVar, ...]  # the loop over the blocks, or nothing if there is only one block
    within: LoopVar  # the loop over one block
    length: Expr  # of the current block. The last one may be short
    position: Expr  # the old variable, in terms of the new ones

    @staticmethod
    def of(plan: KernelPlan, var: LoopVar, size: int) -> "Blocks":
        if known_le(var.size, size):
            return Blocks((), var, var.size, var)
        name = unused_name(plan, f"{var.name}_block")
        block = loop_var(name, simplify(ceil_div(var.size, size)))
        within = loop_var(var.name, Integer(size))
        length = simplify(Min(size, var.size - size * block))
        return Blocks((block,), within, length, size * block + within)

    @property
    def start(self) -> Expr:
        """The position at which the current block begins."""
        return self.position - self.within

    def loop_within(self, steps: Sequence[Step]) -> Loop:
        return Loop(self.within, ZERO, self.length, tuple(steps))
