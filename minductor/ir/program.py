"""A lowered graph: a list of loop nests and ATen calls that read and write buffers.

Run in order, one at a time, they compute the graph. All that the scheduler does afterwards is an
optimisation of this list. Inductor keeps it in `GraphLowering.operations`, in `graph.py`.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..options import Options
from ..records import Decision, Origin
from .dtypes import identity
from .layout import Buffer, ReinterpretView
from .lines import BLANK, Line, belonging_to, nodes_of, text_of
from .printer import BodyPrinter, argument_text, declaration, in_loops, operator_names
from .symbols import LoopVar
from .values import LoopBody, Store

Binding = tuple[str, str]  # a symbol's name, and Python source that reads it off a real tensor

LIBRARY_CALL = "ATen has a tuned library kernel for it"


@dataclass(frozen=True)
class HostScalar:
    """A float or bool that is only known at run time, as Python source for the wrapper."""

    source: str
    dtype: torch.dtype

    def __repr__(self) -> str:
        return self.source


class AliasView(ReinterpretView):
    """A view that PyTorch must know to be one, as the caller may hold its buffer's other views."""


@dataclass(frozen=True)
class SizeCheck:
    """A condition on sizes, as Python source. The wrapper raises `message` if it is false."""

    condition: str
    message: str


@dataclass(frozen=True, eq=False)
class ComputedBuffer:
    """A loop nest with one store.

    Iterations of the `outer` loops write different elements, so they may run in any order or at
    once. The `inner` loops may write the same element: they are a reduction's or a scatter's.
    """

    name: str
    outer: tuple[LoopVar, ...]
    inner: tuple[LoopVar, ...]
    body: LoopBody
    origins: tuple[Origin, ...]
    is_scatter: bool = False

    @property
    def store(self) -> Store:
        return self.body.stores[0]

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
        return in_loops(self.outer, lines)


@dataclass(frozen=True, eq=False)
class ExternKernel:
    """A call that the wrapper makes to ATen, with real tensors."""

    name: str
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: dict[str, Any]  # a place in the returned value, such as "[0]" -> what is there
    origins: tuple[Origin, ...]
    reason: str
    bindings: tuple[Binding, ...] = ()  # the sizes that only its results reveal
    mutates: tuple[Buffer, ...] = ()
    has_effect: bool = False  # it must run, and in order, even if nothing uses its results
    is_barrier: bool = False  # it reveals or checks a size, so nothing may move ahead of it
    writes_out: bool = False  # it fills a buffer that the wrapper allocates, passed as `out=`

    @property
    def may_keep_operands(self) -> bool:
        """Whether the memory of an operand or a result could be in use elsewhere after the call."""
        is_aten = getattr(self.operator, "namespace", None) == "aten"
        return not (is_aten and self.reason == LIBRARY_CALL)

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
    leaves = [a.buffer if isinstance(a, ReinterpretView) else a for a in tree_leaves(arguments)]
    return [leaf for leaf in leaves if isinstance(leaf, Buffer)]


@dataclass(repr=False)
class Program:
    """The loop IR of one graph. Lowering fills it in, and no later stage changes it."""

    options: Options
    inputs: dict[str, Any] = field(default_factory=dict)  # name -> buffer or scalar
    bindings: list[Binding] = field(default_factory=list)
    constants: dict[Buffer, Any] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    numbers: dict[str, Iterator[int]] = field(default_factory=dict)
    # A size is known from the start, or else after a barrier. Its checks are made just then.
    checks: dict[ExternKernel | None, dict[SizeCheck, None]] = field(default_factory=dict)
    last_barrier: ExternKernel | None = None
    input_nodes: dict[str, str] = field(default_factory=dict)  # an input's name -> its FX node's
    output_node: str = ""

    def new_name(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers.setdefault(prefix, itertools.count()))}"

    def add_checks(self, checks: list[SizeCheck]) -> None:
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


@dataclass(frozen=True)
class Site:
    """Where lowering is: the program so far, and the FX node in hand."""

    program: Program
    origins: tuple[Origin, ...]
    sizes: Any  # the graph's `Sizes`, which knows what Dynamo's guards say about them
    result: Any = None  # the `TensorType`s that the node must produce


_site: ContextVar[Site] = ContextVar("site")


def current_site() -> Site:
    if (site := _site.get(None)) is None:
        raise RuntimeError("tensors of the loop IR can only be made or realized inside a lowering")
    return site


def is_lowering_other_than(node: str) -> bool:
    site = _site.get(None)
    return site is not None and site.origins[-1].node != node


@contextlib.contextmanager
def lowering_at(site: Site) -> Iterator[None]:
    token = _site.set(site)
    try:
        yield
    finally:
        _site.reset(token)
