"""Defines the operations on whole vectors that the kernel of a matrix product calls.

A *vector* is several numbers of one type, each in a *lane*. It lives in the processor's registers,
and one instruction works on all its lanes. Numba has no such type, so `scalars.py` adds one. Each
function here is `@inline`, and writes LLVM instructions. LLVM cuts a long vector into as many
registers as it needs, on any processor. Inductor uses `at::vec::Vectorized`, from ATen.
"""

from llvmlite import ir
from numba import types

from .scalars import Scalar, Vector, call_external, inline, llvm_type

INT32 = ir.IntType(32)


def _address(pointer: Scalar, index: Scalar) -> ir.Value:
    return pointer.builder.gep(pointer.value, [index.to(types.int64).value])


def _shuffle(a: Scalar, b: Scalar, lanes: list[int]) -> Scalar:
    """Pick these lanes from `a` and `b`, which are numbered as if they lay end to end."""
    mask = ir.Constant(ir.VectorType(INT32, len(lanes)), lanes)
    return a.new(a.builder.shuffle_vector(a.value, b.value, mask), Vector(a.element, len(lanes)))


@inline
def load_vector(pointer: Scalar, index: Scalar, lanes: int) -> Scalar:
    """`pointer[index : index + lanes]`"""
    kind = Vector(pointer.type.dtype, lanes)
    address = pointer.builder.bitcast(_address(pointer, index), llvm_type(kind).as_pointer())
    return pointer.new(pointer.builder.load(address, align=kind.element.bitwidth // 8), kind)


@inline
def store_vector(pointer: Scalar, index: Scalar, vector: Scalar) -> Scalar:
    address = pointer.builder.bitcast(_address(pointer, index), vector.value.type.as_pointer())
    pointer.builder.store(vector.value, address, align=vector.bits // 8)
    return pointer


@inline
def splat(x: Scalar, lanes: int) -> Scalar:
    """A vector with `x` in every lane."""
    kind = Vector(x.type, 1)
    empty = ir.Constant(llvm_type(kind), ir.Undefined)
    one = x.new(x.builder.insert_element(empty, x.value, INT32(0)), kind)
    return _shuffle(one, one, [0] * lanes)


@inline
def add(a: Scalar, b: Scalar) -> Scalar:
    return a + b


@inline
def subtract(a: Scalar, b: Scalar) -> Scalar:
    return a - b


@inline
def multiply(a: Scalar, b: Scalar) -> Scalar:
    return a * b


@inline
def convert(vector: Scalar, kind: types.Type) -> Scalar:
    return vector.to(kind)


@inline
def sum_lanes(vector: Scalar) -> Scalar:
    """Add the upper half to the lower, until one lane is left."""
    while (half := vector.type.lanes // 2) > 0:
        lower, upper = list(range(half)), list(range(half, 2 * half))
        vector = _shuffle(vector, vector, lower) + _shuffle(vector, vector, upper)
    return vector.new(vector.builder.extract_element(vector.value, INT32(0)), vector.element)


@inline
def transpose(
    source: Scalar,
    start: Scalar,
    stride: Scalar,
    target: Scalar,
    to: Scalar,
    to_stride: Scalar,
    side: int,
) -> Scalar:
    """Copy a square from `source[start]` to `target[to]`, with its rows as columns.

    To transpose a square, swap its upper right quarter with its lower left, and then transpose each
    quarter in the same way. Each round does that to all the squares of one size at once.
    """
    start, to = start.to(types.int64), to.to(types.int64)
    rows = [load_vector(source, start + stride * row, side) for row in range(side)]
    half = side // 2
    while half > 0:
        # With 4 lanes and a half of 2, these are [0, 1, 4, 5] and [2, 3, 6, 7].
        for_upper = [lane + side - half if lane & half else lane for lane in range(side)]
        for_lower = [lane + half for lane in for_upper]
        for row in range(side):
            if not row & half:
                upper, lower = rows[row], rows[row + half]
                rows[row] = _shuffle(upper, lower, for_upper)
                rows[row + half] = _shuffle(upper, lower, for_lower)
        half //= 2
    for row in range(side):
        store_vector(target, to + to_stride * row, rows[row])
    return target


@inline
def prefetch(pointer: Scalar, index: Scalar) -> Scalar:
    """Start to fetch `pointer[index]` into the cache. A bad address does no harm."""
    address = pointer.builder.bitcast(_address(pointer, index), ir.IntType(8).as_pointer())
    for_reading, second_level, is_data = INT32(0), INT32(2), INT32(1)
    arguments = [address, for_reading, second_level, is_data]
    call_external(pointer.builder, "llvm.prefetch.p0", ir.VoidType(), arguments)
    return pointer
