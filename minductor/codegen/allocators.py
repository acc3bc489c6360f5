"""Lets a target supply the memory for the buffers that the wrapper makes.

    buf0 = empty_cpu(size, stride, dtype)    ->    buf0 = allocate_cpu(size, stride, dtype, device)

A first reading can skip this file. In Inductor, a device's wrapper overrides `make_allocation`, in
`codegen/wrapper.py`.
"""

import functools

import torch
from torch import Tensor

from ..runtime.tensors import Shape, elements_spanned
from .target import Allocator, Target
from .targets import target_for


def allocator_for(target: Target, device: torch.device) -> Allocator | None:
    """The allocator of the target for this device, if it has one, with its results checked."""
    target = target_for(target, device)
    if not isinstance(target, Target) or target.allocate_buffer is None:
        return None
    return functools.partial(_allocate_and_check, target.allocate_buffer)


def _allocate_and_check(
    allocate: Allocator, size: Shape, stride: Shape, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """A kernel is given only an address, so a wrong tensor would let it write to any memory."""
    tensor = allocate(size, stride, dtype, device)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"allocate_buffer must return a tensor, not {type(tensor).__name__}")
    wanted = size, stride, dtype, device
    place = torch.device(tensor.device.type) if device.index is None else tensor.device
    given = tuple(tensor.shape), tensor.stride(), tensor.dtype, place
    if given != wanted:
        raise RuntimeError(f"allocate_buffer was asked for {wanted}, but gave {given}")
    # PyTorch takes two tensors in one storage for views of each other, and counts from its start.
    needed = elements_spanned(size, stride) * dtype.itemsize
    if tensor.storage_offset() != 0 or tensor.untyped_storage().nbytes() < needed:
        raise RuntimeError(
            f"allocate_buffer must give a tensor at the start of a storage of its own, of at least "
            f"{needed} bytes. To use a part of a larger block, wrap that with torch.frombuffer."
        )
    return tensor
