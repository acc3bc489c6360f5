"""Lets a kernel write its result over an operand that nothing will read again.

That saves a buffer, and the result's cache lines are the ones that were just loaded. Inductor's is
`decide_inplace_update`, in `scheduler.py`.
"""

from collections.abc import Mapping
from dataclasses import replace

from ..ir import ops
from ..ir.layout import Buffer
from ..ir.values import Value, indirect_variables
from .plan import KernelPlan, bodies, map_bodies


def can_overwrite(plan: KernelPlan, result: Buffer, operand: Buffer) -> bool:
    """Whether each element of `operand` is last read by the iteration that would replace it."""
    steps = list(enumerate(bodies(plan.steps)))
    writes = [(k, s) for k, body in steps for s in body.stores if s.buffer is result]
    reads = [(k, load) for k, body in steps for load in body.loads if load.buffer is operand]
    when, store = writes[0]
    if len(writes) > 1 or store.mode or store.mask is not None or indirect_variables(store.index):
        return False
    return all(k <= when and load.index == store.index for k, load in reads)


def overwriting(plan: KernelPlan, results: Mapping[Buffer, Buffer]) -> KernelPlan:
    """The same kernel, for when each `results[operand]` starts out holding that operand."""

    def from_result(value: Value) -> Value:
        if value.op == "load" and value.buffer in results:
            result = results[value.buffer]
            return ops.make("load", value.dtype, *value.args, index=value.index, detail=result)
        return value

    steps = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, from_result)])
    return replace(plan, steps=steps)
