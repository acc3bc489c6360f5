"""Defines the `@kernel` decorator, which compiles a Python function and calls it on tensors.

A kernel's work is cut into numbered *steps*, so that threads can share it. The function does the
steps from `start` up to `stop`. It returns its *faults*, which are 0 if nothing went wrong. Its
annotations are Numba types, and its tensors come before any other argument:

    @kernel
    def double(start: int64, stop: int64, x: pointer(float32), out: pointer(float32)):
        for i in range(start, stop):
            out[i] = x[i] + x[i]
        return 0

    double(x, out, steps=1000, max_threads=2)    # two threads, with 500 steps each

Inductor loads and calls its C++ kernels with `CppPythonBindingsCodeCache`, in `codecache.py`.
"""

import logging
import struct
import time
from collections.abc import Callable
from typing import Any

import torch
from numba import types

from ..torch_internals.profiler import is_profiling, record_function
from . import cache, heap, jit, threads
from .faults import raise_fault

log = logging.getLogger(__name__)

pointer = types.CPointer

# Where the machine code for each cache key has been loaded. Identical kernels share theirs.
_addresses: dict[str, int] = {}


def _describe(function: Any, signature: list[types.Type]) -> str:
    """Describe all that a kernel's machine code depends on. That leaves out its own name."""
    code = function.__code__
    # What each global name in the function stands for.
    meanings = [function.__globals__.get(name) for name in code.co_names]
    # A function's `repr` holds its address, which differs between processes, so use its name.
    names = [getattr(meaning, "__qualname__", meaning) for meaning in meanings]
    return repr((code.co_code, code.co_consts, code.co_names, names, signature))


class kernel:
    """A compiled kernel. Call it with its arguments, its number of steps, and a thread limit."""

    vectorize = True

    def __init__(self, function: Callable[..., int]) -> None:
        self.function = function
        self.signature = {name: str(kind) for name, kind in function.__annotations__.items()}
        self._types = list(function.__annotations__.values())
        self.address = self._compile()
        self._entry = threads.Entry(self.address)
        # Arguments travel as one block of 8-byte words, and a tensor as its address.
        # In `struct`'s notation "d" is a float64, and "q" an int64.
        _start, _stop, *argument_types = self._types
        formats = ["d" if kind == types.float64 else "q" for kind in argument_types]
        self._pack = struct.Struct("".join(formats)).pack
        self._tensor_count = sum(isinstance(kind, pointer) for kind in argument_types)

    def __call__(self, *arguments: Any, steps: int, max_threads: int = 1) -> None:
        addresses = map(torch.Tensor.data_ptr, arguments[: self._tensor_count])
        block = self._pack(*addresses, *arguments[self._tensor_count :])
        if is_profiling():
            with record_function(self.function.__name__):
                faults = self._launch(block, steps, max_threads)
        else:
            faults = self._launch(block, steps, max_threads)
        if faults:
            raise_fault(faults, self.function.__name__)

    def _launch(self, block: bytes, steps: int, max_threads: int) -> int:
        if max_threads > 1 and (count := threads.launcher().threads_for(steps, max_threads)) > 1:
            return threads.launcher().launch(self.address, block, steps, count)
        return self._entry(block, 0, steps)

    def asm(self, target: str = "host") -> dict[str, str]:
        """The kernel's optimised LLVM IR, and its assembly for this processor."""
        if target != "host":
            raise ValueError(f"a Numba kernel compiles for 'host' alone, not for {target!r}")
        with jit.lock:
            module = jit.optimise(jit.to_llvm(self.function, self._types, "entry"), self.vectorize)
            return {"llir": str(module), "asm": jit.machine().emit_assembly(module)}

    def _compile(self) -> int:
        """Return the address of the machine code: loaded already, read from disk, or made now."""
        key = cache.key(_describe(self.function, self._types) + str(self.vectorize))
        symbol = f"kernel_{key}"
        with jit.lock:
            if key not in _addresses:
                code = cache.read(key)
                if code is None:
                    start = time.perf_counter()
                    source = jit.to_llvm(self.function, self._types, symbol)
                    code = jit.to_object(source, self.vectorize)
                    elapsed = time.perf_counter() - start
                    log.debug("compiled %s in %.2f s", self.function.__name__, elapsed)
                    cache.write(key, code)
                if heap.is_used_by(code):
                    heap.load()
                _addresses[key] = jit.load(code, symbol)
            return _addresses[key]


class scalar_kernel(kernel):
    """A kernel that LLVM may not vectorise, to show what vectors buy."""

    vectorize = False
