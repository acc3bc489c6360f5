"""Scalar expressions, and the loop bodies made of them.

A `Value` is one typed instruction, and its operands are the values before it. Equal instructions
are the same object, so common subexpressions never arise. A `LoopBody` lists its values in order,
which is the form that every later stage reads. Inductor's is `loop_body.py`.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import torch
from sympy import Expr

from .layout import Buffer
from .provenance import current_node
from .symbols import LoopVar, variables

ReductionType = Literal["sum", "prod", "max", "min"]
Detail = Buffer | bool | int | float | str | None


def _operator(name: str, swap: bool = False) -> Any:
    def apply(*operands: Value | float) -> Value:
        from . import ops  # which builds on this module

        return getattr(ops, name)(*(operands[::-1] if swap else operands))

    return apply


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The result of one scalar operation. Make one with `ops`, or with Python's operators."""

    op: str
    dtype: torch.dtype
    args: tuple[Value, ...]
    index: Expr  # the address of a load, or the integer that an index op stands for; else None
    detail: Detail  # its `buffer`, `number`, `fault` or `source`, if its op has one
    serial: int
    node: str  # the FX node that first needed it

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", swap=True)
    __and__, __or__, __xor__ = map(_operator, ("and_", "or_", "xor"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __neg__, __invert__ = _operator("neg"), _operator("not_")

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the kernel runs; choose with ops.where")

    def __repr__(self) -> str:
        return f"<{self.op}: {self.dtype}>"

    @property
    def buffer(self) -> Buffer:
        """The buffer that a `load` reads."""
        assert self.op == "load", f"{self.op} has no buffer"
        return cast(Buffer, self.detail)

    @property
    def number(self) -> float:
        """The bool, int or float that a `constant` holds."""
        assert self.op == "constant", f"{self.op} has no number"
        return cast(float, self.detail)

    @property
    def fault(self) -> int:
        """What a `check` raises if it fails: `BAD_INDEX` or `ZERO_DIVISION`."""
        assert self.op == "check", f"{self.op} has no fault"
        return cast(int, self.detail)

    @property
    def source(self) -> str:
        """The Python expression by which the wrapper computes a `host_scalar`."""
        assert self.op == "host_scalar", f"{self.op} has no source"
        return cast(str, self.detail)

    @functools.cached_property
    def operands(self) -> tuple[Value, ...]:
        """Its arguments, and the values that its index is computed from."""
        return *self.args, *(var.value for var in indirect_variables(self.index))


_values: weakref.WeakValueDictionary[Any, Value] = weakref.WeakValueDictionary()
_serials = itertools.count()


def intern(op: str, dtype: torch.dtype, args: tuple[Value, ...], index: Any, detail: Any) -> Value:
    # repr tells 0.0 from -0.0, and makes NaN equal to itself.
    key = (
        op,
        dtype,
        tuple(a.serial for a in args),
        index,
        repr(detail) if op == "constant" else detail,
    )
    if (value := _values.get(key)) is None:
        value = Value(op, dtype, args, index, detail, next(_serials), current_node.get())
        _values[key] = value
    return value


class Indirect(LoopVar):
    """A computed value used in an index, as `ids[i]` is in `table[ids[i]]`."""

    value: Value

    @staticmethod
    def of(value: Value, size: Expr) -> Indirect:
        self = Indirect.create(f"value{value.serial:012}", 0, size - 1)
        self.value = value
        return self


def indirect_variables(index: Expr | None) -> list[Indirect]:
    found = () if index is None else variables(index)
    return sorted((var for var in found if isinstance(var, Indirect)), key=lambda var: var.name)


def in_order(roots: Iterable[Value]) -> list[Value]:
    """`roots` and all that they are computed from, each after its operands."""
    done: dict[Value, None] = {}
    stack = list(roots)[::-1]
    while stack:
        if waiting := [operand for operand in stack[-1].operands if operand not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


@dataclass(frozen=True)
class Store:
    """`buffer[index] = value`; or, with a `mode`, `buffer[index] += value` and its like."""

    buffer: Buffer
    index: Expr
    value: Value
    mode: ReductionType | None = None
    mask: Value | None = None
    node: str = field(default="", compare=False)  # the FX node whose result it writes

    @property
    def operands(self) -> list[Value]:
        mask = [] if self.mask is None else [self.mask]
        return [*(var.value for var in indirect_variables(self.index)), self.value, *mask]


@dataclass(frozen=True)
class LoopBody:
    """One iteration of a loop: it computes all its values, and then makes its stores."""

    stores: tuple[Store, ...]

    @functools.cached_property
    def values(self) -> list[Value]:
        return in_order(operand for store in self.stores for operand in store.operands)

    @functools.cached_property
    def loads(self) -> list[Value]:
        return [value for value in self.values if value.op == "load"]

    @property
    def indices(self) -> list[Expr]:
        used = [value.index for value in self.values if value.index is not None]
        return used + [store.index for store in self.stores]
