"""A traced graph in; each loop nest as steps, with indices that JavaScript can evaluate, out."""

from typing import Any

import torch
from sympy import Expr

from ..debug.evaluation import loop_nests
from ..debug.unsimplified import Unsimplified
from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.dtypes import dtype_name
from ..ir.layout import Buffer
from ..ir.printer import BodyPrinter, number_text, operator_names
from ..ir.program import ComputedBuffer, ExternKernel, buffers_in
from ..ir.symbols import SizeVar, hint, variables, varies
from ..ir.values import Indirect, Value
from .lines import coloured_line
from .stages import LoopListings

MAX_INDEX_TEXT = 2000  # characters


def index_data(graph: GraphTrace, listings: LoopListings) -> dict[str, Any]:
    program, nests = graph.stages["ir"], loop_nests(graph)
    unsimplified = Unsimplified(graph)
    roles = dict.fromkeys(buffers_in(program.outputs), "output")
    for call in program.operations:
        if isinstance(call, ExternKernel):
            roles |= dict.fromkeys(buffers_in(call.results), f"from {operator_name(call.operator)}")
    roles |= dict.fromkeys(program.constants, "constant")
    roles |= dict.fromkeys(buffers_in(program.inputs), "input")
    used = dict.fromkeys(buffer for nest in nests for buffer in (*nest.reads, *nest.writes))
    return {
        "buffers": {buffer.name: _buffer(buffer, roles.get(buffer, "")) for buffer in used},
        "nests": [
            {**Steps(nest, unsimplified).data(), "nodes": sorted(listings.work_of(nest))}
            for nest in nests
        ],
    }


def _buffer(buffer: Buffer, role: str) -> dict[str, Any]:
    layout = buffer.layout
    return {
        "name": buffer.name,
        "dtype": dtype_name(buffer.dtype),
        "size": [*map(hint, layout.size)],
        "stride": [*map(hint, layout.stride)],
        "role": role,
    }


def steps_of(nest: ComputedBuffer) -> list[Value]:
    """The values that get a row of their own. Constants are written where they are used."""
    return [value for value in nest.body.values if value.op != "constant"]


class Steps:
    """One loop nest, with a name for every value."""

    def __init__(self, nest: ComputedBuffer, unsimplified: Unsimplified) -> None:
        self.nest, self.unsimplified, self.printer = nest, unsimplified, BodyPrinter()
        self.numbers = {value: k for k, value in enumerate(steps_of(nest))}
        for value in nest.body.values:
            is_step = value in self.numbers
            self.printer.texts[value] = f"v{self.numbers[value]}" if is_step else number_text(value)

    def data(self) -> dict[str, Any]:
        nest, store = self.nest, self.nest.store
        symbols = {var for index in nest.body.indices for var in variables(index)}
        return {
            "name": nest.name,
            "operators": operator_names(nest.origins),
            "outer": [[var.name, hint(var.size)] for var in nest.outer],
            "inner": [[var.name, hint(var.size)] for var in nest.inner],
            "sizes": {var.name: var.hint for var in symbols if isinstance(var, SizeVar)},
            "isScatter": nest.is_scatter,
            "steps": [*map(self.step, self.numbers)],
            "store": {
                "tokens": coloured_line(" ".join(map(str.strip, self.printer.statements(store)))),
                "mode": store.mode,
                "mask": None if store.mask is None else self.operand(store.mask),
                **self.access(store.buffer, store.index),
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
            "args": [*map(self.operand, value.args)],
        }
        if value.op == "load":
            return step | self.access(value.buffer, value.index)
        return step if value.index is None else step | {"index": self.index(value.index)}

    def operand(self, value: Value) -> int | str:
        """The number of a step, or the text of a constant."""
        return self.numbers.get(value, self.printer.texts[value])

    def access(self, buffer: Buffer, index: Expr) -> dict[str, Any]:
        """`before` is left out if simplification changed nothing, and is None if it is unknown."""
        access: dict[str, Any] = {"buffer": buffer.name, "index": self.index(index)}
        before = self.unsimplified.before(self.nest, buffer, index)
        if before != index:
            is_readable = before is not None and len(self.printer.index(before)) <= MAX_INDEX_TEXT
            access["before"] = self.index(before) if is_readable else None
        return access

    def index(self, index: Expr) -> dict[str, Any]:
        return {"text": self.printer.index(index), "tree": self.tree(index)}

    def tree(self, index: Expr) -> Any:
        """A number, a loop's name, or a list: the name of a function, and then its arguments."""
        if isinstance(index, Indirect):
            operand = self.operand(index.value)
            return ["Step", operand] if isinstance(operand, int) else int(operand)
        if not varies(index):
            return hint(index)
        return index.name if index.is_Atom else [type(index).__name__, *map(self.tree, index.args)]
