"""The loop IR as readable loops. Inductor's equivalent is the `ir_pre_fusion` log.

`BodyPrinter` decides which values get a name and where brackets go. A target that prints
Python-like source subclasses it, and changes only the spellings.
"""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy
import torch
from sympy import Expr

from ..records import Origin
from .dtypes import dtype_name, identity
from .layout import Buffer, Opaque, ReinterpretView
from .program import ComputedBuffer, ExternKernel, HostScalar, Program
from .provenance import noted
from .symbols import Var, index_text
from .values import Indirect, LoopBody, Store, Value, indirect_variables

INDENT = "    "
LONGEST_INLINED = 36  # characters

INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>"},
}


def indent(lines: Iterable[str], depth: int = 1) -> list[str]:
    return [INDENT * depth + line for line in lines]


def number_text(constant: Value) -> str:
    """The fewest digits that give the constant back in its own type."""
    is_single = constant.dtype == torch.float32
    return str(numpy.float32(constant.number)) if is_single else repr(constant.number)


def identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def bracket(text: str) -> str:
    """`text` in brackets, if it has an operator outside any."""
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character in " *-~" and depth == 0:
            return f"({text})"
    return text


class BodyPrinter:
    """Prints loop bodies. One printer serves a whole kernel, so that no name is used twice."""

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.texts: dict[Value, str] = {}
        self.nodes: dict[Value, set[str]] = {}  # the FX nodes whose work each text shows

    def body(self, body: LoopBody) -> list[str]:
        users: list[Value | Store] = [*body.values, *body.stores]
        uses = collections.Counter(operand for user in users for operand in user.operands)
        wanted_by = {operand: [user.node] for user in users for operand in user.operands}
        named = {var.value for index in body.indices for var in indirect_variables(index)}
        # Were such a load printed inside a store, an earlier store could overtake it.
        written = {store.buffer for store in body.stores}
        overtaken = {load for load in body.loads if load.buffer in written}
        lines = []
        for value in body.values:
            lines += noted(self.before(value), [value.node])
            text = self.expression(value, [self.texts[arg] for arg in value.args])
            nodes = self._nodes_in(value) if value.args or value.op == "load" else set()
            worth_a_name = value in named or uses[value] > 1 or len(text) > LONGEST_INLINED
            is_plain = value.op == "constant" or text.isidentifier()
            if value in overtaken or (worth_a_name and not is_plain):
                name = f"t{next(self.numbers)}"
                lines += noted([f"{name} = {text}"], nodes - {""} or wanted_by[value])
                text, nodes = name, set()
            self.texts[value], self.nodes[value] = text, nodes
        return lines + self.stores(body)

    def stores(self, body: LoopBody) -> list[str]:
        return [line for s in body.stores for line in noted(self.statements(s), self._nodes_in(s))]

    def statements(self, store: Store) -> list[str]:
        """The lines that make a store, if its mask allows."""
        if store.mask is None or (store.mask.op == "constant" and store.mask.number):
            return [self.store(store)]
        return [f"if {self.texts[store.mask]}:", INDENT + self.store(store)]

    def _nodes_in(self, user: Value | Store) -> set[str]:
        return {user.node}.union(*(self.nodes.get(operand, ()) for operand in user.operands))

    def before(self, value: Value) -> list[str]:
        """Statements that must come before `value`."""
        return [f"assert {self.texts[value.args[1]]}"] if value.op == "check" else []

    def expression(self, value: Value, args: list[str]) -> str:
        match value.op:
            case "constant":
                return number_text(value)
            case "index_expr":
                return self.index(value.index)
            case "nonnegative":
                return f"{self.index(value.index)} >= 0"
            case "host_scalar":
                return value.source
            case "load":
                element = self.element(value.buffer, value.index)
                return f"{element} if {args[0]} else 0" if args else element
            case "check":
                return args[0]
            case "to_dtype":
                return f"{dtype_name(value.dtype)}({args[0]})"
            case "bitcast":
                return f"bitcast({args[0]}, {dtype_name(value.dtype)})"
            case op if op in INFIX:
                return f"{bracket(args[0])} {INFIX[op]} {bracket(args[1])}"
        return f"{value.op}({', '.join(args)})"

    def store(self, store: Store) -> str:
        target, value = self.element(store.buffer, store.index), self.texts[store.value]
        if store.mode in ("max", "min"):
            return f"{target} = {store.mode}({target}, {value})"
        return f"{target} { {None: '=', 'sum': '+=', 'prod': '*='}[store.mode] } {value}"

    def element(self, buffer: Buffer, index: Expr) -> str:
        return f"{buffer.name}[{self.index(index)}]" if buffer.layout.size else buffer.name

    def index(self, index: Expr) -> str:
        return index_text(index, self.variable)

    def variable(self, var: Var) -> str:
        return self.texts[var.value] if isinstance(var, Indirect) else var.name


def signature_text(name: str, parameters: Sequence[str]) -> str:
    line = f"def {name}({', '.join(parameters)}):"
    broken = [f"def {name}(", *indent(f"{parameter}," for parameter in parameters), "):"]
    return line if len(line) <= 100 else "\n".join(broken)


def nest(loops: Iterable[Any], lines: list[str]) -> list[str]:
    for var in reversed(list(loops)):
        lines = [f"for {var.name} in range({index_text(var.size)}):", *indent(lines)]
    return lines


def shape_text(sizes: Iterable[Expr]) -> str:
    texts = [index_text(size) for size in sizes]
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def declaration(buffer: Buffer) -> str:
    if isinstance(buffer, Opaque):
        return f"{buffer.name}: object"
    size = ", ".join(map(index_text, buffer.layout.size))
    strides = f" strides {shape_text(buffer.layout.stride)}" if buffer.layout.size else ""
    return f"{buffer.name}: {dtype_name(buffer.dtype)}[{size}]{strides}"


def argument_text(argument: Any) -> str:
    if isinstance(argument, ReinterpretView):
        name, layout = argument.buffer.name, argument.layout
        if layout == argument.buffer.layout:
            return name
        shapes = f"{shape_text(layout.size)}, {shape_text(layout.stride)}"
        return f"reinterpret({name}, {shapes}, {index_text(layout.offset)})"
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(argument_text, argument))}]"
    if isinstance(argument, HostScalar):
        return argument.source
    return index_text(argument) if isinstance(argument, Expr) else repr(argument)


def extern_text(call: ExternKernel) -> str:
    arguments = [*map(argument_text, call.args)]
    arguments += [f"{name}={argument_text(value)}" for name, value in call.kwargs.items()]
    results = ", ".join(map(argument_text, call.results.values()))
    return f"{results}{' = ' * bool(results)}{call.operator}({', '.join(arguments)})"


def operator_names(origins: Iterable[Origin]) -> list[str]:
    """The operators' names, without their namespaces and overloads."""
    parts = (origin.operator.split(".") for origin in origins)
    return list(dict.fromkeys(part[min(1, len(part) - 1)] for part in parts))


def loops_text(operation: ComputedBuffer) -> list[str]:
    printer, store = BodyPrinter(), operation.store
    lines = nest(operation.inner, printer.body(operation.body))
    if store.mode and not operation.is_scatter:
        start = identity(store.mode, store.buffer.dtype)
        lines.insert(0, f"{printer.element(store.buffer, store.index)} = {start}")
    return nest(operation.outer, lines)


def _checks_text(program: Program, after: ExternKernel | None) -> list[str]:
    return [f"assert {check.condition}" for check in program.checks.get(after, ())]


def program_text(program: Program) -> str:
    inputs: Mapping[str, Any] = program.inputs
    lines = [f"input {declaration(v) if isinstance(v, Buffer) else n}" for n, v in inputs.items()]
    lines += [f"constant {declaration(buffer)}" for buffer in program.constants]
    lines += _checks_text(program, after=None)
    declared = {value for value in inputs.values() if isinstance(value, Buffer)}
    for operation in program.operations:
        lines += ["", f"# {operation.name}: {', '.join(operator_names(operation.origins))}"]
        lines += [declaration(buffer) for buffer in operation.writes if buffer not in declared]
        declared.update(operation.writes)
        if isinstance(operation, ExternKernel):
            lines += [extern_text(operation), *_checks_text(program, after=operation)]
        else:
            lines += loops_text(operation)
    return "\n".join([*lines, "", f"return {', '.join(map(argument_text, program.outputs))}"])
