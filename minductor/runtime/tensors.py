"""Allocates, views and checks whole tensors, for the generated function that calls the kernels.

A tensor's *strides* say how many elements apart in memory its neighbours are along each dimension.
A kernel is given only an address, and has the strides that were seen when the graph was traced
written into its code. These functions run on every call, so they are written for speed.

Inductor's wrappers, from `codegen/wrapper.py`, allocate and view with the same two functions.
"""

from collections.abc import Sequence

import torch

from ..torch_internals import profiler
from ..torch_internals.tensors import empty_strided_cpu, is_zero_tensor, reinterpret_tensor
from .faults import RuntimeIndexError

Shape = Sequence[int]

# empty_cpu(size, stride, dtype): a new tensor, with whatever its memory happened to hold.
empty_cpu = empty_strided_cpu
# reinterpret(tensor, size, stride, offset): a view, `offset` elements on from `tensor`'s first.
reinterpret = reinterpret_tensor
# `with record_function(name):` shows a kernel's launch in `torch.profiler`, if that is running.
record_function = profiler.record_function


def alias(tensor: torch.Tensor, size: Shape, stride: Shape, offset: int) -> torch.Tensor:
    """Like `reinterpret`, but slower, and PyTorch knows that the result is a view of `tensor`.

    The two then share the count of writes by which autograd sees that a saved tensor has changed.
    """
    return tensor.as_strided(size, stride, tensor.storage_offset() + offset)


def conform(
    tensor: torch.Tensor, size: Shape, stride: Shape, dtype: torch.dtype, device: str = "cpu"
) -> torch.Tensor:
    """Check a tensor, and return it or else a copy that has the strides that were traced.

    Kernels see only an address. This check is what stands between them and an operator whose
    real result differs from the one that tracing predicted.
    """
    is_strided = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    if not is_strided or (tensor.shape, tensor.dtype, tensor.device.type) != (size, dtype, device):
        if is_strided:
            found = f"{tensor.dtype} of size {tuple(tensor.shape)} on {tensor.device.type}"
        else:
            found = f"a {getattr(tensor, 'layout', type(tensor).__name__)}"
        raise RuntimeError(
            f"expected a {dtype} tensor of size {tuple(size)} on {device}, as when this graph was "
            f"traced, but got {found}. If it is the result of a custom operator or an opaque "
            "callable, check that against its fake implementation. If its size depends on data, "
            "tracing has assumed that size, as it does to broadcast one."
        )
    if tensor.is_neg() or is_zero_tensor(tensor):  # its memory does not hold its values
        tensor = tensor.clone()
    actual = tensor.stride()
    # A stride does not matter along a dimension that has fewer than two elements.
    if actual == stride or all(a == b or n < 2 for a, b, n in zip(actual, stride, size)):  # noqa: B905
        return tensor
    copy = torch.empty_strided(size, stride, dtype=dtype, device=tensor.device)
    # A dimension whose stride is 0 repeats one element, so only that one is copied.
    distinct = tuple(slice(0, 1) if step == 0 else slice(None) for step in stride)
    copy[distinct] = tensor[distinct]
    return copy


def expect(actual: int, traced: int) -> None:
    """Check a number that came from data, which tracing has replaced by an expression."""
    if actual != traced:
        raise RuntimeError(
            f"a run-time check failed: expected {traced}, but the data gave {actual}"
        )


def require(holds: bool, message: str) -> None:
    """Check something about this call's sizes that kernels rely on, and that no guard covers."""
    if not holds:
        raise RuntimeIndexError(message)


def elements_spanned(size: Shape, stride: Shape) -> int:
    """How many elements of memory a tensor covers, from its first to its last, with any gaps.

    With the size (2, 3) and the strides (10, 1), the last element is at 10 + 2, so this is 13.
    """
    last = 0
    for length, step in zip(size, stride, strict=True):
        if length == 0:
            return 0
        last += (length - 1) * step
    return last + 1


def example(size: Shape, stride: Shape, dtype: torch.dtype, device: str) -> torch.Tensor:
    """Make an input for a generated module that is run as a script. Integers are all 0."""
    make = torch.randn if dtype.is_floating_point or dtype.is_complex else torch.zeros
    memory = make(elements_spanned(size, stride), device=device).to(dtype)
    return memory.as_strided(size, stride)
