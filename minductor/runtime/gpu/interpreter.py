"""Runs a Triton kernel on CPU tensors, in Triton's own interpreter.

A kernel runs as many *programs*, each of which handles one *block* of elements. The interpreter
runs them one after another, with NumPy. Triton's switch for it is an environment variable that also
stops its compiler from working, so here it is switched on for one launch at a time.

Inductor has no counterpart.
"""

import contextlib
import functools
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from .. import numpy_math

# The interpreter lacks libdevice, the GPU's math library, so NumPy stands in for these.
LIBDEVICE = """
    exp expm1 exp2 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh erf erfc lgamma trunc rint pow fmod atan2 hypot nextafter copysign
"""
# Blocks are enlarged until they have this many elements, or there are only this many programs.
MAX_BLOCK_ELEMENTS = 65_536
FEW_PROGRAMS = 16

lock = threading.RLock()  # the interpreter patches Triton's modules while it runs


def larger_blocks(constexprs: Mapping[str, int], size: int) -> dict[str, int]:
    """Return block sizes with which fewer programs cover the `size` elements of the axis `x`.

    The interpreter's time goes on programs, not on elements. For a size of 100,000, an `XBLOCK` of
    1,024 becomes 8,192, and 98 programs become 13.
    """
    blocks = dict(constexprs)
    while size > FEW_PROGRAMS * blocks["XBLOCK"]:
        if math.prod(blocks.values()) >= MAX_BLOCK_ELEMENTS:
            break
        blocks["XBLOCK"] *= 2
    return blocks


def run(
    function: Any, grid: tuple[int, ...], arguments: Sequence[Any], blocks: Mapping[str, int]
) -> None:
    """Run a kernel's programs, of which `grid` gives the number."""
    _warn_once()
    with lock, _interpreting():
        executor = interpreter.GridExecutor(_rewritten(function.fn), function.arg_names, grid)
        # Its copies to the host and back are needless here, and trip on tensors that share memory.
        executor._init_args_hst = lambda args, kwargs: (args, kwargs)
        executor._restore_args_dev = lambda *_: None
        executor(*arguments, **blocks)


@functools.cache
def _warn_once() -> None:
    message = "Triton kernels run on CPU tensors in its interpreter, for study and not for speed"
    warnings.warn(message, stacklevel=1)


def _rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel's Python function, in the form that the interpreter can call."""
    return interpreter.InterpretedFunction(function).rewrite()


@contextlib.contextmanager
def _interpreting() -> Iterator[None]:
    """Within this block, the interpreter has what it lacks, and four of its faults are mended."""
    untyped_binary_op = interpreter.InterpreterBuilder.binary_op
    integer_dot = interpreter.InterpreterBuilder.create_dot
    flushing_convert_float = interpreter._convert_float
    own_patch_tensor = interpreter._patch_lang_tensor

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:  # one kernel calling another
        scope = interpreter._patch_lang(function.fn)
        try:
            return _rewritten(function.fn)(*args, **kwargs)
        finally:
            scope.restore()

    def binary_op(builder: Any, *args: Any) -> Any:
        result = untyped_binary_op(builder, *args)
        if result.data.dtype == bool:  # it labels a comparison with its operands' type
            result.dtype = tl.int1
        return result

    def convert_float(data: Any, source: Any, result: Any, rounding: Any) -> Any:
        # A bfloat16 is the upper 16 bits of a float32.
        if (source, result) == (tl.bfloat16, tl.float32):  # its own flushes subnormals to zero
            return data.view("uint16").astype("uint32") << 16
        if (source, result) == (tl.float32, tl.bfloat16):  # a kernel has rounded it already
            return (data.view("uint32") >> 16).astype("uint16")
        return flushing_convert_float(data, source, result, rounding)

    def create_dot(builder: Any, left: Any, right: Any, *rest: Any) -> Any:
        if left.dtype == tl.bfloat16:  # its own would multiply their bits, as integers
            left, right = builder.cast_impl(left, tl.float32), builder.cast_impl(right, tl.float32)
        return integer_dot(builder, left, right, *rest)

    def patch_tensor(tensor: Any, scope: Any) -> None:
        own_patch_tensor(tensor, scope)
        # A loop's bound is an array of one element. Triton 3.6 gives that to `int`, which NumPy
        # refuses from 2.4 on.
        scope.set_attr(tensor, "__index__", lambda bound: int(bound.handle.data.item()))

    stand_ins: dict[str, Any] = {
        name: functools.partial(_by_numpy, name) for name in LIBDEVICE.split()
    }
    stand_ins["nearbyint"] = stand_ins["rint"]
    with (
        mock.patch.object(triton.JITFunction, "__call__", call),
        mock.patch.object(interpreter.InterpreterBuilder, "binary_op", binary_op),
        mock.patch.object(interpreter.InterpreterBuilder, "create_dot", create_dot),
        mock.patch.object(interpreter, "_convert_float", convert_float),
        mock.patch.object(interpreter, "_patch_lang_tensor", patch_tensor),
        mock.patch.multiple(libdevice, **stand_ins),
        numpy.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        yield


def _by_numpy(name: str, *operands: Any) -> Any:
    """Compute a libdevice function on the NumPy arrays that hold the interpreter's values."""
    result = numpy_math.apply(name, *(operand.handle.data for operand in operands))
    dtype = operands[0].dtype
    is_block = any(operand.type.is_block() for operand in operands)
    kind = tl.block_type(dtype, list(result.shape)) if is_block else dtype
    return tl.tensor(interpreter.TensorHandle(result, dtype), kind)
