"""Decides whether a tensor is wrong, and defines the report that says where.

Compiled code may round otherwise than eager PyTorch does. So a float is wrong only if it is further
than `atol + rtol * abs(expected)` from the expected one, while an integer must be exact.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from ...frontend.graphs import origin, type_text
from ...records import GraphKind, Origin

# Generous enough for sums taken in another order, and for a few roundings in a row.
ROUNDING = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float64: 1e-8, torch.complex128: 1e-8}
USUAL_ROUNDING = 1e-4  # for any other type, such as float32

# Added to a tensor's typical size, so that a tensor of zeros is allowed some error too.
SMALLEST_SCALE = 0.1

# What to suspect, if this stage is the first that is wrong.
SUSPECTS = {
    "aten": "a pre-grad pass",
    "decomposed": "a decomposition",
    "simplified": "a graph pass",
    "ir": "a lowering",
    "schedule": "the scheduler",
    "code": "the target",
}


@dataclass(frozen=True, repr=False)
class Divergence:
    """The first `stage` that is wrong, and in `origin` the node and the line that it gets wrong."""

    stage: str
    origin: Origin
    difference: str
    expected: Any = field(compare=False)
    actual: Any = field(compare=False)
    kind: GraphKind = "inference"

    def __repr__(self) -> str:
        place = self.origin
        lines = [
            f"the {self.stage!r} stage of the {self.kind} graph is the first that is wrong",
            f"  suspect: {SUSPECTS[self.stage]}",
            f"  node:    {place.node} ({place.operator})",
        ]
        if place.file:
            lines.append(f"  line:    {place.file}:{place.line}: {place.code}")
        lines.append(f"  values:  {self.difference}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Tolerance:
    """The relative and the absolute error that are allowed. None stands for the default."""

    rtol: float | None
    atol: float | None

    def compare(self, stage: str, node: fx.Node, expected: Any, actual: Any) -> Divergence | None:
        difference = self.difference(expected, actual)
        return Divergence(stage, origin(node), difference, expected, actual) if difference else None

    def difference(self, expected: Any, actual: Any) -> str:
        """Say how two tensors differ, or return "". Other values are checked where used."""
        if not isinstance(expected, Tensor) or expected.layout != torch.strided:
            return ""
        if _type_name(actual) != _type_name(expected):
            return f"expected {_type_name(expected)}, but got {_type_name(actual)}"
        wrong = self.wrong_elements(expected, actual)
        if not wrong.any():
            return ""
        index = tuple(wrong.nonzero()[0].tolist())
        return (
            f"{int(wrong.sum())} of {wrong.numel()} differ. At {list(index)}, "
            f"expected {expected[index].item():.7g} but got {actual[index].item():.7g}"
        )

    def wrong_elements(self, expected: Tensor, actual: Tensor) -> Tensor:
        if not expected.is_floating_point() and not expected.is_complex():
            return actual != expected
        rtol, atol = self.relative(expected.dtype), self.atol
        if atol is None:
            # An element that is small by cancellation carries the errors of its larger neighbours.
            atol = rtol * (SMALLEST_SCALE + _typical_size(expected))
        return ~torch.isclose(actual, expected, rtol, atol, equal_nan=True)

    def relative(self, dtype: torch.dtype) -> float:
        return ROUNDING.get(dtype, USUAL_ROUNDING) if self.rtol is None else self.rtol


def _typical_size(x: Tensor) -> float:
    sizes = x.abs().double().nan_to_num(nan=0, posinf=0)
    return float(sizes.median().nan_to_num(nan=0))  # the median of no elements is NaN


def _type_name(value: object) -> str:
    """Name a tensor's type as in "float32[4, 8]", and anything else by its class."""
    return type_text(value).removeprefix(": ") or type(value).__name__
