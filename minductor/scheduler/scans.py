"""Writes a plan's `scan` and `reduce` ops out as plain loops, which must then run in order.

The state of each becomes a variable, which carries it from one iteration to the next:

                                            state0 = 0.0
    for r in range(8):              ->      for r in range(8):
        y[r] = scan(add, x[r])                  t = state0 + x[r]
                                                y[r] = t
                                                state0 = t

That is right on any processor, and is the form in which a user's target or plan pass is given
them. The built-in targets have faster ways. A first reading can skip this file. Inductor has no
counterpart: only its Triton backend generates scans.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sympy import Expr

from ..ir.combining import State, apply, assign, combining_values, loads, replacing, whole_state
from ..ir.layout import Buffer, Layout
from ..ir.values import LoopBody, Store
from .plan import KernelPlan, Step, bodies, map_bodies


def has_scans(plan: KernelPlan) -> bool:
    """Whether it has a `scan` or a `reduce`."""
    return any(combining_values(body) for body in bodies(plan.steps))


class NewLocals:
    """Makes locals for a plan that is being rewritten, and numbers them after those it has."""

    def __init__(self, plan: KernelPlan) -> None:
        self.device, self.all = plan.device, list(plan.locals)

    def holding(self, state: State, name: str, size: Sequence[Expr] = ()) -> list[Buffer]:
        """A variable for each value, or an array of this `size`."""
        first, layout = len(self.all), Layout.dense(size)
        for value in state:
            self.all.append(Buffer(f"{name}{len(self.all)}", value.dtype, self.device, layout))
        return self.all[first:]


def rewrite_passes(
    plan: KernelPlan, change: Callable[[Step, NewLocals], Sequence[Step]]
) -> KernelPlan:
    """Replace each pass that has a `scan` or a `reduce` by the steps that `change` makes of it."""
    new_locals = NewLocals(plan)
    steps: list[Step] = []
    for step in plan.steps:
        combines = any(combining_values(body) for body in bodies([step]))
        steps += change(step, new_locals) if combines else [step]
    if tuple(steps) == plan.steps:
        return plan
    return replace(plan, steps=tuple(steps), locals=tuple(new_locals.all))


def as_plain_loops(plan: KernelPlan) -> KernelPlan:
    """The same plan with no `scan` or `reduce`."""
    return rewrite_passes(plan, _one_term_at_a_time)


def _one_term_at_a_time(a_pass: Step, new_locals: NewLocals) -> list[Step]:
    before: list[Step] = []
    after: list[Step] = []

    def carrying_states(body: LoopBody) -> list[Step]:
        while combining := combining_values(body):
            value = combining[0]
            combine, result = value.combine, whole_state(value)
            state = new_locals.holding(result, "state")
            before.append(assign(state, combine.identity))
            updated = apply(combine, loads(state), value.args)
            if value.op == "scan":
                body = replacing(body, result, updated)
            else:
                body, final_stores = without_stores_of(body, result)
                after.append(replacing(final_stores, result, loads(state)))
            body = LoopBody(body.stores + assign(state, updated).stores)
        return [body]

    steps = map_bodies([a_pass], carrying_states)
    return [*before, *steps, *after]


def without_stores_of(body: LoopBody, result: State) -> tuple[LoopBody, LoopBody]:
    """Split a body in two: all its other stores, and those that store a `reduce`'s `result`."""
    others: list[Store] = []
    of_result: list[Store] = []
    for store in body.stores:
        (of_result if store.value in result else others).append(store)
    return LoopBody(tuple(others)), LoopBody(tuple(of_result))
