"""A schedule in, one Python module out: the kernels, and a `call` function that runs them.

The module can be saved and run as a script. Inductor's is `codegen/wrapper.py`.
"""

import ast
import collections
import functools
import hashlib
import keyword
import linecache
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from sympy import Expr
from torch.utils._pytree import tree_leaves

from ..errors import MissingPackageError, blame
from ..frontend.opaque import OpaqueCallable
from ..ir.layout import Buffer, Layout, Opaque, ReinterpretView
from ..ir.printer import argument_text, identifier, indent, operator_names, shape_text
from ..ir.program import AliasView, ExternKernel, HostScalar, buffers_in
from ..ir.provenance import noting_lines
from ..ir.symbols import hint, index_text
from ..progress import doing
from ..records import GraphKind, Origin
from ..scheduler.plan import KernelPlan
from ..scheduler.schedule import Schedule
from .kernel import Kernel
from .target import KernelCode, Target

MAX_LITERAL_ELEMENTS = 1024

# The module imports those that it uses.
IMPORTS = {
    "math.": "import math",
    "inf": "from math import inf",
    "nan": "from math import nan",
    **{
        f"{name}(": f"from minductor.runtime.tensors import {name}"
        for name in ("alias", "conform", "empty_cpu", "example", "expect", "reinterpret", "require")
    },
}


@dataclass(frozen=True, repr=False)
class Module:
    """Generated source, with the few objects that it needs and cannot spell."""

    source: str
    kernels: list[Kernel]
    objects: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.source

    def load(self) -> Callable[[list[Any]], Any]:
        """Run the module, which compiles its kernels, and return its `call`."""
        filename = f"<minductor {hashlib.sha256(self.source.encode()).hexdigest()[:12]}>"
        # With its lines on record, tracebacks and debuggers can show them.
        linecache.cache[filename] = (len(self.source), None, self.source.splitlines(True), filename)
        namespace = {"__name__": "minductor_generated", **self.objects}
        statements = ast.parse(self.source).body
        try:
            for done, statement in enumerate(statements):
                with doing(f"compiling the kernels, {done / len(statements):.0%}"):
                    exec(compile(ast.Module([statement], []), filename, "exec"), namespace)
        except ModuleNotFoundError as error:  # the source is still worth reading
            return functools.partial(_cannot_run, str(error.name).split(".")[0])
        for kernel in self.kernels:
            kernel.launcher = namespace.get(kernel.name)
        return namespace["call"]


def _cannot_run(package: str, args: list[Any]) -> NoReturn:
    raise MissingPackageError(
        f"these kernels need the {package} package to run, and it is not installed. "
        "minductor.explain still shows their source."
    )


def generate(schedule: Schedule, target: Target, kind: GraphKind) -> Module:
    return WrapperWriter(schedule, target, kind).module()


def comment(origins: Iterable[Origin]) -> list[str]:
    """The user's lines. Whatever is not printable is escaped, so none can end the comment."""
    lines = {f"{os.path.basename(o.file)}:{o.line}: {o.code}": None for o in origins if o.file}
    return ["# " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in s) for s in lines]


class WrapperWriter:
    def __init__(self, schedule: Schedule, target: Target, kind: GraphKind) -> None:
        self.schedule, self.program, self.target, self.kind = (
            schedule,
            schedule.program,
            target,
            kind,
        )
        self.imports = {"import torch"}
        self.objects: dict[str, Any] = {}
        self.definitions: list[str] = []
        self.kernels: list[Kernel] = []
        # The buffers whose strides the generated code relies on.
        self.addressed = {buffer for plan in schedule.kernels for buffer in plan.buffers}
        self.addressed.update(schedule.memory.reuses.values())
        calls = [task for task in schedule.tasks if isinstance(task, ExternKernel)]
        for leaf in tree_leaves([self.program.outputs, *((c.args, c.kwargs) for c in calls)]):
            is_view = isinstance(leaf, ReinterpretView) and leaf.layout != leaf.buffer.layout
            if is_view or isinstance(leaf, AliasView):
                self.addressed.add(leaf.buffer)

    def module(self) -> Module:
        constants = [self.constant(*item) for item in self.program.constants.items()]
        call = "\n".join(["def call(args):", *indent(self.call_body())])
        sections = ["\n".join(filter(None, constants)), *self.definitions, call, self.main()]
        own_code = "\n".join([sections[0], *sections[-2:]])
        self.imports.update(statement for name, statement in IMPORTS.items() if name in own_code)
        header = f'"""Generated by minductor: one {self.kind} graph."""\n\n{_merged(self.imports)}'
        source = "\n\n\n".join(filter(None, [header, *sections])) + "\n"
        return Module(source, self.kernels, self.objects)

    def call_body(self) -> list[str]:
        program, memory = self.program, self.schedule.memory
        lines = [f"{', '.join(program.inputs)}, = args", "args.clear()"] if program.inputs else []
        lines += [f"{symbol} = {source}" for symbol, source in program.bindings]
        lines += self.size_checks(after=None)
        if self.kind == "backward":  # Dynamo guards the inputs of the other kinds
            lines += [
                self.conform(b, b.name) for b in buffers_in(program.inputs) if b in self.addressed
            ]
        for position, task in enumerate(self.schedule.tasks):
            for buffer in memory.allocate[position]:
                lines += self.allocate(buffer, memory.reuses.get(buffer))
            with blame("code generation", *task.origins):
                lines += [self.kernel(task)] if isinstance(task, KernelPlan) else self.extern(task)
            if isinstance(task, ExternKernel):
                lines += self.size_checks(after=task)
            if memory.free[position]:
                lines.append(f"del {', '.join(buffer.name for buffer in memory.free[position])}")
        # No kernel writes a tensor that has no elements.
        made = {buffer for task in self.schedule.tasks for buffer in (*task.reads, *task.writes)}
        made.update(buffers_in(program.inputs), program.constants)
        for buffer in dict.fromkeys(buffers_in(program.outputs)):
            lines += self.allocate(buffer, None) if buffer not in made else []
        return [*lines, f"return {self.argument(tuple(program.outputs))}"]

    def size_checks(self, after: ExternKernel | None) -> list[str]:
        checks = self.program.checks.get(after, ())
        return [f"require({check.condition}, {check.message!r})" for check in checks]

    def allocate(self, buffer: Buffer, dead: Buffer | None) -> list[str]:
        if dead is not None:
            memory = self.argument(ReinterpretView(dead, buffer.layout))
            return [f"{buffer.name} = {memory}  # reuse", f"del {dead.name}"]
        shapes = _shapes(buffer.layout)
        if buffer.device.type == "cpu":
            return [f"{buffer.name} = empty_cpu({shapes}, {buffer.dtype})"]
        placement = f"dtype={buffer.dtype}, device={self.argument(buffer.device)}"
        return [f"{buffer.name} = torch.empty_strided({shapes}, {placement})"]

    def conform(self, buffer: Buffer, source: str) -> str:
        kind = f"{buffer.dtype}, {buffer.device.type!r}".removesuffix(", 'cpu'")
        return f"{buffer.name} = conform({source}, {_shapes(buffer.layout)}, {kind})"

    def kernel(self, plan: KernelPlan) -> str:
        with noting_lines() as line_nodes:
            code = self.target.emit(plan, self.program.options)
        if not isinstance(code, KernelCode):
            raise TypeError(f"a target's emit must return a KernelCode, not {code!r}")
        self.imports.update(code.imports)
        self.objects.update(code.objects)
        heading = [f"# {', '.join(operator_names(plan.origins))}", *comment(plan.origins)]
        self.definitions.append("\n".join([*heading, code.source]))
        self.kernels.append(
            Kernel(plan.name, self.definitions[-1], plan, line_nodes, code.rewrites)
        )
        return code.launch

    def extern(self, call: ExternKernel) -> list[str]:
        arguments = [*map(self.argument, call.args)]
        arguments += [f"{name}={self.argument(value)}" for name, value in call.kwargs.items()]
        if call.writes_out:
            function = call.operator.overloadpacket.__name__
            return [f"torch.{function}({', '.join(arguments)}, out={call.results[''].name})"]
        invocation = f"{self.operator(call.operator)}({', '.join(arguments)})"
        if not call.results:
            return [invocation]
        is_checked = call.is_barrier or isinstance(call.operator, OpaqueCallable)
        if not call.is_barrier and isinstance(only := call.results.get(""), Buffer):
            return [self.receive(only, invocation, is_checked)]
        lines = [
            f"result = {invocation}",
            *(f"{name} = {source}" for name, source in call.bindings),
        ]
        for place, value in call.results.items():
            lines.append(self.receive(value, f"result{place}", is_checked))
        return [*filter(None, lines), "del result"]

    def receive(self, value: Any, source: str, is_checked: bool) -> str:
        """Take one result of an ATen call. Check it, if later code relies on what tracing saw."""
        if isinstance(value, Expr):
            return f"expect({source}, {index_text(value)})"
        if not isinstance(value, Buffer):
            return ""
        if value in self.addressed or (is_checked and not isinstance(value, Opaque)):
            return self.conform(value, source)
        return f"{value.name} = {source}"

    def operator(self, operator: Any) -> str:
        if isinstance(operator, torch._ops.OpOverload):
            path = str(operator)
            if all(part.isidentifier() and not keyword.iskeyword(part) for part in path.split(".")):
                return f"torch.ops.{path}"
        return self.keep(operator)

    def argument(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            items = ", ".join(map(self.argument, value))
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        if isinstance(value, dict):
            return f"{{{', '.join(f'{k!r}: {self.argument(v)}' for k, v in value.items())}}}"
        if isinstance(value, torch.device):
            return f"torch.device({str(value)!r})"
        if isinstance(value, AliasView):
            offset = index_text(value.layout.offset)
            return f"alias({value.buffer.name}, {_shapes(value.layout)}, {offset})"
        if isinstance(value, ReinterpretView | Buffer | HostScalar | Expr):
            return argument_text(value)
        is_literal = value is None or type(value) in (bool, int, float, str)
        if is_literal or isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return repr(value)
        return self.operator(value)

    def keep(self, value: Any) -> str:
        """A global name for an object that cannot be written as source."""
        name = f"object{len(self.objects)}"
        if isinstance(value, OpaqueCallable):
            name += f"_{identifier(value.__name__)}"
        self.objects[name] = value
        return name

    def constant(self, buffer: Buffer, value: Any) -> str:
        if (
            isinstance(buffer, Opaque)
            or not 0 < value.numel() <= MAX_LITERAL_ELEMENTS
            or not value.is_contiguous()
        ):
            self.objects[buffer.name] = value
            return ""
        elements, device = value.tolist(), self.argument(value.device)
        return f"{buffer.name} = torch.tensor({elements}, dtype={value.dtype}, device={device})"

    def main(self) -> str:
        """What it does as a script: one call, on random inputs of the sizes that were traced."""
        inputs = self.program.inputs
        needs = [*self.objects, *(name for name in inputs if isinstance(inputs[name], Opaque))]
        if needs:
            message = f"This module needs objects from the process that compiled it: {needs}"
            return f'if __name__ == "__main__":\n    raise SystemExit({message!r})'
        examples = [f"{_example(value)}," for value in inputs.values()]
        lines = ["inputs = [", *indent(examples), "]", "print(*call(inputs), sep='\\n')"]
        return "\n".join(['if __name__ == "__main__":', *indent(lines)])


def _shapes(layout: Layout) -> str:
    return f"{shape_text(layout.size)}, {shape_text(layout.stride)}"


def _example(value: Any) -> str:
    if isinstance(value, Buffer):
        size, stride = (tuple(map(hint, ns)) for ns in (value.layout.size, value.layout.stride))
        return f"example({size}, {stride}, {value.dtype}, {str(value.device)!r})"
    return repr(
        hint(value) if isinstance(value, Expr) else 1 if isinstance(value, HostScalar) else value
    )


def _merged(imports: Iterable[str]) -> str:
    """Import statements, with one line for each module."""
    names = collections.defaultdict(list)
    for statement in sorted(imports):
        start, _, name = statement.rpartition(" ")
        names[statement if statement.startswith("import") else start].append(name)
    ordered = sorted(names, key=lambda start: (start.startswith("from"), start))
    return "\n".join(s if s.startswith("import") else f"{s} {', '.join(names[s])}" for s in ordered)
