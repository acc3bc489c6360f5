"""Holds the tools with which a user's pass builds one kernel plan from another.

Plans are frozen, so each tool returns something new. This pass cuts the last outer loop in blocks:

    def in_blocks(plan):
        *others, i = plan.outer
        block, lane = loop_var("block", FloorDiv(i.size + 7, 8)), loop_var("lane", 8)
        steps = substitute(plan.steps, {i: 8 * block + lane})
        one_block = Loop(lane, 0, Min(8, i.size - 8 * block), steps)
        return replace(plan, outer=[*others, block], steps=[one_block])

Inductor has no counterpart, since each of its backends arranges loops as it prints them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from sympy import Expr, sympify

from ..ir import ops
from ..ir.layout import Buffer, Layout
from ..ir.simplify import simplify
from ..ir.values import Value
from .plan import KernelPlan, Loop, Step, map_bodies


def new_local(
    plan: KernelPlan, name: str, dtype: torch.dtype, length: Expr | int | None = None
) -> Buffer:
    """Make a variable, or with a `length` an array, to be added to the locals of `plan`."""
    size = [] if length is None else [sympify(length)]
    return Buffer(name, dtype, plan.device, Layout.dense(size))


def substitute(steps: Sequence[Step], mapping: Mapping[Expr, Expr | int]) -> tuple[Step, ...]:
    """Replace variables by formulas, in the bodies of `steps` and in the limits of their loops."""
    formulas = {var: sympify(formula) for var, formula in mapping.items()}
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            start = simplify(step.start.xreplace(formulas))
            stop = simplify(step.stop.xreplace(formulas))
            inside = substitute(step.steps, formulas)
            result.append(replace(step, start=start, stop=stop, steps=inside))
        else:
            result.append(ops.rewrite(step, formulas))
    return tuple(result)


def map_loops(steps: Sequence[Step], change: Callable[[Loop], Sequence[Step]]) -> tuple[Step, ...]:
    """Replace each loop in `steps` by the steps that `change` makes of it, from the inside out."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            result += change(replace(step, steps=map_loops(step.steps, change)))
        else:
            result.append(step)
    return tuple(result)


def map_values(steps: Sequence[Step], change: Callable[[Value], Value]) -> tuple[Step, ...]:
    """Replace each value in `steps` by what `change` makes of it, once its operands have been."""

    def checked(value: Value) -> Value:
        new = change(value)
        if not isinstance(new, Value) or new.dtype != value.dtype:
            raise TypeError(f"{value!r} must be replaced by a Value of its dtype, not by {new!r}")
        return new

    return map_bodies(steps, lambda body: [ops.rewrite(body, {}, checked)])
