"""Prints the body of a loop as lines of Python.

A `LoopBody` is a list of `Value`s, each of them one operation on earlier ones, and then the stores
that write results to memory. To give every value a line would be correct, but hard to read. So a
value's text is pasted into the value that uses it, unless there is a reason to give it a name:

    v0 = x[i]
    v1 = sin(v0)                    t0 = sin(x[i])
    v2 = v1 * v1            ->      y[i] = (t0 * t0) + 1.0
    v3 = v2 + 1.0
    y[i] = v3

Here `v1` has a name because it is used twice. The `ir` and `schedule` stages are printed this way.
The Numba and Triton printers are subclasses, which change only how each operation is spelled.

A value's `args` are the values that it is computed from. Its `operands` are those, and also any
values in its index. Each `Line` is tagged with *nodes*: the operators of the user's graph whose
work it shows. They never affect the text. The explorer uses them to link one stage to the next.

Inductor's counterpart is `KernelFormatterHandler`, in `ops_handler.py`.
"""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy
import torch
from sympy import Expr

from ..records import Origin
from .dtypes import dtype_name
from .layout import Buffer, Layout, Opaque, ReinterpretView
from .lines import Line, Nodes, block, indent
from .symbols import LoopVar, Var, index_text
from .values import Combine, Component, Indirect, LoopBody, Store, Value, indirect_variables

LONGEST_PASTED = 36  # characters. A longer text gets a name, which keeps lines short
LONGEST_SIGNATURE = 100  # characters. A longer one has a line for each parameter

NOWHERE = Opaque("nowhere")

# The operations that Python writes between their two operands.
INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "and_": "&",
    "or_": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
}


class BodyPrinter:
    """Prints loop bodies. One printer serves a whole kernel, so that no name is used twice."""

    def __init__(self) -> None:
        self.numbers = itertools.count()  # for the names t0, t1, ...
        self.texts: dict[Value, str] = {}  # how later lines refer to a value: a name, or a formula
        self.nodes: dict[Value, Nodes] = {}  # the nodes whose work is written out in that text

    # Which lines there are.

    def body(self, body: LoopBody) -> list[Line]:
        """The lines for its values, and then its stores."""
        return self.values(body) + self.stores(body)

    def values(self, body: LoopBody) -> list[Line]:
        """A line for each value that gets a name."""
        users = _users(body)
        in_indices = _values_in_indices(body)
        written = {store.buffer for store in body.stores}
        lines = []
        for value in body.values:
            for statement in self.statements_before(value):
                lines.append(Line(statement, frozenset([value.node])))
            text = self.expression(value, [self.texts[arg] for arg in value.args])
            self.texts[value] = text
            # A constant or a loop's counter is nobody's work.
            is_work = bool(value.args) or value.op == "load"
            self.nodes[value] = self._nodes_shown_by(value) if is_work else frozenset()

            # A body reads all that it needs before it stores anything. Pasted into the second
            # store, a load would see what the first store had just written.
            must_come_first = value.op == "load" and value.buffer in written
            is_trivial = value.op == "constant" or text.isidentifier()
            reads_better = (
                len(users[value]) > 1 or value in in_indices or len(text) > LONGEST_PASTED
            )
            if self.is_pasted(value, users[value]):
                continue
            if must_come_first or (reads_better and not is_trivial):
                lines.append(self._give_name(value, users[value][-1]))
        return lines

    def statements_before(self, value: Value) -> list[str]:
        """What must run before a value's expression can be used."""
        return self.checks(value)

    def function(self, name: str, combine: Combine) -> list[Line]:
        """The definition of a combine function."""
        results = [store.value for store in combine.body.stores]
        # Its body stores to `a0`, so `values` would first save that, as `t0 = a0`. A function
        # returns its results instead, and needs no such line.
        unstored = [replace(store, buffer=NOWHERE) for store in combine.body.stores]
        lines = self.values(LoopBody(tuple(unstored)))
        lines.append(Line(f"return {', '.join(self.texts[value] for value in results)}"))
        parameters = [variable.name for variable in combine.earlier + combine.later]
        return [*signature_lines(name, parameters), *indent(lines)]

    def is_pasted(self, value: Value, users: Sequence[Value | Store]) -> bool:
        """Whether a value must not get a name, because a target spells it and its user as one."""
        return False

    def _give_name(self, value: Value, user: Value | Store) -> Line:
        """The line `t0 = ...`. If it shows no node's work, it is credited to the value's `user`."""
        name = f"t{next(self.numbers)}"
        line = Line(f"{name} = {self.texts[value]}", self.nodes[value] or frozenset([user.node]))
        self.texts[value], self.nodes[value] = name, frozenset()
        return line

    def _nodes_shown_by(self, user: Value | Store) -> Nodes:
        """Its own node, and those of the operands that are pasted into it."""
        nodes = {user.node} if user.node else set()
        for operand in user.operands:
            nodes.update(self.nodes.get(operand, ()))
        return frozenset(nodes)

    def stores(self, body: LoopBody) -> list[Line]:
        lines = []
        for store in body.stores:
            nodes = self._nodes_shown_by(store)
            lines += [Line(text, nodes) for text in self.statements(store)]
        return lines

    # How each thing is spelled. A target overrides these.

    def checks(self, value: Value) -> list[str]:
        """The op `check(value, condition)` prints an assertion, and then stands for `value`."""
        if value.op != "check":
            return []
        _, condition = value.args
        return [f"assert {self.texts[condition]}"]

    def expression(self, value: Value, args: list[str]) -> str:
        """The text of one value, given the texts of its arguments."""
        match value.op:
            case "constant":
                return number_text(value)
            case "index_expr":  # arithmetic on the loops' counters, used as a number
                return self.index(value.index)
            case "nonnegative":  # a test on the loops' counters, such as padding makes
                return f"{self.index(value.index)} >= 0"
            case "host_scalar":  # a number that the kernel's caller computes
                return value.source
            case "load" if args:  # its one argument is a mask, which says whether to read at all
                return f"{self.element(value.buffer, value.index)} if {args[0]} else 0"
            case "load":
                return self.element(value.buffer, value.index)
            case "check":  # it passes its first argument on
                return args[0]
            case "to_dtype":
                return self.call(dtype_name(value.dtype), args[0])
            case "bitcast":
                return self.call("bitcast", args[0], dtype_name(value.dtype))
            case "scan" | "reduce":  # see combining.py
                state = self.call(value.op, value.combine.name, *args)
                return state if len(args) == 1 else f"{state}[{value.component.number}]"
            case op if op in INFIX:
                return f"{bracket(args[0])} {INFIX[op]} {bracket(args[1])}"
        return self.call(value.op, *args)

    def call(self, function: str, *args: str) -> str:
        return f"{function}({', '.join(args)})"

    def statements(self, store: Store) -> list[str]:
        """A store, under an `if` when it has a mask."""
        mask = store.mask
        if mask is None or (mask.op == "constant" and mask.number):
            return [self.store(store)]
        return [f"if {self.texts[mask]}:", f"    {self.store(store)}"]

    def store(self, store: Store) -> str:
        """With a `mode`, the value is combined with what the element already holds."""
        element, value = self.element(store.buffer, store.index), self.texts[store.value]
        match store.mode:
            case None:
                return f"{element} = {value}"
            case "sum":
                return f"{element} += {value}"
            case "prod":
                return f"{element} *= {value}"
            case "max" | "min":
                return f"{element} = {store.mode}({element}, {value})"

    def element(self, buffer: Buffer, index: Expr) -> str:
        """A buffer with no dimensions is written as a plain variable."""
        return f"{buffer.name}[{self.index(index)}]" if buffer.layout.size else buffer.name

    def index(self, index: Expr) -> str:
        return index_text(index, self.variable)

    def variable(self, var: Var) -> str:
        """An `Indirect` stands in an index for a computed value, like `ids[i]` in `x[ids[i]]`."""
        return self.texts[var.value] if isinstance(var, Indirect) else var.name


def combine_lines(bodies: Iterable[LoopBody]) -> list[Line]:
    """Define the combine functions that these bodies name, each once."""
    details = [value.detail for body in bodies for value in body.values]
    lines = []
    for combine in dict.fromkeys(d.combine for d in details if isinstance(d, Component)):
        lines += BodyPrinter().function(combine.name, combine)
    return lines


def _users(body: LoopBody) -> dict[Value, list[Value | Store]]:
    """What uses each value, in order. `v * v` counts as two uses of `v`."""
    users: dict[Value, list[Value | Store]] = collections.defaultdict(list)
    everything: list[Value | Store] = [*body.values, *body.stores]
    for user in everything:
        for operand in user.operands:
            users[operand].append(user)
    return users


def _values_in_indices(body: LoopBody) -> set[Value]:
    """These get names, since pasting `a + b` into the index `4*...` would change its meaning."""
    values: set[Value] = set()
    for index in body.indices:
        values.update(var.value for var in indirect_variables(index))
    return values


# Small pieces of text, which all the printers share.


def bracket(text: str) -> str:
    """`text` as an operand: `a + b` becomes `(a + b)`, but `f(a + b)` and `x[i + 1]` stay."""
    depth = 0
    for character in text:
        if character in "([":
            depth += 1
        elif character in ")]":
            depth -= 1
        elif depth == 0 and character in (" ", "*", "-", "~"):  # `a + b`, `2*i`, `-x`, `~mask`
            return f"({text})"
    return text


def number_text(constant: Value) -> str:
    """The fewest digits that give the constant back: `0.1`, not `0.10000000149011612`."""
    if constant.dtype == torch.float32:
        return str(numpy.float32(constant.number))
    return repr(constant.number)


def identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def tuple_text(items: Sequence[str]) -> str:
    if len(items) == 1:
        return f"({items[0]},)"
    return f"({', '.join(items)})"


def shape_text(sizes: Iterable[Expr]) -> str:
    return tuple_text([index_text(size) for size in sizes])


def layout_text(layout: Layout) -> str:
    """The size and the strides, as two arguments: `(2, 3), (3, 1)`."""
    return f"{shape_text(layout.size)}, {shape_text(layout.stride)}"


def declaration(buffer: Buffer) -> str:
    """Such as `buf0: float32[2, 3] strides (3, 1)`."""
    if isinstance(buffer, Opaque):
        return f"{buffer.name}: object"
    size = ", ".join(map(index_text, buffer.layout.size))
    text = f"{buffer.name}: {dtype_name(buffer.dtype)}[{size}]"
    if not buffer.layout.size:
        return text
    return f"{text} strides {shape_text(buffer.layout.stride)}"


def argument_text(argument: Any) -> str:
    """An argument of a call to PyTorch, or a result of the graph."""
    if isinstance(argument, ReinterpretView):
        name, layout = argument.buffer.name, argument.layout
        if layout == argument.buffer.layout:
            return name
        return f"reinterpret({name}, {layout_text(layout)}, {index_text(layout.offset)})"
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(argument_text, argument))}]"
    if isinstance(argument, Expr):
        return index_text(argument)
    return repr(argument)


def operator_names(origins: Iterable[Origin]) -> list[str]:
    """Each operator once, by its short name: `aten.add.Tensor` is `add`."""
    names = []
    for origin in origins:
        parts = origin.operator.split(".")
        names.append(parts[1] if len(parts) > 1 else parts[0])
    return list(dict.fromkeys(names))


def in_loops(loops: Sequence[LoopVar], lines: list[Line]) -> list[Line]:
    """`lines` inside a `for` over each variable, of which the first is outermost."""
    for var in reversed(loops):
        lines = block(f"for {var.name} in range({index_text(var.size)}):", lines)
    return lines


def signature_lines(name: str, parameters: Sequence[str]) -> list[Line]:
    text = f"def {name}({', '.join(parameters)}):"
    if len(text) <= LONGEST_SIGNATURE:
        return [Line(text)]
    one_each = [Line(f"{parameter},") for parameter in parameters]
    return [Line(f"def {name}("), *indent(one_each), Line("):")]
