"""This module defines a `Program`, which is what lowering makes of a graph.

A program is a list of operations that read and write *buffers*, which are tensors in memory. An
operation is either a nest of loops (`ComputedBuffer`) or a call to ATen, PyTorch's own library of
operators (`ExternKernel`). `(x @ w).relu()` becomes one of each:

    buf0 = aten.mm(x, w)
    for i0 in range(4):
        for i1 in range(8):
            buf1[8*i0 + i1] = relu(buf0[8*i0 + i1])

Run in order, one at a time, they compute the graph. All that the scheduler does afterwards is an
optimisation of this list. The *wrapper* is the generated Python function that will run them.
Inductor keeps the list in `GraphLowering.operations`, in `graph.py`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import torch
from sympy import Expr

from ..options import Options
from ..records import Decision, Origin, Tile
from ..torch_internals.pytrees import tree_leaves
from .dtypes import identity
from .layout import Buffer, ReinterpretView, TensorType
from .lines import BLANK, Line, belonging_to, nodes_of, text_of
from .printer import (
    BodyPrinter,
    argument_text,
    combine_lines,
    declaration,
    in_loops,
    operator_names,
)
from .provenance import graph_numbers
from .symbols import LoopVar
from .values import LoopBody, Store, Value

Binding = tuple[str, str]  # a symbol's name, and Python source that reads it off a real tensor


@dataclass(frozen=True)
class HostScalar:
    """A float or bool that is only known at run time, as Python source for the wrapper."""

    source: str
    dtype: torch.dtype

    def __repr__(self) -> str:
        return self.source


# A symbolic integer, a symbolic float or bool, or a plain number.
Scalar: TypeAlias = Expr | HostScalar | float


class AliasView(ReinterpretView):
    """A tensor that must be made as a true PyTorch view of its buffer.

    The caller may hold other views of the same memory, and autograd has to know that they share it.
    """


@dataclass(frozen=True)
class SizeCheck:
    """A condition on sizes, as Python source. The wrapper raises `message` if it is false."""

    condition: str
    message: str


@dataclass(frozen=True)
class Guard:
    """A condition on the inputs' sizes that Dynamo checks, as Python source that uses `symbols`."""

    condition: str
    symbols: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ComputedBuffer:
    """A loop nest with one store.

    Iterations of the `outer` loops write different elements, so they may run in any order or at
    once. The `inner` loops may write the same element, as a reduction's or a scatter's do. Or
    there is one, along which a scan keeps its running total.
    """

    name: str
    outer: tuple[LoopVar, ...]
    inner: tuple[LoopVar, ...]
    body: LoopBody
    origins: tuple[Origin, ...]  # the FX nodes whose work it does
    is_scatter: bool = False  # the place that it writes to comes from data
    # What the indices of its loads and its store were simplified from. Only a trace has these.
    unsimplified: Mapping[Value | Store, Expr] = field(default_factory=dict, repr=False)
    is_contraction: bool = False  # it is the sum of a matrix product

    @property
    def store(self) -> Store:
        return self.body.stores[0]

    @property
    def is_reduction(self) -> bool:
        """Whether its inner loops all work on one result, which is complete when they end."""
        return self.store.value.op == "reduce" or bool(self.store.mode and not self.is_scatter)

    @functools.cached_property
    def is_scan(self) -> bool:
        return any(value.op == "scan" for value in self.body.values)

    @property
    def reads(self) -> list[Buffer]:
        return [load.buffer for load in self.body.loads]

    @property
    def writes(self) -> list[Buffer]:
        return [self.store.buffer]

    @property
    def lines(self) -> list[Line]:
        printer, store = BodyPrinter(), self.store
        lines = in_loops(self.inner, printer.body(self.body))
        if store.mode and not self.is_scatter:  # a reduction, which starts from nothing
            start = identity(store.mode, store.buffer.dtype)
            lines.insert(0, Line(f"{printer.element(store.buffer, store.index)} = {start}"))
        return combine_lines([self.body]) + in_loops(self.outer, lines)


@dataclass(frozen=True, eq=False)
class ExternKernel:
    """A call that the wrapper makes to ATen, with real tensors."""

    name: str
    operator: Any  # one of PyTorch's operators, or a Python callable
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: dict[str, Buffer | Scalar]  # by the subscripts that reach each, such as "[0]"
    origins: tuple[Origin, ...]
    reason: str  # why it is not a loop nest, for people to read
    bindings: tuple[Binding, ...] = ()  # the sizes that only its results reveal
    mutates: tuple[Buffer, ...] = ()
    has_effect: bool = False  # it must run, and in order, even if nothing uses its results
    is_barrier: bool = False  # it reveals or checks a size, so nothing may move ahead of it
    writes_out: bool = False  # it fills a buffer that the wrapper allocates, passed as `out=`
    # Whether the memory of an operand or a result could still be in use elsewhere after the call.
    may_keep_operands: bool = True

    @property
    def reads(self) -> list[Buffer]:
        return buffers_in((self.args, self.kwargs))

    @property
    def writes(self) -> list[Buffer]:
        return [*buffers_in(self.results), *self.mutates]

    @property
    def lines(self) -> list[Line]:
        arguments = [argument_text(value) for value in self.args]
        arguments += [f"{name}={argument_text(value)}" for name, value in self.kwargs.items()]
        text = f"{self.operator}({', '.join(arguments)})"
        if self.results:
            text = f"{', '.join(map(argument_text, self.results.values()))} = {text}"
        return [Line(text, nodes_of(self.origins))]


Operation = ComputedBuffer | ExternKernel


def buffers_in(arguments: Any) -> list[Buffer]:
    """Find the buffers in a nest of lists, tuples and dicts, and those that its views are of."""
    buffers = []
    for leaf in tree_leaves(arguments):
        if isinstance(leaf, ReinterpretView):
            buffers.append(leaf.buffer)
        elif isinstance(leaf, Buffer):
            buffers.append(leaf)
    return buffers


@dataclass(repr=False)
class Program:
    """The loop IR of one graph. Lowering fills it in, and no later stage changes it."""

    options: Options
    inputs: dict[str, Buffer | Scalar] = field(default_factory=dict)  # by name
    bindings: list[Binding] = field(default_factory=list)  # the sizes that the inputs reveal
    constants: dict[Buffer, object] = field(default_factory=dict)  # real tensors, or subgraphs
    operations: list[Operation] = field(default_factory=list)
    outputs: list[ReinterpretView | Buffer | Scalar | None] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    tiles: dict[str, Tile] = field(default_factory=dict)  # autotuning's, by a product's FX node
    numbers: dict[str, Iterator[int]] = field(default_factory=dict)  # for `new_name`
    # A size is known from the start (the key None), or else after a barrier. Its checks are made
    # just then. Each inner dict is a set that keeps its order.
    checks: dict[ExternKernel | None, dict[SizeCheck, None]] = field(default_factory=dict)
    last_barrier: ExternKernel | None = None
    input_nodes: dict[str, str] = field(default_factory=dict)  # an input's name -> its FX node's
    output_node: str = ""
    uses_math: bool = False  # whether the Python for some size or scalar needs `import math`
    graph: int = field(default_factory=lambda: next(graph_numbers))  # which its values carry
    guards: list[Guard] = field(default_factory=list)
    name: str = ""  # if it is a subgraph
    # Whether the target for a device takes scans, and reductions by a combine function.
    claims_scans: Callable[[torch.device], bool] = lambda device: False

    def new_name(self, prefix: str) -> str:
        """Return the next unused name of a series: buf0, buf1 and so on."""
        counter = self.numbers.setdefault(prefix, itertools.count())
        return f"{prefix}{next(counter)}"

    def add_checks(self, checks: list[SizeCheck]) -> None:
        """Have the wrapper make these checks as soon as all the sizes so far are known."""
        self.checks.setdefault(self.last_barrier, {}).update(dict.fromkeys(checks))

    @property
    def lines(self) -> list[Line]:
        lines = []
        for name, value in self.inputs.items():
            text = declaration(value) if isinstance(value, Buffer) else name
            lines.append(Line(f"input {text}", frozenset([self.input_nodes.get(name, "")])))
        lines += [Line(f"constant {declaration(buffer)}") for buffer in self.constants]
        lines += self._check_lines(after=None)
        declared = set(buffers_in(self.inputs))
        for operation in self.operations:
            paragraph = [
                Line(f"# {operation.name}: {', '.join(operator_names(operation.origins))}")
            ]
            for buffer in operation.writes:
                if buffer not in declared:
                    paragraph.append(Line(declaration(buffer), declares=buffer.name))
            declared.update(operation.writes)
            paragraph += operation.lines
            if isinstance(operation, ExternKernel):
                paragraph += self._check_lines(after=operation)
            lines += [BLANK, *belonging_to(operation.origins, paragraph)]
        outputs = ", ".join(map(argument_text, self.outputs))
        return [*lines, BLANK, Line(f"return {outputs}", frozenset([self.output_node]))]

    def _check_lines(self, after: ExternKernel | None) -> list[Line]:
        return [Line(f"assert {check.condition}") for check in self.checks.get(after, ())]

    def __repr__(self) -> str:
        return text_of(self.lines)


class SizeFacts(Protocol):
    """What is known of one graph's sizes in every call. lowering/sizes.py provides it."""

    def always_equal(self, a: Expr, b: Expr) -> bool: ...

    def always_above(self, size: Expr, number: int) -> bool: ...


@dataclass(frozen=True)
class Site:
    """The point that lowering has reached, for the code that is not given it as an argument."""

    program: Program
    origins: tuple[Origin, ...]  # the FX nodes inlined into the node in hand, and last that node
    sizes: SizeFacts
    result: TensorType | Sequence[TensorType] | None = None  # what the node must produce


_site: ContextVar[Site] = ContextVar("site")


def current_site() -> Site:
    site = _site.get(None)
    if site is None:
        raise RuntimeError("tensors of the loop IR can only be made or realized inside a lowering")
    return site


def is_lowering_other_than(node: str) -> bool:
    """Whether some node is being lowered, and it is not the one named."""
    site = _site.get(None)
    return site is not None and site.origins[-1].node != node


@contextlib.contextmanager
def lowering_at(site: Site) -> Iterator[None]:
    """Make `site` the current one inside this block."""
    token = _site.set(site)
    try:
        yield
    finally:
        _site.reset(token)
