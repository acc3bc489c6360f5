"""A function in; its forward and backward graphs out, for a compiler of your own.

Only the front of the pipeline runs, so this works for any operator and any device.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import fx

from ..errors import CompileError
from ..frontend.capture import capture
from ..frontend.graphs import FxGraph
from ..frontend.user_passes import run_pre_grad_passes
from ..options import Options, parse_options
from ..records import GraphKind
from .isolation import compiled_afresh, differentiable_outputs, run_backward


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

    def keep(kind: GraphKind, stage: FxGraph) -> Callable[[list[Any]], Any]:
        found[kind] = module = fx.GraphModule(stage.module, stage.graph)
        return lambda args: module(*args)

    def backend(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Any:
        run_pre_grad_passes(module, options)
        return capture(module, inputs, options, keep)

    settings = parse_options(options)
    with compiled_afresh(function, backend, settings, dynamic, fullgraph=True) as compiled:
        result = compiled(*args, **(kwargs or {}))
        if "forward" in found and differentiable_outputs(result):
            run_backward(result)
    if not found:
        raise CompileError("nothing was compiled: Dynamo found no tensor operations to capture")
    return Graphs(found.get("forward") or found["inference"], found.get("backward"))
