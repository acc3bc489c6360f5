"""Defines the two kinds of value in a kernel: a block of numbers, and a block of addresses."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy
import torch


class Block(numpy.ndarray):
    """A NumPy array, which follows Triton's rules where those differ from NumPy's."""

    def to(self, dtype: Any) -> "Block":
        return block(self, dtype)

    def __getitem__(self, index: Any) -> Any:
        for part in index if isinstance(index, tuple) else (index,):
            if part is not None and not (isinstance(part, slice) and part == slice(None)):
                raise TypeError("a block can be indexed only with `:` and `None`")
        return super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("a block cannot be changed; make a new one with `tl.where`")

    def __repr__(self) -> str:
        return str(numpy.asarray(self))  # NumPy's own way would index it

    __str__ = __repr__

    def _not_in_place(self, other: Any) -> Any:
        """Make Python read `a += b` as `a = a + b`, which leaves the old block as it was."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = _not_in_place
    __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _not_in_place

    # Triton rounds a quotient towards zero: -7 // 2 is -3, and -7 % 2 is -1.

    def __mod__(self, other: Any) -> Any:
        return numpy.fmod(self, other)

    def __rmod__(self, other: Any) -> Any:
        return numpy.fmod(other, self)

    def __floordiv__(self, other: Any) -> Any:
        return numpy.floor_divide(self - self % other, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return block(other) // self


def block(values: Any, dtype: Any = None) -> Block:
    return numpy.asarray(values, dtype).view(Block)


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address for each lane, as a number of elements from the start of `tensor`."""

    tensor: torch.Tensor
    offsets: Any = 0

    __array_ufunc__ = None  # so that NumPy leaves `block + pointer` to us

    def __add__(self, steps: Any) -> Self:
        if block(steps).dtype.kind not in "iu":
            raise TypeError("only whole numbers can be added to a pointer")
        return replace(self, offsets=block(self.offsets + steps))

    __radd__ = __add__

    def __sub__(self, steps: Any) -> Self:
        return self + -steps

    def __getitem__(self, index: Any) -> Self:
        return replace(self, offsets=block(self.offsets)[index])

    def read(self, offsets: numpy.ndarray, mask: numpy.ndarray) -> numpy.ndarray:
        """The elements at `offsets`, for those lanes in which `mask` is true."""
        return self._memory()[self._places(offsets[mask])]

    def write(self, offsets: numpy.ndarray, mask: numpy.ndarray, values: numpy.ndarray) -> None:
        self._memory()[self._places(offsets[mask])] = values[mask]

    def _memory(self) -> numpy.ndarray:
        """All the memory that the tensor is a part of. As on a GPU, a kernel can stray into it."""
        whole = torch.empty(0, dtype=self.tensor.dtype)
        return whole.set_(self.tensor.untyped_storage()).numpy()

    def _places(self, offsets: numpy.ndarray) -> numpy.ndarray:
        places = offsets + int(self.tensor.storage_offset())
        if (places < 0).any() or (places >= len(self._memory())).any():
            raise IndexError("an address is outside the memory that the kernel was given")
        return places
