"""This module makes the data for the explorer's index view, which runs a loop for one element.

Each loop nest of a traced graph becomes a list of *steps*, one for each value that its body
computes, followed by its store. The body `y[i] = x[2*i] + 1` has the steps `v0 = x[2*i]` and
`v1 = v0 + 1`. Each index is given as text, and as a tree, here `["Mul", 2, "i"]`, which the page's
JavaScript evaluates for the element that the reader picks. A size that is symbolic is replaced by
its *hint*, which is its value in the call that was traced. If it depends on data, the hint is only
a guess, and the page says so.
"""

from typing import Any

import torch
from sympy import Expr

from ..debug.evaluation import loop_nests
from ..debug.sizes import guessed_sizes, known_value
from ..graph_trace import GraphTrace
from ..ir.dtypes import dtype_name
from ..ir.layout import Buffer
from ..ir.printer import BodyPrinter, number_text, operator_names
from ..ir.program import ComputedBuffer
from ..ir.symbols import LoopVar, SizeVar, Var, hint, index_text, variables, varies
from ..ir.values import Indirect, Store, Value
from .lines import coloured_line
from .roles import Role, roles_of
from .stages import LoopListings

MAX_INDEX_TEXT = 2000  # characters. A longer unsimplified index is not shown.


def index_data(graph: GraphTrace, listings: LoopListings) -> dict[str, Any]:
    """Describe each loop nest of a graph, and the buffers that they use."""
    roles = roles_of(graph)
    buffers, nests = {}, []
    for nest in loop_nests(graph):
        for buffer in nest.reads + nest.writes:
            buffers[buffer.name] = _buffer(buffer, roles[buffer])
        data = Steps(nest).data()
        data["nodes"] = sorted(listings.work_of(nest))
        nests.append(data)
    return {"buffers": buffers, "nests": nests}


def _buffer(buffer: Buffer, role: Role) -> dict[str, Any]:
    layout = buffer.layout
    return {
        "name": buffer.name,
        "dtype": dtype_name(buffer.dtype),
        "size": [hint(size) for size in layout.size],
        "stride": [hint(stride) for stride in layout.stride],
        "sizeText": ", ".join(map(_size_text, layout.size)),
        "role": role.text,
        "isResult": role.is_result,
        "views": role.views,
    }


def _size_text(size: Expr) -> str:
    """Write a size as a number, or as its formula if it depends on data."""
    value = known_value(size)
    return index_text(size) if value is None else str(value)


def _loop(var: LoopVar) -> list[Any]:
    return [var.name, hint(var.size), _size_text(var.size)]


def steps_of(nest: ComputedBuffer) -> list[Value]:
    """The values that get a row of their own. Constants are written where they are used."""
    return [value for value in nest.body.values if value.op != "constant"]


class Steps:
    """One loop nest, with a name for every value."""

    def __init__(self, nest: ComputedBuffer) -> None:
        self.nest, self.printer = nest, BodyPrinter()
        self.numbers = {value: k for k, value in enumerate(steps_of(nest))}
        for value in nest.body.values:
            is_step = value in self.numbers
            self.printer.texts[value] = f"v{self.numbers[value]}" if is_step else number_text(value)

    def data(self) -> dict[str, Any]:
        nest, store = self.nest, self.nest.store
        symbols: set[Var] = set()
        for index in nest.body.indices:
            symbols |= variables(index)
        return {
            "name": nest.name,
            "operators": operator_names(nest.origins),
            "outer": [_loop(var) for var in nest.outer],
            "inner": [_loop(var) for var in nest.inner],
            "sizes": {var.name: var.hint for var in symbols if isinstance(var, SizeVar)},
            "guesses": guessed_sizes([nest]),
            "isScatter": nest.is_scatter,
            "isScan": nest.is_scan,
            "steps": [self.step(value) for value in self.numbers],
            "store": {
                "tokens": coloured_line(" ".join(map(str.strip, self.printer.statements(store)))),
                "mode": store.mode,
                "mask": None if store.mask is None else self.operand(store.mask),
                **self.access(store),
            },
        }

    def step(self, value: Value) -> dict[str, Any]:
        texts = self.printer.texts
        text = self.printer.expression(value, [texts[arg] for arg in value.args])
        if value.op == "check":
            text = f"{text}  # it raises unless {texts[value.args[1]]}"
        step = {
            "tokens": coloured_line(f"{texts[value]} = {text}"),
            "op": value.op,
            "isBool": value.dtype == torch.bool,
            "args": [self.operand(arg) for arg in value.args],
        }
        if value.op == "load":
            return step | self.access(value)
        return step if value.index is None else step | {"index": self.index(value.index)}

    def operand(self, value: Value) -> int | str:
        """The number of a step, or the text of a constant."""
        return self.numbers.get(value, self.printer.texts[value])

    def access(self, access: Value | Store) -> dict[str, Any]:
        """Describe a load or a store, with the index that it had `before` simplification.

        That is left out if simplification changed nothing, and is None if it was too long to keep.
        """
        data: dict[str, Any] = {"buffer": access.buffer.name, "index": self.index(access.index)}
        before = self.nest.unsimplified.get(access)
        if before is None or len(self.printer.index(before)) > MAX_INDEX_TEXT:
            data["before"] = None
        elif before != access.index:
            data["before"] = self.index(before)
        return data

    def index(self, index: Expr) -> dict[str, Any]:
        return {"text": self.printer.index(index), "tree": self.tree(index)}

    def tree(self, index: Expr) -> Any:
        """A number, a loop's name, or a list: the name of a function, and then its arguments."""
        if isinstance(index, Indirect):
            operand = self.operand(index.value)
            return ["Step", operand] if isinstance(operand, int) else int(operand)
        if not varies(index):
            return hint(index)
        if index.is_Atom:
            return index.name
        return [type(index).__name__] + [self.tree(arg) for arg in index.args]
