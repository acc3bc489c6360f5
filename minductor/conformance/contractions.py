"""Lists the cases for a target that claims contractions, which are matrix products.

Any other target leaves those to ATen, and is not given these cases. For `relu(a @ b)`, one that
claims them gets a single plan, whose `kind` is "contraction":

    for i0 in range(3):                         # row
        for i1 in range(5):                     # column
            acc0 = 0.0
            for r0 in range(7):                 # depth
                acc0 += a[i0, r0] * b[r0, i1]   # left, and right
            out[i0, i1] = relu(acc0)            # the epilogue

Most inputs are small whole numbers, whose sums are exact in any order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ir.dtypes import HALVES, dtype_name
from ..runtime.faults import BAD_INDEX
from .guarding import Failure, Guarded
from .program_case import ProgramCase
from .running import Unsupported

GROUP = "contractions"


@dataclass(frozen=True)
class ContractionCase(ProgramCase):
    def run(self, target: Guarded, device: torch.device) -> None:
        if not target.claims_contractions:
            raise Unsupported("the target does not set claims_contractions")
        super().run(target, device)
        if not any(plan.kind == "contraction" for plan in target.plans):
            raise Failure("the target was not given a contraction")


CONTRACTIONS: list[ContractionCase] = []

_generator = torch.Generator("cpu").manual_seed(0)


def case(*inputs: Tensor, name: str = "", **settings: Any) -> Callable[..., Any]:
    """Make a decorator that adds a function to `CONTRACTIONS`. `settings` are `ProgramCase`'s."""

    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        full_name = f"{GROUP}/{name or function.__name__}"
        CONTRACTIONS.append(ContractionCase(full_name, function, inputs, **settings))
        return function

    return add


def whole(*size: int, low: int = -5, high: int = 5, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randint(low, high + 1, size, generator=_generator, device="cpu").to(dtype)


@case(whole(3, 7), whole(7, 5))
def product(a: Tensor, b: Tensor) -> Any:
    """A row, a column and a depth. The epilogue only stores the accumulator."""
    return a @ b


@case(whole(3, 7), whole(7, 5))
def vectors(a: Tensor, b: Tensor) -> Any:
    """With one row or one column there is no loop for it, so `row` or `column` is None."""
    return a[:1] @ b, a @ b[:, :1], a[1:2] @ b[:, 1:2]


@case(whole(7, 3), whole(5, 15))
def transposed(a: Tensor, b: Tensor) -> Any:
    """An operand may have any strides, and an offset."""
    return a.t() @ b[:, 1::2].t()


@case(whole(2, 3, 7), whole(2, 7, 5))
def batched(a: Tensor, b: Tensor) -> Any:
    """The loops of `batch`. An operand that is broadcast ignores some loops, even the depth."""
    return a @ b, a[:1].expand_as(a) @ b, a @ b[:, :1].expand_as(b)


@case(whole(3, 7), whole(7, 5), whole(5))
def epilogue(a: Tensor, b: Tensor, bias: Tensor) -> Any:
    """The epilogue runs once for each result, after its sum. It may make several stores."""
    linear = torch.addmm(bias, a, b, alpha=2)
    return linear.relu(), linear > 0


@case(whole(3, 7), whole(7, 5), torch.arange(15, device="cpu").view(3, 5), fault=BAD_INDEX)
def bad_index(a: Tensor, b: Tensor, ids: Tensor) -> Any:
    """An epilogue may hold a `check`."""
    return a @ b + b[0][ids]


@case(whole(3, 6), whole(7, 5, dtype=torch.int8), whole(5))
def prologue(a: Tensor, b: Tensor, scale: Tensor) -> Any:
    """`left` and `right` are formulas. To fill up a block, use zeros after them and not before."""
    return F.pad(a, (0, 1), value=2.0) @ ((b.float() + 1) * scale)


@case(whole(3, 7).fill_diagonal_(math.inf), 2 ** whole(7, 5, low=-1, high=1))
def infinities(a: Tensor, b: Tensor) -> Any:
    """Both operands of a term past the end must be 0, because 0 times infinity is NaN."""
    return a @ b.reciprocal()


@case(whole(3, 7) * 4099, whole(7, 5))
def float32(a: Tensor, b: Tensor) -> Any:
    """Every bit of a float32 counts. Hardware that rounds operands to TF32 loses the last 13."""
    return a @ b


@case(whole(3, 7, dtype=torch.float64) + 2**-30, whole(7, 5, dtype=torch.float64), tolerance=0)
def float64(a: Tensor, b: Tensor) -> Any:
    """The accumulator has the dtype of `left` and `right`."""
    return a @ b


def sixteen_bits(a: Tensor, b: Tensor) -> Any:
    """The operands are widened to float32 and summed there. Only the epilogue rounds."""
    return a @ b


for _dtype in HALVES:
    # A total of 16 bits would stop growing long before it had all these terms.
    _inputs = whole(3, 4099, low=1, high=1, dtype=_dtype), whole(4099, 5, low=0, dtype=_dtype)
    case(*_inputs, name=dtype_name(_dtype), tolerance=torch.finfo(_dtype).eps)(sixteen_bits)


@case(whole(2, 3, 7), whole(2, 7, 5), then=[(whole(3, 37, 41), whole(3, 41, 19))])
def sizes(a: Tensor, b: Tensor) -> Any:
    """Any of the loops may have a length that is known only at run time."""
    return (a @ b).relu()


def _lengths(*numbers: int) -> tuple[Tensor, ...]:
    return whole(3, 7), whole(7, 5), torch.tensor(numbers, device="cpu")


@case(*_lengths(2, 6, 4), then=[_lengths(1, 1, 1), _lengths(2, 0, 4), _lengths(0, 6, 4)])
def empty_loops(a: Tensor, b: Tensor, lengths: Tensor) -> Any:
    """A length that comes from data may be 0 or 1. With no depth, the epilogue still runs."""
    rows, depth, columns = lengths.tolist()
    return (
        a.narrow(0, 0, rows).narrow(1, 0, depth) @ b.narrow(0, 0, depth).narrow(1, 0, columns) + 1
    )


@case(whole(2, 7, 5, 9), whole(11, 7, 1, 1), whole(11))
def convolution(image: Tensor, weight: Tensor, bias: Tensor) -> Any:
    """With a window of 1 x 1 it is a product. A stride may leave some pixels' loops in `batch`."""
    return F.conv2d(image, weight, bias, stride=2)


@case(whole(67, 131), whole(131, 71), whole(71))
def large(a: Tensor, b: Tensor, bias: Tensor) -> Any:
    """Blocks, if the target makes them, that divide none of the loops."""
    return a @ b + bias


@case(whole(3, 7).requires_grad_(), whole(5, 7).requires_grad_(), whole(5).requires_grad_())
def backward(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
    """The gradient of a product is two more, with transposed operands."""
    return F.linear(x, weight, bias).relu()
