"""Replaces each `Instruction` that a target does not have by its definition.

    y[i] = fma(a[i], b[i], c[i])    ->    y[i] = a[i] * b[i] + c[i]

A first reading can skip this file. Inductor's counterpart is `OpDecompositions`, in
`codegen/common.py`.
"""

from collections.abc import Container
from dataclasses import replace

from ..ir import ops
from ..ir.instructions import Instruction
from ..ir.values import Value
from ..scheduler.plan import KernelPlan, bodies, map_bodies


def expand_instructions(plan: KernelPlan, native: Container[Instruction] = ()) -> KernelPlan:
    """Return a plan whose only instructions are `native` ones."""

    def expanded(value: Value) -> Value:
        if isinstance(value.detail, Instruction) and value.detail not in native:
            return value.detail.definition(*value.args)
        return value

    # A definition may use another instruction, which takes another round.
    while any(expanded(v) is not v for body in bodies(plan.steps) for v in body.values):
        steps = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, expanded)])
        plan = replace(plan, steps=steps)
    return plan
