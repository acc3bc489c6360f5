"""The `@triton_kernel` decorator: launches a kernel, or compiles it for a GPU that is not here.

Inductor's counterpart is `CachingAutotuner`, in `runtime/triton_heuristics.py`.
"""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch
import triton
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from ..faults import raise_fault
from . import interpreter

# Eager rounds a product before adding to it, and keeps subnormal numbers.
EXACT = {"enable_fp_fusion": False}
EXACT_ON_NVIDIA = {**EXACT, "enable_reflect_ftz": False}


def triton_kernel(**settings: Any) -> Callable[[Callable[..., None]], "TritonKernel"]:
    return lambda function: TritonKernel(function, **settings)


class TritonKernel:
    """Call it with its arguments, and the size of each axis that programs share out."""

    def __init__(
        self,
        function: Callable[..., None],
        signature: Mapping[str, str],
        constexprs: Mapping[str, int],
        num_warps: int,
    ) -> None:
        self.function = triton.JITFunction(function)
        self.signature, self.constexprs, self.num_warps = signature, constexprs, num_warps

    def __call__(self, *arguments: Any, sizes: Sequence[int]) -> None:
        if 0 in sizes:
            return
        device = arguments[0].device
        values: list[Any] = [
            _as_integer(a) if isinstance(a, bool | float) else a for a in arguments
        ]
        if "faults" in self.signature:
            values.append(torch.from_numpy(numpy.zeros(1, "int32")).to(device))
        if device.type == "cpu":
            blocks = interpreter.larger_blocks(self.constexprs, sizes[0])
            interpreter.run(self.function, _grid(sizes, blocks), values, blocks)
        else:
            exact = EXACT if torch.version.hip else EXACT_ON_NVIDIA
            with torch.cuda.device(device):  # Triton launches on its current stream
                launch = self.function[_grid(sizes, self.constexprs)]
                launch(*values, **self.constexprs, num_warps=self.num_warps, **exact)
        # This waits for the GPU. A device-side assert would not, but no later call could run.
        if "faults" in self.signature and (faults := values[-1].item()):
            raise_fault(faults, self.function.__name__)

    def asm(self, target: str) -> dict[str, Any]:
        """Every stage of Triton's compiler for `target`, such as "cuda:90" or "hip:gfx942"."""
        gpu = _parse_target(target)
        # As Triton does at a launch, when it finds that tensors start on a 16-byte boundary.
        aligned = {
            (position,): [["tt.divisibility", 16]]
            for position, kind in enumerate(self.signature.values())
            if kind.startswith("*")
        }
        signature = {**self.signature, **dict.fromkeys(self.constexprs, "constexpr")}
        source = ASTSource(self.function, signature, dict(self.constexprs), aligned)
        exact = EXACT_ON_NVIDIA if gpu.backend == "cuda" else EXACT
        with interpreter.lock:
            return dict(triton.compile(source, gpu, {"num_warps": self.num_warps, **exact}).asm)


def _as_integer(number: float) -> int:
    return (
        number + 0 if isinstance(number, bool) else struct.unpack("q", struct.pack("d", number))[0]
    )


def _grid(sizes: Sequence[int], blocks: Mapping[str, int]) -> tuple[int]:
    """One dimension, because a GPU limits the others to 65,535 programs."""
    return (math.prod(map(triton.cdiv, sizes, blocks.values())),)


def _parse_target(text: str) -> GPUTarget:
    """`backend:architecture`, and then `:warp_size` if that is not the usual one."""
    backend, architecture, warp_size = (*str(text).split(":", 2), "", "")[:3]
    usual = 64 if architecture.startswith("gfx9") else 32
    try:
        if not architecture or (backend == "cuda" and int(architecture) < 70):
            raise ValueError("it names no architecture that Triton supports")
        name = int(architecture) if architecture.isdigit() else architecture
        target = GPUTarget(backend, name, int(warp_size or usual))
        make_backend(target)
    except (ValueError, RuntimeError) as error:
        raise ValueError(
            f"{text!r} is not a target like 'cuda:90' or 'hip:gfx942' for one of the installed "
            f"Triton backends, which are {sorted(backends)}"
        ) from error
    return target
