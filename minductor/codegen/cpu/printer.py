"""Spells loops and their bodies as Python that Numba compiles.

It differs from the printer of the loop IR in three ways. Every constant has a type, since Numba
takes a bare `0.5` for a float64. Most operations are calls of functions in `runtime/`. And a bool
is stored as a byte. Inductor's table of spellings is `CppOverrides`, in `codegen/cpp.py`.
"""

import math
from collections.abc import Sequence

import torch
from sympy import Add, Expr

from ...ir.dtypes import HALVES, INTEGERS, dtype_name
from ...ir.layout import Buffer
from ...ir.lines import Line, block
from ...ir.printer import INFIX, BodyPrinter, bracket, number_text
from ...ir.symbols import Max, Min, SizeVar, Var, index_text, linear_terms, varies
from ...ir.values import LoopBody, Store, Value, indirect_variables
from ...runtime import intrinsics, library_math, vector_math
from ...runtime.faults import FAULT_NAMES
from ...scheduler.plan import KernelPlan, Loop, Step, range_text

MAX_REPEATED_TERMS = 6  # an index with more terms that vary is worth a name

# Where a kernel's functions come from. If two of these have a name, the first is used.
RUNTIME_MODULES = (intrinsics, vector_math, library_math)

# With Python's operators, Numba would widen these results to int64. Eager's wrap round.
WRAPPING = {"add": "wrapping_add", "sub": "wrapping_sub", "mul": "wrapping_mul"}


class NumbaPrinter(BodyPrinter):
    def __init__(self, plan: KernelPlan) -> None:
        super().__init__()
        self.variables = {local for local in plan.locals if not local.layout.size}
        self.parameters = plan.scalar_parameters
        self.bases: dict[Expr, str] = {}  # the long sums that have a name at this point
        self.imports: set[str] = set()

    # Names that the module must import.

    def imported(self, module: str, name: str) -> str:
        self.imports.add(f"from {module} import {name}")
        return name

    def call(self, function: str, *args: str) -> str:
        """A call of one of the runtime's functions."""
        for module in RUNTIME_MODULES:
            if hasattr(module, function):
                return super().call(self.imported(module.__name__, function), *args)
        raise NotImplementedError(f"the Numba target has no function for ops.{function}")

    def type_name(self, dtype: torch.dtype) -> str:
        """The Numba type that holds an element. Numba has no 16-bit floats, so those are bits."""
        if dtype in HALVES:
            dtype = torch.uint16
        elif dtype == torch.bool:
            dtype = torch.uint8
        return self.imported("numba", dtype_name(dtype))

    def fault_name(self, name: str) -> str:
        return self.imported("minductor.runtime.faults", name)

    # Loops.

    def steps(self, steps: Sequence[Step]) -> list[Line]:
        lines = []
        outside = dict(self.bases)
        for step in steps:
            lines += self.step(step)
        self.bases = outside  # a name that was given inside a loop ends with it
        return lines

    def step(self, step: Step) -> list[Line]:
        if isinstance(step, Loop):
            return block(range_text(step, self.index), self.steps(step.steps) or [Line("pass")])
        return self.name_long_sums(step) + self.body(step)

    def name_long_sums(self, body: LoopBody) -> list[Line]:
        """Numba takes milliseconds over each operator, and unrolled bodies repeat their indices.

        x[2*a + 4*b + ...]              base0 = 2*a + 4*b + ...
        x[2*a + 4*b + ... + 1]    ->    x[base0]
                                        x[base0 + 1]
        """
        lines = []
        for index in body.indices:
            base = varying_part(index)
            is_long = len(linear_terms(base)) > MAX_REPEATED_TERMS
            if is_long and base not in self.bases and not indirect_variables(base):
                lines.append(self.name_sum(base))
        return lines

    def name_sum(self, base: Expr) -> Line:
        name = f"base{next(self.numbers)}"
        line = Line(f"{name} = {self.index(base)}")
        self.bases[base] = name
        return line

    # Values.

    def checks(self, value: Value) -> list[str]:
        """A kernel cannot raise. It notes the fault, and its launcher raises afterwards."""
        if value.op != "check":
            return []
        _, condition = value.args
        fault = self.fault_name(FAULT_NAMES[value.fault])
        return [f"faults = {self.call('flag', 'faults', self.texts[condition], fault)}"]

    def expression(self, value: Value, args: list[str]) -> str:
        dtype = value.dtype
        match value.op:
            case "constant":
                return self.constant(value)
            case "host_scalar":
                return _as_value(self.parameters[value.source], dtype)
            case "load":
                return self.load(value, *args)
            case "to_dtype":
                return self.conversion(args[0], value.args[0].dtype, dtype)
            case "bitcast":
                return self.call("bitcast", args[0], self.type_name(dtype))
            case "not_" if dtype == torch.bool:
                return f"not {bracket(args[0])}"
            case "not_":
                return f"{self.type_name(dtype)}(~{bracket(args[0])})"
            case "neg":
                return self.call("negate", *args)
            case op if op in WRAPPING and dtype in INTEGERS:
                return self.call(WRAPPING[op], *args)
            case op if op in INFIX and dtype in INTEGERS and dtype != torch.int64:
                widened = super().expression(value, args)
                return f"{self.type_name(dtype)}({widened})"
        return super().expression(value, args)

    def constant(self, value: Value) -> str:
        if math.isnan(value.number):
            self.imported("math", "nan")
        if math.isinf(value.number):
            self.imported("math", "inf")
        if value.dtype in (torch.bool, torch.float64):  # Python's own literals have these types
            return number_text(value)
        return f"{self.type_name(value.dtype)}({number_text(value)})"

    def load(self, load: Value, mask: str | None = None) -> str:
        name = load.buffer.name
        if load.buffer in self.variables:
            return name if mask is None else self.call("where", mask, name, "0")
        index = self.index(load.index)
        element = f"{name}[{index}]" if mask is None else self.call("load_if", mask, name, index)
        return _as_value(element, load.dtype)

    def conversion(self, text: str, source: torch.dtype, dtype: torch.dtype) -> str:
        if source in HALVES:
            return self.call(f"from_{dtype_name(source)}", text)
        if dtype in HALVES:
            return self.call(f"to_{dtype_name(dtype)}", text)
        if source.is_floating_point and not dtype.is_floating_point:
            return self.call("float_to_int", text, self.type_name(dtype))
        return f"{self.type_name(dtype)}({text})"

    # Stores.

    def store(self, store: Store) -> str:
        element, value = self.element(store.buffer, store.index), self.texts[store.value]
        dtype = store.buffer.dtype
        if store.mode is None:
            result = value
        elif dtype in HALVES:  # combined in float32, and rounded again
            old = self.conversion(element, dtype, torch.float32)
            new = self.conversion(value, dtype, torch.float32)
            combined = self.call(f"reduce_{store.mode}", old, new)
            result = self.conversion(combined, torch.float32, dtype)
        elif dtype == torch.bool:  # their sum is their maximum, and their product their minimum
            function = "reduce_max" if store.mode in ("sum", "max") else "reduce_min"
            old = element if store.buffer in self.variables else _as_value(element, dtype)
            result = self.call(function, old, value)
        else:
            result = self.call(f"reduce_{store.mode}", element, value)
        return f"{element} = {result}"

    def element(self, buffer: Buffer, index: Expr) -> str:
        return buffer.name if buffer in self.variables else f"{buffer.name}[{self.index(index)}]"

    # Indices.

    def index(self, index: Expr) -> str:
        if self.bases and (base := varying_part(index)) in self.bases:
            name, rest = self.bases[base], index - base
            return name if rest == 0 else f"{name} + {bracket(self.index(rest))}"
        return index_text(index, self.variable, self.index_function)

    def index_function(self, function: Expr, args: list[str]) -> str | None:
        """Numba's own `min` and `max` are library functions, which a kernel cannot call."""
        if isinstance(function, Min):
            return self.call("minimum", *args)
        if isinstance(function, Max):
            return self.call("maximum", *args)
        return None

    def variable(self, var: Var) -> str:
        return self.parameters[var.name] if isinstance(var, SizeVar) else super().variable(var)


def _as_value(stored: str, dtype: torch.dtype) -> str:
    if dtype == torch.bool:  # it is stored, or passed in, as a number
        return f"{stored} != 0"
    return stored


def varying_part(index: Expr) -> Expr:
    """The terms that depend on a loop: `4*i + j` for `4*i + j + 1`."""
    return Add(*(term for term in Add.make_args(index) if varies(term)))
