"""This module defines tensors that have not been computed yet.

Such a tensor is a function, its `inner_fn`, from an index to the formula for the element there.
For `y = x + 1` it is `lambda index: x.load(index) + 1`. When `z = y * 2` calls `y.load(index)`, it
gets the formula of `y` and not a read of memory. That is *inlining*, and it is most of fusion. A
*view*, such as a transpose, only changes the index on the way.

To *realize* a tensor is to give it a buffer in memory, and add to the program the loops that fill
it. Realizing `z` adds

    for i0 in range(n):
        buf0[i0] = (x[i0] + 1) * 2

and from then on `z.load` reads `buf0`. *Eager* is PyTorch with no compiler, whose layouts we keep.
Inductor's classes of the same names are in `ir.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import sympy
import torch
from sympy import Expr

from ..errors import blame
from ..records import Decision
from . import ops
from .dtypes import HALVES, identity
from .layout import Buffer, Layout, ReinterpretView, TensorType
from .program import ComputedBuffer, current_site, is_lowering_other_than
from .provenance import NO_NODE, on_behalf_of
from .simplify import simplify
from .symbols import Index, LoopVar, loop_vars, product
from .unsimplified import Read, current_reads, noting_reads, unsimplified_indices
from .values import LoopBody, ReductionType, Store, Value, in_order

# A tensor that is used more than once is recomputed each time, up to these limits.
MAX_RECOMPUTED_COST = 16
MAX_RECOMPUTED_READS = 3


@dataclass(frozen=True, kw_only=True)
class Loops(TensorType):
    """A recipe for a tensor's elements."""

    def fill(self, buffer: Buffer, owner: TensorBox) -> None:
        """Add the operations that compute this tensor into `buffer`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Pointwise(Loops):
    """Element `index` is `inner_fn(index)`."""

    inner_fn: Callable[[Index], Value]

    @staticmethod
    def create(
        *, device: torch.device, dtype: torch.dtype, inner_fn: Callable[..., Value], ranges: Index
    ) -> TensorBox:
        """Make a tensor of size `ranges`, whose element `index` is `inner_fn(index)`."""
        size = tuple(map(sympy.sympify, ranges))
        return TensorBox(Pointwise(size=size, dtype=dtype, device=device, inner_fn=inner_fn))

    def fill(self, buffer: Buffer, owner: TensorBox) -> None:
        owner.copy_into(buffer, buffer.layout)


@dataclass(frozen=True, kw_only=True)
class Reduction(Loops):
    """Element `index` combines `inner_fn(index, r)` over every `r` in `reduction_ranges`."""

    inner_fn: Callable[[Index, Index], Value]
    reduction_ranges: tuple[Expr, ...]
    reduction_type: ReductionType
    is_contraction: bool = False  # it is the sum of a matrix product. See lowering/products.py

    @staticmethod
    def create(
        *,
        device: torch.device,
        dtype: torch.dtype,
        inner_fn: Callable[..., Value],
        ranges: Index,
        reduction_ranges: Index,
        reduction_type: ReductionType,
    ) -> TensorBox:
        """Make a tensor of size `ranges`. Each element combines the terms `inner_fn(index, r)`."""
        if reduction_type not in ("sum", "prod", "max", "min") or dtype in HALVES:
            raise ValueError(f"cannot reduce by {reduction_type!r} in {dtype}")
        size = tuple(map(sympy.sympify, ranges))
        reduced = tuple(map(sympy.sympify, reduction_ranges))

        def without_a_loop(index: Index) -> Value:
            if product(reduced) == 0:
                return ops.constant(identity(reduction_type, dtype), dtype)
            return inner_fn(index, loop_vars("r", reduced))

        if product(reduced) in (0, 1):  # there are no terms to combine
            return Pointwise.create(
                device=device, dtype=dtype, inner_fn=without_a_loop, ranges=size
            )
        return TensorBox(
            Reduction(
                size=size,
                dtype=dtype,
                device=device,
                inner_fn=inner_fn,
                reduction_ranges=reduced,
                reduction_type=reduction_type,
            )
        )

    def fill(self, buffer: Buffer, owner: TensorBox) -> None:
        index, reduced = loop_vars("i", self.size), loop_vars("r", self.reduction_ranges)
        with new_loop_nest():
            value = _checked(self.inner_fn(index, reduced), self.dtype)
            store = Store(buffer, buffer.layout.position(index), value, self.reduction_type)
            owner.add_loops(index, reduced, store, is_contraction=self.is_contraction)


@dataclass(frozen=True, kw_only=True)
class Scatter(Loops):
    """`base`, with a value written or accumulated at a computed place for each index in `ranges`.

    `inner_fn(index)` gives the place, the value, and whether to write at all.
    """

    base: TensorBox
    ranges: tuple[Expr, ...]
    inner_fn: Callable[[Index], tuple[Index, Value, Value]]
    mode: ReductionType | None

    def fill(self, buffer: Buffer, owner: TensorBox) -> None:
        self.base.copy_into(buffer, buffer.layout)
        self.write(ReinterpretView(buffer, buffer.layout), owner)

    def write(self, target: ReinterpretView, owner: TensorBox) -> None:
        """Add the loops that make the writes, to memory that already holds `base`."""
        if product(self.ranges) == 0:
            return
        index = loop_vars("i", self.ranges)
        with new_loop_nest():
            place, value, mask = self.inner_fn(index)
            store = Store(target.buffer, target.layout.position(place), value, self.mode, mask)
            # A loop that is itself a coordinate of the place cannot make two writes collide.
            outer = [i for i in index if i in place]
            inner = [i for i in index if i not in place]
            owner.add_loops(outer, inner, store, is_scatter=True)


@dataclass(frozen=True, kw_only=True)
class Concat(Loops):
    """Tensors side by side along `dim`, each computed straight into its slice of the result."""

    pieces: tuple[TensorBox, ...]
    dim: int

    def fill(self, buffer: Buffer, owner: TensorBox) -> None:
        stride, offset = buffer.layout.stride, buffer.layout.offset
        for piece in self.pieces:
            piece.copy_into(buffer, Layout(piece.size, stride, offset))
            offset += piece.size[self.dim] * stride[self.dim]


@dataclass(frozen=True, kw_only=True)
class View(TensorType):
    """Element `index` is element `reindex(index)` of `base`."""

    base: TensorBox
    reindex: Callable[[Index], Index]

    @staticmethod
    def create(base: TensorBox, size: Index, reindex: Callable[[Index], Index]) -> TensorBox:
        """Make a tensor that reads `base` at `reindex(index)`. Nothing is copied."""
        view = View(
            size=tuple(size), dtype=base.dtype, device=base.device, base=base, reindex=reindex
        )
        return TensorBox(view)


class TensorBox:
    """A tensor during lowering. It starts as a recipe, and may come to have a buffer."""

    def __init__(self, data: Loops | View | Buffer) -> None:
        self.data = data
        self.dtype, self.device = data.dtype, data.device
        self.buffer = data if isinstance(data, Buffer) else None
        self.size = data.layout.size if isinstance(data, Buffer) else data.size
        site = current_site()
        self.origins = site.origins  # the FX nodes whose work its formula does
        self.node, self.graph = self.origins[-1].node, site.program.graph
        # The tensor that owns the memory, as `Tensor._base` does in eager.
        self._base: TensorBox | None = data.base.root if isinstance(data, View) else None
        # Where eager would put its elements in the root's memory. Known for the values of FX nodes.
        self.eager_layout = data.layout if isinstance(data, Buffer) else None
        self._elements: dict[tuple[Expr, ...], Value] = {}
        self._reads: dict[tuple[Expr, ...], list[Read]] = {}  # that each of `_elements` made

    @property
    def root(self) -> TensorBox:
        """The tensor at the end of a chain of views, or this one if it is not a view."""
        return self._base or self

    @property
    def ndim(self) -> int:
        return len(self.size)

    def load(self, index: Index) -> Value:
        """The element at `index`: a load if the tensor is in memory, and otherwise its formula."""
        if len(index) != self.ndim:
            raise ValueError(f"a tensor of {self.ndim} dimensions was given the index {index}")
        if not all(isinstance(i, int | Expr) for i in index):
            raise TypeError(f"each entry of an index must be one integer expression, not {index}")
        index = tuple(map(sympy.sympify, index))
        node = self.node if self.buffer is None else NO_NODE  # a buffer's work is done
        with on_behalf_of(node, self.graph), self._taking_blame(), self._noting_read(index):
            return self._element(index)

    def _element(self, index: tuple[Expr, ...]) -> Value:
        if (memory := self._memory()) is not None:
            return ops.load(memory.buffer, memory.layout.position(index))
        if isinstance(self.data, View):
            return self.data.base.load(self.data.reindex(index))
        if isinstance(self.data, Pointwise):
            # Without this memo, `x = x + x.sin()` fifty times over would take 2**50 calls.
            if index not in self._elements:
                self._elements[index] = _checked(self.data.inner_fn(index), self.dtype)
            return self._elements[index]
        self.realize(f"a {type(self.data).__name__} cannot be inlined")
        return self.load(index)

    def _memory(self) -> ReinterpretView | None:
        """Where the elements are, if they are in a buffer and strides describe them."""
        if self.buffer is not None:
            return ReinterpretView(self.buffer, self.buffer.layout)
        if self.root.buffer is not None and self.eager_layout is not None:
            return ReinterpretView(self.root.buffer, self.eager_layout)  # skip a chain of views
        return None

    def _noting_read(self, index: tuple[Expr, ...]) -> AbstractContextManager[None]:
        """Note this read for the explorer, if reads are being noted. See unsimplified.py."""
        reads = current_reads()
        if reads is None:
            return nullcontext()
        read = Read(index, self.size, self._memory())
        if isinstance(self.data, View):
            read.reindex = self.data.reindex
        elif isinstance(self.data, Pointwise):  # its formula runs only once for each index
            read.reads = self._reads.setdefault(index, [])
        reads.append(read)
        return noting_reads(read.reads)

    def _taking_blame(self) -> AbstractContextManager[None]:
        """Report an error in this tensor's formula as its own node's, and not as its reader's."""
        if is_lowering_other_than(self.node):
            return blame("lowering", self.origins[-1])
        return nullcontext()

    def realize(self, reason: str = "a lowering asked for it") -> Buffer:
        """Put the root in memory, if it is not there yet, and return its buffer."""
        root = self.root
        if root.buffer is None:
            assert isinstance(root.data, Loops)
            layout = root.eager_layout or Layout.dense(root.size)
            buffer = root._new_buffer(layout, reason)
            if layout.numel != 0:
                with on_behalf_of(root.node, root.graph), root._taking_blame():
                    root.data.fill(buffer, root)
            root.buffer = buffer
        return root.buffer

    def realize_if_costly(self, reason: str, max_cost: int = MAX_RECOMPUTED_COST) -> None:
        """Realize the tensor if its formula is too costly to repeat for each of several reads."""
        root = self.root
        if root.buffer is not None or product(root.size) == 0:
            return
        values = in_order([root.load(loop_vars("i", root.size))])
        cost = sum(ops.cost(value) for value in values)
        reads = sum(1 for value in values if value.op == "load")
        if cost > max_cost or reads > MAX_RECOMPUTED_READS:
            root.realize(f"{reason}, at a cost of {cost} (reads: {reads})")

    def as_eager_tensor(self, reason: str) -> ReinterpretView:
        """This tensor in memory, with the strides and the sharing that it has in eager."""
        assert self.eager_layout is not None
        return ReinterpretView(self.realize(reason), self.eager_layout)

    def copy(self, layout: Layout, reason: str) -> Buffer:
        """Compute the elements into a new buffer. The tensor itself is not realized."""
        buffer = self._new_buffer(layout, reason)
        self.copy_into(buffer, layout)
        return buffer

    def copy_into(self, buffer: Buffer, layout: Layout) -> None:
        """Add the loops that write the elements into `buffer`, at the positions of `layout`."""
        if layout.numel == 0:
            return
        index = loop_vars("i", self.size)
        with new_loop_nest():
            store = Store(buffer, layout.position(index), self.load(index))
            self.add_loops(index, (), store)

    def add_loops(
        self,
        outer: Index,
        inner: Index,
        store: Store,
        is_scatter: bool = False,
        is_contraction: bool = False,
    ) -> None:
        """Add a loop nest to the program that makes `store` at each iteration."""
        simplified = replace(store, index=simplify(store.index), node=self.node)
        body = LoopBody((simplified,))
        unsimplified = {}
        if (reads := current_reads()) is not None:
            unsimplified = unsimplified_indices(body, reads)
            unsimplified[simplified] = store.index

        program = current_site().program
        name = program.new_name("op")
        outer, inner = _loops_in(outer), _loops_in(inner)
        program.operations.append(
            ComputedBuffer(
                name, outer, inner, body, self.origins, is_scatter, unsimplified, is_contraction
            )
        )

    def _new_buffer(self, layout: Layout, reason: str) -> Buffer:
        program = current_site().program
        buffer = Buffer(program.new_name("buf"), self.dtype, self.device, layout)
        program.decisions.append(Decision("realize", (buffer.name,), reason))
        return buffer


def new_loop_nest() -> AbstractContextManager[None]:
    """Keep the reads of one loop nest apart. Another may be half built, and waiting for it."""
    return nullcontext() if current_reads() is None else noting_reads([])


def _loops_in(index: Index) -> tuple[LoopVar, ...]:
    """Leave out the zeros that stand for dimensions of size 1."""
    return tuple(entry for entry in index if isinstance(entry, LoopVar))


def _checked(value: Value, dtype: torch.dtype) -> Value:
    if not isinstance(value, Value) or value.dtype != dtype:
        raise TypeError(f"inner_fn must return a Value of {dtype}, but returned {value!r}")
    return value
