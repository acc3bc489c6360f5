"""Turns the graph that Dynamo captured into graphs of ATen operators, and has each one compiled.

Dynamo's graph calls what the user's Python called, such as `x.add_(1)` or `F.gelu(x)`. PyTorch's
AOTAutograd *traces* it: it runs the graph on tensors that have no elements, and records the ATen
operators that are reached. On the way it

- makes the graph *functional*, so that an operator returns a new tensor and changes no old one;
- applies our *decompositions*, which write an operator as simpler ones;
- and, if gradients are needed, differentiates the graph and cuts the result in two.

So one graph of Dynamo's becomes either an "inference" graph, or a "forward" and a "backward" one.
Inductor drives AOTAutograd from `compile_fx.py`.
"""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from ..options import Options
from ..records import GraphKind
from ..torch_internals.aot import (
    OutputType,
    PlainAOTInput,
    PlainAOTOutput,
    aot_autograd,
    forward_metadata,
    mark_as_boxed,
    tracing_context,
)
from ..torch_internals.modes import disable_current_modes, is_any_autocast_enabled
from .calling import CallingConvention, CompiledGraph
from .corrections import corrected_tracing
from .decompositions import decomposition_table
from .graphs import FxGraph
from .input_checks import InputChecks, InputUses, checking_gradients
from .partition import partitioner

GraphCompiler = Callable[[GraphKind, FxGraph], CompiledGraph]

# What Dynamo adds to the user's name for an input.
NAME_CLUTTER = re.compile(
    r"""
    ^[lg]_(self_)?                              # it is a local or a global, perhaps in `self`
    | (?<![^_])(modules|parameters|buffers)_    # as whole words: where a module keeps things
    | _$
    """,
    re.VERBOSE,
)


def capture(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options, compile_graph: GraphCompiler
) -> Callable[..., Any]:
    """Return a function that does what `module` does, by running compiled ATen graphs.

    AOTAutograd calls `compiler`, below, with each graph that it makes. It does so for a backward
    graph later, when gradients are first asked for.
    """
    names = _input_names(module)
    uses = InputUses()
    direct: CompiledGraph | None = None  # the inference graph, if it can be called as it is
    returned_inputs: dict[int, int] = {}
    autocast = is_any_autocast_enabled()  # AOTAutograd switches it off before it calls `compiler`

    def compiler(kind: GraphKind, aten_module: fx.GraphModule, _: object) -> CompiledGraph:
        nonlocal direct
        with disable_current_modes():  # or a tensor that we make would be a fake one
            compiled = compile_graph(kind, _with_input_names(aten_module, names))
        if kind == "backward":
            compiled = checking_gradients(compiled)
        else:
            uses.note(aten_module.graph)
            if uses.merged:
                _rebuild_views_from_strides()
                returned_inputs.update(_results_that_are_inputs())
        if kind == "forward":
            _keep_saved_tensors()
        if kind == "inference" and not autocast and not _needs_aot_wrapper(aten_module, inputs):
            direct = compiled
        mark_as_boxed(compiled)
        return compiled

    backend = aot_autograd(
        inference_compiler=functools.partial(compiler, "inference"),
        fw_compiler=functools.partial(compiler, "forward"),
        bw_compiler=functools.partial(compiler, "backward"),
        decompositions=decomposition_table(options),
        partition_fn=partitioner(options),
        keep_inference_input_mutations=True,
    )
    with corrected_tracing():
        wrapped = backend(module, inputs)
    if _has_containers(inputs):  # the positions that we have noted are not the caller's
        uses, returned_inputs = InputUses(), {}
    convention = CallingConvention(InputChecks(inputs, uses), direct is not None, returned_inputs)
    return convention.function(direct or (lambda args: wrapped(*args)), module)


def _keep_saved_tensors() -> None:
    """Tell AOTAutograd that the backward graph overwrites none of the tensors saved for it.

    It would otherwise allow that, and so have to forbid `backward(retain_graph=True)`.
    """
    if metadata := forward_metadata():
        metadata.bw_donated_idxs = []


def _rebuild_views_from_strides() -> None:
    """Make AOTAutograd rebuild each result that is a view from that result's strides.

    Suppose that `x` is `base[2:]`, and shares memory with another input. AOTAutograd then passes
    `base` in place of both. To return `x[0]` it would repeat the user's `[0]` on `base`, which
    gives the wrong row.
    """
    results = forward_metadata().output_info  # type: ignore[union-attr]
    results[:] = [dataclasses.replace(result, view_meta_sequence=None) for result in results]


def _has_containers(inputs: Sequence[Any]) -> bool:
    """AOTAutograd unpacks these, and then its positions of the inputs are not the caller's."""
    return any(isinstance(x, list | tuple | dict) for x in inputs)


def _results_that_are_inputs() -> dict[int, int]:
    """For each result that is simply one of the inputs, its position and that input's."""
    positions = {}
    for k, result in enumerate(forward_metadata().output_info):  # type: ignore[union-attr]
        if result.output_type is OutputType.is_input and result.base_idx is not None:
            positions[k] = result.base_idx
    return positions


def _needs_aot_wrapper(aten_module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether the ATen graph must be called through the function that AOTAutograd puts round it.

    That function restores what tracing removed: mutation, aliasing, tensor subclasses, autocast.
    With none of that to do, it still takes as long as a small kernel.
    """
    metadata, graph = forward_metadata(), aten_module.graph
    if metadata is None or _has_containers(inputs):
        return True

    # The graph must take and return just what Dynamo's does, in the same order.
    taken = [node.meta.get("desc") for node in graph.find_nodes(op="placeholder")]
    if taken != [PlainAOTInput(k) for k in range(len(inputs))]:
        return True
    returned = graph.output_node().meta.get("desc")
    if returned != [PlainAOTOutput(k) for k in range(len(metadata.output_info))]:
        return True

    # Its results must be new tensors of fixed size, and it must change nothing else.
    for result in metadata.output_info:
        if result.output_type is not OutputType.non_alias or result.dynamic_dims:
            return True
    if any(given.mutates_data or given.mutates_metadata for given in metadata.input_info):
        return True
    if any(node.op == "call_function" and node.is_impure() for node in graph.nodes):
        return True
    if metadata.grad_enabled_mutation is not None:  # it switches gradients on or off
        return True

    # And autograd must not be at work while it runs.
    requires_grad = any(isinstance(x, torch.Tensor) and x.requires_grad for x in inputs)
    return requires_grad and torch.is_grad_enabled()


class _Traced(BaseException):
    """Stops AOTAutograd once it has made a graph."""


def trace_undecomposed(module: fx.GraphModule, inputs: Sequence[Any]) -> FxGraph:
    """The ATen graph before decomposition; in training, forward and backward as one graph.

    AOTAutograd decomposes while it traces, so showing this stage takes a trace of its own.
    """
    names = _input_names(module)
    graphs = []

    def keep(aten_module: fx.GraphModule, *_: Any, **__: Any) -> None:
        graphs.append(_with_input_names(aten_module, names))
        raise _Traced

    with contextlib.suppress(_Traced), same_context(), corrected_tracing():
        backend = aot_autograd(
            fw_compiler=keep, partition_fn=keep, keep_inference_input_mutations=True
        )
        backend(module, inputs)
    return graphs[0]


@contextlib.contextmanager
def same_context() -> Iterator[None]:
    """Undo what a trace leaves in Dynamo's context, so that the real one starts afresh."""
    context = tracing_context()
    attributes = dict(vars(context))
    guards = list(context.guards_context.aotautograd_guards)
    try:
        yield
    finally:
        vars(context).update(attributes)
        context.guards_context.aotautograd_guards[:] = guards


def _input_names(module: fx.GraphModule) -> list[str]:
    """The user's names for the inputs: `fc_weight` for `l_self_modules_fc_parameters_weight_`."""
    return [NAME_CLUTTER.sub("", node.name) for node in module.graph.find_nodes(op="placeholder")]


def _with_input_names(aten_module: fx.GraphModule, names: Sequence[str]) -> FxGraph:
    """A copy of the graph whose inputs have the user's names again, rather than `arg0_1`."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in aten_module.graph.nodes:
        # AOTAutograd notes on each input of its graph which of Dynamo's inputs that is, if any.
        described = node.meta.get("desc") if node.op == "placeholder" else None
        if type(described) is PlainAOTInput and described.idx < len(names):
            copies[node] = graph.placeholder(names[described.idx] or "input")
            copies[node].meta = dict(node.meta)
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return FxGraph(graph, aten_module)
