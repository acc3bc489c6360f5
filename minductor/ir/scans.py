"""This module defines the tensors that a combine function makes: scans, and reductions by one.

`combining.py` explains the words. This is `x.cumsum(0)`, for a vector of floats:

    (result,) = Scan.create(
        device=x.device,
        dtypes=[x.dtype],
        inner_fn=lambda index: [x.load(index)],
        size=x.size,
        axis=0,
        combine_fn=lambda a, b: [a[0] + b[0]],
        identity=[0],
    )

Each component of the state is a tensor of its own, with loops of its own. One that nothing uses is
never stored. The rest are fused, and then share their work, since no value is ever made twice.
A first reading can skip this file. Inductor's classes of the same names are in `ir.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import sympy
import torch
from sympy import Expr

from ..errors import Decline
from . import combining
from .combining import CombineFn, State
from .evaluate import apply_combine, numpy_dtype
from .layout import Buffer
from .program import current_site
from .symbols import Index, loop_var, loop_vars, product
from .tensors import Loops, Pointwise, TensorBox, new_loop_nest
from .values import Combine, Store, Value


@dataclass(frozen=True, kw_only=True)
class Scan(Loops):
    """Element `index` is `inner_fn(index)`, a formula with a `scan` along dimension `axis`."""

    inner_fn: Callable[[Index], Value]
    axis: int

    @staticmethod
    def create(
        *,
        device: torch.device,
        dtypes: Sequence[torch.dtype],
        inner_fn: Callable[[Index], State],
        size: Index,
        axis: int,
        combine_fn: CombineFn,
        identity: Sequence[float],
    ) -> list[TensorBox]:
        """Combine the terms `inner_fn(index)` along `axis`, and return a tensor for each dtype."""
        if not -len(size) <= axis < len(size):
            raise ValueError(f"a tensor of {len(size)} dimensions has no axis {axis}")
        axis %= len(size)
        combine = checked_combine(combine_fn, dtypes, identity)

        def component(number: int, index: Index) -> Value:
            terms = combining.checked_state(inner_fn(index), dtypes, "inner_fn")
            return running_state(combine, terms, index[axis], size[axis])[number]

        return [
            scanned(device, dtype, partial(component, number), size, axis)
            for number, dtype in enumerate(dtypes)
        ]

    def fill(self, buffer: Buffer, owner: TensorBox) -> None:
        index = list(loop_vars("i", self.size))
        along = index[self.axis] = loop_var("r0", self.size[self.axis])
        with new_loop_nest():
            store = Store(buffer, buffer.layout.position(index), self.inner_fn(index))
            owner.add_loops([i for i in index if i != along], [along], store)


def scanned(
    device: torch.device,
    dtype: torch.dtype,
    inner_fn: Callable[[Index], Value],
    size: Index,
    axis: int,
) -> TensorBox:
    """Make a tensor whose formula uses `running_state` along `axis`."""
    size = tuple(map(sympy.sympify, size))
    if size[axis] == 1:
        return Pointwise.create(device=device, dtype=dtype, inner_fn=inner_fn, ranges=size)
    _require_claim(device)
    return TensorBox(Scan(size=size, dtype=dtype, device=device, inner_fn=inner_fn, axis=axis))


def running_state(combine: Combine, terms: State, position: Expr, length: Expr) -> State:
    """The state at `position` along a row of this `length`. A row of one term needs no loop."""
    if length == 1:
        return combining.apply(combine, combine.identity, terms)
    return combining.scan(combine, terms, position)


@dataclass(frozen=True, kw_only=True)
class MultiOutputReduction(Loops):
    """Element `index` is `inner_fn(index, r)`, a `reduce` over every `r` in `reduction_ranges`."""

    inner_fn: Callable[[Index, Index], Value]
    reduction_ranges: tuple[Expr, ...]

    @staticmethod
    def create(
        *,
        device: torch.device,
        dtypes: Sequence[torch.dtype],
        inner_fn: Callable[[Index, Index], State],
        ranges: Index,
        reduction_ranges: Index,
        combine_fn: CombineFn,
        identity: Sequence[float],
    ) -> list[TensorBox]:
        """Combine the terms `inner_fn(index, r)`, and return a tensor for each dtype."""
        size = tuple(map(sympy.sympify, ranges))
        reduced = tuple(map(sympy.sympify, reduction_ranges))
        combine = checked_combine(combine_fn, dtypes, identity)

        def component(number: int, index: Index, position: Index) -> Value:
            if product(reduced) == 0:
                return combine.identity[number]
            terms = combining.checked_state(inner_fn(index, position), dtypes, "inner_fn")
            if product(reduced) == 1:
                return terms[number]
            return combining.reduce(combine, terms)[number]

        def tensor(number: int, dtype: torch.dtype) -> Loops:
            if product(reduced) in (0, 1):  # there are no terms to combine
                only = partial(component, number, position=loop_vars("r", reduced))
                return Pointwise(size=size, dtype=dtype, device=device, inner_fn=only)
            _require_claim(device)
            return MultiOutputReduction(
                size=size,
                dtype=dtype,
                device=device,
                inner_fn=partial(component, number),
                reduction_ranges=reduced,
            )

        return [TensorBox(tensor(number, dtype)) for number, dtype in enumerate(dtypes)]

    def fill(self, buffer: Buffer, owner: TensorBox) -> None:
        index, reduced = loop_vars("i", self.size), loop_vars("r", self.reduction_ranges)
        with new_loop_nest():
            store = Store(buffer, buffer.layout.position(index), self.inner_fn(index, reduced))
            owner.add_loops(index, reduced, store)


def _require_claim(device: torch.device) -> None:
    """A target that has not claimed scans may run the iterations of a loop in any order."""
    if not current_site().program.claims_scans(device):
        raise Decline("it has a combine function, and its target does not claim scans")


def checked_combine(
    combine_fn: CombineFn, dtypes: Sequence[torch.dtype], identity: Sequence[float]
) -> Combine:
    """Trace a combine function, and test the one case of it that its author is likely to miss.

    A target fills spare lanes with the identity, and so may combine two of those. If that gave
    `-inf - -inf`, which is NaN, a result would be wrong for only some sizes on only some targets.
    """
    combine = combining.trace_combine(combine_fn, dtypes, identity)
    start = [np.array(value.number, numpy_dtype(value.dtype)) for value in combine.identity]
    given = [value.item() for value in start]
    joined = [value.item() for value in apply_combine(combine, start, start)]
    if not np.array_equal(joined, given, equal_nan=True):
        raise ValueError(f"combine_fn must leave two identities as {given}, but gave {joined}")
    return combine
