"""The small operations that generated Numba kernels call, each with PyTorch's meaning.

None of them stops LLVM from vectorising the loop around it. Inductor keeps its equivalents in
`torch/csrc/inductor/cpp_prefix.h`.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from .scalars import Scalar, call_external, inline, llvm_type


@inline
def where(condition: Scalar, a: Scalar, b: Scalar | float) -> Scalar:
    return a.new(a.builder.select(condition.value, a.value, a.like(b).value))


@inline
def maximum(a: Scalar, b: Scalar) -> Scalar:
    """The larger one, or NaN if either is NaN."""
    return where((a < b) | b.differs(b), b, a)


@inline
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return where((a > b) | b.differs(b), b, a)


@inline
def fma(a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
    """a * b + c, in one instruction and with one rounding where the processor has that."""
    return a.call("llvm.fmuladd", b, c)


# Numba widens integers to 64 bits and assumes that those never overflow. Tensors wrap around.


@inline
def wrapping_add(a: Scalar, b: Scalar) -> Scalar:
    return a + b


@inline
def wrapping_sub(a: Scalar, b: Scalar) -> Scalar:
    return a - b


@inline
def wrapping_mul(a: Scalar, b: Scalar) -> Scalar:
    return a * b


@inline
def negate(a: Scalar) -> Scalar:
    return -a


# One step of a reduction. A float sum is a chain that LLVM must keep in order, one element at a
# time, unless `reassoc` lets it keep several partial sums. Only these instructions get the flag:
# fast-math on the whole kernel would also delete its handling of NaN and infinity.


@inline
def reduce_sum(total: Scalar, x: Scalar) -> Scalar:
    if not x.is_float:
        return total + x
    return x.new(x.builder.fadd(total.value, x.value, flags=["reassoc"]))


@inline
def reduce_prod(total: Scalar, x: Scalar) -> Scalar:
    if not x.is_float:
        return total * x
    return x.new(x.builder.fmul(total.value, x.value, flags=["reassoc"]))


def _either_zero(extreme: Scalar) -> Scalar:
    """Eager does not put -0.0 below 0.0 either, and doing so nearly doubles the instructions."""
    extreme.value.fastmath.add("nsz")
    return extreme


@inline
def reduce_max(best: Scalar, x: Scalar) -> Scalar:
    if x.type == types.boolean:
        return best | x
    return _either_zero(best.call("llvm.maximum", x)) if x.is_float else where(best > x, best, x)


@inline
def reduce_min(best: Scalar, x: Scalar) -> Scalar:
    if x.type == types.boolean:
        return best & x
    return _either_zero(best.call("llvm.minimum", x)) if x.is_float else where(best < x, best, x)


# Conversions. Numba has no 16-bit floats on the CPU, so kernels hold their bits in a uint16.


@inline
def bitcast(x: Scalar, kind: types.Type) -> Scalar:
    return x.view(kind)


@inline
def float_to_int(x: Scalar, kind: types.Integer) -> Scalar:
    """Truncate. LLVM leaves an overflow undefined, which could delete a later bounds check."""
    wide = types.int32 if kind.signed and kind.bitwidth <= 32 else types.int64
    return where(abs(x) < 2.0 ** (wide.bitwidth - 1), x.to(wide), wide.minval).to(kind)


@inline
def from_bfloat16(bits: Scalar) -> Scalar:
    return (bits.to(types.uint32) << 16).view(types.float32)


@inline
def to_bfloat16(x: Scalar) -> Scalar:
    bits = x.view(types.uint32)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return where(x.equals(x), nearest_even, 0x7FC0).to(types.uint16)


@inline
def from_float16(bits: Scalar) -> Scalar:
    half = bits.builder.bitcast(bits.value, ir.HalfType())
    return bits.new(bits.builder.fpext(half, ir.FloatType()), types.float32)


@inline
def to_float16(x: Scalar) -> Scalar:
    half = x.builder.fptrunc(x.value, ir.HalfType())
    return x.new(x.builder.bitcast(half, ir.IntType(16)), types.uint16)


@inline
def flag(faults: Scalar, ok: Scalar, fault: Scalar) -> Scalar:
    """`faults`, with `fault` added unless `ok`. It keeps its narrow type, so vectors stay full."""
    return faults | where(ok, faults.like(0), fault)


# Memory.


@inline
def load_if(mask: Scalar, pointer: Scalar, index: Scalar) -> Scalar:
    """`pointer[index]` where `mask` holds and zero elsewhere. It vectorises to a masked load."""
    builder, before = mask.builder, mask.builder.block
    with builder.if_then(mask.value):
        loaded = builder.load(builder.gep(pointer.value, [index.to(types.int64).value]))
        inside = builder.block
    result = builder.phi(loaded.type)
    result.add_incoming(loaded, inside)
    result.add_incoming(ir.Constant(loaded.type, 0), before)
    return mask.new(result, pointer.type.dtype)


@inline
def scratch(kind: types.Type, length: Scalar) -> Scalar:
    """A small array on this thread's stack, aligned to a cache line."""
    memory = length.builder.alloca(llvm_type(kind), size=length.value)
    memory.align = 64
    return length.new(memory, types.CPointer(kind))


@inline
def allocate(kind: types.Type, length: Scalar) -> Scalar:
    """An array on the heap, or null if there is no memory left. `release` frees it."""
    size = length.to(types.int64) * (kind.bitwidth // 8) + 1
    memory = call_external(size.builder, "malloc", ir.IntType(8).as_pointer(), [size.value])
    return size.new(memory, types.voidptr).view(types.CPointer(kind))


@inline
def is_null(pointer: Scalar) -> Scalar:
    return pointer.equals(pointer.new(ir.Constant(pointer.value.type, None)))


@inline
def release(pointer: Scalar) -> Scalar:
    call_external(pointer.builder, "free", ir.VoidType(), [pointer.view(types.voidptr).value])
    return pointer


def _unary(name: str) -> Callable[[Scalar], Scalar]:
    return inline(lambda x: x.call(name))


# One instruction each.
sqrt, fabs = _unary("llvm.sqrt"), _unary("llvm.fabs")
floor, ceil = _unary("llvm.floor"), _unary("llvm.ceil")
trunc, rint = _unary("llvm.trunc"), _unary("llvm.rint")
copysign = inline(lambda a, b: a.call("llvm.copysign", b))
