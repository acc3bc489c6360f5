"""Finds out what real Inductor makes of a graph that Dynamo has captured.

Inductor has no public way to ask. So `probe` runs its compiler with one method replaced: where it
would build and load the generated module, we read its graph, its IR, its fusion groups and its
code. That takes private names of Inductor's, which the compiler itself never uses.
"""

import ast
import contextlib
import functools
import subprocess
import sys
import textwrap
import types
import typing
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
from ..torch_internals.dynamo import copy_input_sources
from .report import Group, Side

SETTINGS = {
    # A hit would skip all that we came to see, and a miss would store code that was never built.
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "freezing_discard_parameters": False,  # minductor is about to use them
}
AUTOGRAD_SETTINGS = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}

NO_COMPILER = "No C++ compiler was found. This is the code for GCC, but Inductor could not run it."


def copy_module(module: fx.GraphModule) -> fx.GraphModule:
    """Make a module with a graph of its own. Unlike a deep copy, it shares the tensors."""
    copy = fx.GraphModule(module, FxGraph.of(module).graph)
    # From what Dynamo left here, AOTAutograd learns which inputs are parameters.
    copy.meta = dict(module.meta)
    copy_input_sources(module, copy)
    return copy


def probe(
    module: fx.GraphModule, inputs: Sequence[Any], backward: bool
) -> Mapping[GraphKind, Side]:
    """Get Inductor's side of each graph. If it fails, the side says why, and holds what it made."""
    sides: dict[GraphKind, Side] = {}
    note = "" if has_compiler() else NO_COMPILER

    def look_but_do_not_build(graph: Any) -> Any:
        kind = _kind(graph)
        sides[kind] = Side(
            graph=str(FxGraph(graph.module.graph, graph.module)),
            ir="\n\n".join(map(_operation_text, graph.operations)),
        )
        wrapper, _ = graph.codegen()  # this schedules it too
        kernels = _kernels(wrapper.value)
        needs_cpp = bool(kernels) and "cpu" in graph.device_types
        sides[kind] = replace(
            sides[kind],
            groups=tuple(_groups(graph.scheduler.nodes)),
            kernels=kernels,
            code=wrapper.value,
            note=note if needs_cpp else "",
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
    for kind in typing.get_args(GraphKind):
        side = sides.get(kind, Side())
        if not side.code:
            sides[kind] = replace(side, note=failure)
    return sides


def _kind(graph: GraphLowering) -> GraphKind:
    if graph.is_backward:
        return "backward"
    return "inference" if graph.is_inference else "forward"


@functools.cache  # each time that a Mac's stub is run, it offers to install a compiler
def has_compiler() -> bool:
    """Whether the C++ compiler that Inductor would choose really runs.

    That is `CXX`, or else `g++` on Linux, `clang++` on macOS and `cl` on Windows. On Windows it
    must take `cl`'s flags, so a `g++` will not do.
    """
    question = "/help" if sys.platform == "win32" else "--version"
    try:
        subprocess.run([cpp_builder.get_cpp_compiler(), question], capture_output=True, check=True)
    except (RuntimeError, OSError, subprocess.CalledProcessError):
        return False
    return True


@contextlib.contextmanager
def _without_trial_builds() -> Iterator[None]:
    """Answer what Inductor asks about the C++ compiler, without its remembering our answers.

    It would build a test program for each set of vector instructions that the processor has.
    """

    def trusted(isa: Any) -> Any:
        """Make a set of instructions like `isa`, but without the test that `bool(isa)` runs."""
        original = type(isa)
        subclass = type(original.__name__, (original,), {"__bool__": lambda _: True})
        return subclass()

    with contextlib.ExitStack() as patches:
        candidates = [trusted(isa) for isa in cpu_vec_isa.supported_vec_isa_list]
        with mock.patch.object(cpu_vec_isa, "supported_vec_isa_list", candidates):
            uncached = cpu_vec_isa.valid_vec_isa_list.__wrapped__
            valid = [trusted(isa) for isa in uncached()]
        patches.enter_context(mock.patch.object(cpu_vec_isa, "valid_vec_isa_list", lambda: valid))
        if not has_compiler():
            patches.enter_context(
                mock.patch.multiple(cpp_builder, is_gcc=lambda: True, is_msvc_cl=lambda: False)
            )
        yield


def _operation_text(operation: Any) -> str:
    """Print an operation briefly: a call with its operands, or loops with their ranges and body."""
    name = f"{operation.get_operation_name()}: {operation.get_name()}"
    if not isinstance(operation, ir.ComputedBuffer):
        operands = tree_leaves(getattr(operation, "inputs", []))
        arguments = [operand.maybe_get_name() or "..." for operand in operands]
        if getattr(operation, "python_kernel_name", None):
            arguments.insert(0, operation.python_kernel_name.removeprefix("torch.ops."))
        return f"{name} = {type(operation).__name__}({', '.join(arguments)})"
    loops = operation.data
    kind = str(loops.dtype)
    ranges = f"ranges={list(loops.ranges)}"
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
            sources: set[fx.Node] = set()
            for part in parts:
                sources.update(part.get_origins())
            calls = [source for source in sorted(sources) if source.op == "call_function"]
            yield Group.of_loops(names, [origin(call) for call in calls])


def _called(call: ir.ExternKernel) -> object:
    """Find the operator that it calls, or failing that a name for the call."""
    if call.op_overload is not None:
        return call.op_overload
    if call.python_kernel_name:
        return call.python_kernel_name.rpartition(".")[2]  # without its module
    return type(call).__name__


def _kernels(code: str) -> dict[str, str]:
    """Read each kernel's source from Inductor's module, by the kernel's name.

    The module has a statement `name = async_compile.<language>(..., "source")` for each. The
    source is the longest string among the arguments.
    """
    kernels = {}
    for statement in ast.parse(code).body:
        match statement:
            case ast.Assign(
                [ast.Name(name)], ast.Call(ast.Attribute(ast.Name("async_compile")), arguments)
            ):
                texts = [str(a.value) for a in arguments if isinstance(a, ast.Constant)]
                kernels[name] = max(texts, key=len, default="").strip("\n")
    return kernels
