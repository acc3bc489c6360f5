"""Operators that write to an input, in a graph that is otherwise functional.

Before it lowers one, the graph walk realizes every tensor that is still needed, so that no formula
can see the new data. Inductor marks such writes with `MutationLayoutSHOULDREMOVE`, in `ir.py`.
"""

import functools
from dataclasses import replace
from typing import Any

import torch

from ..frontend.in_place import SCATTERS
from ..ir.layout import Layout
from ..ir.symbols import Index
from ..ir.tensors import Reduction, Scatter, TensorBox
from .creation import converted
from .registry import LOWERINGS, Decline, aten, register_lowering


@register_lowering(aten.copy_.default)
def copy_(x: TensorBox, source: TensorBox, non_blocking: bool = False) -> TensorBox:
    target = x.as_eager_tensor("it is mutated")
    new = converted(source)
    if source.realize().storage is target.buffer.storage:  # it must not read what it has written
        new = TensorBox(new.copy(Layout.dense(x.size), "it overlaps the tensor that it replaces"))
    new.copy_into(target.buffer, target.layout)
    return x


def _scatter_in_place(functional: Any, x: TensorBox, *args: Any, **kwargs: Any) -> TensorBox:
    """Check every index in one kernel and write in another, so that a bad one changes nothing."""
    owner = LOWERINGS[functional](x, *args, **kwargs)
    scatter = owner.data
    if not isinstance(scatter, Scatter):
        raise Decline("it accumulates in another dtype")
    all_valid = Reduction.create(
        device=x.device,
        dtype=torch.bool,
        inner_fn=lambda _, index: scatter.inner_fn(index)[2],
        ranges=(),
        reduction_ranges=scatter.ranges,
        reduction_type="min",
    )
    all_valid.realize("indices are checked before an input changes")

    def inner_fn(index: Index) -> Any:
        return *scatter.inner_fn(index)[:2], all_valid.load(())

    replace(scatter, inner_fn=inner_fn).write(x.as_eager_tensor("it is mutated"), owner)
    return x


for _functional, _in_place in SCATTERS.items():
    register_lowering(_in_place)(functools.partial(_scatter_in_place, _functional))
