"""What a generated wrapper does with whole tensors: allocate, re-describe and check them.

The private torch functions here skip the dispatcher, which matters when a kernel takes a
microsecond. Inductor's wrappers import the same ones.
"""

from collections.abc import Sequence

import torch
from torch._C._dynamo import guards

from .faults import RuntimeIndexError

Shape = Sequence[int]

# empty_cpu(size, stride, dtype)
empty_cpu = guards._empty_strided_cpu  # type: ignore[attr-defined]
# reinterpret(tensor, size, stride, offset): a view, `offset` elements on from `tensor`'s first.
reinterpret = guards._reinterpret_tensor  # type: ignore[attr-defined]


def alias(tensor: torch.Tensor, size: Shape, stride: Shape, offset: int) -> torch.Tensor:
    """Like `reinterpret`, but slower, and PyTorch knows that the result is a view of `tensor`.

    The two then share the count of writes by which autograd sees that a saved tensor has changed.
    """
    return tensor.as_strided(size, stride, tensor.storage_offset() + offset)


def conform(
    tensor: torch.Tensor, size: Shape, stride: Shape, dtype: torch.dtype, device: str = "cpu"
) -> torch.Tensor:
    """`tensor` as kernels expect it, copied if its strides are not the ones that were traced.

    Kernels see only an address. This check is what stands between them and an operator whose
    real result differs from its fake one.
    """
    is_strided = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    if not is_strided or (tensor.shape, tensor.dtype, tensor.device.type) != (size, dtype, device):
        found = f"a {getattr(tensor, 'layout', type(tensor).__name__)}"
        if is_strided:
            found = f"{tensor.dtype} of size {tuple(tensor.shape)} on {tensor.device.type}"
        raise RuntimeError(
            f"expected a {dtype} tensor of size {tuple(size)} on {device}, as when this graph was "
            f"traced, but got {found}. If it is the result of a custom operator or an opaque "
            "callable, check that against its fake implementation. If its size depends on data, "
            "tracing has assumed that size, as it does to broadcast one."
        )
    if tensor.is_neg() or tensor._is_zerotensor():  # its memory does not hold its values
        tensor = tensor.clone()
    actual = tensor.stride()
    if actual == stride or all(a == b or n < 2 for a, b, n in zip(actual, stride, size)):  # noqa: B905
        return tensor
    copy = torch.empty_strided(size, stride, dtype=dtype, device=tensor.device)
    # A dimension that was traced as a broadcast has room for one element only.
    distinct = tuple(slice(1 if step == 0 else None) for step in stride)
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


def example(size: Shape, stride: Shape, dtype: torch.dtype, device: str) -> torch.Tensor:
    """An input for running a generated module as a script. Integers are valid as indices."""
    length = 1 + sum(max(n - 1, 0) * step for n, step in zip(size, stride, strict=True))
    make = torch.randn if dtype.is_floating_point or dtype.is_complex else torch.zeros
    return make(length, device=device).to(dtype).as_strided(size, stride)
