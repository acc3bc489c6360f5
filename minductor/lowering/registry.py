"""The table of lowerings. Inductor's is `lowerings`, in `lowering.py`.

A lowering takes an operator's arguments, with a `TensorBox` for each tensor and a sympy
expression for each symbolic integer, and returns a `TensorBox` for each result.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ..frontend.decompositions import overloads
from ..ir.bounds import known_equal
from ..ir.program import current_site
from ..ir.simplify import simplify
from ..ir.symbols import Index
from ..ir.tensors import Pointwise, TensorBox
from ..ir.values import Value

aten, prims = torch.ops.aten, torch.ops.prims

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}


def register_lowering(*operators: Any) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(overloads(*operators), lowering))
        return lowering

    return register


class Decline(Exception):
    """Raise it in a lowering to leave this call to ATen. Its message is the reason."""


def result_type() -> Any:
    """The size, dtype and device that eager gives this node's result; a list, if it has several."""
    return current_site().result


def pointwise_result(inner_fn: Callable[[Index], Value], like: Any = None) -> TensorBox:
    """A tensor of the type of `like`, or else of this node's result."""
    like = like or result_type()
    return Pointwise.create(
        device=like.device, dtype=like.dtype, inner_fn=inner_fn, ranges=like.size
    )


def require_size(x: TensorBox, size: Index) -> None:
    """Tracing does not compare some operands' sizes. Unless they surely match, eager must."""
    pairs = zip(x.size, size, strict=False)
    if x.ndim != len(size) or not all(known_equal(n, simplify(m)) for n, m in pairs):
        raise Decline("its operands' sizes may not match")


def axis(dim: Any, ndim: int) -> int:
    """`dim` counted from the front. A tensor with no dimensions accepts 0 and -1."""
    return int(dim) % max(ndim, 1)


def replaced(index: Index, dim: int, *new: Any) -> list[Any]:
    """`index` with its entry for `dim` replaced by any number of others."""
    return [*index[:dim], *new, *index[dim + 1 :]]
