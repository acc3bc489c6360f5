"""Defines `get_graphs`, which gives a function's ATen graphs to a compiler of your own.

Only the front of the pipeline runs, as far as the `decomposed` stage, so this works for any
operator and any device. Inductor is handed the same graphs, in `compile_fx.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import fx

from ..compile_fx import capture_graphs
from ..frontend.capture import CompiledGraph
from ..frontend.graphs import FxGraph
from ..graph_trace import GraphTrace
from ..options import Options, parse_options
from ..records import GraphKind
from .isolation import compiled_afresh, differentiable_outputs, require_graphs, run_backward


class Graphs(NamedTuple):
    """`backward` is None if no result requires grad.

    Otherwise `forward` returns its results followed by what it saves, and `backward` takes what
    was saved, sizes first, followed by the results' gradients.
    """

    forward: fx.GraphModule
    backward: fx.GraphModule | None


def get_graphs(
    function: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | Options | None = None,
    dynamic: bool = False,
) -> Graphs:
    """Call `function` once, and return its graphs in the `operator_set` that `options` names.

    It must be captured whole, with no graph break. No `.grad` is changed.
    """
    found: dict[GraphKind, fx.GraphModule] = {}

    def keep(decomposed: FxGraph, trace: GraphTrace) -> CompiledGraph:
        module = fx.GraphModule(decomposed.module, decomposed.graph)
        found[trace.kind] = module
        return lambda inputs: module(*inputs)

    def backend(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Any:
        return capture_graphs(module, inputs, options, keep, keep_stages=False)

    settings = parse_options(options)
    with compiled_afresh(function, backend, settings, dynamic, fullgraph=True) as compiled:
        result = compiled(*args, **(kwargs or {}))
        if "forward" in found and differentiable_outputs(result):
            run_backward(result)  # a backward graph is not made until it is needed
    require_graphs(found)
    if "forward" in found:
        return Graphs(found["forward"], found.get("backward"))
    return Graphs(found["inference"], None)
