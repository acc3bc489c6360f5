"""What the fake tensors on an FX graph say about the real ones, in the IR's terms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..ir.dtypes import dtype_name
from ..ir.layout import Buffer, Layout, Opaque
from ..ir.symbols import hint
from ..ir.tensors import TensorBox, TensorType
from .sizes import SYMBOLIC, Sizes, readings

Supports = Callable[[torch.device, torch.dtype], bool]


class Fakes:
    """Describes the fake values of one graph, for a target that `supports` certain tensors."""

    def __init__(self, supports: Supports) -> None:
        self.supports = supports
        self.sizes = Sizes()
        self._offsets: dict[TensorBox, Any] = {}  # eager's storage offset for each root
        self._owners: dict[int, Buffer] = {}  # the first buffer seen in each fake storage

    def obstacle(self, fake: Any) -> str | None:
        """Why kernels cannot handle this value, if they cannot."""
        if isinstance(fake, Tensor):
            if fake.layout != torch.strided or fake.is_nested or fake.is_neg():
                return "kernels need plain strided tensors"
            if not self.supports(fake.device, fake.dtype):
                return f"no kernels for {dtype_name(fake.dtype)} on {fake.device.type}"
        if not self.sizes.are_bound(number for number, _ in readings(fake, "")):
            return "its size depends on the data"
        return None

    def type(self, fake: Tensor) -> TensorType:
        size = tuple(map(self.sizes.convert, fake.shape))
        return TensorType(size=size, dtype=fake.dtype, device=fake.device)

    def layout(self, fake: Tensor, offset: Any = 0) -> Layout:
        size, stride = (tuple(map(self.sizes.convert, ns)) for ns in (fake.shape, fake.stride()))
        return Layout(size, stride, self.sizes.convert(offset))

    def attach(self, box: TensorBox, fake: Tensor) -> None:
        """Tell `box` where eager keeps its elements. Kernels address from a root's first one."""
        start = self._offsets.setdefault(box.root, fake.storage_offset())
        box.eager_layout = self.layout(
            fake, 0 if box.root is box else fake.storage_offset() - start
        )

    def in_memory(self, name: str, fake: Any) -> Any:
        """The IR's value for something that the wrapper is given, in a variable called `name`."""
        if isinstance(fake, SYMBOLIC) and not self.obstacle(fake):
            return self.sizes.convert(fake)
        if not isinstance(fake, Tensor) or fake.layout != torch.strided:
            return Opaque(name)
        storage = fake.untyped_storage()._cdata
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
            self._owners[fake.untyped_storage()._cdata] = buffer.storage

    def _register(self, storage: int, buffer: Buffer) -> Buffer:
        self._owners.setdefault(storage, buffer)
        return buffer


def overlaps(layout: Layout) -> bool:
    """Whether two indices may share an address, so that it is not safe to write."""
    reach = 0
    for dim in reversed(layout.order):
        size, stride = hint(layout.size[dim]), hint(layout.stride[dim])
        is_broadcast = layout.stride[dim] == 0 and layout.size[dim] != 1  # whatever its hint
        if is_broadcast or (size > 1 and stride <= reach):
            return layout.numel != 0
        reach += max(size - 1, 0) * stride
    return False
