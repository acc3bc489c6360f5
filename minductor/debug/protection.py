"""Lets a tool run a graph an extra time, without the user's program noticing.

A run of ATen operators leaves two marks: it may write to its inputs, and it may draw random
numbers. So the tool passes copies of those inputs, and puts the random generators back afterwards.
Inductor also copies the inputs that a kernel writes to before it times it, in
`runtime/triton_heuristics.py`.
"""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from ..first_call import random_generators
from ..torch_internals.tensors import storage_id
from .host import is_new_device


def copy_written(inputs: Sequence[Any], is_written: Sequence[bool]) -> list[Any]:
    """Return the inputs, with a copy in place of each one that a run may write to.

    Copies share memory with each other wherever their originals do.
    """
    copies: dict[Any, Any] = {}  # one table for all, so that each storage is copied once
    safe = []
    for x, needs_copy in zip(inputs, is_written, strict=True):
        if isinstance(x, torch.Tensor):
            x = x.detach()  # `deepcopy` refuses a tensor that autograd has computed
        safe.append(_copy(x, copies) if needs_copy else x)
    return safe


def _copy(x: Any, copies: dict[Any, Any]) -> Any:
    if not isinstance(x, torch.Tensor) or not is_new_device(x.device):
        return copy.deepcopy(x, copies)
    # `deepcopy` asks the device's C++ allocator for a storage, and crashes if there is none.
    storage = x.untyped_storage()
    key = storage_id(storage), x.dtype
    if key not in copies:
        copies[key] = x.as_strided([storage.nbytes() // x.itemsize], [1], 0).clone()
    return copies[key].as_strided(x.shape, x.stride(), x.storage_offset())


@contextlib.contextmanager
def restoring_generators(objects: Iterable[object]) -> Iterator[None]:
    """Undo every draw that the block makes from PyTorch's generators, or from any in `objects`.

    Two runs, each in a block of its own, therefore draw the same numbers.
    """
    generators = random_generators(objects)
    states = [generator.get_state() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
