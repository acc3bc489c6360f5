"""Tensors that have not been computed yet: the define-by-run IR.

A tensor is a function from an index to a scalar expression. A consumer that calls the function
inlines its producer, which is most of fusion; a view only changes the index on the way. To
*realize* a tensor is to give it a buffer, and add the loops that fill it to the program.
Inductor's classes of the same names are in `ir.py`.
"""

from __future__ import annotations

import functools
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
from .layout import Buffer, Layout, ReinterpretView
from .program import ComputedBuffer, current_site, is_lowering_other_than
from .provenance import on_behalf_of
from .simplify import simplify
from .symbols import Index, LoopVar, loop_vars, product
from .values import LoopBody, ReductionType, Store, Value, in_order

# A tensor that is used more than once is recomputed each time, up to these limits.
MAX_RECOMPUTED_COST = 16
MAX_RECOMPUTED_READS = 3


@dataclass(frozen=True, kw_only=True)
class TensorType:
    size: tuple[Expr, ...]
    dtype: torch.dtype
    device: torch.device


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
        if reduction_type not in ("sum", "prod", "max", "min") or dtype in HALVES:
            raise ValueError(f"cannot reduce by {reduction_type!r} in {dtype}")
        size, reduced = (tuple(map(sympy.sympify, r)) for r in (ranges, reduction_ranges))
        pointwise = functools.partial(Pointwise.create, device=device, dtype=dtype, ranges=size)
        if product(reduced) == 0:
            return pointwise(
                inner_fn=lambda _: ops.constant(identity(reduction_type, dtype), dtype)
            )
        if product(reduced) == 1:
            return pointwise(inner_fn=lambda index: inner_fn(index, loop_vars("r", reduced)))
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
        value = _checked(self.inner_fn(index, reduced), self.dtype)
        store = Store(buffer, simplify(buffer.layout.position(index)), value, self.reduction_type)
        owner.add_loops(index, reduced, store)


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
        if product(self.ranges) != 0:
            index = loop_vars("i", self.ranges)
            place, value, mask = self.inner_fn(index)
            position = simplify(target.layout.position(place))
            store = Store(target.buffer, position, value, self.mode, mask)
            # A loop that is itself a coordinate of the place cannot make two writes collide.
            outer = [i for i in index if i in place]
            owner.add_loops(outer, [i for i in index if i not in outer], store, is_scatter=True)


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
        kind = {"dtype": base.dtype, "device": base.device}
        return TensorBox(View(size=tuple(size), base=base, reindex=reindex, **kind))  # type: ignore[arg-type]


class TensorBox:
    """A tensor during lowering. It starts as a recipe, and may come to have a buffer."""

    def __init__(self, data: Loops | View | Buffer) -> None:
        self.data = data
        self.dtype, self.device = data.dtype, data.device
        self.buffer = data if isinstance(data, Buffer) else None
        self.size = data.layout.size if isinstance(data, Buffer) else data.size
        self.origins = current_site().origins
        self.node = self.origins[-1].node
        # The tensor that owns the memory, as `Tensor._base` does in eager.
        self._base: TensorBox | None = data.base.root if isinstance(data, View) else None
        # Where eager would put its elements in the root's memory. Known for the values of FX nodes.
        self.eager_layout = data.layout if isinstance(data, Buffer) else None
        self._elements: dict[tuple[Expr, ...], Value] = {}

    @property
    def root(self) -> TensorBox:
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
        node = self.node if self.buffer is None else ""  # a buffer's work is done
        with on_behalf_of(node), self._taking_blame():
            return self._element(index)

    def _element(self, index: tuple[Expr, ...]) -> Value:
        if self.buffer is not None:
            return ops.load(self.buffer, self.buffer.layout.position(index))
        if self.root.buffer is not None and self.eager_layout is not None:
            # Strides describe this view of a buffer, so a chain of views is one step.
            return ops.load(self.root.buffer, self.eager_layout.position(index))
        if isinstance(self.data, View):
            return self.data.base.load(self.data.reindex(index))
        if isinstance(self.data, Pointwise):
            # Without this memo, `x = x + x.sin()` fifty times over would take 2**50 calls.
            if index not in self._elements:
                self._elements[index] = _checked(self.data.inner_fn(index), self.dtype)
            return self._elements[index]
        self.realize(f"a {type(self.data).__name__} cannot be inlined")
        return self.load(index)

    def _taking_blame(self) -> AbstractContextManager[None]:
        """A formula runs when a later operator reads it, but an error in it is its own node's."""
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
                with on_behalf_of(root.node), root._taking_blame():
                    root.data.fill(buffer, root)
            root.buffer = buffer
        return root.buffer

    def realize_if_costly(self, reason: str, max_cost: int = MAX_RECOMPUTED_COST) -> None:
        """Call this before reading elements more than once: each read repeats their formula."""
        root = self.root
        if root.buffer is None and product(root.size) != 0:
            values = in_order([root.load(loop_vars("i", root.size))])
            cost, reads = sum(map(ops.cost, values)), sum(v.op == "load" for v in values)
            if cost > max_cost or reads > MAX_RECOMPUTED_READS:
                root.realize(f"{reason}, at a cost of {cost} (reads: {reads})")

    def as_eager_tensor(self, reason: str) -> ReinterpretView:
        """This tensor in memory, with the strides and the sharing that it has in eager."""
        assert self.eager_layout is not None
        return ReinterpretView(self.realize(reason), self.eager_layout)

    def copy(self, layout: Layout, reason: str) -> Buffer:
        buffer = self._new_buffer(layout, reason)
        self.copy_into(buffer, layout)
        return buffer

    def copy_into(self, buffer: Buffer, layout: Layout) -> None:
        if layout.numel != 0:
            index = loop_vars("i", self.size)
            store = Store(buffer, simplify(layout.position(index)), self.load(index))
            self.add_loops(index, (), store)

    def add_loops(self, outer: Index, inner: Index, store: Store, is_scatter: bool = False) -> None:
        program = current_site().program
        outer, inner = (tuple(v for v in vs if isinstance(v, LoopVar)) for vs in (outer, inner))
        name, body = program.new_name("op"), LoopBody((replace(store, node=self.node),))
        program.operations.append(
            ComputedBuffer(name, outer, inner, body, self.origins, is_scatter)
        )

    def _new_buffer(self, layout: Layout, reason: str) -> Buffer:
        program = current_site().program
        buffer = Buffer(program.new_name("buf"), self.dtype, self.device, layout)
        program.decisions.append(Decision("realize", (buffer.name,), reason))
        return buffer


def _checked(value: Value, dtype: torch.dtype) -> Value:
    if not isinstance(value, Value) or value.dtype != dtype:
        raise TypeError(f"inner_fn must return a Value of {dtype}, but returned {value!r}")
    return value
