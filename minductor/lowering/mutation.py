"""This module lowers the operators that write to an input, such as `x.copy_(y)`.

Every other operator returns a new tensor, and its lowering gives only a formula, which is computed
later where it is needed. A lowering here adds its loops to the program at once, since the write
must happen at this point. For `x.copy_(x.flip(0))` they are

    for i in range(4):
        buf0[i] = x[3 - i]
    for i in range(4):
        x[i] = buf0[i]

Before it lowers one, graph.py *realizes* every tensor that is still needed, which computes it into
a buffer, so that no formula can see the new data. Inductor marks such writes with
`MutationLayoutSHOULDREMOVE`, in `ir.py`.
"""

import functools
from dataclasses import replace
from typing import Any

import torch

from ..frontend.in_place import SCATTERS
from ..ir.layout import Layout
from ..ir.symbols import Index
from ..ir.tensors import Reduction, Scatter, TensorBox
from ..ir.values import Value
from .creation import converted
from .registry import LOWERINGS, Decline, aten, register_lowering


@register_lowering(aten.copy_.default)
def copy_(x: TensorBox, source: TensorBox, non_blocking: bool = False) -> TensorBox:
    """Write `source` into the memory of `x`."""
    target = x.as_eager_tensor("it is mutated")
    new = converted(source)
    if source.realize().storage is target.buffer.storage:  # it must not read what it has written
        new = TensorBox(new.copy(Layout.dense(x.size), "it overlaps the tensor that it replaces"))
    new.copy_into(target.buffer, target.layout)
    return x


def _scatter_in_place(functional: object, x: TensorBox, *args: Any, **kwargs: Any) -> TensorBox:
    """Lower an operator such as `x[ids] = v`, given the `functional` one that returns a new tensor.

    One loop nest checks every index and another writes, so that a bad index changes nothing.
    """
    owner = LOWERINGS[functional](x, *args, **kwargs)
    scatter = owner.data
    if not isinstance(scatter, Scatter):
        raise Decline("it accumulates in another dtype")

    def is_valid(no_index: Index, index: Index) -> Value:
        _, _, valid = scatter.inner_fn(index)
        return valid

    all_valid = Reduction.create(
        device=x.device,
        dtype=torch.bool,
        inner_fn=is_valid,
        ranges=(),
        reduction_ranges=scatter.ranges,
        reduction_type="min",  # of bools, this is `all`
    )
    all_valid.realize("indices are checked before an input changes")

    def write_if_all_valid(index: Index) -> tuple[Index, Value, Value]:
        place, value, _ = scatter.inner_fn(index)
        return place, value, all_valid.load(())

    checked = replace(scatter, inner_fn=write_if_all_valid)
    checked.write(x.as_eager_tensor("it is mutated"), owner)
    return x


for _functional, _in_place in SCATTERS.items():
    register_lowering(_in_place)(functools.partial(_scatter_in_place, _functional))
