"""Sets up one operator to run by itself, so that `autotuning.py` can time it.

A *trial* is a tiny graph, cut out of the user's, with made-up operands of the sizes, strides and
dtypes that were traced. For the product in `(x.sin() @ w.float().t()).relu()` it is

    a: float32[4, 576]          stands for x.sin(), which the kernel before leaves in the cache
    b: int8[1536, 576]          stands for w, which has to come from memory
    mm(a, b.float().t())

The conversion stays, since ATen would need that copy and generated code would not. Inductor makes
such operands in `select_algorithm.py`.
"""

import contextlib
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from ..frontend.aliasing import base
from ..ir.dtypes import dtype_name
from ..lowering.choices import is_converted_input
from ..lowering.sizes import SYMBOLIC
from ..runtime.tensors import elements_spanned
from ..torch_internals.modes import DisableAutocast, DisablePythonDispatcher, disable_current_modes

# A model's other weights push each one out of the cache before its next use. To the same end, a
# trial goes round copies of its weights, which together are larger than most caches.
BYTES_OF_COPIES = 128 * 1024 * 1024
MAX_COPIES = 1024


class UnknownSize(Exception):
    """A size comes from data, so tracing saw no value for it."""


@dataclass(frozen=True)
class Operand:
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    is_cold: bool  # whether it is given to the user's graph, as a weight is, and not computed there

    def make(self, generator: torch.Generator) -> Tensor:
        """Random memory for it. Floats are a few eighths, which no dtype has to round."""
        count = elements_spanned(self.size, self.stride)
        whole = torch.randint(9, [count], generator=generator, dtype=torch.int8, device="cpu")
        memory = whole.to(self.device, self.dtype)
        return memory.sub_(4).div_(8) if self.dtype.is_floating_point else memory

    def view(self, memory: Tensor) -> Tensor:
        return memory.as_strided(self.size, self.stride)

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}{list(self.size)}"


class Trial:
    """The graph for one node. It holds no tensors until `run_eagerly` is called."""

    def __init__(self, node: fx.Node) -> None:
        self.graph = fx.Graph()
        self.operands: list[Operand] = []
        self._copies: dict[fx.Node, Any] = {}
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._copy)
        result = self.call = self.graph.create_node(node.op, node.target, args, kwargs)
        if not isinstance(node.meta["val"], Tensor):  # of attention's results, one is wanted
            result = self.graph.call_function(operator.getitem, (result, 0))
        self.graph.output((result,))

    def _copy(self, node: fx.Node) -> Any:
        """What stands for an argument here: a number, an operand, or a conversion of one."""
        if node in self._copies:
            return self._copies[node]
        fake = node.meta["val"]
        if isinstance(fake, (*SYMBOLIC, int, float)):
            return _traced(fake)
        if is_converted_input(node):  # the conversion itself, or a view of it
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._copy)
            copy = self.graph.create_node(node.op, node.target, args, kwargs)
        else:
            size, stride = tuple(map(_traced, fake.shape)), tuple(map(_traced, fake.stride()))
            is_cold = base(node).op in ("placeholder", "get_attr")
            copy = self.graph.placeholder(f"operand{len(self.operands)}")
            self.operands.append(Operand(size, stride, fake.dtype, fake.device, is_cold))
        self._copies[node] = copy
        return copy

    def inputs(self) -> Iterator[list[Tensor]]:
        """Yield the operands for one call after another. Their values are always the same."""
        generator = torch.Generator().manual_seed(0)  # its own, to leave the user's as it was
        memories = {n: operand.make(generator) for n, operand in enumerate(self.operands)}
        cold_bytes = sum(memories[n].nbytes for n, x in enumerate(self.operands) if x.is_cold)
        copies = min(BYTES_OF_COPIES // cold_bytes, MAX_COPIES) if cold_bytes else 1
        calls = [[operand.view(memories[n]) for n, operand in enumerate(self.operands)]]
        for _ in range(1, copies):
            calls.append(list(calls[0]))
            for n, operand in enumerate(self.operands):
                if operand.is_cold:
                    calls[-1][n] = operand.view(memories[n].clone())
        # A compiled graph empties the list that it is given, so each call has a new one.
        return map(list, itertools.cycle(calls))

    def run_eagerly(self, inputs: list[Tensor]) -> Tensor:
        """Return ATen's result. Each node keeps its own, for lowering to use as its fake."""
        given = iter(inputs)
        for node in self.graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), lambda n: n.meta["val"])
            if node.op == "placeholder":
                node.meta["val"] = next(given)
            elif node.op == "call_function":
                node.meta["val"] = node.target(*args, **kwargs)
        (result,) = self.graph.output_node().all_input_nodes
        return result.meta["val"]

    def forget_tensors(self) -> None:
        """Free them now. A graph's nodes refer to each other, so Python would do it only later."""
        for node in self.graph.nodes:
            node.meta.clear()

    def __str__(self) -> str:
        return f"{self.call.target}({', '.join(map(str, self.operands))})"


def _traced(number: Any) -> Any:
    """The value that a number had in the call that was traced."""
    if not isinstance(number, SYMBOLIC):
        return number
    if number.node.hint is None:
        raise UnknownSize
    return number.node.hint


@contextlib.contextmanager
def outside_tracing() -> Iterator[None]:
    """Make operators run as they will when the compiled function is called, and as fast."""
    with disable_current_modes(), DisablePythonDispatcher(), DisableAutocast(), torch.no_grad():
        yield
