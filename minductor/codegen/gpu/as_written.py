"""Prepares a plan of any shape for Triton, by keeping its loops as they are written.

The outer loops become the axis `x`, as always. If every innermost loop can take a block of
iterations at a time, each of them counts along `r`. All other loops take one iteration at a time.
Only a plan that a target has rewritten comes here, so Inductor has no counterpart.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from ...ir import ops
from ...ir.dtypes import identity
from ...ir.layout import Buffer, Layout
from ...ir.simplify import simplify
from ...ir.symbols import ONE, ZERO, LoopVar, Max, loop_var, variables
from ...ir.values import LoopBody, Store, Value
from ...scheduler.independence import is_independent
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, loops_in, map_bodies
from ..rewriting import substitute, unused_name


def mask_uneven_loops(steps: Sequence[Step], uneven: set[LoopVar]) -> tuple[Step, ...]:
    """Replace the limits that differ between a block's lanes by masks.

    for r in range(i + 1):          for r in range(n):
        y[i, r] = x[i, r]      ->       if r < i + 1:
                                            y[i, r] = x[i, r]
    """
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            step = replace(step, steps=mask_uneven_loops(step.steps, uneven))
            if (variables(step.start) | variables(step.stop)) & uneven:
                only_inside = functools.partial(
                    _masked, ops.in_range(step.var, step.start, step.stop)
                )
                step = Loop(step.var, ZERO, step.var.size, map_bodies(step.steps, only_inside))
        result.append(step)
    return tuple(result)


def _masked(mask: Value, body: LoopBody) -> list[Step]:
    def guard(value: Value) -> Value:
        if value.op == "load":
            narrower = mask & value.args[0] if value.args else mask
            return ops.make("load", value.dtype, narrower, index=value.index, detail=value.buffer)
        if value.op == "check":
            return ops.check(value.args[0], value.args[1] | ~mask, value.fault)
        return value

    stores = []
    for store in ops.rewrite(body, {}, guard).stores:
        stores.append(replace(store, mask=mask if store.mask is None else mask & store.mask))
    return [LoopBody(tuple(stores))]


def spill_arrays(plan: KernelPlan) -> tuple[KernelPlan, tuple[Buffer, ...]]:
    """Move each local array into a tensor, which has a row for each value of `x`."""
    (x,) = plan.outer
    spilled = {}
    for local in plan.locals:
        if local.layout.size:
            spilled[local] = replace(local, layout=Layout.dense([x.size, local.layout.numel]))

    def from_memory(value: Value) -> Value:
        if value.op != "load" or value.buffer not in spilled:
            return value
        place = x * value.buffer.layout.numel + value.index
        return ops.make("load", value.dtype, *value.args, index=place, detail=spilled[value.buffer])

    def spill(body: LoopBody) -> list[Step]:
        stores = []
        for store in ops.rewrite(body, {}, from_memory).stores:
            if store.buffer in spilled:
                place = simplify(x * store.buffer.layout.numel + store.index)
                store = replace(store, buffer=spilled[store.buffer], index=place)
            stores.append(store)
        return [LoopBody(tuple(stores))]

    kept = tuple(local for local in plan.locals if local not in spilled)
    return replace(plan, steps=map_bodies(plan.steps, spill), locals=kept), (*spilled.values(),)


def second_axis(plan: KernelPlan) -> LoopVar | None:
    """An axis as long as the longest innermost loop, if all of them can run in blocks."""
    innermost = [loop for loop in loops_in(plan.steps) if _is_innermost(loop)]
    if not innermost or not all(map(is_independent, innermost)):
        return None
    for body in bodies(plan.steps):
        if any(store.mode and store.buffer not in plan.locals for store in body.stores):
            return None  # two lanes might add to one element
    for body in bodies(innermost):
        if any(not store.mode and store.buffer in plan.locals for store in body.stores):
            return None  # a variable cannot hold a value for each lane
    length = ONE
    for loop in innermost:
        length = simplify(Max(length, loop.var.size))
    return loop_var("r", length)


def _is_innermost(loop: Loop) -> bool:
    return not loops_in(loop.steps)


def in_registers(plan: KernelPlan, r: LoopVar | None) -> KernelPlan:
    """Make the innermost loops count along `r`, and leave only plain assignments outside them."""
    locals_ = list(plan.locals)

    def convert(steps: Sequence[Step], depth: int) -> list[Step]:
        result: list[Step] = []
        for step in steps:
            if isinstance(step, LoopBody):
                result.append(_assignments(_unmask_variables(step, locals_), locals_))
            elif r is not None and _is_innermost(step):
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
    """Give the loop accumulators of its own, which are added to `locals_`.

                                    for r in range(4, 8):
    for r0 in range(4, 8):              total_part += x[r]
        total += x[r0]         ->   total = total + total_part
    """
    parts: dict[Buffer, Buffer] = {}
    afterwards, inside = [], []
    for body in bodies(substitute(loop.steps, {loop.var: r})):
        stores = []
        for store in _unmask_variables(body, locals_).stores:
            total = store.buffer
            if total in locals_:
                assert store.mode is not None
                if total not in parts:
                    name = unused_name(plan, f"{total.name}_part{len(locals_)}")
                    parts[total] = replace(total, name=name)
                    locals_.append(parts[total])
                    afterwards.append(Store(total, ZERO, ops.load(parts[total], ZERO), store.mode))
                value = store.value
                if store.mask is not None:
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
    """Spell `if mask: v += a` as `v = where(mask, v + a, v)`."""
    stores = [store for store in body.stores if store.buffer not in locals_]
    latest: dict[Buffer, Value] = {}
    for store in body.stores:
        if store.buffer in locals_:
            old, new = latest.get(store.buffer, ops.load(store.buffer, ZERO)), store.value
            if store.mode is not None:
                new = ops.combine(store.mode, old, new)
            if store.mask is not None:
                new = ops.where(store.mask, new, old)
            latest[store.buffer] = new
    stores += [Store(variable, ZERO, value) for variable, value in latest.items()]
    return LoopBody(tuple(stores))
