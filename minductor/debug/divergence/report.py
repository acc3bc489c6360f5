"""What counts as a wrong value, and how one is reported."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from ...frontend.graphs import origin, type_text
from ...records import GraphKind, Origin

# Generous enough for sums taken in another order, and for a few roundings in a row.
ROUNDING = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float64: 1e-8, torch.complex128: 1e-8}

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
            *[f"  line:    {place.file}:{place.line}: {place.code}"] * bool(place.file),
            f"  values:  {self.difference}",
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None
    atol: float | None

    def compare(self, stage: str, node: fx.Node, expected: Any, actual: Any) -> Divergence | None:
        difference = self.difference(expected, actual)
        return Divergence(stage, origin(node), difference, expected, actual) if difference else None

    def difference(self, expected: Any, actual: Any) -> str:
        """How two tensors differ, or nothing. Other values are checked where they are used."""
        if not isinstance(expected, Tensor) or expected.layout != torch.strided:
            return ""
        if type_text(actual) != type_text(expected):
            given = type_text(actual) or f": {type(actual).__name__}"
            return f"expected{type_text(expected)}, but got{given}".replace(":", "")
        rtol = atol = 0.0
        if expected.is_floating_point() or expected.is_complex():
            rtol = ROUNDING.get(expected.dtype, 1e-4) if self.rtol is None else self.rtol
            # An element that is small by cancellation carries the errors of its larger neighbours.
            typical = float(expected.abs().double().nan_to_num(0, 0).median().nan_to_num(0))
            atol = rtol * (0.1 + typical) if self.atol is None else self.atol
            wrong = ~torch.isclose(actual, expected, rtol, atol, equal_nan=True)
        else:
            wrong = actual != expected
        if not wrong.any():
            return ""
        index = tuple(wrong.nonzero()[0].tolist())
        return (
            f"{int(wrong.sum())} of {wrong.numel()} differ. At {list(index)}, "
            f"expected {expected[index].item():.7g} but got {actual[index].item():.7g}"
        )
