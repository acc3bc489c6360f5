"""The table of lowerings. Inductor's is `lowerings`, in `lowering.py`.

A lowering takes an operator's arguments, with a `TensorBox` for each tensor and a sympy
expression for each symbolic integer, and returns a `TensorBox` for each result.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import sympy
import torch
from sympy import Expr

from ..frontend.decompositions import overloads
from ..ir.bounds import known_le
from ..ir.program import SizeCheck, current_site
from ..ir.simplify import simplify
from ..ir.symbols import Index, UnbackedVar, hint, index_text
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
    if not (b - a).has(UnbackedVar) and hint(a) > hint(b):
        raise Decline(message)  # it fails on this very call, so let eager say why
    current_site().program.add_checks([SizeCheck(f"{index_text(a)} <= {index_text(b)}", message)])


def axis(dim: Any, ndim: int) -> int:
    """`dim` counted from the front. A tensor with no dimensions accepts 0 and -1."""
    count = max(ndim, 1)
    if not -count <= int(dim) < count:
        raise Decline("it names a dimension that is not there")
    return int(dim) % count


def replaced(index: Index, dim: int, *new: Any) -> list[Any]:
    """`index` with its entry for `dim` replaced by any number of others."""
    return [*index[:dim], *new, *index[dim + 1 :]]
