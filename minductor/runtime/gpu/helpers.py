"""Defines, for generated Triton kernels, the operations whose meaning in Triton is not PyTorch's.

A `tl.tensor` is a *block* of elements, and each operation here works on a whole block at once.
`@triton.jit` makes a function callable from a kernel. Inductor's are in `triton_helpers.py`.
"""

import triton
import triton.language as tl

from .. import faults

BAD_INDEX = tl.constexpr(faults.BAD_INDEX)
ZERO_DIVISION = tl.constexpr(faults.ZERO_DIVISION)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The larger one, or NaN if either is NaN."""
    return tl.where((a < b) | (b != b), b, a)  # only NaN differs from itself


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((a > b) | (b != b), b, a)


@triton.jit
def _divmod(a: tl.tensor, b: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Python's `divmod`, in which Triton's own `//` and `%` never see a negative dividend.

    Its compiler assumes that they never do. It knows that 4, 5, 6 and 7 all give 1 when divided by
    4, and so it divides only the first. It would do the same for -4, -3, -2 and -1, although its
    `//` rounds towards zero and gives -1, 0, 0 and 0.
    """
    # -1, -2, -3 become 0, 1, 2. Unlike -a, this cannot overflow.
    is_negative = a < 0
    mirrored = tl.where(is_negative, -(a + 1), a)
    quotient, rest = mirrored // b, mirrored % b
    # If -(a + 1) = q*b + r, then a = -q*b - (r + 1).
    quotient = tl.where(is_negative, -quotient, quotient)
    rest = tl.where(is_negative, -(rest + 1), rest)

    # Now a = quotient*b + rest, but the rest may be a whole `b`, or have the wrong sign.
    is_whole = rest == b
    has_wrong_sign = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = tl.where(is_whole, quotient + 1, tl.where(has_wrong_sign, quotient - 1, quotient))
    rest = tl.where(is_whole, 0, tl.where(has_wrong_sign, rest + b, rest))
    return quotient, rest


@triton.jit
def floordiv(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Divide and round down, so that -7 // 2 is -4. Triton's `//` rounds towards zero, to -3."""
    quotient, _ = _divmod(a, b)
    return quotient


@triton.jit
def mod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The remainder with the sign of `b`, so that -7 % 2 is 1. Triton's `%` gives -1."""
    _, rest = _divmod(a, b)
    return rest


@triton.jit
def low_byte(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Convert a wider integer to int8 or uint8.

    If `x` counts up from 0, Triton's compiler believes that `x.to(tl.int8)` does too, and so that
    none of it is negative. After `&` it believes nothing. Wider types need no such care: no block
    is so long that the counts which Triton reasons about could wrap part-way through one.
    """
    return (x & 255).to(dtype)


@triton.jit
def float_to_int(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Round towards zero. A number too large for 64 bits becomes the lowest int64.

    LLVM would leave that case undefined, and might then delete a later bounds check.
    """
    return tl.where(tl.abs(x) < 2.0**63, x, -(2.0**63)).to(tl.int64).to(dtype)


@triton.jit
def float_from_bits(bits: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Recover a float argument, which the launcher passes as the 64 bits of an integer."""
    return tl.cast(bits, tl.int64).to(tl.float64, bitcast=True).to(dtype)


@triton.jit
def round_to_float16(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float16).to(tl.float32)


@triton.jit
def round_to_bfloat16(x: tl.tensor) -> tl.tensor:
    """Round a float32 to its upper 16 bits. A cast would truncate in Triton's interpreter."""
    bits = x.to(tl.uint32, bitcast=True)
    # Add just under half of the last place that is kept, or exactly half if that place is odd.
    nearest_even = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16) << 16
    return tl.where(x == x, nearest_even.to(tl.float32, bitcast=True), float("nan"))


@triton.jit
def last_column(x: tl.tensor) -> tl.tensor:
    """Fill each row of a block with its last element.

    Triton cannot index a block, so this adds up a row in which all else is 0. It adds the elements'
    bits, as integers, since 0.0 + -0.0 would lose a sign.
    """
    is_last = tl.arange(0, x.shape[1])[None, :] == x.shape[1] - 1
    if x.dtype.is_floating():
        bits = x.to(tl.int64 if x.dtype.is_fp64() else tl.int32, bitcast=True)
        last = row_sum(tl.where(is_last, bits, 0)).to(x.dtype, bitcast=True)
    else:
        last = row_sum(tl.where(is_last, x.to(tl.int64), 0)).to(x.dtype)
    return tl.broadcast_to(last, x.shape)


# Each `row_` function reduces a block of size [rows, columns] to [rows, 1], and keeps its dtype.


@triton.jit
def row_sum(x: tl.tensor) -> tl.tensor:
    return tl.sum(x, 1)[:, None].to(x.dtype)


@triton.jit
def _multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def row_prod(x: tl.tensor) -> tl.tensor:
    return tl.reduce(x, 1, _multiply)[:, None]


@triton.jit
def _with_nan(extreme: tl.tensor, x: tl.tensor) -> tl.tensor:
    """Make `extreme` NaN for each row of `x` that holds one. `tl.max` and `tl.min` skip NaN."""
    if x.dtype.is_floating():
        extreme = tl.where(tl.max((x != x).to(tl.int32), 1) > 0, float("nan"), extreme)
    return extreme[:, None].to(x.dtype)


@triton.jit
def row_max(x: tl.tensor) -> tl.tensor:
    return _with_nan(tl.max(x, 1), x)


@triton.jit
def row_min(x: tl.tensor) -> tl.tensor:
    return _with_nan(tl.min(x, 1), x)
