"""Buffers, and how a tensor's elements lie in one. Inductor's are in `ir.py`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import sympy
import torch
from sympy import Expr

from .simplify import simplify
from .symbols import ONE, ZERO, Index, hint, product


@dataclass(frozen=True)
class Layout:
    """Element `index` is at `offset + sum(index * stride)`."""

    size: tuple[Expr, ...]
    stride: tuple[Expr, ...]
    offset: Expr = ZERO

    @staticmethod
    def dense(size: Index, order: Sequence[int] | None = None) -> Layout:
        """A layout without gaps. `order` lists the dimensions from outermost to innermost."""
        stride, step = [ZERO] * len(size), ONE
        for dim in reversed(range(len(size)) if order is None else order):
            stride[dim], step = step, step * size[dim]
        return Layout(tuple(size), tuple(stride))

    def position(self, index: Index) -> Expr:
        terms = (i * stride for i, stride in zip(index, self.stride, strict=True))
        return sympy.Add(self.offset, *terms)

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.size)), key=lambda dim: -hint(self.stride[dim]))

    @functools.cached_property
    def extent(self) -> Expr:
        """How many elements of storage it spans, if it is not empty."""
        return simplify(self.position([n - 1 for n in self.size]) + 1)

    @functools.cached_property
    def numel(self) -> Expr:
        return product(self.size)


@dataclass(eq=False)
class Buffer:
    """A tensor in memory, and a variable of the wrapper."""

    name: str
    dtype: torch.dtype
    device: torch.device
    layout: Layout
    alias_of: Buffer | None = None  # an earlier buffer whose memory this one may share

    @property
    def storage(self) -> Buffer:
        return self.alias_of or self

    @functools.cached_property
    def bytes_hint(self) -> int:
        return hint(self.layout.numel) * self.dtype.itemsize

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ReinterpretView:
    """A real tensor over a buffer's memory: what ATen takes, and what a graph returns."""

    buffer: Buffer
    layout: Layout


class Opaque(Buffer):
    """A value that kernels cannot read, such as a complex tensor or a subgraph. ATen can."""

    def __init__(self, name: str, alias_of: Buffer | None = None) -> None:
        super().__init__(name, torch.uint8, torch.device("meta"), Layout((), ()), alias_of)
