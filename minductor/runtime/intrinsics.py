"""Defines the small operations that generated Numba kernels call, each with PyTorch's meaning.

Each is marked `@inline`: it runs while a kernel compiles, and writes LLVM instructions into it. Its
arguments are `Scalar`s, which stand for values that the kernel will have, and `a + b` on them
writes an addition. `scalars.py` explains how.

They are written so that LLVM can *vectorise* the loop around them: do several of its rounds with
each instruction. Inductor keeps its equivalents in `torch/csrc/inductor/cpp_prefix.h`.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from . import heap
from .scalars import Scalar, call_external, inline, llvm_type

BFLOAT16_NAN = 0x7FC0
CACHE_LINE = 64  # bytes


@inline
def where(condition: Scalar, a: Scalar, b: Scalar | float) -> Scalar:
    """`a if condition else b`, with no branch: both have been computed already."""
    return a.new(a.builder.select(condition.value, a.value, a.like(b).value))


@inline
def maximum(a: Scalar, b: Scalar) -> Scalar:
    """The larger one, or NaN if either is NaN."""
    return where((a < b) | b.differs(b), b, a)  # only NaN differs from itself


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
    """Let a maximum or a minimum of -0.0 and 0.0 be either, as it is without a compiler.

    Putting -0.0 below 0.0 would nearly double the instructions.
    """
    extreme.value.fastmath.add("nsz")  # "no signed zeros"
    return extreme


def _opaque(x: Scalar) -> Scalar:
    """The same number, but LLVM's optimiser cannot see how it was computed.

    Otherwise it turns `max(best, where(masked, -inf, x))` into `where(masked, best, max(best, x))`.
    Its vectoriser does not recognise that form, so a masked softmax would get a scalar loop.
    """
    # llvmlite's builder has no method that writes a `freeze` instruction.
    block = x.builder.block
    frozen = ir.Instruction(block, x.value.type, "freeze", [x.value])
    block.instructions.append(frozen)
    x.builder.position_after(frozen)
    return x.new(frozen)


@inline
def reduce_max(best: Scalar, x: Scalar) -> Scalar:
    if x.type == types.boolean:
        return best | x
    if x.is_float:
        return _either_zero(best.call("llvm.maximum", _opaque(x)))
    return where(best > x, best, x)


@inline
def reduce_min(best: Scalar, x: Scalar) -> Scalar:
    if x.type == types.boolean:
        return best & x
    if x.is_float:
        return _either_zero(best.call("llvm.minimum", _opaque(x)))
    return where(best < x, best, x)


# Conversions. Numba has no 16-bit floats on the CPU, so kernels hold their bits in a uint16.


@inline
def bitcast(x: Scalar, kind: types.Type) -> Scalar:
    return x.view(kind)


@inline
def float_to_int(x: Scalar, kind: types.Integer) -> Scalar:
    """Round towards zero. A number too large for 32 or 64 bits becomes the lowest such integer.

    LLVM would leave that case undefined, and might then delete a later bounds check.
    """
    wide = types.int32 if kind.signed and kind.bitwidth <= 32 else types.int64
    fits = abs(x) < 2.0 ** (wide.bitwidth - 1)
    return where(fits, x.to(wide), wide.minval).to(kind)


@inline
def from_bfloat16(bits: Scalar) -> Scalar:
    """A bfloat16 is the upper 16 bits of a float32."""
    return (bits.to(types.uint32) << 16).view(types.float32)


@inline
def to_bfloat16(x: Scalar) -> Scalar:
    """Round a float32 to its upper 16 bits. A tie goes to the even neighbour."""
    bits = x.view(types.uint32)
    # Add just under half of the last place that is kept, or exactly half if that place is odd.
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return where(x.equals(x), nearest_even, BFLOAT16_NAN).to(types.uint16)


@inline
def from_float16(bits: Scalar) -> Scalar:
    half = bits.builder.bitcast(bits.value, bits.shaped(ir.HalfType()))
    return bits.new(bits.builder.fpext(half, bits.shaped(ir.FloatType())), types.float32)


@inline
def to_float16(x: Scalar) -> Scalar:
    half = x.builder.fptrunc(x.value, x.shaped(ir.HalfType()))
    return x.new(x.builder.bitcast(half, x.shaped(ir.IntType(16))), types.uint16)


@inline
def flag(faults: Scalar, ok: Scalar, fault: Scalar) -> Scalar:
    """Return `faults`, with the bit `fault` set unless `ok`.

    The result keeps the type of `faults`. A wider one would let fewer elements fit in a vector.
    """
    return faults | where(ok, faults.like(0), fault)


# Memory.


@inline
def load_if(mask: Scalar, pointer: Scalar, index: Scalar) -> Scalar:
    """`pointer[index]` where `mask` holds and zero elsewhere. It vectorises to a masked load."""
    builder, before = mask.builder, mask.builder.block
    with builder.if_then(mask.value):
        loaded = builder.load(builder.gep(pointer.value, [index.to(types.int64).value]))
        inside = builder.block
    # A phi takes its value from whichever block of code ran just before it.
    result = builder.phi(loaded.type)
    result.add_incoming(loaded, inside)
    result.add_incoming(ir.Constant(loaded.type, 0), before)
    return mask.new(result, pointer.type.dtype)


@inline
def scratch(kind: types.Type, length: Scalar) -> Scalar:
    """A small array on this thread's stack, aligned to a cache line."""
    memory = length.builder.alloca(llvm_type(kind), size=length.value)
    memory.align = CACHE_LINE
    return length.new(memory, types.CPointer(kind))


@inline
def allocate(kind: types.Type, length: Scalar) -> Scalar:
    """An array on the heap, aligned to a cache line, or null if there is no memory left."""
    heap.load()
    size = length.to(types.int64) * (kind.bitwidth // 8)
    memory = call_external(size.builder, heap.ALLOCATE, llvm_type(types.voidptr), [size.value])
    memory.callee.return_value.add_attribute("noalias")  # it overlaps nothing, as with `malloc`
    return size.new(memory, types.voidptr).view(types.CPointer(kind))


@inline
def is_null(pointer: Scalar) -> Scalar:
    return pointer.equals(pointer.new(ir.Constant(pointer.value.type, None)))


@inline
def release(pointer: Scalar) -> Scalar:
    """Give back an array that `allocate` made. Null is allowed."""
    call_external(pointer.builder, heap.RELEASE, ir.VoidType(), [pointer.view(types.voidptr).value])
    return pointer


def _unary(name: str) -> Callable[[Scalar], Scalar]:
    return inline(lambda x: x.call(name))


# One instruction each.
sqrt, fabs = _unary("llvm.sqrt"), _unary("llvm.fabs")
floor, ceil = _unary("llvm.floor"), _unary("llvm.ceil")
trunc, rint = _unary("llvm.trunc"), _unary("llvm.rint")
copysign = inline(lambda a, b: a.call("llvm.copysign", b))
