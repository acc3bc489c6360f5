"""Defines the `@triton_kernel` decorator, which launches a Triton kernel or shows its assembly.

A Triton kernel runs as many *programs* at once. Each handles one *block* of elements, and the
*grid* says how many programs there are. With an axis of 5,000 elements and `XBLOCK` 1,024, there
are five. On CPU tensors they are run by Triton's interpreter.

Inductor's counterpart is `CachingAutotuner`, in `runtime/triton_heuristics.py`.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import triton
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from ..faults import raise_fault
from . import interpreter

# Settings of Triton's compiler. Eager rounds a product before adding to it, and keeps
# subnormal numbers, so our kernels must too.
EXACT = {"enable_fp_fusion": False}
EXACT_ON_NVIDIA = {**EXACT, "enable_reflect_ftz": False}

ALIGNMENT = 16  # bytes; at a launch Triton notes each tensor that starts at a multiple of this
MOST_BATCH_PROGRAMS = 65_535  # a GPU's limit on each dimension of a grid but the first
OLDEST_CUDA = 70  # the oldest NVIDIA architecture that Triton supports
# A warp is a group of threads that run in step. AMD's "gfx9" family has wider ones than the rest.
WARP_SIZE, GFX9_WARP_SIZE = 32, 64


def triton_kernel(**settings: Any) -> Callable[[Callable[..., None]], "TritonKernel"]:
    """Return a decorator that makes a `TritonKernel` with these settings."""
    return lambda function: TritonKernel(function, **settings)


class TritonKernel:
    """A kernel. Call it with its arguments, and the size of each axis that programs share out.

    `signature` gives each argument's type, such as "*fp32" for a tensor. `constexprs` gives the
    size of a block along each axis, and `num_warps` the groups of threads that run one program.
    A kernel for a batch of matrix products is also told how many there are.
    """

    def __init__(
        self,
        function: Callable[..., None],
        signature: Mapping[str, str],
        constexprs: Mapping[str, int],
        num_warps: int,
    ) -> None:
        self.function = triton.JITFunction(function)
        self.signature, self.constexprs, self.num_warps = signature, constexprs, num_warps
        exact = EXACT if torch.version.hip else EXACT_ON_NVIDIA
        self._settings = {**constexprs, "num_warps": num_warps, **exact}
        self._scalars = [k for k, kind in enumerate(signature.values()) if not _is_pointer(kind)]

    def __call__(self, *arguments: Any, sizes: Sequence[int], batch: int = 1) -> None:
        if 0 in sizes or batch == 0:
            return
        device = arguments[0].device
        values = list(arguments)
        for position in self._scalars:
            values[position] = _as_integer(values[position])
        if "faults" in self.signature:  # the kernel sets bits in this if, say, an index is bad
            # It is cleared where it lies. A copy from the CPU would wait for all earlier kernels.
            values.append(torch.zeros(1, dtype=torch.int32, device=device))
        if device.type == "cpu":
            self._interpret(values, sizes, batch)
        else:
            with torch.cuda.device(device):  # Triton launches on its current stream
                self.function[_grid(sizes, self.constexprs, batch)](*values, **self._settings)
        # This waits for the GPU. A device-side assert would not, but no later call could run.
        if "faults" in self.signature and (faults := values[-1].item()):
            raise_fault(faults, self.function.__name__)

    def _interpret(self, values: Sequence[Any], sizes: Sequence[int], batch: int) -> None:
        blocks = interpreter.larger_blocks(self.constexprs, sizes[0])
        interpreter.run(self.function, _grid(sizes, blocks, batch), values, blocks)

    def asm(self, target: str) -> dict[str, Any]:
        """Every stage of Triton's compiler for `target`, such as "cuda:90" or "hip:gfx942"."""
        gpu = _parse_target(target)
        aligned = {}  # assume that every tensor is aligned, as a launch would usually find
        for position, kind in enumerate(self.signature.values()):
            if _is_pointer(kind):
                aligned[(position,)] = [["tt.divisibility", ALIGNMENT]]
        signature = dict(self.signature) | dict.fromkeys(self.constexprs, "constexpr")
        source = ASTSource(self.function, signature, dict(self.constexprs), aligned)
        exact = EXACT_ON_NVIDIA if gpu.backend == "cuda" else EXACT
        with interpreter.lock:
            compiled = triton.compile(source, gpu, {"num_warps": self.num_warps} | exact)
            return dict(compiled.asm)


def _is_pointer(kind: str) -> bool:
    return kind.startswith("*")  # as in "*fp32"


def _as_integer(number: float) -> int:
    """Turn a bool into 0 or 1, and a float into its 64 bits. Triton would round it to float32."""
    if not isinstance(number, float):
        return int(number)
    (bits,) = struct.unpack("q", struct.pack("d", number))
    return bits


def _grid(sizes: Sequence[int], blocks: Mapping[str, int], batch: int) -> tuple[int, ...]:
    """The number of programs. All the blocks go in the first dimension, which may be longest."""
    programs = 1
    for size, block in zip(sizes, blocks.values(), strict=False):
        programs *= (size + block - 1) // block  # `triton.cdiv` does this, but far more slowly
    if batch == 1:
        return (programs,)
    return (programs, min(batch, MOST_BATCH_PROGRAMS))  # the kernel loops over any more


def _parse_target(text: str) -> GPUTarget:
    """Read `backend:architecture`, with `:warp_size` after it if that is not the usual one."""
    backend, _, rest = str(text).partition(":")
    architecture, _, warp_size = rest.partition(":")
    usual = GFX9_WARP_SIZE if architecture.startswith("gfx9") else WARP_SIZE
    try:
        if not architecture or (backend == "cuda" and int(architecture) < OLDEST_CUDA):
            raise ValueError("it names no architecture that Triton supports")
        name = int(architecture) if architecture.isdigit() else architecture
        target = GPUTarget(backend, name, int(warp_size or usual))
        make_backend(target)  # raises if no installed backend takes it
    except (ValueError, RuntimeError) as error:
        raise ValueError(
            f"{text!r} is not a target like 'cuda:90' or 'hip:gfx942' for one of the installed "
            f"Triton backends, which are {sorted(backends)}"
        ) from error
    return target
