"""This module prepares a plan of any shape for Triton, by keeping its loops as they are written.

A Triton kernel works on a *block* of iterations at once, and each place in the block is a *lane*.
The outer loops become one variable, the axis `x`, of which each lane has its own value. If every
innermost loop can also take a block of iterations at a time, they all count along a second axis,
`r`. All other loops take one iteration at a time:

    for strip in range(4):                          for k0 in range(4):         # one at a time
        for r0 in range(5*strip, 5*strip + 5):          for r in range(5*k0, 5*k0 + 5):
            total += a[x, r0]                 ->            total_part += a[x, r]
                                                        total = total + total_part

A *local*, such as `total`, belongs to one value of `x`. A *mask* is a condition under which a load
or a store happens. Only a plan that a pass or a target has rewritten comes here, so Inductor has no
counterpart.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from ...ir import ops
from ...ir.dtypes import identity
from ...ir.layout import Buffer
from ...ir.simplify import simplify
from ...ir.symbols import ONE, ZERO, LoopVar, Max, loop_var, variables
from ...ir.values import LoopBody, Store, Value
from ...scheduler.independence import is_independent
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, map_bodies, stores_in
from ..rewriting import innermost_loops, is_innermost, substitute, unused_name


def mask_uneven_loops(steps: Sequence[Step], uneven: set[LoopVar]) -> tuple[Step, ...]:
    """Replace by masks the limits that use an `uneven` variable, and so differ between lanes.

    for r in range(i + 1):          for r in range(n):
        y[i, r] = x[i, r]      ->       if r < i + 1:
                                            y[i, r] = x[i, r]
    """
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            step = replace(step, steps=mask_uneven_loops(step.steps, uneven))
            if (variables(step.start) | variables(step.stop)) & uneven:
                is_inside = ops.in_range(step.var, step.start, step.stop)
                masked_steps = map_bodies(step.steps, functools.partial(_masked, is_inside))
                step = Loop(step.var, ZERO, step.var.size, masked_steps)
        result.append(step)
    return tuple(result)


def _masked(mask: Value, body: LoopBody) -> list[Step]:
    """`body`, changed so that it neither loads, stores nor raises where `mask` is false."""
    stores = []
    for store in ops.rewrite(body, {}, functools.partial(ops.under_mask, mask)).stores:
        stores.append(replace(store, mask=mask if store.mask is None else mask & store.mask))
    return [LoopBody(tuple(stores))]


def second_axis(plan: KernelPlan) -> LoopVar | None:
    """An axis as long as the longest innermost loop, if all of them can run in blocks."""
    innermost = innermost_loops(plan.steps)
    if not innermost or not all(is_independent(loop) for loop in innermost):
        return None
    for store in stores_in(plan.steps):
        if store.mode is not None and store.buffer not in plan.locals:
            return None  # two lanes might add to one element of a tensor
    for store in stores_in(innermost):
        if store.mode is None and store.buffer in plan.locals:
            return None  # a variable cannot hold a value for each lane
    length = ONE
    for loop in innermost:
        length = simplify(Max(length, loop.var.size))
    return loop_var("r", length)


def in_registers(plan: KernelPlan, r: LoopVar | None) -> KernelPlan:
    """Make the innermost loops count along `r`, and leave only plain assignments outside them.

    The plan's local arrays must have been spilled, so that all its locals are variables.
    """
    locals_ = list(plan.locals)

    def convert(steps: Sequence[Step], depth: int) -> list[Step]:
        result: list[Step] = []
        for step in steps:
            if isinstance(step, LoopBody):
                result.append(_assignments(_unmask_variables(step, locals_), locals_))
            elif r is not None and is_innermost(step):
                result += _along_axis(plan, step, r, locals_)
            else:  # renamed, since the plan's own name might be that of an axis
                var = loop_var(unused_name(plan, f"k{depth}"), step.var.size)
                inside = convert(substitute(step.steps, {step.var: var}), depth + 1)
                result.append(replace(step, var=var, steps=tuple(inside)))
        return result

    # Triton wants a variable to have its type and shape before any loop that changes it.
    declare = LoopBody(tuple(Store(v, ZERO, ops.constant(0, v.dtype)) for v in plan.locals))
    steps = (declare, *convert(plan.steps, 0))
    return replace(plan, steps=steps, locals=tuple(locals_))


def _along_axis(plan: KernelPlan, loop: Loop, r: LoopVar, locals_: list[Buffer]) -> list[Step]:
    """Make one innermost loop count along `r`.

    The emitter starts a loop's accumulators afresh, and combines their lanes when it ends. So the
    loop gets accumulators of its own, which are appended to `locals_`:

                                    for r in range(4, 8):
    for r0 in range(4, 8):              total_part += x[r]
        total += x[r0]         ->   total = total + total_part
    """
    parts: dict[Buffer, Buffer] = {}
    inside = []  # the loop's new bodies
    afterwards = []  # a store for each part, which combines it with its total
    for body in bodies(substitute(loop.steps, {loop.var: r})):
        stores = []
        for store in _unmask_variables(body, locals_).stores:
            total = store.buffer
            if total in locals_:
                assert store.mode is not None  # or `second_axis` would have found no axis
                if total not in parts:
                    name = unused_name(plan, f"{total.name}_part{len(locals_)}")
                    parts[total] = replace(total, name=name)
                    locals_.append(parts[total])
                    afterwards.append(Store(total, ZERO, ops.load(parts[total], ZERO), store.mode))
                value = store.value
                if store.mask is not None:  # a masked lane gives the value that changes nothing
                    value = ops.where(store.mask, value, identity(store.mode, total.dtype))
                store = replace(store, buffer=parts[total], value=value, mask=None)
            stores.append(store)
        inside.append(LoopBody(tuple(stores)))
    combine = _assignments(LoopBody(tuple(afterwards)), locals_)
    return [Loop(r, loop.start, loop.stop, tuple(inside)), combine]


def _unmask_variables(body: LoopBody, locals_: Sequence[Buffer]) -> LoopBody:
    """A variable has no address to mask, so `v if mask else 0` becomes `where(mask, v, 0)`."""

    def unmask(value: Value) -> Value:
        if value.op == "load" and value.args and value.buffer in locals_:
            return ops.where(value.args[0], ops.load(value.buffer, ZERO), 0)
        return value

    return ops.rewrite(body, {}, unmask)


def _assignments(body: LoopBody, locals_: Sequence[Buffer]) -> LoopBody:
    """Give each variable one plain store: `if mask: v += a` becomes `v = where(mask, v + a, v)`."""
    stores = [store for store in body.stores if store.buffer not in locals_]
    latest: dict[Buffer, Value] = {}  # each variable's value, after the stores so far
    for store in body.stores:
        if store.buffer in locals_:
            old = latest.get(store.buffer, ops.load(store.buffer, ZERO))
            new = store.value
            if store.mode is not None:
                new = ops.combine(store.mode, old, new)
            if store.mask is not None:
                new = ops.where(store.mask, new, old)
            latest[store.buffer] = new
    stores += [Store(variable, ZERO, value) for variable, value in latest.items()]
    return LoopBody(tuple(stores))
