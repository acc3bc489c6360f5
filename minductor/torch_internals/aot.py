"""Reaches into AOTAutograd, which traces Dynamo's graph into ATen graphs that mutate nothing.

For training it traces one *joint* graph, and cuts that into a forward and a backward graph.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from torch import Tensor, _guards, fx
from torch._dynamo.backends import common
from torch._functorch import compile_utils, partitioners
from torch._functorch._aot_autograd import descriptors, schemas
from torch._higher_order_ops import auto_functionalize

# Makes a backend for `torch.compile` from functions that compile ATen graphs.
aot_autograd = common.aot_autograd
# Cuts the joint graph where the fewest bytes have to be saved for the backward graph.
min_cut_rematerialization_partition = partitioners.min_cut_rematerialization_partition
# Returns a copy of an ATen graph in which equal nodes are computed only once.
fx_graph_cse = compile_utils.fx_graph_cse

# A *descriptor*, in `node.meta["desc"]`, says what an input or an output of an ATen graph is.
PlainAOTInput = descriptors.PlainAOTInput  # input number `idx` of Dynamo's graph
PlainAOTOutput = descriptors.PlainAOTOutput  # output number `idx` of Dynamo's graph
InputMutationAOTOutput = descriptors.InputMutationAOTOutput  # the new value of `mutated_input`
TangentAOTInput = descriptors.TangentAOTInput  # the gradient of one of the forward graph's outputs
GradAOTOutput = descriptors.GradAOTOutput  # the gradient of the input `grad_of`
IntermediateBaseAOTOutput = descriptors.IntermediateBaseAOTOutput  # what outputs are views of
# The kinds of value that a forward graph returns for the backward graph to use.
SAVED_OUTPUTS = tuple(
    kind for name, kind in vars(descriptors).items() if name.startswith("SavedForBackwards")
)
# These two are passed in place of several inputs that share memory, of which `base_of` is one.
ViewBaseAOTInput = descriptors.ViewBaseAOTInput  # the tensor that they are all views of
SyntheticBaseAOTInput = descriptors.SyntheticBaseAOTInput  # a new tensor over their storage

# Says whether an output is a view of something. `OutputType.non_alias` means that it is not.
OutputType = schemas.OutputType


def tracing_context() -> _guards.TracingContext:
    """The state that Dynamo and AOTAutograd share while they compile one graph."""
    return _guards.TracingContext.get()


# A `with` block in which a given context is the current one.
tracing = _guards.tracing


def is_tracing() -> bool:
    """Whether there is such a context, as there is whenever Dynamo calls a backend."""
    return _guards.TracingContext.try_get() is not None


def count_aliasing_guards() -> int:
    """How many guards AOTAutograd has given Dynamo, on inputs that are the same or overlap."""
    return len(tracing_context().guards_context.aotautograd_guards)


def is_rehearsal() -> bool:
    """Whether Dynamo is calling a graph that it has just compiled, to learn its outputs' layouts.

    It does so on fake tensors, for each piece of a `DistributedDataParallel` model. AOTAutograd
    then answers the graph's first call with fake tensors, and runs no kernel.
    """
    context = _guards.TracingContext.try_get()
    return context is not None and context.fakify_first_call


def forward_metadata() -> schemas.ViewAndMutationMeta | None:
    """Which inputs the graph being compiled writes to, and which of its outputs are views."""
    return tracing_context().fw_metadata


def backward_takes_sizes() -> bool:
    """Whether the forward graph being compiled saves symbolic sizes for its backward graph."""
    return bool(forward_metadata().num_symints_saved_for_bw)  # type: ignore[union-attr]


def held_tensors(module: fx.GraphModule) -> dict[str, Tensor]:
    """The tensors that a graph holds as attributes. AOTAutograd passes them ahead of its inputs."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    return parameters | dict(module.named_buffers(remove_duplicate=False))


def mark_as_boxed(compiled: Callable[[list[Any]], Any]) -> None:
    """Tell AOTAutograd to call a compiled graph with one list that holds all its arguments."""
    compiled._boxed_call = True  # type: ignore[attr-defined]


# The operator that AOTAutograd wraps round a custom operator that writes to its arguments.
auto_functionalized_v2 = auto_functionalize.auto_functionalized_v2
# The wrapper's description of an argument as a size, strides and an offset in some base tensor.
AsStridedViewInfo = auto_functionalize.AsStridedViewInfo


def take_view_infos(operator: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Remove from a wrapper's `kwargs` the descriptions of the arguments that `operator` writes.

    Return them by the argument's name. An argument that is a list has a list of descriptions.
    """
    names, types = auto_functionalize.get_mutable_args(operator)
    return auto_functionalize.read_view_information_from_args(names, types, kwargs, [])


def describing_views_by_strides() -> AbstractContextManager[Any]:
    """Within the block, the wrapper never describes an argument as a slice of its base."""
    return mock.patch.object(auto_functionalize, "try_use_slice", lambda base, view: None)
