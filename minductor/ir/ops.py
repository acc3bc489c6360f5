"""The scalar operations that an `inner_fn` is written in.

Nothing here promotes: the operands of an op have one dtype, and a change of dtype is an explicit
`to_dtype`. A Python number takes the dtype of the value beside it. To add an op, declare it here
and give each target its spelling. Inductor's list is `OpsHandler` in `ops_handler.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from sympy import Expr

from ..runtime.faults import FAULT_NAMES
from .bounds import known_le
from .dtypes import BOOL, FLOATS, HALVES, INTEGERS, SUPPORTED, convert_number
from .layout import Buffer
from .provenance import on_behalf_of
from .simplify import simplify
from .values import (
    Indirect,
    LoopBody,
    ReductionType,
    Value,
    in_order,
    indirect_variables,
    intern,
)

# What a lowering may use, besides each name that `_declare` adds.
__all__ = [
    *("bitcast", "check", "combine", "constant", "in_range", "index_expr"),
    *("indirect_indexing", "is_index", "masked", "to_dtype", "where"),
]

NUMBERS = (*INTEGERS, *FLOATS)
Operand = Value | float


@dataclass(frozen=True)
class ScalarOp:
    """An op whose operands all have the same dtype. `cost` counts vector instructions, roughly."""

    name: str
    arity: int
    dtypes: tuple[torch.dtype, ...]
    cost: int
    result: torch.dtype | None

    def __call__(self, *operands: Operand) -> Value:
        values = _same_dtype(self.name, operands)
        if len(values) != self.arity:
            raise TypeError(f"ops.{self.name} takes {self.arity} operands, not {len(values)}")
        if values[0].dtype not in self.dtypes:
            raise TypeError(f"ops.{self.name} does not take {values[0].dtype}; use ops.to_dtype")
        return make(self.name, self.result or values[0].dtype, *values)


SCALAR_OPS: dict[str, ScalarOp] = {}


def _declare(
    names: str, arity: int, dtypes: tuple[torch.dtype, ...], cost: int = 1, result: Any = None
) -> list[ScalarOp]:
    declared = [ScalarOp(name, arity, dtypes, cost, result) for name in names.split()]
    SCALAR_OPS.update((op.name, op) for op in declared)
    __all__.extend(names.split())
    return declared


add, sub, mul = _declare("add sub mul", 2, NUMBERS)
(neg,) = _declare("neg", 1, NUMBERS)
maximum, minimum = _declare("maximum minimum", 2, NUMBERS)  # a NaN operand wins
eq, ne, lt, le, gt, ge = _declare("eq ne lt le gt ge", 2, NUMBERS + BOOL, result=torch.bool)
and_, or_, xor = _declare("and_ or_ xor", 2, INTEGERS + BOOL)
(not_,) = _declare("not_", 1, INTEGERS + BOOL)
lshift, rshift = _declare("lshift rshift", 2, INTEGERS)  # by less than the width
floordiv, mod = _declare("floordiv mod", 2, INTEGERS, cost=20)  # Python's; never by 0 or -1
fabs, floor, ceil, trunc, rint = _declare("fabs floor ceil trunc rint", 1, FLOATS)
(copysign,) = _declare("copysign", 2, FLOATS)
(truediv,) = _declare("truediv", 2, FLOATS, cost=5)
(sqrt,) = _declare("sqrt", 1, FLOATS, cost=8)
exp, expm1, log, log1p = _declare("exp expm1 log log1p", 1, FLOATS, cost=20)
tanh, erf, sin, cos = _declare("tanh erf sin cos", 1, FLOATS, cost=30)
tan, asin, acos, atan = _declare("tan asin acos atan", 1, FLOATS, cost=100)
sinh, cosh, asinh, acosh, atanh = _declare("sinh cosh asinh acosh atanh", 1, FLOATS, cost=100)
log2, log10, exp2, erfc, lgamma = _declare("log2 log10 exp2 erfc lgamma", 1, FLOATS, cost=100)
power, fmod, atan2, hypot, nextafter = _declare("power fmod atan2 hypot nextafter", 2, FLOATS, 100)


def cost(value: Value) -> int:
    return SCALAR_OPS[value.op].cost if value.op in SCALAR_OPS else int(value.op != "constant")


def constant(number: float, dtype: torch.dtype) -> Value:
    if dtype in HALVES:
        return to_dtype(constant(number, torch.float32), dtype)
    return make("constant", dtype, detail=convert_number(number, dtype))


def index_expr(index: Expr, dtype: torch.dtype = torch.int64) -> Value:
    """An index or a size, as a value."""
    return to_dtype(make("index_expr", torch.int64, index=sympy.sympify(index)), dtype)


def in_range(index: Expr, start: Expr | int, stop: Expr | int) -> Value:
    """`start <= index < stop`. It stays in sympy, so that ranges can prove it and remove it."""
    return nonnegative(index - start) & nonnegative(stop - 1 - index)


def nonnegative(index: Expr) -> Value:
    return make("nonnegative", torch.bool, index=sympy.sympify(index))


def host_scalar(source: str, dtype: torch.dtype) -> Value:
    """A float or bool that the wrapper computes, from its Python `source`, and passes in."""
    return make("host_scalar", dtype, detail=source)


def load(buffer: Buffer, index: Expr) -> Value:
    return make("load", buffer.dtype, index=index, detail=buffer)


def to_dtype(x: Value, dtype: torch.dtype) -> Value:
    if dtype not in SUPPORTED:
        raise TypeError(f"kernels cannot compute in {dtype}")
    if x.dtype == dtype:
        return x
    if torch.float32 not in (x.dtype, dtype) and (x.dtype in HALVES or dtype in HALVES):
        x = to_dtype(x, torch.float32)  # as in eager, 16-bit floats convert by way of float32
    return ne(x, 0) if dtype == torch.bool else make("to_dtype", dtype, x)


def bitcast(x: Value, dtype: torch.dtype) -> Value:
    """The same bits as another 32-bit or 64-bit type."""
    if dtype.itemsize != x.dtype.itemsize or dtype.itemsize < 4:
        raise TypeError(f"cannot bitcast {x.dtype} to {dtype}")
    return make("bitcast", dtype, x)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    """Choose between two values. Both are computed: see `masked` for loads that must not happen."""
    if condition.dtype != torch.bool:
        raise TypeError(f"ops.where needs a bool condition, not {condition.dtype}")
    first, second = _same_dtype("where", (a, b))
    return make("where", first.dtype, condition, first, second)


def combine(reduction: ReductionType, a: Value, b: Value) -> Value:
    """One step of a reduction."""
    if a.dtype in HALVES:
        wide = combine(reduction, to_dtype(a, torch.float32), to_dtype(b, torch.float32))
        return to_dtype(wide, a.dtype)
    if a.dtype == torch.bool:
        return a | b if reduction in ("sum", "max") else a & b
    return {"sum": add, "prod": mul, "max": maximum, "min": minimum}[reduction](a, b)


def check(value: Value, ok: Value, fault: int) -> Value:
    """`value`; but if it is used and `ok` is false, the kernel raises once it has finished."""
    if fault not in FAULT_NAMES or ok.dtype != torch.bool:
        raise TypeError("ops.check takes a value, a bool value, and BAD_INDEX or ZERO_DIVISION")
    return make("check", value.dtype, value, ok, detail=fault)


def indirect_indexing(value: Value, size: Expr) -> Expr:
    """`value` as an index into a dimension of `size`. Out of range it becomes 0.

    That is harmless unless the dimension is empty, which the caller must mask.
    """
    value = to_dtype(value, torch.int64)
    return Indirect.of(where(is_index(value, size), value, 0), size)


def is_index(value: Value, size: Expr) -> Value:
    return (value >= 0) & (value < index_expr(size))


def masked(mask: Value, value: Value, other: Operand) -> Value:
    """`value` where `mask` holds. Elsewhere it is `other`, and `value` neither loads nor faults."""

    def guard(v: Value) -> Value:
        if v.op == "load":
            narrower = mask & v.args[0] if v.args else mask
            return make("load", v.dtype, narrower, index=v.index, detail=v.buffer)
        return check(v.args[0], v.args[1] | ~mask, v.fault) if v.op == "check" else v

    if mask.op == "constant":
        return where(mask, value, other)
    return where(mask, _rebuild(in_order([value]), {}, guard)[value], other)


def _same_dtype(name: str, operands: tuple[Operand, ...]) -> list[Value]:
    for operand in operands:
        if not isinstance(operand, Value | int | float):
            raise TypeError(f"ops.{name} takes values and numbers, not {type(operand).__name__}")
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Value)}
    if len(dtypes) != 1:
        raise TypeError(f"ops.{name} needs operands of one dtype, not {sorted(map(str, dtypes))}")
    (dtype,) = dtypes
    if not dtype.is_floating_point and any(isinstance(o, float) for o in operands):
        raise TypeError(f"ops.{name} cannot mix a float with {dtype}; use ops.to_dtype")
    return [o if isinstance(o, Value) else constant(o, dtype) for o in operands]


def make(op: str, dtype: torch.dtype, *args: Value, index: Any = None, detail: Any = None) -> Value:
    """The value for an instruction, after folding the conditions that are already known."""
    if index is not None:
        index = simplify(index)
    known = [arg.number if arg.op == "constant" else None for arg in args]
    if op == "index_expr" and index.is_Integer:
        return constant(int(index), dtype)
    if op == "to_dtype" and known[0] is not None and dtype in FLOATS:
        return constant(known[0], dtype)
    if op == "nonnegative" and (known_le(0, index) or known_le(index, -1)):
        return constant(known_le(0, index), dtype)
    if op == "where" and known[0] is not None:
        return args[1] if known[0] else args[2]
    if op == "not_" and isinstance(known[0], bool):
        return constant(not known[0], dtype)
    if op in ("and_", "or_") and dtype == torch.bool:
        for side in (0, 1):
            if known[side] is not None:  # x & True -> x, and x & False -> False
                return args[1 - side] if known[side] == (op == "and_") else args[side]
    if op == "load" and args and known[0] is not None:
        return load(detail, index) if known[0] else constant(0, dtype)
    if op == "check" and known[1]:
        return args[0]
    return intern(op, dtype, args, index, detail)


def rewrite(
    body: LoopBody, mapping: Mapping[Expr, Expr], change: Callable[[Value], Value] = lambda v: v
) -> LoopBody:
    """`body` with loop variables replaced by `mapping`, and each value passed through `change`."""
    new = _rebuild(body.values, mapping, change)
    return LoopBody(
        tuple(
            replace(
                store,
                index=simplify(_substitute(store.index, mapping, new)),
                value=new[store.value],
                mask=None if store.mask is None else new[store.mask],
            )
            for store in body.stores
        )
    )


def _rebuild(
    values: list[Value], mapping: Mapping[Expr, Expr], change: Callable[[Value], Value]
) -> dict[Value, Value]:
    new: dict[Value, Value] = {}
    for v in values:
        args = tuple(new[arg] for arg in v.args)
        index = None if v.index is None else _substitute(v.index, mapping, new)
        same = index == v.index and args == v.args
        with on_behalf_of(v.node):
            made = v if same else make(v.op, v.dtype, *args, index=index, detail=v.detail)
            new[v] = made if made in args else change(made)  # folded to an operand: changed already
    return new


def _substitute(index: Expr, mapping: Mapping[Expr, Expr], new: dict[Value, Value]) -> Expr:
    moved = {var: Indirect.of(new[var.value], var.size) for var in indirect_variables(index)}
    return index.xreplace({**mapping, **moved})
