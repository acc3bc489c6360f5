"""Keeps what a traced graph was first called with, so that a tool can repeat that very call.

The explorer gets its numbers by running a graph again, perhaps long afterwards. By then an input
may hold other values: `h.relu_()` changes one in place, and so does an optimiser's step. So small
inputs are copied just before the call. A copy of every input would double the memory of a model,
so of a large one we keep a *checksum*: a number, computed from its bytes, that changes if they do.

PyTorch's own count of the writes to a tensor would not do. It misses those made through `.data` or
NumPy, and a tensor made in inference mode has none. Inductor has no counterpart.
"""

import copy
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .runtime.tensors import elements_spanned
from .torch_internals.modes import disable_current_modes
from .torch_internals.tensors import is_zero_tensor, storage_id

MAX_COPIED_BYTES = 16 << 20  # for each graph
CHUNK_BYTES = 1 << 20  # a checksum reads this much at a time


class FirstCall:
    """The inputs and the random state of one call. Make it before the call, which may change both.

    `constants` are the objects that the graph holds, since one may be a random generator.
    """

    def __init__(self, inputs: Sequence[Any], constants: Iterable[object]) -> None:
        self.inputs = list(inputs)  # with a copy in place of each small tensor
        self.checksums: dict[int, int] = {}  # of the large ones, by position
        self.unwatched: list[int] = []  # the positions of those that we can neither copy nor read
        generators = random_generators([*inputs, *constants])
        self.random_states = [(generator, generator.get_state()) for generator in generators]

        plain = []
        for position, x in enumerate(inputs):
            if not isinstance(x, Tensor) or x.is_meta or is_zero_tensor(x):
                continue  # it has no elements to change
            is_lazy = x.is_conj() or x.is_neg()  # a copy would lose the flag that the graph expects
            if _is_plain(x) and not is_lazy and not has_lost_its_memory(x):
                plain.append(position)
            else:
                self.unwatched.append(position)
        with disable_current_modes():  # or a mode that counts the user's operators would count ours
            self._copy_the_smallest(plain)

    def _copy_the_smallest(self, positions: list[int]) -> None:
        """Copy inputs until there is no room for more, and take a checksum of the rest.

        A tensor's whole *storage* is copied, once, so copies share memory as their originals do.
        """
        room = MAX_COPIED_BYTES
        copied_storages = set()
        copies: dict[int, Any] = {}
        for position in sorted(positions, key=lambda k: self.inputs[k].untyped_storage().nbytes()):
            x = self.inputs[position]
            storage = x.untyped_storage()
            if storage_id(storage) not in copied_storages and storage.nbytes() <= room:
                copied_storages.add(storage_id(storage))
                room -= storage.nbytes()
            if storage_id(storage) in copied_storages:
                self.inputs[position] = copy.deepcopy(x, copies)
            else:
                self.checksums[position] = _checksum(x)

    def changed(self) -> list[int]:
        """The positions of the large inputs that do not hold what they did."""
        positions = []
        for position, checksum in sorted(self.checksums.items()):
            x = self.inputs[position]
            if has_lost_its_memory(x) or _checksum(x) != checksum:
                positions.append(position)
        return positions

    def rewind_generators(self) -> None:
        """Make the next random numbers be those that the call drew."""
        for generator, state in self.random_states:
            generator.set_state(state)


def random_generators(objects: Iterable[object]) -> list[torch.Generator]:
    """List PyTorch's own generators, and any among `objects`."""
    # There are no CUDA generators until CUDA has been used.
    generators = [torch.default_generator, *torch.cuda.default_generators]
    return generators + [x for x in objects if isinstance(x, torch.Generator)]


def _is_plain(x: Tensor) -> bool:
    """Whether its elements are simply in its storage, unlike those of a sparse tensor."""
    is_dense = type(x) is Tensor and x.layout == torch.strided and not x.is_nested
    return is_dense and not x.is_quantized and (x.is_cpu or x.is_cuda)


def has_lost_its_memory(x: Tensor) -> bool:
    """Whether its storage is too short for its elements, as after `resize_(0)` on the storage."""
    if not _is_plain(x) or x.numel() == 0 or is_zero_tensor(x):
        return False
    elements = x.storage_offset() + elements_spanned(x.shape, x.stride())
    return x.untyped_storage().nbytes() < elements * x.element_size()


def _checksum(x: Tensor) -> int:
    """Take the CRC of the bytes from a tensor's first element to its last."""
    start = x.storage_offset() * x.element_size()
    length = elements_spanned(x.shape, x.stride()) * x.element_size()
    storage = torch.empty(0, dtype=torch.uint8, device=x.device).set_(x.untyped_storage())
    checksum = 0
    for chunk in storage[start : start + length].split(CHUNK_BYTES):
        # NumPy is given a copy, since memory that it has seen can never be resized.
        checksum = zlib.crc32(chunk.to("cpu", copy=True).numpy().data, checksum)
    return checksum
