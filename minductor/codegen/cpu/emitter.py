"""Prints a plan as a Python function for Numba, loop for loop."""

import re
from collections.abc import Sequence

import torch
from sympy import Add, Expr

from ...ir import ops
from ...ir.dtypes import HALVES, INTEGERS, dtype_name
from ...ir.layout import Buffer
from ...ir.printer import INFIX, BodyPrinter, bracket, indent, number_text, signature_text
from ...ir.simplify import simplify, unflatten
from ...ir.symbols import Max, Min, SizeVar, Var, index_text, linear_terms, loop_var, varies
from ...ir.values import LoopBody, Store, Value, indirect_variables
from ...options import Options
from ...runtime import faults, intrinsics, library_math, vector_math
from ...runtime.faults import FAULT_NAMES
from ...scheduler.nests import iterations
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, range_text
from ..target import KernelCode

MAX_STACK_BYTES = 1 << 14
MAX_REPEATED_TERMS = 6  # an index with more terms that vary is worth a name

# Any other op is an operator of Python's, or a runtime function of its own name.
SPELLINGS = {"neg": "negate"}
INTEGER_SPELLINGS = {"add": "wrapping_add", "sub": "wrapping_sub", "mul": "wrapping_mul"}

# Where each name that a kernel may use is imported from.
MODULES = {
    **{n: m.__name__ for m in (vector_math, library_math) for n in ops.SCALAR_OPS if hasattr(m, n)},
    **{name: intrinsics.__name__ for name in vars(intrinsics) if name.islower()},
    **dict.fromkeys(("kernel", "scalar_kernel", "pointer"), "minductor.runtime.launcher"),
    **dict.fromkeys((*FAULT_NAMES.values(), "OUT_OF_MEMORY"), faults.__name__),
    **dict.fromkeys(("uint16", "float32", "float64", *map(dtype_name, INTEGERS)), "numba"),
    **dict.fromkeys(("inf", "nan"), "math"),
}


def storage_type(dtype: torch.dtype) -> str:
    return "uint16" if dtype in HALVES else "uint8" if dtype == torch.bool else dtype_name(dtype)


class NumbaPrinter(BodyPrinter):
    def __init__(self, plan: KernelPlan) -> None:
        super().__init__()
        self.variables = {local for local in plan.locals if not local.layout.size}
        self.parameters = plan.scalar_parameters
        self.bases: dict[Expr, str] = {}  # the long sums that have a name at this point

    def steps(self, steps: Sequence[Step]) -> list[str]:
        lines = []
        outside = dict(self.bases)
        for step in steps:
            if isinstance(step, Loop):
                lines += [range_text(step, self.index), *indent(self.steps(step.steps) or ["pass"])]
            else:
                lines += self.name_long_sums(step) + self.body(step)
        self.bases = outside  # a name that was given inside a loop ends with it
        return lines

    def name_long_sums(self, body: LoopBody) -> list[str]:
        """Numba takes milliseconds over each operator, and unrolled bodies repeat their indices.

        x[2*a + 4*b + ...]              base0 = 2*a + 4*b + ...
        x[2*a + 4*b + ... + 1]    ->    x[base0]
                                        x[base0 + 1]
        """
        lines = []
        for index in body.indices:
            base = _varying_part(index)
            is_long = len(linear_terms(base)) > MAX_REPEATED_TERMS
            if is_long and base not in self.bases and not indirect_variables(base):
                name = f"base{next(self.numbers)}"
                lines.append(f"{name} = {self.index(base)}")
                self.bases[base] = name
        return lines

    def before(self, value: Value) -> list[str]:
        if value.op != "check":
            return []
        return [f"faults = flag(faults, {self.texts[value.args[1]]}, {FAULT_NAMES[value.fault]})"]

    def expression(self, value: Value, args: list[str]) -> str:
        kind = storage_type(value.dtype)
        match value.op:
            case "constant":
                is_pythons = value.dtype in (torch.bool, torch.float64)
                return number_text(value) if is_pythons else f"{kind}({number_text(value)})"
            case "host_scalar":
                return self.parameters[value.source] + " != 0" * (value.dtype == torch.bool)
            case "load" if value.buffer in self.variables and args:
                return f"where({args[0]}, {value.buffer.name}, 0)"
            case "load" if value.buffer in self.variables:
                return value.buffer.name
            case "load":
                name, index = value.buffer.name, self.index(value.index)
                element = f"load_if({args[0]}, {name}, {index})" if args else f"{name}[{index}]"
                return element + " != 0" * (value.dtype == torch.bool)
            case "to_dtype":
                return _conversion(args[0], value.args[0].dtype, value.dtype)
            case "not_":
                return (
                    f"not {bracket(args[0])}"
                    if value.dtype == torch.bool
                    else f"{kind}(~{bracket(args[0])})"
                )
            case op if op in INTEGER_SPELLINGS and value.dtype in INTEGERS:
                return f"{INTEGER_SPELLINGS[op]}({', '.join(args)})"
            case op if op in INFIX and value.dtype in INTEGERS and value.dtype != torch.int64:
                return f"{kind}({super().expression(value, args)})"  # Numba widened it
            case op if op in SPELLINGS:
                return f"{SPELLINGS[op]}({', '.join(args)})"
        return super().expression(value, args)

    def store(self, store: Store) -> str:
        target, value = self.element(store.buffer, store.index), self.texts[store.value]
        if store.mode is None:
            return f"{target} = {value}"
        how, dtype = store.mode, store.buffer.dtype
        if dtype in HALVES:
            old, new = (_conversion(text, dtype, torch.float32) for text in (target, value))
            return f"{target} = {_conversion(f'reduce_{how}({old}, {new})', torch.float32, dtype)}"
        old = target
        if dtype == torch.bool:
            how = {"sum": "max", "prod": "min"}.get(how, how)  # type: ignore[assignment]
            old += " != 0" * (store.buffer not in self.variables)
        return f"{target} = reduce_{how}({old}, {value})"

    def element(self, buffer: Buffer, index: Expr) -> str:
        return buffer.name if buffer in self.variables else f"{buffer.name}[{self.index(index)}]"

    def index(self, index: Expr) -> str:
        if self.bases and (base := _varying_part(index)) in self.bases:
            name, rest = self.bases[base], index - base
            return name if rest == 0 else f"{name} + {bracket(self.index(rest))}"
        return index_text(index, self.variable, _index_function)

    def variable(self, var: Var) -> str:
        return self.parameters[var.name] if isinstance(var, SizeVar) else super().variable(var)


def _varying_part(index: Expr) -> Expr:
    return Add(*(term for term in Add.make_args(index) if varies(term)))


def _index_function(function: Expr, args: list[str]) -> str | None:
    """Numba's own `min` and `max` are library functions, which a kernel cannot call."""
    name = {Min: "minimum", Max: "maximum"}.get(function.func)
    return name and f"{name}({', '.join(args)})"


def _conversion(text: str, source: torch.dtype, dtype: torch.dtype) -> str:
    if source in HALVES:
        return f"from_{dtype_name(source)}({text})"
    if dtype in HALVES:
        return f"to_{dtype_name(dtype)}({text})"
    if source.is_floating_point and not dtype.is_floating_point:
        return f"float_to_int({text}, {dtype_name(dtype)})"
    return f"{dtype_name(dtype)}({text})"


def emit_kernel(plan: KernelPlan, threads: Expr, options: Options) -> KernelCode:
    printer = NumbaPrinter(plan)
    parameters = ["start: int64", "stop: int64"]
    parameters += [f"{b.name}: pointer({storage_type(b.dtype)})" for b in plan.buffers]
    parameters += [f"{printer.parameters[var.name]}: int64" for var in plan.sizes]
    parameters += [f"{printer.parameters[v.source]}: float64" for v in plan.host_scalars]
    prologue, epilogue = _scratch_space(plan, printer)
    may_raise = any(v.op == "check" for body in bodies(plan.steps) for v in body.values)
    lines = [*prologue, *["faults = int32(0)"] * may_raise, *_outer_loop(plan, printer), *epilogue]
    lines.append("return faults" if may_raise else "return 0")
    decorator = "@kernel" if options.vectorization else "@scalar_kernel"
    source = "\n".join([decorator, signature_text(plan.name, parameters), *indent(lines)])

    steps = simplify(iterations(plan.outer))
    arguments = [*(b.name for b in plan.buffers), *printer.parameters, f"steps={index_text(steps)}"]
    if steps != 1 and threads not in (0, 1):
        arguments.append(f"max_threads={index_text(threads)}")
    used = set(re.findall(r"\w+", source)) & MODULES.keys()
    imports = tuple(f"from {MODULES[name]} import {name}" for name in used)
    return KernelCode(source, f"{plan.name}({', '.join(arguments)})", imports)


def _outer_loop(plan: KernelPlan, printer: NumbaPrinter) -> list[str]:
    """Threads share out one flat range of steps, from which the outer variables are recovered."""
    lines = printer.steps(plan.steps) or ["pass"]
    if len(plan.outer) == 1:
        return [f"for {plan.outer[0].name} in range(start, stop):", *indent(lines)]
    if not plan.outer:
        return lines
    sizes = [var.size for var in plan.outer]
    index = unflatten(loop_var("step", iterations(plan.outer)), sizes)
    recover = [f"{v.name} = {printer.index(i)}" for v, i in zip(plan.outer, index, strict=True)]
    return ["for step in range(start, stop):", *indent(recover + lines)]


def _scratch_space(plan: KernelPlan, printer: NumbaPrinter) -> tuple[list[str], list[str]]:
    """Statements that make and free the local arrays, once for all of a thread's steps."""
    prologue, heap = [], []
    for local in plan.locals:
        if local.layout.size:
            length = local.layout.numel
            is_small = length.is_Integer and local.bytes_hint <= MAX_STACK_BYTES // len(plan.locals)
            heap += [local.name] * (not is_small)
            arguments = f"{storage_type(local.dtype)}, {printer.index(length)}"
            prologue.append(f"{local.name} = {'scratch' if is_small else 'allocate'}({arguments})")
    epilogue = [f"release({name})" for name in heap]
    if heap:
        failed = " | ".join(f"is_null({name})" for name in heap)
        prologue += [f"if {failed}:", *indent([*epilogue, "return OUT_OF_MEMORY"])]
    return prologue, epilogue
