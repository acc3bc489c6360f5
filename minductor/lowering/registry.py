"""This module holds the table of lowerings, and the helpers that they all use.

A *lowering* translates one operator of ATen, PyTorch's library. It takes the operator's arguments,
with a `TensorBox` for each tensor and a sympy expression for each symbolic integer. It returns a
`TensorBox` for each result, which holds the formula for one element:

    @register_lowering(aten.neg)
    def neg(x):
        return pointwise_result(lambda index: -x.load(index))

*Eager* is PyTorch with no compiler, and the *wrapper* is the generated Python that calls kernels.
Inductor's table is `lowerings`, in `lowering.py`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import sympy
import torch
from sympy import Expr

from ..errors import Decline as Decline  # every lowering takes it from here
from ..frontend.decompositions import overloads
from ..ir.bounds import known_le
from ..ir.layout import TensorType
from ..ir.program import SizeCheck, current_site
from ..ir.simplify import simplify
from ..ir.symbols import Index, UnbackedVar, hint, index_text
from ..ir.tensors import Pointwise, TensorBox
from ..ir.values import Value
from ..options import Options

aten, prims = torch.ops.aten, torch.ops.prims

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[object, Callable[..., Any]] = {}


def register_lowering(*operators: object) -> Callable[[Lowering], Lowering]:
    """Enter the decorated function in the table. `aten.add` stands for all of its overloads."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(overloads(*operators), lowering))
        return lowering

    return register


def lowering_table(options: Options) -> dict[object, Callable[..., Any]]:
    """The lowerings for one compile: ours, with the user's in place of any that they replace."""
    table = dict(LOWERINGS)
    for operator, lowering in options.lowerings.items():
        table.update(dict.fromkeys(overloads(operator), lowering))
    return table


def result_type() -> Any:
    """The size, dtype and device that eager gives this node's result; a list, if it has several."""
    return current_site().result


def pointwise_result(
    inner_fn: Callable[[Index], Value], like: TensorType | TensorBox | None = None
) -> TensorBox:
    """Make a tensor whose elements `inner_fn` gives, typed as `like` or as this node's result."""
    like = like or result_type()
    return Pointwise.create(
        device=like.device, dtype=like.dtype, inner_fn=inner_fn, ranges=like.size
    )


def require_size(x: TensorBox, size: Index) -> None:
    """Make sure that `x` has this size in every call. Tracing does not compare some operands'."""
    message = "the sizes of two operands do not match"
    if x.ndim != len(size):
        raise Decline(message)
    for actual, wanted in zip(x.size, size, strict=True):
        if not current_site().sizes.always_equal(actual, simplify(wanted)):
            require_le(actual, wanted, message)
            require_le(wanted, actual, message)


def require_le(a: Expr | int, b: Expr | int, message: str) -> None:
    """Make sure that a <= b in every call: by a proof, or else by a check in the wrapper."""
    a, b = simplify(sympy.sympify(a)), simplify(sympy.sympify(b))
    if known_le(a, b):
        return
    was_seen = not (b - a).has(UnbackedVar)  # so the hints are the values in the traced call
    if was_seen and hint(a) > hint(b):
        raise Decline(message)  # it fails on this very call, so let eager say why
    current_site().program.add_checks([SizeCheck(f"{index_text(a)} <= {index_text(b)}", message)])


def axis(dim: int, ndim: int) -> int:
    """Count `dim` from the front. A tensor with no dimensions accepts 0 and -1."""
    count = max(ndim, 1)
    if not -count <= int(dim) < count:
        raise Decline("it names a dimension that is not there")
    return int(dim) % count


def replaced(index: Index, dim: int, *new: Expr | Value) -> list[Expr]:
    """Replace one entry by any number of others. `replaced([i, j], 0, k)` is `[k, j]`."""
    return [*index[:dim], *new, *index[dim + 1 :]]
