"""This module lowers matrix products: `mm`, `addmm`, `bmm` and `baddbmm`.

A product is a sum like any other. `a @ b` gives the loops

    for i in range(rows):
        for j in range(columns):
            for k in range(depth):
                out[i, j] += a[i, k] * b[k, j]

What is special is that each element of `a` serves every column, and each element of `b` every row.
A sum of that form is a *contraction*. It is marked as one, so that a target can reuse elements.

As in any sum, an operand is a formula and need not be in memory. In `x @ w.float().t()`, the cast
and the transpose are a *prologue*: they happen as `w` is read. Pointwise work on the result is an
*epilogue*, which the scheduler fuses as it would with any sum.

Inductor fills in a template for each product, from `kernel/mm.py`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from sympy import Expr
from torch import fx

from ..ir import ops
from ..ir.dtypes import FLOATS, HALVES, computation_dtype
from ..ir.layout import Layout
from ..ir.program import current_site
from ..ir.symbols import FloorDiv, Index, ModularIndexing, loop_vars, product
from ..ir.tensors import Reduction, TensorBox
from ..ir.values import Value, in_order, indirect_variables
from ..records import unique_origins
from .choices import CANDIDATES, Candidate, Workload, is_converted_input, size_hints
from .fakes import Fakes
from .pointwise import broadcast
from .reductions import as_type
from .registry import Decline, aten, pointwise_result, require_size, result_type

# A kernel may evaluate a prologue once for each block of the result, so it has to be cheap. This
# allows `(weight.float() - zero) * scale`.
MAX_PROLOGUE_COST = 6

Factor = Callable[[Index, Index], Value]  # from the index of a result, and that of one of its terms


def contract(
    left: Factor,
    right: Factor,
    size: Index,
    depth: Index,
    operands: list[TensorBox],
    order: Sequence[int] | None = None,
) -> TensorBox:
    """Add the loops that sum `left * right` over `depth`. 16-bit floats are summed in float32.

    `order` lists the result's dimensions as they are to lie in memory, the outermost first.
    """
    wide = computation_dtype(operands[0].dtype)

    def term(index: Index, position: Index) -> Value:
        first = ops.to_dtype(left(index, position), wide)
        second = ops.to_dtype(right(index, position), wide)
        return first * second

    result = Reduction.create(
        device=operands[0].device,
        dtype=wide,
        inner_fn=term,
        ranges=size,
        reduction_ranges=depth,
        reduction_type="sum",
    )
    # Of the operators that led to the operands, it does the work of the prologues alone.
    prologues = [operand.origins for operand in operands if operand.root.buffer is None]
    result.origins = unique_origins([*prologues, result.origins[-1:]])
    if isinstance(result.data, Reduction):  # or else there was only one term, or none
        result.data = replace(result.data, is_contraction=True)
        if order is not None:
            result.eager_layout = Layout.dense(result.size, order)
        result.realize("a contraction cannot be inlined")
    return result


def prepare_operand(x: TensorBox) -> None:
    """Put a matrix, or a batch of them, in memory, unless its formula makes a good prologue."""
    if x.root.buffer is not None or product(x.size) == 0:
        return
    index = loop_vars("i", x.size)
    values = in_order([x.load(index)])
    loads = [value for value in values if value.op == "load"]
    program = current_site().program
    given = [*program.inputs.values(), *program.constants]

    if any(_is_irregular(load.index, index[-2:]) for load in loads):
        x.realize("a contraction needs its rows and columns to be evenly spaced")
    elif sum(map(ops.cost, values)) > MAX_PROLOGUE_COST or any(v.op == "check" for v in values):
        x.realize("it is too costly for a contraction's prologue")
    elif len(values) > 1 and any(load.buffer not in given for load in loads):
        x.realize("a contraction reads it, and the kernel before can compute it just once")


def _is_irregular(position: Expr, row_and_column: Index) -> bool:
    """Whether a position in memory comes from data, or divides the row or the column."""
    if indirect_variables(position):
        return True
    loops = [var for var in row_and_column if var.is_Symbol]
    return any(division.has(*loops) for division in position.atoms(FloorDiv, ModularIndexing))


def multiply(a: TensorBox, b: TensorBox) -> TensorBox:
    """`a @ b` for two matrices, or two batches of them. The result has at least 32 bits."""
    *batch, rows, depth = a.size
    columns = b.size[-1]
    require_size(b, [*batch, depth, columns])
    prepare_operand(a)
    prepare_operand(b)

    def left(index: Index, position: Index) -> Value:
        *matrix, i, _ = index
        return a.load([*matrix, i, *position])

    def right(index: Index, position: Index) -> Value:
        *matrix, _, j = index
        return b.load([*matrix, *position, j])

    return contract(left, right, [*batch, rows, columns], [depth], [a, b])


def require_broadcasts(x: TensorBox, size: Index) -> None:
    """Make sure that `x` can be repeated to fill `size`. Tracing would stretch `size` instead."""
    if x.ndim > len(size):
        raise Decline("an operand has too many dimensions")
    trailing = zip(x.size, size[len(size) - x.ndim :], strict=True)
    require_size(x, [own if own == 1 else full for own, full in trailing])


def mm(a: TensorBox, b: TensorBox) -> TensorBox:
    return as_type(multiply(a, b), result_type())


def addmm(
    bias: TensorBox, a: TensorBox, b: TensorBox, *, beta: float = 1, alpha: float = 1
) -> TensorBox:
    """`beta*bias + alpha*(a @ b)`, which is rounded to 16 bits only at the end."""
    result = result_type()
    require_broadcasts(bias, [*a.size[:-1], b.size[-1]])
    total = multiply(a, b)
    load_bias = broadcast(bias, result.size, total.dtype)

    def scaled(value: Value, factor: float) -> Value:
        return value if factor == 1 else value * factor

    def inner_fn(index: Index) -> Value:
        value = scaled(total.load(index), alpha)
        if beta != 0:  # eager does not read the bias at all then, so a NaN in it has no effect
            value = value + scaled(load_bias(index), beta)
        return ops.to_dtype(value, result.dtype)

    return pointwise_result(inner_fn)


def check_floats_of_one_dtype(*operands: Any) -> None:
    """Raise `Decline` unless these nodes all hold floats, of the same dtype."""
    dtypes = {operand.meta["val"].dtype for operand in operands}
    if len(dtypes) > 1:
        raise Decline("its operands have different dtypes, which eager rejects")
    if not dtypes <= {*FLOATS, *HALVES}:
        raise Decline("contractions are generated for floats alone")


def describe(node: fx.Node, fakes: Fakes) -> Workload:
    check_floats_of_one_dtype(*node.args)
    for factor in node.kwargs.values():  # `alpha` and `beta`
        is_plain = isinstance(factor, int | float) and math.isfinite(factor)
        if not is_plain or node.kwargs.get("alpha") == 0:
            raise Decline("it is scaled by 0, or by something other than a finite constant")
    a, b = node.args[-2:]
    *batch, rows, depth = size_hints(a, fakes)
    result: torch.Tensor = node.meta["val"]
    return Workload(
        kind="product",
        device=result.device,
        dtype=result.dtype,
        batch=math.prod(batch),
        rows=rows,
        columns=size_hints(b, fakes)[-1],
        depth=depth,
        converts_an_operand=is_converted_input(a) or is_converted_input(b),
        node=node,
    )


CANDIDATES[aten.mm.default] = CANDIDATES[aten.bmm.default] = Candidate(mm, describe)
CANDIDATES[aten.addmm.default] = CANDIDATES[aten.baddbmm.default] = Candidate(addmm, describe)
