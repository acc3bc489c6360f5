"""This module translates what PyTorch's fake tensors say about the real ones into our own terms.

While PyTorch records a graph, it gives each node a *fake* tensor, which has the size, strides and
dtype that *eager* (PyTorch with no compiler) would give, but no elements. The fake for `x[1:]`,
where `x` is a 4 x 6 matrix, becomes `Layout(size=(3, 6), stride=(6, 1), offset=6)`. Fakes also show
which tensors share memory, or *storage*. The tensor that owns it, here `x`, is the *root*.

Inductor reads the same facts in `GraphLowering`, in `graph.py`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..ir.dtypes import dtype_name
from ..ir.layout import Buffer, Layout, Opaque, TensorType
from ..ir.symbols import hint
from ..ir.tensors import TensorBox
from ..torch_internals.tensors import storage_id
from .sizes import SYMBOLIC, Sizes, numbers_with_sources

Supports = Callable[[torch.device, torch.dtype], bool]


class Fakes:
    """Describes the fake values of one graph, for a target that `supports` certain tensors."""

    def __init__(self, supports: Supports) -> None:
        self.supports = supports
        self.sizes = Sizes()
        self._offsets: dict[TensorBox, int | torch.SymInt] = {}  # of each root, in eager's storage
        self._owners: dict[int, Buffer] = {}  # the first buffer seen in each fake storage

    def obstacle(self, fake: Any) -> str | None:
        """Why kernels cannot handle this value, if they cannot."""
        if isinstance(fake, Tensor):
            if fake.layout != torch.strided or fake.is_nested or fake.is_neg():
                return "kernels need plain strided tensors"
            if not self.supports(fake.device, fake.dtype):
                return f"no kernels for {dtype_name(fake.dtype)} on {fake.device.type}"
        if not self.sizes.are_bound(number for number, _ in numbers_with_sources(fake, "")):
            return "its size depends on the data"
        return None

    def type(self, fake: Tensor) -> TensorType:
        size = tuple(map(self.sizes.convert, fake.shape))
        return TensorType(size=size, dtype=fake.dtype, device=fake.device)

    def layout(self, fake: Tensor, offset: int | torch.SymInt = 0) -> Layout:
        size = tuple(map(self.sizes.convert, fake.shape))
        stride = tuple(map(self.sizes.convert, fake.stride()))
        return Layout(size, stride, self.sizes.convert(offset))

    def attach(self, box: TensorBox, fake: Tensor) -> None:
        """Tell `box` where eager keeps its elements, counting from its root's first element."""
        start = self._offsets.setdefault(box.root, fake.storage_offset())
        offset = 0 if box.root is box else fake.storage_offset() - start
        box.eager_layout = self.layout(fake, offset)

    def in_memory(self, name: str, fake: Any) -> Any:
        """Describe an input or a result of ATen's, which generated code will hold as `name`.

        The answer is a number's formula, a `TensorBox`, or `Opaque` if kernels cannot read it.
        """
        if isinstance(fake, SYMBOLIC) and not self.obstacle(fake):
            return self.sizes.convert(fake)
        if not isinstance(fake, Tensor) or fake.layout != torch.strided:
            return Opaque(name)
        storage = storage_id(fake.untyped_storage())
        owner = self._owners.get(storage)
        if self.obstacle(fake):
            return self._register(storage, Opaque(name, owner))
        buffer = Buffer(name, fake.dtype, fake.device, self.layout(fake), owner)
        box = TensorBox(self._register(storage, buffer))
        self.attach(box, fake)
        return box

    def note_owner(self, fake: Any, buffer: Buffer) -> None:
        """Record that `fake` is in `buffer`, so that a view which ATen makes of it is known."""
        if isinstance(fake, Tensor) and fake.layout == torch.strided:
            self._owners[storage_id(fake.untyped_storage())] = buffer.storage

    def _register(self, storage: int, buffer: Buffer) -> Buffer:
        self._owners.setdefault(storage, buffer)
        return buffer


def overlaps(layout: Layout) -> bool:
    """Whether two indices may share an address, so that it is not safe to write.

    Size (3, 4) with strides (2, 1) overlaps: a row reaches 3 places on, and the next starts at 2.
    """
    reach = 0  # how far the dimensions with shorter strides go from an element
    for dim in reversed(layout.order):
        size, stride = hint(layout.size[dim]), hint(layout.stride[dim])
        is_broadcast = layout.stride[dim] == 0 and layout.size[dim] != 1  # whatever its hint
        if is_broadcast or (size > 1 and stride <= reach):
            return layout.numel != 0
        reach += max(size - 1, 0) * stride
    return False
