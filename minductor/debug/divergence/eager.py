"""Runs an FX graph in *eager*, one PyTorch operator at a time, to get the values that we trust.

The checks run one graph many times. `safe_arguments` and `same_random_numbers` make every run start
from the same state, and hide the runs from the user's program. Inductor has no counterpart.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, fx

from ...frontend.aliasing import written_by
from ...frontend.graphs import CALLS, FxGraph
from ...torch_internals.pytrees import tree_map_only
from ..protection import copy_written, restoring_generators

aten, prims = torch.ops.aten, torch.ops.prims

# These return whatever was in the memory, so two runs need not agree.
UNINITIALISED = (
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_quantized,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
    aten._empty_affine_quantized,
    aten._empty_per_channel_affine_quantized,
    prims.empty,
    prims.empty_permuted,
    prims.empty_strided,
)


def is_uninitialised(target: object) -> bool:
    return getattr(target, "overloadpacket", None) in UNINITIALISED


def placeholders(stage: FxGraph) -> list[fx.Node]:
    """The nodes that stand for the graph's inputs, in order."""
    return stage.graph.find_nodes(op="placeholder")


def last_writers(stage: FxGraph) -> dict[fx.Node, fx.Node]:
    """Map each node whose memory an ATen graph writes to, to the last node that does so."""
    writers = {}
    for node in stage.graph.nodes:
        for memory in written_by(node):
            writers[memory] = node
    return writers


def safe_arguments(stage: FxGraph, args: list[Any]) -> list[Any]:
    """Return `args`, with a copy in place of each that the graph may write to."""
    writers = last_writers(stage)
    # Only an ATen graph, whose nodes have a "val", says what it writes to. Dynamo's does not.
    is_written = [node in writers or "val" not in node.meta for node in placeholders(stage)]
    count = min(len(args), len(is_written))  # a joint graph also takes the results' gradients
    return copy_written(args[:count], is_written[:count])


def same_random_numbers(stage: FxGraph, args: list[Any]) -> contextlib.AbstractContextManager[None]:
    """Put back, after the block, the generators that a run of the graph on `args` draws from."""
    constants = [stage.attribute(node) for node in stage.graph.find_nodes(op="get_attr")]
    return restoring_generators(args + constants)


def run_in_eager(stage: FxGraph, args: list[Any]) -> Any:
    return fx.Interpreter(stage.module, graph=stage.graph).run(*args)


def node_values(
    stage: FxGraph, args: list[Any], stand_ins: Mapping[str, Callable[..., Any]] | None = None
) -> dict[str, Any]:
    """Run the graph, and return each node's value by its name, as it was when the node ran.

    A node that is named in `stand_ins` calls that function in place of its operator.
    """
    values: dict[str, Any] = {}

    class Watcher(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            if stand_ins and node.name in stand_ins:
                operands, settings = self.fetch_args_kwargs_from_env(node)
                result = stand_ins[node.name](*operands, **settings)
            else:
                result = super().run_node(node)
            if node.op in CALLS:
                # A later node may overwrite it.
                values[node.name] = tree_map_only(Tensor, Tensor.clone, result)
            else:
                values[node.name] = result
            return result

    with same_random_numbers(stage, args), torch.no_grad():
        Watcher(stage.module, graph=stage.graph).run(*safe_arguments(stage, args))
    return values
