"""A captured graph in; what real Inductor makes of it out.

Inductor has no public way to ask, so this file, and no other, uses its private names.
"""

import ast
import collections
import contextlib
import textwrap
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import torch._functorch.config
from torch import fx
from torch._inductor import config, cpp_builder, cpu_vec_isa, ir
from torch._inductor.compile_fx import compile_fx
from torch._inductor.graph import GraphLowering
from torch.utils._pytree import tree_leaves

from ..frontend.graphs import FxGraph, origin
from ..records import GraphKind
from .inductor_report import Group, Side

SETTINGS = {
    # A hit would skip all that we came to see, and a miss would store code that was never built.
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "freezing_discard_parameters": False,  # minductor is about to use them
}
AUTOGRAD_SETTINGS = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}

NO_COMPILER = "No C++ compiler was found. This is the code for GCC, but Inductor could not run it."


def probe(
    module: fx.GraphModule, inputs: Sequence[Any], backward: bool
) -> Mapping[GraphKind, Side]:
    """Inductor's side of each graph. If it fails, that holds what it had made, and says why."""
    sides: dict[GraphKind, Side] = {}
    note = "" if _has_compiler() else NO_COMPILER

    def look_but_do_not_build(graph: Any) -> Any:
        kind: GraphKind = "inference" if graph.is_inference else "forward"
        kind = "backward" if graph.is_backward else kind
        sides[kind] = Side(
            graph=str(FxGraph(graph.module.graph, graph.module)),
            ir="\n\n".join(map(_operation_text, graph.operations)),
        )
        code = graph.codegen()[0].value
        sides[kind] = replace(
            sides[kind],
            groups=tuple(_groups(graph.scheduler.nodes)),
            kernels=_kernels(code),
            code=code,
            note=note if "cpp_pybinding" in code else "",
        )
        return types.SimpleNamespace(call=lambda _: None)  # in place of the module; never called

    failure = "Inductor made no such graph."
    try:
        with (
            config.patch(SETTINGS),
            torch._functorch.config.patch(
                AUTOGRAD_SETTINGS | {"force_non_lazy_backward_lowering": backward}
            ),
            mock.patch.object(GraphLowering, "compile_to_module", look_but_do_not_build),
            _without_trial_builds(),
        ):
            compile_fx(module, inputs)
    except Exception as error:
        failure = f"Inductor stopped: {error}".strip()
    unfinished = {
        kind: replace(side, note=failure) for kind, side in sides.items() if not side.code
    }
    return collections.defaultdict(lambda: Side(note=failure), sides | unfinished)


def _has_compiler() -> bool:
    try:
        cpp_builder.get_cpp_compiler()
    except (RuntimeError, OSError):
        return False
    return True


@contextlib.contextmanager
def _without_trial_builds() -> Iterator[None]:
    """Answer what Inductor asks about the C++ compiler, without its remembering our answers.

    It would build a test program for each set of vector instructions that the processor has.
    """

    def trusted(isa: Any) -> Any:
        return type(type(isa).__name__, (type(isa),), {"__bool__": lambda _: True})()

    with contextlib.ExitStack() as patches:
        candidates = [trusted(isa) for isa in cpu_vec_isa.supported_vec_isa_list]
        with mock.patch.object(cpu_vec_isa, "supported_vec_isa_list", candidates):
            valid = [trusted(isa) for isa in cpu_vec_isa.valid_vec_isa_list.__wrapped__()]
        patches.enter_context(mock.patch.object(cpu_vec_isa, "valid_vec_isa_list", lambda: valid))
        if not _has_compiler():
            patches.enter_context(
                mock.patch.multiple(cpp_builder, is_gcc=lambda: True, is_msvc_cl=lambda: False)
            )
        yield


def _operation_text(operation: Any) -> str:
    """The heart of what `print(operation)` gives: its types, its ranges and its `inner_fn`."""
    name = f"{operation.get_operation_name()}: {operation.get_name()}"
    if not isinstance(operation, ir.ComputedBuffer):
        operands = tree_leaves(getattr(operation, "inputs", []))
        arguments = [operand.maybe_get_name() or "..." for operand in operands]
        if getattr(operation, "python_kernel_name", None):
            arguments.insert(0, _called(operation))
        return f"{name} = {type(operation).__name__}({', '.join(arguments)})"
    loops = operation.data
    kind, ranges = str(loops.dtype), f"ranges={list(loops.ranges)}"
    if loops.get_reduction_type():
        kind += f", {loops.get_reduction_type()}"
        ranges += f", reduction_ranges={loops.get_reduction_size()}"
    body = textwrap.indent(f"{ranges}\n{loops.inner_fn_str().strip()}", "    ")
    return f"{name} = {type(loops).__name__}({kind})\n{body}"


def _groups(nodes: Sequence[Any]) -> Iterator[Group]:
    for node in nodes:
        parts = [part.node for part in node.get_nodes()]
        names = [part.get_operation_name() for part in parts]
        if isinstance(parts[0], ir.MultiOutput | ir.NopKernel):
            continue  # it only names a buffer that another node fills
        if isinstance(parts[0], ir.ExternKernel):
            yield Group.of_call(names[0], _called(parts[0]))
        else:
            sources = sorted({source for part in parts for source in part.get_origins()})
            yield Group.of_loops(names, [origin(s) for s in sources if s.op == "call_function"])


def _called(operation: Any) -> str:
    name: str = getattr(operation, "python_kernel_name", "") or type(operation).__name__
    return name.removeprefix("torch.ops.")


def _kernels(code: str) -> dict[str, str]:
    """The module defines each kernel as `name = async_compile.<language>(..., "source")`."""
    kernels = {}
    for statement in ast.parse(code).body:
        match statement:
            case ast.Assign(
                [ast.Name(name)], ast.Call(ast.Attribute(ast.Name("async_compile")), arguments)
            ):
                texts = [str(a.value) for a in arguments if isinstance(a, ast.Constant)]
                kernels[name] = max(texts, key=len, default="").strip("\n")
    return kernels
