"""Dynamo's graph in; functional ATen graphs for inference, or for forward and backward, out.

AOTAutograd does the work. It removes mutation, differentiates, applies our decompositions as it
traces, and cuts the joint graph in two. Inductor drives it from `compile_fx.py`.
"""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils._python_dispatch import _disable_current_modes

from ..options import Options
from ..records import GraphKind
from .corrections import corrected_tracing
from .decompositions import decomposition_table
from .graphs import FxGraph
from .input_checks import InputUses, checking_gradients, with_input_checks

GraphCompiler = Callable[[GraphKind, FxGraph], Callable[[list[Any]], Any]]


def capture(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options, compile_graph: GraphCompiler
) -> Callable[..., Any]:
    """A replacement for `module` that runs what `compile_graph` makes of each ATen graph.

    A backward graph is compiled later, when its gradients are first asked for.
    """
    names = _input_names(module)
    shortcuts, uses = [], InputUses()

    def compiler(kind: GraphKind, aten_module: fx.GraphModule, _: Any) -> Callable[..., Any]:
        with _disable_current_modes():  # or a tensor that we make would be a fake one
            compiled = compile_graph(kind, _named(aten_module, names))
        if kind == "backward":
            compiled = checking_gradients(compiled)
        else:
            uses.note(aten_module.graph)
            if uses.merged:
                _forget_view_recipes()
        # It takes one list and empties it, so that an input can be freed after its last use.
        compiled._boxed_call = True  # type: ignore[attr-defined]
        if kind == "inference" and _needs_no_wrapper(aten_module, inputs):
            shortcuts.append(compiled)
        if kind == "forward" and (facts := torch._guards.TracingContext.get().fw_metadata):
            # We overwrite no saved tensor, and permission to would forbid `retain_graph=True`.
            facts.bw_donated_idxs = []
        return compiled

    backend = aot_autograd(
        inference_compiler=functools.partial(compiler, "inference"),
        fw_compiler=functools.partial(compiler, "forward"),
        bw_compiler=functools.partial(compiler, "backward"),
        decompositions=decomposition_table(options),
        # Fused kernels recompute cheap values faster than they could load saved ones.
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    with corrected_tracing():
        wrapped = backend(module, inputs)
    run = shortcuts[0] if shortcuts else lambda args: wrapped(*args)
    return with_input_checks(run, module, inputs, uses)


def _forget_view_recipes() -> None:
    """Make AOTAutograd rebuild each result that is a view from that result's strides.

    It would repeat the user's view operators, but on the base of the merged inputs, where they
    were applied to one of those inputs. `x[0]` would then be the first row of the base.
    """
    results = torch._guards.TracingContext.get().fw_metadata.output_info  # type: ignore[union-attr]
    results[:] = [dataclasses.replace(result, view_meta_sequence=None) for result in results]


def _needs_no_wrapper(aten_module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether the ATen graph can stand in for Dynamo's as it is.

    AOTAutograd's wrapper restores what tracing removed: mutation, aliasing, tensor subclasses,
    autocast. With none of that to do, it still takes as long as a small kernel.
    """
    facts = torch._guards.TracingContext.get().fw_metadata
    given = [node.meta.get("desc") for node in aten_module.graph.find_nodes(op="placeholder")]
    returned = aten_module.graph.output_node().meta.get("desc")
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
    return (
        facts is not None
        and not any(isinstance(x, list | tuple | dict) for x in inputs)
        and given == [PlainAOTInput(k) for k in range(len(inputs))]
        and returned == [PlainAOTOutput(k) for k in range(len(facts.output_info))]
        and all(o.output_type.name == "non_alias" and not o.dynamic_dims for o in facts.output_info)
        and not any(i.mutates_data or i.mutates_metadata for i in facts.input_info)
        and not any(
            node.is_impure() for node in aten_module.graph.nodes if node.op == "call_function"
        )
        and facts.grad_enabled_mutation is None
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))
        and not torch._C._is_any_autocast_enabled()
    )


class _Traced(BaseException):
    """Stops AOTAutograd once it has made a graph."""


def trace_undecomposed(module: fx.GraphModule, inputs: Sequence[Any]) -> FxGraph:
    """The ATen graph before decomposition; in training, forward and backward as one graph.

    AOTAutograd decomposes while it traces, so showing this stage takes a trace of its own.
    """
    names, graphs = _input_names(module), []

    def keep(aten_module: fx.GraphModule, *_: Any, **__: Any) -> None:
        graphs.append(_named(aten_module, names))
        raise _Traced

    with contextlib.suppress(_Traced), same_context(), corrected_tracing():
        backend = aot_autograd(
            fw_compiler=keep, partition_fn=keep, keep_inference_input_mutations=True
        )
        backend(module, inputs)
    return graphs[0]


@contextlib.contextmanager
def same_context() -> Any:
    """Undo what a trace leaves in Dynamo's context, so that the real one starts afresh."""
    context = torch._guards.TracingContext.get()
    attributes, guards = dict(vars(context)), list(context.guards_context.aotautograd_guards)
    try:
        yield
    finally:
        vars(context).update(attributes)
        context.guards_context.aotautograd_guards[:] = guards


def _input_names(module: fx.GraphModule) -> list[str]:
    """The user's names for the inputs: `fc_weight` for `l_self_modules_fc_parameters_weight_`."""
    noise = re.compile(r"^[lg]_(self_)?|(?<![^_])(modules|parameters|buffers)_|_$")
    return [noise.sub("", node.name) for node in module.graph.find_nodes(op="placeholder")]


def _named(aten_module: fx.GraphModule, names: Sequence[str]) -> FxGraph:
    """A copy of the graph whose inputs have the user's names again, rather than `arg0_1`."""
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in aten_module.graph.nodes:
        described = node.meta.get("desc") if node.op == "placeholder" else None
        if type(described) is PlainAOTInput and described.idx < len(names):
            copies[node] = graph.placeholder(names[described.idx] or "input")
            copies[node].meta = dict(node.meta)
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return FxGraph(graph, aten_module)
