"""A target that prints each kernel plan as C++, builds it, and calls it through ctypes.

    torch.compile(f, backend=minductor, options={"target": CppTarget()})

It aims to be right and easy to read: one thread, plain loops, and no 16-bit floats. Run this file
to see it take a transformer block forward and backward.
"""

import ctypes
import itertools
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from sympy import Expr, Symbol
from toolchain import NO_COMPILER, build, find_compiler

import minductor
from minductor import extend
from minductor.extend import Buffer, KernelCode, KernelPlan, Loop, LoopBody, Store, Target, Value

TYPES = {
    torch.bool: "bool",
    torch.uint8: "uint8_t",
    torch.int8: "int8_t",
    torch.int16: "int16_t",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.float32: "float",
    torch.float64: "double",
}
SCALAR_TYPES = {torch.bool: ctypes.c_bool, torch.float64: ctypes.c_double}

# Where C++ has no operator, or one that means something else.
PRELUDE = """\
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

// A NaN wins, whichever side it is on.
template <class T> T maximum(T a, T b) { return a < b || b != b ? b : a; }
template <class T> T minimum(T a, T b) { return a > b || b != b ? b : a; }

// These round down, as Python does. C++ rounds towards zero.
static bool rounded_up(int64_t a, int64_t b) { return a % b != 0 && (a < 0) != (b < 0); }
static int64_t floordiv(int64_t a, int64_t b) { return a / b - rounded_up(a, b); }
static int64_t mod(int64_t a, int64_t b) { return a % b + (rounded_up(a, b) ? b : 0); }

template <class T> T invert(T x) { return ~x; }
static bool invert(bool x) { return !x; }
template <class T, class S> T bitcast(S x) { T y; std::memcpy(&y, &x, sizeof y); return y; }
"""

# {0} and so on are operands, and {T} is the type of the result. Any other op is in <cmath>.
SPELLINGS = {
    **{"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "truediv": "{0} / {1}"},
    **{"eq": "{0} == {1}", "ne": "{0} != {1}", "lt": "{0} < {1}", "le": "{0} <= {1}"},
    **{"gt": "{0} > {1}", "ge": "{0} >= {1}", "lshift": "{0} << {1}", "rshift": "{0} >> {1}"},
    **{"and_": "{0} & {1}", "or_": "{0} | {1}", "xor": "{0} ^ {1}", "not_": "invert({0})"},
    **{name: name + "({0}, {1})" for name in ("maximum", "minimum", "floordiv", "mod")},
    **{"neg": "-{0}", "power": "std::pow({0}, {1})", "where": "{0} ? {1} : {2}", "check": "{0}"},
    **{"to_dtype": "static_cast<{T}>({0})", "bitcast": "bitcast<{T}>({0})"},
}
INDEX_FUNCTIONS = {
    extend.FloorDiv: "floordiv({0}, {1})",
    extend.ModularIndexing: "mod(floordiv({0}, {1}), {2})",
    extend.Min: "minimum<int64_t>({0}, {1})",
    extend.Max: "maximum<int64_t>({0}, {1})",
}
STORES = {
    None: "{0} = {1};",
    "sum": "{0} += {1};",
    "prod": "{0} *= {1};",
    "max": "{0} = maximum<{T}>({0}, {1});",
    "min": "{0} = minimum<{T}>({0}, {1});",
}
CONSTANTS = {"True": "true", "False": "false", "nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}
CONSTANTS[str(-(2**63))] = "INT64_MIN"  # C++ would read the digits first, and they do not fit


def block(header: str, lines: Sequence[str]) -> list[str]:
    return [header + " {", *textwrap.indent("\n".join(lines), "    ").splitlines(), "}"]


class CppPrinter:
    """Prints one plan as one function, which returns the faults that it met."""

    def __init__(self, plan: KernelPlan) -> None:
        self.plan = plan
        self.names: dict[Value, str] = {}
        self.numbers = itertools.count()

    def function(self) -> str:
        plan, scalars = self.plan, self.plan.scalar_parameters
        parameters = [f"{TYPES[buffer.dtype]}* {buffer.name}" for buffer in plan.buffers]
        parameters += [f"int64_t {scalars[size.name]}" for size in plan.sizes]
        parameters += [f"{TYPES[v.dtype]} {scalars[v.detail]}" for v in plan.host_scalars]
        lines = list(self.steps(plan.steps))
        for var in reversed(plan.outer):
            lines = self.loop(var, "0", self.index(var.size), lines)
        # Outer iterations run one at a time here, so they can all use the same locals.
        lines = ["int faults = 0;", *map(self.local, plan.locals), *lines, "return faults;"]
        return "\n".join(block(f'extern "C" int kernel({", ".join(parameters)})', lines))

    def local(self, buffer: Buffer) -> str:
        kind = TYPES[buffer.dtype]
        if buffer.layout.size:
            return f"std::vector<{kind}> {buffer.name}({self.index(buffer.layout.numel)});"
        # A float that is added to one term at a time loses accuracy as it grows.
        is_total = kind == "float" and buffer in self.plan.accumulators
        return f"{'double' if is_total else kind} {buffer.name};"

    def loop(self, var: Symbol, start: str, stop: str, lines: Sequence[str]) -> list[str]:
        i = var.name
        return block(f"for (int64_t {i} = {start}; {i} < {stop}; {i}++)", lines)

    def steps(self, steps: Sequence[Loop | LoopBody]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Loop):
                limits = self.index(step.start), self.index(step.stop)
                yield from self.loop(step.var, *limits, list(self.steps(step.steps)))
            else:
                yield from self.body(step)

    def body(self, body: LoopBody) -> Iterator[str]:
        """Each value gets a variable of its own type, which undoes any widening by C++."""
        for value in body.values:
            operands = [self.names[operand] for operand in value.args]
            if value.op == "check":
                yield f"if (!{operands[1]}) faults |= {value.detail};"
            self.names[value] = name = f"t{next(self.numbers)}"
            yield f"{TYPES[value.dtype]} {name} = {self.expression(value, operands)};"
        yield from map(self.store, body.stores)

    def expression(self, value: Value, operands: Sequence[str]) -> str:
        match value.op:
            case "constant":
                return CONSTANTS.get(repr(value.detail), repr(value.detail))
            case "host_scalar":
                return self.plan.scalar_parameters[value.detail]
            case "index_expr":
                return self.index(value.index)
            case "nonnegative":
                return f"{self.index(value.index)} >= 0"
            case "load":
                element = self.element(value.detail, value.index)
                return f"{operands[0]} ? {element} : 0" if operands else element
            case op if op in SPELLINGS:
                return SPELLINGS[op].format(*operands, T=TYPES[value.dtype])
        return f"std::{value.op}({', '.join(operands)})"

    def store(self, store: Store) -> str:
        element, value = self.element(store.buffer, store.index), self.names[store.value]
        statement = STORES[store.mode].format(element, value, T=TYPES[store.buffer.dtype])
        return statement if store.mask is None else f"if ({self.names[store.mask]}) {statement}"

    def element(self, buffer: Buffer, index: Expr) -> str:
        is_variable = buffer in self.plan.locals and not buffer.layout.size
        return buffer.name if is_variable else f"{buffer.name}[{self.index(index)}]"

    def index(self, index: Expr) -> str:
        def variable(var: Symbol) -> str:
            if isinstance(var, extend.Indirect):
                return self.names[var.value]
            return self.plan.scalar_parameters.get(var.name, var.name)

        return extend.index_text(index, variable, lambda f, xs: INDEX_FUNCTIONS[f.func].format(*xs))


class CppTarget(Target):
    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return device.type == "cpu" and dtype in TYPES

    def emit(self, plan: KernelPlan, options: minductor.Options) -> KernelCode:
        source = CppPrinter(plan).function()
        kernel = build(PRELUDE + source).kernel
        kernel.argtypes = [
            *(ctypes.c_void_p for _ in plan.buffers),
            *(ctypes.c_int64 for _ in plan.sizes),
            *(SCALAR_TYPES[value.dtype] for value in plan.host_scalars),
        ]
        count = len(plan.buffers)

        def launch(*arguments: Any) -> None:
            addresses = [tensor.data_ptr() for tensor in arguments[:count]]
            if faults := kernel(*addresses, *arguments[count:]):
                extend.raise_fault(faults, plan.name)

        return KernelCode.calling(launch, plan, listing=source)


def main() -> None:
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True)
    x, gradient = torch.randn(2, 10, 32, requires_grad=True), torch.randn(2, 10, 32)
    compiled = torch.compile(layer, backend=minductor, options={"target": CppTarget()})
    with minductor.record() as trace:
        ours, eagers = (
            (y, torch.autograd.grad(y, [x, *layer.parameters()], gradient))
            for y in (compiled(x), layer(x))
        )
    torch.testing.assert_close(ours, eagers)
    for graph in trace.graphs:
        print(f"{graph.kind}: {len(graph.kernels)} C++ kernels, {len(graph.fallbacks)} ATen calls")
    print("The result and the gradients agree with eager's.")


if __name__ == "__main__":
    if find_compiler() is None:
        sys.exit(NO_COMPILER)
    main()
