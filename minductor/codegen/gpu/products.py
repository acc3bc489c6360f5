"""This rewrite prepares a matrix product for `tl.dot`, which multiplies two blocks at once.

As an ordinary reduction, a product loads two numbers for each multiplication. With `tl.dot`, a
program loads a block of each operand, and uses each number for a whole row or column of results.
That takes three axes: `x` for the rows, `y` for the columns and `r` for the depth. For
`a @ (b + 1)`:

    for i in range(30):                             for x in range(30):         # in blocks of 32
        for j in range(70):                             for y in range(70):     # of 64
            total = 0                                       total = 0
            for k in range(50):               ->            for r in range(50): # of 32
                total += a[i, k] * (b[k, j] + 1)                left = a[x, r]
            out[i, j] = total                                   right = b[r, y] + 1
                                                                total += left * right
                                                            out[x, y] = total

A batch of products has one more loop, `z`, round those. `dot_emitter.py` prints the result.
Inductor's counterpart is the template in `kernel/mm.py`.
"""

from dataclasses import replace

import torch
from sympy import Expr

from ...ir import ops
from ...ir.dtypes import HALVES
from ...ir.layout import Buffer
from ...ir.provenance import on_behalf_of
from ...ir.symbols import ZERO, LoopVar, hint
from ...ir.values import LoopBody, Store, Value
from ...scheduler.accesses import loops_used
from ...scheduler.contractions import Contraction
from ...scheduler.plan import KernelPlan, Loop, bodies
from ..rewriting import as_one_loop, substitute
from .config import SHORTEST_DOT_SIDE, GpuConfig, next_power_of_2
from .usual import is_usual

NAME = "multiplying blocks"
BYTES_OF_TWO_FLOATS = 8


def objection_to_dot(plan: KernelPlan, config: GpuConfig) -> str | None:
    """Why a contraction must be an ordinary reduction, or None if it can use `tl.dot`."""
    if not config.tiling:
        return "the `tiling` option is off"
    contraction = Contraction.of(plan)
    if contraction is None or not is_usual(plan):
        return "another target has rewritten its sum"
    if contraction.row is None or contraction.column is None:
        return "it has only one row or one column, which would leave most of a block empty"
    is_narrow = any(load.dtype.itemsize < torch.float32.itemsize for load in _operand_loads(plan))
    if is_narrow and contraction.accumulator.dtype == torch.float64:
        return "Triton cannot compile a float64 `tl.dot` of what was loaded as 8 or 16 bits"
    return None


def _operand_loads(plan: KernelPlan) -> list[Value]:
    """What one term of the sum loads from tensors."""
    loads = []
    for body in bodies([plan.steps[1]]):
        loads += [load for load in body.loads if load.buffer not in plan.locals]
    return loads


def in_product_axes(plan: KernelPlan) -> tuple[KernelPlan, tuple[LoopVar, LoopVar, LoopVar]]:
    """The plan as it is shown at the top of this file, and its axes `x`, `y` and `r`."""
    contraction = Contraction.of(plan)
    assert contraction is not None
    # If the products of a batch share their right operand, they are one product with more rows.
    in_left, in_right = loops_used(contraction.left), loops_used(contraction.right)
    rows = [var for var in plan.outer if var not in in_right and var != contraction.column]
    columns = [var for var in plan.outer if var not in in_left and var not in rows]
    batch = [var for var in plan.outer if var not in rows + columns]

    x, x_mapping = as_one_loop("x", rows)
    y, y_mapping = as_one_loop("y", columns)
    z, z_mapping = as_one_loop("z", batch)
    r, r_mapping = as_one_loop("r", contraction.depth)
    mapping: dict[Expr, Expr] = x_mapping | y_mapping | z_mapping | r_mapping
    clear, term, epilogue = bodies(substitute(bodies(plan.steps), mapping))

    (add,) = term.stores
    operands, summation = _name_operands(add)
    outer = (z, x, y) if batch else (x, y)
    steps = (clear, *Loop.over([r], summation), epilogue)
    return replace(plan, outer=outer, steps=steps, locals=(*plan.locals, *operands)), (x, y, r)


def _name_operands(add: Store) -> tuple[list[Buffer], tuple[LoopBody, ...]]:
    """Turn `total += a * b` into `left = a`, `right = b` and `total += left * right`.

    Return the two new locals, and those three steps.
    """
    total, product = add.buffer, add.value
    operands, steps, factors = [], [], []
    for name, value in zip(("left", "right"), _narrowest(*product.args), strict=True):
        operand = replace(total, name=name, dtype=value.dtype)
        operands.append(operand)
        steps.append(LoopBody((Store(operand, ZERO, value, node=add.node),)))
        with on_behalf_of(product.node, product.graph):
            factors.append(ops.to_dtype(ops.load(operand, ZERO), total.dtype))
    with on_behalf_of(product.node, product.graph):
        steps.append(LoopBody((replace(add, value=factors[0] * factors[1]),)))
    return operands, tuple(steps)


def _narrowest(left: Value, right: Value) -> tuple[Value, Value]:
    """Leave out the casts, if both factors are widened from the same 16-bit float.

    A GPU has special hardware to multiply those, which still adds the products up in float32.
    """
    if left.op == right.op == "to_dtype" and left.dtype == torch.float32:
        (narrow_left,), (narrow_right,) = left.args, right.args
        if narrow_left.dtype == narrow_right.dtype and narrow_left.dtype in HALVES:
            return narrow_left, narrow_right
    return left, right


def product_blocks(
    plan: KernelPlan, axes: tuple[LoopVar, LoopVar, LoopVar], config: GpuConfig
) -> tuple[int, ...]:
    """The length of a block along each of the axes that `in_product_axes` gave `plan`."""
    # Blocks of the operands pass through a program's *shared memory*, which is small.
    bytes_for_a_term = sum(load.dtype.itemsize for load in _operand_loads(plan))
    depth = config.product_depth
    if bytes_for_a_term > BYTES_OF_TWO_FLOATS:
        depth //= 2

    blocks = []
    for axis, longest in zip(axes, (config.product_side, config.product_side, depth), strict=True):
        block = min(next_power_of_2(hint(axis.size)), longest)
        blocks.append(max(block, SHORTEST_DOT_SIDE))
    return tuple(blocks)
