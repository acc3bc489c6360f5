"""Lets kernels call the rarer math functions, such as `atan`, which come from libraries.

A kernel calls the C library's function, which takes one number. That would stop LLVM from
*vectorising* the loop: working on a vector of several numbers, its *lanes*, with each instruction.
PyTorch usually brings the Sleef library, which has vector versions. We tell LLVM of those, and it
then turns eight calls of `atanf` into one of `Sleef_atanf8_u10`.

Inductor's `codegen/cpp.py` reaches Sleef through ATen's vector classes.
"""

import ctypes
import functools
from collections.abc import Callable

from llvmlite import ir
from numba.core import cgutils

from ..torch_internals.tensors import NATIVE_LIBRARY
from . import jit
from .scalars import Scalar, inline

# A name in Sleef ends in its bound on the error: "u10" is 1.0 units in the last place. Its versions
# of the functions that are missing here overflow early, or are not exact.
SLEEF_SUFFIXES = {
    "sin": "u10",
    "cos": "u10",
    "tan": "u10",
    "asin": "u10",
    "acos": "u10",
    "atan": "u10",
    "atan2": "u10",
    "atanh": "u10",
    "pow": "u10",
    "exp2": "u10",
    "log2": "u10",
    "log10": "u10",
    "hypot": "u05",
}
SLEEF_LETTERS = {32: "f", 64: "d"}  # for a float of this many bits
VECTOR_BITS = {"avx2": 256, "avx512f": 512, "neon": 128}  # for a processor with this feature


@functools.cache
def vector_versions() -> dict[tuple[str, int], dict[int, str]]:
    """Find the functions of Sleef's that this process has and can run, and give LLVM their address.

    The entry for `atan` of 32-bit floats may be `("atan", 32): {8: "Sleef_atanf8_u10"}`.
    """
    library = ctypes.CDLL(NATIVE_LIBRARY)
    widths = [width for feature, width in VECTOR_BITS.items() if jit.has_feature(feature)]
    found: dict[tuple[str, int], dict[int, str]] = {}
    for width in widths:
        for name, suffix in SLEEF_SUFFIXES.items():
            for bits, letter in SLEEF_LETTERS.items():
                lanes = width // bits
                symbol = f"Sleef_{name}{letter}{lanes}_{suffix}"
                if hasattr(library, symbol):
                    jit.provide(symbol, library[symbol])
                    found.setdefault((name, bits), {})[lanes] = symbol
    return found


def call(name: str, x: Scalar, *others: Scalar) -> Scalar:
    """Write a call to the C function `name` into a kernel, in a way that LLVM can vectorise."""
    result = x.call(name, *others)
    function = result.value.callee
    if "readnone" in function.attributes:  # an earlier call has described it already
        return result
    function.attributes.add("readnone")  # it touches no memory but errno, which nobody reads
    function.attributes.add("nounwind")  # and throws no exception
    versions = vector_versions().get((name, x.bits), {})
    variants = [_declare_variant(function, lanes, symbol) for lanes, symbol in versions.items()]
    if variants:  # llvmlite's own `add` accepts only the attributes that it knows
        set.add(function.attributes, f'"vector-function-abi-variant"="{",".join(variants)}"')
    return result


def _declare_variant(function: ir.Function, lanes: int, symbol: str) -> str:
    """Declare `symbol` as a vector version of `function`, and return LLVM's notation for that."""
    vector = ir.VectorType(function.ftype.return_type, lanes)
    count = len(function.args)
    variant = ir.Function(function.module, ir.FunctionType(vector, [vector] * count), symbol)
    # Nothing calls it yet, so a reference must keep it declared until the vectoriser runs.
    keeper = cgutils.add_global_variable(function.module, variant.type, f"keep_{symbol}")
    keeper.initializer, keeper.linkage = variant, "weak"
    parameters = "v" * count  # each is a vector
    return f"_ZGV_LLVM_N{lanes}{parameters}_{function.name}({symbol})"


def _unary(name: str) -> Callable[[Scalar], Scalar]:
    return inline(lambda x: call(name, x))


def _binary(name: str) -> Callable[[Scalar, Scalar], Scalar]:
    return inline(lambda a, b: call(name, a, b))


asin, acos, atan, tan = map(_unary, ("asin", "acos", "atan", "tan"))
sinh, cosh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "asinh", "acosh", "atanh"))
log2, log10, exp2, erfc, lgamma = map(_unary, ("log2", "log10", "exp2", "erfc", "lgamma"))
atan2, hypot, nextafter, power = map(_binary, ("atan2", "hypot", "nextafter", "pow"))
