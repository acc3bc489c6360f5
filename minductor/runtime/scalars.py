"""Python functions that Numba expands in place, as straight-line LLVM instructions.

A function marked `@inline` runs while a kernel compiles. Its arguments are `Scalar`s, whose
operators emit one instruction each. Unlike ordinary Numba arithmetic they never widen a type,
and they cost no type inference, so a long polynomial compiles almost for free.
Inductor gets the same from C++ templates, in `ATen/cpu/vec`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])


def llvm_type(kind: types.Type) -> ir.Type:
    return cpu_target.target_context.get_value_type(kind)


def _arithmetic(integer: str, floating: str, swap: bool = False) -> Callable[..., Scalar]:
    def emit(self: Scalar, other: Scalar | float) -> Scalar:
        operands = [self.value, self.like(other).value]
        instruction = getattr(self.builder, floating if self.is_float else integer)
        return self.new(instruction(*(operands[::-1] if swap else operands)))

    return emit


def _comparison(symbol: str) -> Callable[..., Scalar]:
    def emit(self: Scalar, other: Scalar | float) -> Scalar:
        builder = self.builder
        if self.is_float:
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.is_signed else builder.icmp_unsigned
        return self.new(compare(symbol, self.value, self.like(other).value), types.boolean)

    return emit


@dataclass(eq=False)
class Scalar:
    """One LLVM value with its Numba type. Integer arithmetic wraps around."""

    builder: ir.IRBuilder
    value: ir.Value
    type: types.Type

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swap=True)
    __and__, __or__ = _arithmetic("and_", ""), _arithmetic("or_", "")
    __lshift__ = _arithmetic("shl", "")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __rshift__(self, count: Scalar | int) -> Scalar:
        shift = self.builder.ashr if self.is_signed else self.builder.lshr
        return self.new(shift(self.value, self.like(count).value))

    def __neg__(self) -> Scalar:
        return self.new((self.builder.fneg if self.is_float else self.builder.neg)(self.value))

    def __abs__(self) -> Scalar:
        return self.call("llvm.fabs")

    @property
    def is_float(self) -> bool:
        return isinstance(self.type, types.Float)

    @property
    def is_signed(self) -> bool:
        return getattr(self.type, "signed", False)

    @property
    def bits(self) -> int:
        return self.type.bitwidth

    def new(self, value: ir.Value, kind: types.Type | None = None) -> Scalar:
        return Scalar(self.builder, value, kind or self.type)

    def like(self, other: Scalar | float) -> Scalar:
        """`other` in this scalar's type."""
        if isinstance(other, Scalar):
            return other.to(self.type)
        return self.new(ir.Constant(self.value.type, float(other) if self.is_float else other))

    def to(self, kind: types.Type) -> Scalar:
        context = cpu_target.target_context
        return self.new(context.cast(self.builder, self.value, self.type, kind), kind)

    def view(self, kind: types.Type) -> Scalar:
        """The same bits, read as another type."""
        return self.new(self.builder.bitcast(self.value, llvm_type(kind)), kind)

    def call(self, name: str, *others: Scalar | float) -> Scalar:
        """Call an LLVM intrinsic or a C math function whose arguments all have this type."""
        if name.startswith("llvm."):
            name += f".f{self.bits}"
        elif self.bits == 32:
            name += "f"
        operands = [self.value, *(self.like(other).value for other in others)]
        return self.new(call_external(self.builder, name, self.value.type, operands))


def call_external(
    builder: ir.IRBuilder, name: str, result: ir.Type, operands: Sequence[ir.Value]
) -> ir.Value:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def inline(function: Function) -> Function:
    """Make `function` callable from a kernel. It stays callable from other inline functions."""

    def expand(builder: ir.IRBuilder, kinds: Sequence[Any], values: Sequence[Any]) -> Scalar:
        arguments = [
            kind.instance_type if isinstance(kind, types.NumberClass) else Scalar(builder, v, kind)
            for kind, v in zip(kinds, values, strict=True)
        ]
        return function(*arguments)

    @functools.cache
    def signature(*kinds: types.Type) -> Any:
        # The result type is found by expanding the function once into a throwaway module.
        shape = ir.FunctionType(ir.VoidType(), [llvm_type(kind) for kind in kinds])
        host = ir.Function(ir.Module(), shape, "dry_run")
        return expand(ir.IRBuilder(host.append_basic_block()), kinds, host.args).type(*kinds)

    @type_callable(function)
    def infer(context: Any) -> Callable[..., Any]:
        def typer(*kinds: types.Type) -> Any:
            return signature(*map(types.unliteral, kinds))

        # Numba matches the call against the typer's parameter list.
        return functools.wraps(function)(typer)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[Any]) -> ir.Value:
        return expand(builder, call.args, values).value

    return function
