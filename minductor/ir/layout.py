"""This module describes tensors in memory, and where each of their elements lies.

Memory is one long row of elements. A *buffer* is a tensor that has a place in it. A tensor's
*layout* turns an index, with one coordinate for each dimension, into a position in that row. It has
a *stride* for each dimension, which is the distance between neighbours along it. A 4 x 6 matrix
that is stored row by row has the strides (6, 1), so element [i, j] is at `6*i + j`. Its transpose
is the same memory with the size (6, 4) and the strides (1, 6).

Sizes are sympy expressions, because some are not known until the call. The *hint* of one is its
value in the call that was traced. Inductor's classes of the same names are in `ir.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import sympy
import torch
from sympy import Expr

from .simplify import simplify
from .symbols import ONE, ZERO, Index, hint, product


@dataclass(frozen=True, kw_only=True)
class TensorType:
    """All that is known of a tensor before it has elements or a layout."""

    size: tuple[Expr, ...]
    dtype: torch.dtype
    device: torch.device


@dataclass(frozen=True)
class Layout:
    """Element `index` is at `offset + sum(index * stride)`."""

    size: tuple[Expr, ...]
    stride: tuple[Expr, ...]
    offset: Expr = ZERO

    @staticmethod
    def dense(size: Index, order: Sequence[int] | None = None) -> Layout:
        """A layout without gaps. `order` lists the dimensions from outermost to innermost."""
        if order is None:
            order = range(len(size))
        stride = [ZERO] * len(size)
        step = ONE
        for dim in reversed(order):
            stride[dim] = step
            step *= size[dim]
        return Layout(tuple(size), tuple(stride))

    def position(self, index: Index) -> Expr:
        """Where in memory the element at `index` is."""
        terms = (i * stride for i, stride in zip(index, self.stride, strict=True))
        return sympy.Add(self.offset, *terms)

    @property
    def order(self) -> list[int]:
        """The dimensions, from the longest stride to the shortest."""
        return sorted(range(len(self.size)), key=lambda dim: -hint(self.stride[dim]))

    @functools.cached_property
    def extent(self) -> Expr:
        """How many elements of storage it spans, if it is not empty."""
        last = [n - 1 for n in self.size]
        return simplify(self.position(last) + 1)

    @functools.cached_property
    def numel(self) -> Expr:
        """The number of elements."""
        return product(self.size)


@dataclass(eq=False)
class Buffer:
    """A tensor in memory. In the generated Python, it is the variable called `name`."""

    name: str
    dtype: torch.dtype
    device: torch.device
    layout: Layout
    alias_of: Buffer | None = None  # an earlier buffer whose memory this one may share

    @property
    def storage(self) -> Buffer:
        """The buffer that owns the memory."""
        return self.alias_of or self

    @functools.cached_property
    def bytes_hint(self) -> int:
        """Its size in bytes, in the call that was traced."""
        return hint(self.layout.numel) * self.dtype.itemsize

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ReinterpretView:
    """A buffer's memory seen through a layout. PyTorch's operators and the caller get these."""

    buffer: Buffer
    layout: Layout


class Opaque(Buffer):
    """A value that only PyTorch's own operators can read, such as a complex tensor or a graph."""

    def __init__(self, name: str, alias_of: Buffer | None = None) -> None:
        super().__init__(name, torch.uint8, torch.device("meta"), Layout((), ()), alias_of)
