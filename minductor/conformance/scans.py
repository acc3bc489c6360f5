"""Lists the cases for a target that claims scans, whose loops must run in order.

Any other target leaves those to ATen, and is not given these cases. For `x.cumsum(0)`, one that
claims them gets a loop in which each iteration loads a variable that the one before has stored:

    state0 = 0.0
    for r0 in range(7):
        t0 = state0 + x[r0]
        y[r0] = t0
        state0 = t0
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .guarding import Guarded
from .program_case import ProgramCase
from .programs import floats, integers
from .running import Unsupported

GROUP = "scans"


@dataclass(frozen=True)
class ScanCase(ProgramCase):
    def run(self, target: Guarded, device: torch.device) -> None:
        if not target.claims_scans:
            raise Unsupported("the target does not set claims_scans")
        super().run(target, device)


SCANS: list[ScanCase] = []


def case(*inputs: Tensor, **settings: Any) -> Callable[..., Any]:
    """Make a decorator that adds a function to `SCANS`. `settings` are `ProgramCase`'s."""

    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        SCANS.append(ScanCase(f"{GROUP}/{function.__name__}", function, inputs, **settings))
        return function

    return add


@case(floats(3, 7))
def running_sum(x: Tensor) -> Any:
    """A variable carries a total from one iteration to the next, along rows and down columns."""
    return x.cumsum(1), x.cumsum(0)


@case(integers(3, 20))
def two_variables(x: Tensor) -> Any:
    """A body loads the whole of its state before it stores any of it."""
    return tuple(x.cummax(1))


@case(floats(2, 1100), then=[(floats(3, 5),)])
def among_other_work(x: Tensor) -> Any:
    """A scan shares its loop with a sum. Its row is longer than a block, and then short."""
    running = x.softmax(1).cumsum(1)
    return running.flip(1), running.sum(1)
