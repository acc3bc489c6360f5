"""The rarer math functions, which come from libraries.

A kernel calls the C library's scalar function. Where PyTorch has brought the Sleef library, as its
own kernels and Inductor's use it, LLVM is told of the vector version and vectorises the call.
"""

import ctypes
import functools
from collections.abc import Callable

import torch
from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import cgutils

from . import jit
from .scalars import Scalar, inline

# Sleef's name ends in its error bound. Those missing here overflow early, or are not exact.
SLEEF_SUFFIXES = {
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "atanh"), "u10"),
    **dict.fromkeys(("pow", "exp2", "log2", "log10"), "u10"),
    "hypot": "u05",
}
VECTOR_BITS = {"+avx2": 256, "+avx512f": 512, "+neon": 128}


@functools.cache
def vector_versions() -> dict[tuple[str, int], dict[int, str]]:
    """(function, bits) -> {lanes: symbol}, for those that this process has and can run."""
    library, features = ctypes.CDLL(torch._C.__file__), jit.host()[2].split(",")
    found: dict[tuple[str, int], dict[int, str]] = {}
    for width in (width for feature, width in VECTOR_BITS.items() if feature in features):
        for name, suffix in SLEEF_SUFFIXES.items():
            for bits, letter in ((32, "f"), (64, "d")):
                symbol = f"Sleef_{name}{letter}{width // bits}_{suffix}"
                if hasattr(library, symbol):
                    llvm.add_symbol(symbol, ctypes.cast(library[symbol], ctypes.c_void_p).value)
                    found.setdefault((name, bits), {})[width // bits] = symbol
    return found


def call(name: str, x: Scalar, *others: Scalar) -> Scalar:
    result = x.call(name, *others)
    scalar, module = result.value.callee, x.builder.module
    if "readnone" in scalar.attributes:  # it has been described already
        return result
    scalar.attributes.add("readnone")  # it sets errno, which nobody reads
    scalar.attributes.add("nounwind")
    variants = []
    for lanes, symbol in vector_versions().get((name, x.bits), {}).items():
        vector = ir.VectorType(x.value.type, lanes)
        function = ir.Function(module, ir.FunctionType(vector, [vector] * len(scalar.args)), symbol)
        # Nothing calls it yet, so a reference must keep it declared until the vectoriser runs.
        keeper = cgutils.add_global_variable(module, function.type, f"keep_{symbol}")
        keeper.initializer, keeper.linkage = function, "weak"
        variants.append(f"_ZGV_LLVM_N{lanes}{'v' * len(scalar.args)}_{scalar.name}({symbol})")
    if variants:  # llvmlite's own `add` accepts only the attributes that it knows
        set.add(scalar.attributes, f'"vector-function-abi-variant"="{",".join(variants)}"')
    return result


def _unary(name: str) -> Callable[[Scalar], Scalar]:
    return inline(lambda x: call(name, x))


def _binary(name: str) -> Callable[[Scalar, Scalar], Scalar]:
    return inline(lambda a, b: call(name, a, b))


asin, acos, atan, tan = map(_unary, ("asin", "acos", "atan", "tan"))
sinh, cosh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "asinh", "acosh", "atanh"))
log2, log10, exp2, erfc, lgamma = map(_unary, ("log2", "log10", "exp2", "erfc", "lgamma"))
atan2, hypot, nextafter, power = map(_binary, ("atan2", "hypot", "nextafter", "pow"))
