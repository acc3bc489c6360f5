"""This rewrite moves a kernel's local arrays out to tensors, which is called *spilling* them.

A *local* is a variable or an array that belongs to one value of the outer variable `x`. Triton
keeps it in registers, the threads' own fast storage, and those hold only one block of elements. An
array that is longer than that needs real memory. It gets a tensor with a row for each value of `x`:

    for x in range(8):                      for x in range(8):
        for r in range(5000):                   for r in range(5000):
            row[r] = exp(...)         ->            row[5000*x + r] = exp(...)
        for r in range(5000):                   for r in range(5000):
            ... row[r] ...                          ... row[5000*x + r] ...

Inductor's `codegen/triton.py` has no local arrays: such a row is stored, or is computed again.
"""

from dataclasses import replace

from sympy import Expr

from ...ir.layout import Buffer, Layout
from ...ir.values import LoopBody
from ...scheduler.plan import KernelPlan, Step, map_bodies, move_locals
from ..rewriting import amount, applied, skipped
from ..target import PlanRewrite

NAME = "spilling"


def spill_arrays(plan: KernelPlan, is_one_block: bool) -> tuple[PlanRewrite, tuple[Buffer, ...]]:
    """Spill unless a whole row `is_one_block`. Also return the tensors that are then needed."""
    arrays = [local for local in plan.locals if local.layout.size]
    if not arrays:
        return skipped(NAME, plan, "it has no local array"), ()
    if is_one_block:
        return skipped(NAME, plan, "a row fits in one block, and so stays in registers"), ()

    (x,) = plan.outer
    tensors, reasons = {}, []
    for array in arrays:
        tensors[array] = replace(array, layout=Layout.dense([x.size, array.layout.numel]))
        has = f"{array.name} has {amount(array.layout.numel, 'element')}"
        reasons.append(f"{has}, which are not held all at once, so it becomes a tensor")

    def index_in_tensor(array: Buffer, index: Expr) -> Expr:
        return x * array.layout.numel + index

    def spill(body: LoopBody) -> list[Step]:
        return [move_locals(body, tensors, index_in_tensor, {})]

    variables = tuple(local for local in plan.locals if local not in tensors)
    spilled = replace(plan, steps=map_bodies(plan.steps, spill), locals=variables)
    return applied(NAME, spilled, *reasons), tuple(tensors.values())
