"""Lets a kernel write its result over an operand that nothing will read again.

That saves a buffer, and the memory that is written is already in cache, having just been read:

    for i in range(8):                  y = x       # the same memory, under the result's name
        y[i] = tanh(x[i])        ->     for i in range(8):
                                            y[i] = tanh(y[i])

It would be wrong for `y[i] = x[7 - i]`, whose first iteration would replace the element that its
last one needs. `memory.py` chooses the buffers, and sees that they are of one size and type.
Inductor decides this in `decide_inplace_update`, in `scheduler.py`.
"""

from collections.abc import Mapping
from dataclasses import replace

from ..ir import ops
from ..ir.layout import Buffer
from ..ir.values import Store, Value, indirect_variables
from .independence import is_stored_once
from .plan import KernelPlan, bodies, map_bodies


def can_overwrite(plan: KernelPlan, result: Buffer, operand: Buffer) -> bool:
    """Whether the kernel has finished with each element of `operand` when `result` replaces it."""
    # A kernel runs its bodies in order, and a body makes all its loads before any of its stores.
    stores: list[Store] = []
    loads: list[Value] = []
    for body in bodies(plan.steps):
        loads_here = [load for load in body.loads if load.buffer is operand]
        if stores and loads_here:
            return False  # an earlier body has already written over it
        loads += loads_here
        stores += [store for store in body.stores if store.buffer is result]
    if len(stores) != 1:
        return False
    (store,) = stores
    # It must be a plain assignment: not `+=`, nor conditional, nor to a place that comes from data.
    if store.mode is not None or store.mask is not None or indirect_variables(store.index):
        return False
    # The scheduler's loops pass each element once. Others might come back, and find it replaced.
    if plan.is_rewritten and not is_stored_once(plan, store):
        return False
    return all(load.index == store.index for load in loads)


def overwriting(plan: KernelPlan, results: Mapping[Buffer, Buffer]) -> KernelPlan:
    """Rewrite a kernel to load each `operand` from `results[operand]`, which has its memory."""

    def load_from_result(value: Value) -> Value:
        if value.op == "load" and value.buffer in results:
            result = results[value.buffer]
            return ops.make("load", value.dtype, *value.args, index=value.index, detail=result)
        return value

    steps = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, load_from_result)])
    return replace(plan, steps=steps)
