"""This module gives every contraction the same three loops, and says how its operands are stored.

A `Contraction` may have no loop over rows, or several over its depth. `Matrices` always has one
each of `row`, `column` and `k`, so that the rewrites in this directory have a single case:

    sums[row, column] += left[row, k] * right[k, column]

Since `a @ b` is the transpose of `b.T @ a.T`, the two operands can swap places, and the rewrites
need only treat each place in one way.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from sympy import Expr

from ....ir import ops
from ....ir.layout import Buffer
from ....ir.symbols import ONE, LoopVar, linear_terms, loop_var, variables
from ....ir.values import LoopBody, Value, in_order
from ....scheduler.accesses import MemoryDep, in_memory_order, stride, traffic
from ....scheduler.contractions import Contraction
from ...rewriting import as_one_loop

# The operations that the printer can spell for whole vectors.
VECTOR_OPS = ("load", "constant", "to_dtype", "add", "sub", "mul")


@dataclass(frozen=True)
class Matrices:
    row: LoopVar
    column: LoopVar
    k: LoopVar
    left: Value
    right: Value
    accumulator: Buffer
    epilogue: LoopBody
    node: str  # the FX node whose sum it is

    @staticmethod
    def of(contraction: Contraction) -> Matrices:
        k, mapping = as_one_loop("k", contraction.depth)
        loops = []
        for name, old in (("row", contraction.row), ("column", contraction.column)):
            loops.append(loop_var(name, ONE if old is None else old.size))
            if old is not None:
                mapping[old] = loops[-1]
        row, column = loops
        left = ops.substitute(contraction.left, mapping)
        right = ops.substitute(contraction.right, mapping)
        epilogue = ops.rewrite(contraction.epilogue, mapping)
        accumulator, node = contraction.accumulator, contraction.node
        return Matrices(row, column, k, left, right, accumulator, epilogue, node)

    def transposed(self) -> Matrices:
        """The same work, with rows as columns and columns as rows."""
        row, column = loop_var("row", self.column.size), loop_var("column", self.row.size)
        mapping: dict[Expr, Expr] = {self.column: row, self.row: column}
        left, right = ops.substitute(self.right, mapping), ops.substitute(self.left, mapping)
        epilogue = ops.rewrite(self.epilogue, mapping)
        return Matrices(row, column, self.k, left, right, self.accumulator, epilogue, self.node)

    @property
    def stores_along_rows(self) -> bool:
        """Whether the results of one row are neighbours in memory, as they usually are."""
        if self.row.size == 1 or self.column.size == 1:
            return self.row.size == 1
        writes = [MemoryDep(s.buffer, s.index, is_write=True) for s in self.epilogue.stores]
        return in_memory_order([self.row, self.column], writes)[-1] == self.column


def main_load(operand: Value) -> Value | None:
    """The load that reads the most memory: in `weight.float() * scale`, that of the weight."""
    loads = [value for value in in_order([operand]) if value.op == "load"]
    return max(loads, key=bytes_read, default=None)


def bytes_read(load: Value | None) -> int:
    return 0 if load is None else traffic(MemoryDep(load.buffer, load.index, is_write=False))


def runs_along(operand: Value, var: LoopVar, other: LoopVar) -> bool:
    """Whether an operand's elements lie closer together along `var` than along `other`."""
    load = main_load(operand)
    if load is None or stride(load.index, var) == 0:
        return False
    return stride(load.index, other) == 0 or stride(load.index, var) <= stride(load.index, other)


def loads_as_vectors(operand: Value, var: LoopVar) -> bool:
    """Whether neighbouring iterations of `var` can evaluate an operand together, as one vector."""
    for value in in_order([operand]):
        if value.op not in VECTOR_OPS or (value.op == "load" and value.args):  # no masks
            return False
        if value.op != "load":
            if not value.dtype.is_floating_point:
                return False
            continue
        if value.dtype == torch.bool:
            return False
        for term, coefficient in linear_terms(value.index).items():
            if var in variables(term) and (term != var or coefficient != 1):
                return False
    return True
