"""Lets a kernel call Python functions that write LLVM instructions in place of the call.

Numba compiles a kernel to LLVM IR, a portable assembly language. A function marked `@inline` runs
during that compile, and not when the kernel does. Its arguments are `Scalar`s, which stand for
values that the kernel will have. Each operator on them writes one instruction:

    @inline
    def square_plus_one(x):         %1 = fmul float %x, %x
        return x * x + 1            %2 = fadd float %1, 1.0

Unlike ordinary Numba arithmetic these never widen a type, and they cost no type inference, so a
long polynomial compiles almost for free. Inductor gets the same from C++ templates, in
`ATen/cpu/vec`.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])

# The float32 functions that the C library does not have under their standard names.
FLOAT32_NAMES = {"hypot": "_hypotf"} if sys.platform == "win32" else {}


class Vector(types.Type):
    """The Numba type of several numbers that are held, and worked on, together. See vectors.py."""

    def __init__(self, element: types.Type, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    """Tells Numba which of LLVM's types holds a `Vector`."""

    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(llvm_type(kind.element), kind.lanes))


def llvm_type(kind: types.Type) -> ir.Type:
    return cpu_target.target_context.get_value_type(kind)


def _arithmetic(integer: str = "", floating: str = "", swap: bool = False) -> Callable[..., Scalar]:
    """Make an operator of `Scalar`, from the names of its instructions for integers and floats.

    With `swap`, the scalar is the operand on the right, as in `1 - x`.
    """

    def emit(self: Scalar, other: Scalar | float) -> Scalar:
        left, right = self.value, self.like(other).value
        if swap:
            left, right = right, left
        instruction = getattr(self.builder, floating if self.is_float else integer)
        return self.new(instruction(left, right))

    return emit


def _comparison(symbol: str) -> Callable[..., Scalar]:
    """Make a comparison of `Scalar`. As in Python, only `!=` is true if an operand is NaN."""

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
    """One LLVM value with its Numba type. Integer arithmetic wraps around.

    If the type is a `Vector`, each operation applies to every lane.
    """

    builder: ir.IRBuilder  # it appends instructions to the kernel
    value: ir.Value
    type: types.Type

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __rsub__ = _arithmetic("sub", "fsub", swap=True)
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic(floating="fdiv")
    __rtruediv__ = _arithmetic(floating="fdiv", swap=True)
    __and__ = _arithmetic(integer="and_")
    __or__ = _arithmetic(integer="or_")
    __lshift__ = _arithmetic(integer="shl")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __rshift__(self, count: Scalar | int) -> Scalar:
        shift = self.builder.ashr if self.is_signed else self.builder.lshr
        return self.new(shift(self.value, self.like(count).value))

    def __neg__(self) -> Scalar:
        negate = self.builder.fneg if self.is_float else self.builder.neg
        return self.new(negate(self.value))

    def __abs__(self) -> Scalar:
        return self.call("llvm.fabs")

    @property
    def element(self) -> types.Type:
        """Its type, or that of each lane if it is a vector."""
        return self.type.element if isinstance(self.type, Vector) else self.type

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, types.Float)

    @property
    def is_signed(self) -> bool:
        return getattr(self.element, "signed", False)

    @property
    def bits(self) -> int:
        return self.element.bitwidth

    def new(self, value: ir.Value, kind: types.Type | None = None) -> Scalar:
        """Wrap another value of the same kernel. Its type is this one's, unless `kind` says."""
        kind = kind or self.type
        if isinstance(value.type, ir.VectorType) and not isinstance(kind, Vector):
            kind = Vector(kind, value.type.count)
        return Scalar(self.builder, value, kind)

    def shaped(self, element: ir.Type) -> ir.Type:
        """One of LLVM's types, with as many lanes as this value has."""
        return ir.VectorType(element, self.type.lanes) if isinstance(self.type, Vector) else element

    def like(self, other: Scalar | float) -> Scalar:
        """Convert another scalar, or a Python number, to this scalar's type."""
        if isinstance(other, Scalar):
            return other.to(self.element)
        return self.new(ir.Constant(self.value.type, float(other) if self.is_float else other))

    def to(self, kind: types.Type) -> Scalar:
        """The same number, converted to another type."""
        if isinstance(self.type, Vector):
            return self if kind == self.element else self._convert_lanes(kind)
        context = cpu_target.target_context
        return self.new(context.cast(self.builder, self.value, self.type, kind), kind)

    def _convert_lanes(self, kind: types.Type) -> Scalar:
        """Numba can convert only single numbers. No kernel turns a vector of floats to integers."""
        builder, is_wider = self.builder, kind.bitwidth > self.bits
        if self.is_float:
            instruction = builder.fpext if is_wider else builder.fptrunc
        elif isinstance(kind, types.Float):
            instruction = builder.sitofp if self.is_signed else builder.uitofp
        elif is_wider:
            instruction = builder.sext if self.is_signed else builder.zext
        else:
            instruction = builder.trunc
        return self.new(instruction(self.value, self.shaped(llvm_type(kind))), kind)

    def view(self, kind: types.Type) -> Scalar:
        """The same bits, read as another type."""
        return self.new(self.builder.bitcast(self.value, self.shaped(llvm_type(kind))), kind)

    def call(self, name: str, *others: Scalar | float) -> Scalar:
        """Call an LLVM intrinsic or a C math function whose arguments all have this type."""
        if name.startswith("llvm."):  # LLVM calls its float32 square root "llvm.sqrt.f32"
            lanes = f"v{self.type.lanes}" if isinstance(self.type, Vector) else ""
            name += f".{lanes}f{self.bits}"
        elif self.bits == 32:  # and C calls its own "sqrtf"
            name = FLOAT32_NAMES.get(name, f"{name}f")
        operands = [self.value, *(self.like(other).value for other in others)]
        return self.new(call_external(self.builder, name, self.value.type, operands))


def call_external(
    builder: ir.IRBuilder, name: str, result: ir.Type, operands: Sequence[ir.Value]
) -> ir.Value:
    """Write a call to a function that is defined outside the kernel, and declare it if need be."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def inline(function: Function) -> Function:
    """Make `function` callable from a kernel. It stays callable from other inline functions.

    Numba asks two things about a call: first the type of its result, which `infer` answers, and
    later its instructions, which `lower` writes. Both find out by running the function.

    A parameter that is annotated `int` must be given a literal number, and receives that number.
    """
    is_literal = [p.annotation is int for p in inspect.signature(function).parameters.values()]

    def expand(builder: ir.IRBuilder, kinds: Sequence[Any], values: Sequence[Any]) -> Scalar:
        arguments = []
        for kind, value, wants_number in zip(kinds, values, is_literal, strict=True):
            if wants_number:
                arguments.append(kind.literal_value)
            elif isinstance(
                kind, types.NumberClass
            ):  # a type is passed, as in `scratch(float32, 8)`
                arguments.append(kind.instance_type)
            else:
                arguments.append(Scalar(builder, value, kind))
        return function(*arguments)

    @functools.cache
    def signature(*kinds: types.Type) -> Any:
        # The result type is found by expanding the function once into a throwaway module.
        function_type = ir.FunctionType(ir.VoidType(), [llvm_type(kind) for kind in kinds])
        dry_run = ir.Function(ir.Module(), function_type, "dry_run")
        result = expand(ir.IRBuilder(dry_run.append_basic_block()), kinds, dry_run.args)
        return result.type(*kinds)  # Numba spells a signature as `float32(float32, int64)`

    @type_callable(function)
    def infer(context: Any) -> Callable[..., Any]:
        def typer(*kinds: types.Type) -> Any:
            kept = []
            for kind, wants_number in zip(kinds, is_literal, strict=True):
                if wants_number and not isinstance(kind, types.IntegerLiteral):
                    return None  # Numba then asks again, with the values of any literals
                kept.append(kind if wants_number else types.unliteral(kind))
            return signature(*kept)

        # Numba matches the call against the typer's parameter list.
        return functools.wraps(function)(typer)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[Any]) -> ir.Value:
        return expand(builder, call.args, values).value

    return function
