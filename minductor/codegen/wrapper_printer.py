"""Spells a wrapper's statements as Python.

As it goes, the printer notes what the module must import, and keeps any object that cannot be
written as source. In Inductor, each `WrapperLine` has a `codegen` method that does this.
"""

import keyword
import math
from typing import Any, assert_never

import torch
from sympy import Expr

from ..errors import blame
from ..frontend.opaque import OpaqueCallable
from ..ir.layout import Buffer, Opaque, ReinterpretView
from ..ir.lines import Line, belonging_to, block, nodes_of, untagged
from ..ir.printer import argument_text, identifier, layout_text, tuple_text
from ..ir.program import AliasView, ExternKernel, HostScalar, Program
from ..ir.subgraphs import Subgraph, SubgraphCall
from ..ir.symbols import index_text
from ..torch_internals.operators import OpOverload
from .kernel import Kernel
from .wrapper_ir import (
    AllocateLine,
    AllocFromPoolLine,
    BindLine,
    CheckLine,
    ConformLine,
    ExternKernelLine,
    FreeLine,
    InputsLine,
    KeepPoolLine,
    KernelCallLine,
    PythonLine,
    ReturnLine,
    ReuseLine,
    TakePoolLine,
    WrapperLine,
)

MAX_LITERAL_ELEMENTS = 1024  # a larger constant would drown the source


class WrapperPrinter:
    def __init__(self, program: Program, caller: "WrapperPrinter | None" = None) -> None:
        """A subgraph is in the same module as its `caller`, and shares its imports and objects."""
        self.program = program
        self.imports: set[str] = caller.imports if caller else {"import torch"}
        if program.uses_math:
            self.imports.add("import math")
        # The globals of the module that its source does not define.
        self.objects: dict[str, Any] = caller.objects if caller else {}

    # Statements.

    def statement(self, statement: WrapperLine) -> list[Line]:
        match statement:
            case InputsLine():
                return self.take_inputs()
            case BindLine(symbol, source):
                return [Line(f"{symbol} = {source}")]
            case CheckLine(check):
                return [Line(self.runtime_call("require", check.condition, repr(check.message)))]
            case ConformLine(buffer):
                return [Line(f"{buffer.name} = {self.conformed(buffer, buffer.name)}")]
            case AllocateLine(buffer, origins, allocator) if allocator:
                name, device = f"allocate_{buffer.device.type}", self.argument(buffer.device)
                self.objects[name] = allocator
                memory = f"{name}({layout_text(buffer.layout)}, {buffer.dtype}, {device})"
                return [Line(f"{buffer.name} = {memory}", within=nodes_of(origins))]
            case AllocateLine(buffer, origins):
                return [Line(f"{buffer.name} = {self.empty(buffer)}", within=nodes_of(origins))]
            case TakePoolLine(size):
                pool = self.pool_call("take_pool", index_text(size), self.runtime_name("empty_cpu"))
                return [Line(f"pool = {pool}")]
            case AllocFromPoolLine(buffer, offset, origins):
                place = index_text(offset), layout_text(buffer.layout), str(buffer.dtype)
                memory = self.pool_call("alloc_from_pool", "pool", *place)
                return [Line(f"{buffer.name} = {memory}", within=nodes_of(origins))]
            case KeepPoolLine():
                return [Line(self.pool_call("keep_pool", "pool"))]
            case ReuseLine(buffer, dead, origins):
                memory = self.argument(ReinterpretView(dead, buffer.layout))
                reuse = Line(f"{buffer.name} = {memory}  # reuse", within=nodes_of(origins))
                return [reuse, Line(f"del {dead.name}")]
            case KernelCallLine(kernel):
                return self.launch(kernel)
            case ExternKernelLine(call, checked):
                with blame("code generation", *call.origins):
                    return self.extern_call(call, checked)
            case FreeLine(buffers):
                return [Line(f"del {', '.join(buffer.name for buffer in buffers)}")]
            case ReturnLine():
                outputs = self.argument(tuple(self.program.outputs))
                return [Line(f"return {outputs}", frozenset([self.program.output_node]))]
            case PythonLine(text):
                return [Line(text)]
        assert_never(statement)

    def take_inputs(self) -> list[Line]:
        if not self.program.inputs:
            return []
        nodes = frozenset(self.program.input_nodes.values())
        return [Line(f"{', '.join(self.program.inputs)}, = args", nodes), Line("args.clear()")]

    def launch(self, kernel: Kernel) -> list[Line]:
        """The target's own statement, under the kernel's name for `torch.profiler`."""
        self.imports.update(kernel.code.imports)
        self.objects.update(kernel.code.objects)
        lines = untagged(kernel.code.launch)
        if not kernel.code._tells_profiler:
            lines = block(f"with {self.runtime_call('record_function', repr(kernel.name))}:", lines)
        return belonging_to(kernel.plan.origins, lines)

    def empty(self, buffer: Buffer) -> str:
        layout = layout_text(buffer.layout)
        if buffer.device.type == "cpu":
            return self.runtime_call("empty_cpu", layout, str(buffer.dtype))
        device = self.argument(buffer.device)
        return f"torch.empty_strided({layout}, dtype={buffer.dtype}, device={device})"

    def conformed(self, buffer: Buffer, source: str) -> str:
        arguments = [source, layout_text(buffer.layout), str(buffer.dtype)]
        if buffer.device.type != "cpu":
            arguments.append(repr(buffer.device.type))
        return self.runtime_call("conform", *arguments)

    def extern_call(self, call: ExternKernel, checked: frozenset[Buffer]) -> list[Line]:
        """A call to ATen takes one of three forms.

        torch.mm(a, b, out=buf0)        buf0 = digamma(a)          result = sort(a)
                                                                   buf0 = result[0]
                                                                   buf1 = result[1]
                                                                   del result
        """
        nodes = nodes_of(call.origins)
        arguments = [self.argument(value) for value in call.args]
        arguments += [f"{name}={self.argument(value)}" for name, value in call.kwargs.items()]
        whole_result = call.results.get("")  # None, if it returns several things or nothing
        if call.writes_out:
            arguments.append(f"out={self.argument(whole_result)}")
            function = f"torch.{call.operator.overloadpacket.__name__}"
            return [Line(f"{function}({', '.join(arguments)})", nodes)]

        if isinstance(call, SubgraphCall):
            function = self.runtime_name(call.runner, "control_flow")
        else:
            function = self.operator(call.operator)
        invocation = f"{function}({', '.join(arguments)})"
        if not call.results:
            return [Line(invocation, nodes)]
        if isinstance(whole_result, Buffer) and not call.is_barrier:
            return [Line(self.receive(whole_result, invocation, checked), nodes)]

        texts = [f"{symbol} = {source}" for symbol, source in call.bindings]
        for place, value in call.results.items():
            if isinstance(value, Buffer):
                texts.append(self.receive(value, f"result{place}", checked))
            elif isinstance(value, Expr):  # a number, which later code takes to equal this formula
                texts.append(self.runtime_call("expect", f"result{place}", index_text(value)))
        unpacking = [Line(text, within=nodes) for text in texts]
        return [Line(f"result = {invocation}", nodes), *unpacking, Line("del result")]

    def receive(self, buffer: Buffer, source: str, checked: frozenset[Buffer]) -> str:
        if buffer in checked:
            source = self.conformed(buffer, source)
        return f"{buffer.name} = {source}"

    def constant(self, buffer: Buffer, value: Any) -> list[Line]:
        """A line that makes a small constant. Any other is kept as an object, and needs none."""
        is_small = not isinstance(buffer, Opaque) and 0 < value.numel() <= MAX_LITERAL_ELEMENTS
        if not is_small or not value.is_contiguous():
            self.objects[buffer.name] = value
            return []
        elements, device = self.argument(value.tolist()), self.argument(value.device)
        tensor = f"torch.tensor({elements}, dtype={value.dtype}, device={device})"
        return [Line(f"{buffer.name} = {tensor}")]

    # Expressions.

    def runtime_name(self, function: str, module: str = "tensors") -> str:
        """The name of a function in `runtime/`, which the generated module will import."""
        self.imports.add(f"from minductor.runtime.{module} import {function}")
        return function

    def runtime_call(self, function: str, *arguments: str) -> str:
        """A call of a function in `runtime/tensors.py`."""
        return f"{self.runtime_name(function)}({', '.join(arguments)})"

    def pool_call(self, function: str, *arguments: str) -> str:
        """A call of a function in `runtime/pools.py`."""
        return f"{self.runtime_name(function, 'pools')}({', '.join(arguments)})"

    def argument(self, value: Any) -> str:
        match value:
            case list():
                return f"[{', '.join(map(self.argument, value))}]"
            case tuple():
                return tuple_text([self.argument(item) for item in value])
            case dict():
                items = [f"{key!r}: {self.argument(item)}" for key, item in value.items()]
                return "{" + ", ".join(items) + "}"
            case ReinterpretView():
                return self.view(value)
            case HostScalar():
                return value.source
            case Buffer() | Expr() | Subgraph():
                return argument_text(value)
            case torch.device():
                return f"torch.device({str(value)!r})"
            case torch.dtype() | torch.layout() | torch.memory_format() | None:
                return repr(value)
        if type(value) is float and not math.isfinite(value):
            self.imports.add(f"from math import {'nan' if math.isnan(value) else 'inf'}")
        if type(value) in (bool, int, float, str):  # a subclass may have another `repr`
            return repr(value)
        return self.operator(value)

    def view(self, view: ReinterpretView) -> str:
        name, layout = view.buffer.name, view.layout
        is_alias = isinstance(view, AliasView)
        if not is_alias and layout == view.buffer.layout:
            return name
        function = "alias" if is_alias else "reinterpret"
        return self.runtime_call(function, name, layout_text(layout), index_text(layout.offset))

    def operator(self, operator: Any) -> str:
        """Such as `torch.ops.aten.digamma.default`, where Python can spell that."""
        if isinstance(operator, OpOverload):
            path = str(operator)
            if all(part.isidentifier() and not keyword.iskeyword(part) for part in path.split(".")):
                return f"torch.ops.{path}"
        return self.keep(operator)

    def keep(self, value: Any) -> str:
        """A global name for an object that cannot be written as source."""
        name = f"object{len(self.objects)}"
        if isinstance(value, OpaqueCallable):
            name += f"_{identifier(value.__name__)}"
        self.objects[name] = value
        return name
