"""Replaces each `Instruction` that a target does not have by its definition.

    y[i] = fma(a[i], b[i], c[i])    ->    y[i] = a[i] * b[i] + c[i]

A first reading can skip this file. Inductor's counterpart is `OpDecompositions`, in
`codegen/common.py`.
"""

import functools
from collections.abc import Container
from dataclasses import replace

from ..ir import ops
from ..ir.instructions import Instruction, by_definition
from ..scheduler.plan import KernelPlan, bodies, map_bodies


def expand_instructions(plan: KernelPlan, native: Container[Instruction] = ()) -> KernelPlan:
    """Return a plan whose only instructions are `native` ones."""
    expanded = functools.partial(by_definition, native=native)
    # A definition may use another instruction, which takes another round.
    while any(expanded(v) is not v for body in bodies(plan.steps) for v in body.values):
        steps = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, expanded)])
        plan = replace(plan, steps=steps)
    return plan
