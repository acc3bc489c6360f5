"""This module describes the calls that either ATen or generated code could make.

Matrix products, convolution and attention have tuned kernels in ATen, PyTorch's library, and they
have lowerings too. Which is faster depends on the sizes and on the processor, and lowering knows
nothing of processors. So it describes each such call as a `Workload`, and asks for a `Choice`:

    aten.mm(float32[4, 576], float32[576, 1536])   ->   a product of 4 rows, 1536 columns, depth 576

`codegen/choosing.py` answers. Inductor asks the same question in `select_algorithm.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import fx

from ..frontend.aliasing import base
from ..ir.layout import Layout
from ..ir.symbols import hint
from ..records import Tile
from .fakes import Fakes
from .registry import aten

Kind = Literal["product", "attention", "convolution", "depthwise"]


@dataclass(frozen=True)
class Workload:
    """`batch` products, each of a `rows` x `depth` matrix and a `depth` x `columns` one.

    A symbolic size counts as it was when traced. For attention, these are the sizes of its first
    product: the rows are queries, and the columns are keys. For a convolution, the rows are its
    output channels, and the columns its pixels. One that is not "depthwise" has a window of 1 x 1.
    """

    kind: Kind
    device: torch.device
    dtype: torch.dtype
    batch: int
    rows: int
    columns: int
    depth: int
    converts_an_operand: bool  # if so, ATen would have to be given a converted copy of it
    node: fx.Node = field(compare=False, repr=False)
    is_causal: bool = False  # of an attention: whether a query sees only the keys up to its own
    row_of_pixels: int = 1  # of a convolution: how many of a row lie side by side in its input
    has_library_kernel: bool = True  # `flex_attention` has none, and runs as many ATen operators

    @property
    def multiplications(self) -> int:
        return self.batch * self.rows * self.columns * self.depth


@dataclass(frozen=True)
class Choice:
    generates: bool
    reason: str
    tile: Tile | None = None  # the one that autotuning found fastest


Chooser = Callable[[Workload], Choice]


@dataclass(frozen=True)
class Candidate:
    """A lowering that is used only if it is chosen, and the way to describe a call of it.

    `describe` may raise `Decline`, for a call that the lowering cannot handle.
    """

    lowering: Callable[..., Any]
    describe: Callable[[fx.Node, Fakes], Workload]


CANDIDATES: dict[object, Candidate] = {}


def layout_in_eager(operand: Any, fakes: Fakes) -> Layout:
    """The size and the strides of a node's tensor."""
    return fakes.layout(operand.meta["val"])


def size_hints(operand: Any, fakes: Fakes) -> list[int]:
    """The size that a node's tensor had when it was traced."""
    return [hint(size) for size in layout_in_eager(operand, fakes).size]


def is_converted_input(operand: Any) -> bool:
    """Whether a node is an input in another dtype, as the int8 weight in `x @ w.float()` is."""
    root: Any = base(operand)
    return root.target is aten._to_copy.default and base(root.args[0]).op == "placeholder"
