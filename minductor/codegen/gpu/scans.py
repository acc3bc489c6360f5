"""Prints a Triton kernel that has a `scan` or a `reduce`. A first reading can skip this file.

The combine function becomes a Triton function, which Triton's own `associative_scan` or `reduce`
applies along each row of a block. A row that is longer than a block takes a loop, in which a scan
*carries* the last state of each block into the next:

    carry0 = identity
    for start in range(0, n, RBLOCK):
        state1 = tl.associative_scan(terms, 1, combine)
        state1 = combine(carry0, state1)
        carry0 = helpers.last_column(state1)

A reduction keeps a state in every lane instead, and combines the lanes after the loop. Inductor
does both in `TritonKernel.scan` and `TritonKernel.reduction`, in `codegen/triton.py`.
"""

from collections.abc import Sequence

from ...ir.combining import COMBINING_OPS, whole_state
from ...ir.lines import Line
from ...ir.printer import tuple_text
from ...ir.values import Combine, Store, Value
from ...scheduler.plan import Loop
from .blocks import BlockPlan, Style
from .emitter import KernelBody
from .printer import TritonPrinter, constant_text

# Triton has these scans ready made, and its interpreter runs them far faster than any other.
READY_MADE = {"add": "tl.cumsum", "mul": "tl.cumprod"}


class ScanPrinter(TritonPrinter):
    def __init__(self, blocked: BlockPlan, parameters: dict[str, str]) -> None:
        super().__init__(blocked, parameters)
        self.functions: dict[Combine, str] = {}  # the name of each that has been defined
        # These three belong to the pass that is being printed.
        self.state_names: dict[Value, str] = {}
        self.before_pass: list[str] = []
        self.after_pass: list[str] = []

    def statements_before(self, value: Value) -> list[str]:
        """The first component of a state to be needed computes them all."""
        if value.op not in COMBINING_OPS or value in self.state_names:
            return super().statements_before(value)
        state = self._new_names("state", value.combine)
        self.state_names.update(zip(whole_state(value), state, strict=True))
        return self._scan(value, state) if value.op == "scan" else self._reduce(value, state)

    def expression(self, value: Value, args: list[str]) -> str:
        if value.op in COMBINING_OPS:
            return self.state_names[value]
        return super().expression(value, args)

    def statements(self, store: Store) -> list[str]:
        if store.value.op != "reduce":
            return super().statements(store)
        self.after_pass.append(f"{store.buffer.name} = {self.texts[store.value]}")
        return []

    def _scan(self, value: Value, state: list[str]) -> list[str]:
        """Lanes past the end of the row come last, so what they hold reaches no other."""
        combine = value.combine
        terms = [self._whole_block(term) for term in value.args]
        function = _ready_made(combine)
        if function is not None:
            running = f"{function}({terms[0]}, 1)"
        else:
            running = f"tl.associative_scan({_operand(terms)}, 1, {self._function(combine)})"
        lines = [_assignment(state, running)]
        if self.blocked.style is not Style.PERSISTENT:
            carry = self._new_names("carry", combine)
            self._start(carry, combine)
            lines.append(_assignment(state, self.call(self._function(combine), *carry, *state)))
            for carried, name in zip(carry, state, strict=True):
                lines.append(f"{carried} = {self.helper('last_column', name)}")
        return lines

    def _reduce(self, value: Value, state: list[str]) -> list[str]:
        """A lane past the end of the row keeps the state that it has."""
        combine, mask = value.combine, self.mask(self.axes_here)
        function = self._function(combine)
        self._start(state, combine)
        updated = self._new_names("updated", combine)
        terms = [self._whole_block(term) for term in value.args]
        lines = [_assignment(updated, self.call(function, *state, *terms))]
        for name, new in zip(state, updated, strict=True):
            lines.append(f"{name} = tl.where({mask}, {new}, {name})")
        across_lanes = f"tl.reduce({_operand(state)}, 1, {function}, keep_dims=True)"
        self.after_pass.append(_assignment(state, across_lanes))
        return lines

    def _new_names(self, prefix: str, combine: Combine) -> list[str]:
        return [f"{prefix}{next(self.numbers)}" for _ in combine.identity]

    def _start(self, names: Sequence[str], combine: Combine) -> None:
        """Fill a block for each component with the identity, before the pass."""
        for name, start in zip(names, combine.identity, strict=True):
            self.before_pass.append(f"{name} = {constant_text(start, self.shape(self.axes_here))}")

    def _whole_block(self, value: Value) -> str:
        text = self.texts[value]
        if self.axes_of[value] == self.axes_here:
            return text
        return f"tl.broadcast_to({text}, {self.shape(self.axes_here)})"

    def _function(self, combine: Combine) -> str:
        """The name of a combine function, which is defined above the kernel on its first use."""
        if combine not in self.functions:
            name = f"{self.plan.name}_{combine.name}{len(self.functions)}"
            printer = TritonPrinter(self.blocked, {})
            self.definitions.append([Line("@triton.jit"), *printer.function(name, combine)])
            self.imports |= printer.imports | {"import triton"}
            self.functions[combine] = name
        return self.functions[combine]


class ScanBody(KernelBody):
    printer_class = ScanPrinter
    printer: ScanPrinter

    def along_row(self, loop: Loop, depth: int) -> list[Line]:
        printer = self.printer
        printer.state_names, printer.before_pass, printer.after_pass = {}, [], []
        lines = super().along_row(loop, depth)
        return [*map(Line, printer.before_pass), *lines, *map(Line, printer.after_pass)]


def _ready_made(combine: Combine) -> str | None:
    """Triton's name for a running sum or product. It would widen integers of under 32 bits."""
    result, *others = [store.value for store in combine.body.stores]
    operands = [arg.buffer for arg in result.args if arg.op == "load"]
    if others or operands != [*combine.earlier, *combine.later] or result.dtype.itemsize < 4:
        return None
    return READY_MADE.get(result.op)


def _operand(texts: Sequence[str]) -> str:
    """Triton takes one block as it is, and several as a tuple."""
    return texts[0] if len(texts) == 1 else tuple_text(texts)


def _assignment(names: Sequence[str], text: str) -> str:
    return f"{', '.join(names)} = {text}"
