"""A function in; what minductor and real Inductor each make of it out, side by side.

The function is captured once and run once, by minductor. Inductor is given a copy of each graph,
and is stopped when it has written its code. So nothing happens twice, and no C++ is compiled.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from ..compile_fx import backend
from ..errors import CompileError
from ..frontend.capture import same_context
from ..frontend.graphs import FxGraph, operator_name
from ..graph_trace import GraphTrace
from ..options import Options, parse_options
from ..records import GraphKind
from ..scheduler.nests import LoopNest
from .inductor_report import Comparison, GraphComparison, Group, Side
from .isolation import compiled_afresh, run_backward
from .trace import Trace, record


def compare_with_inductor(
    function: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | Options | None = None,
    dynamic: bool = False,
    backward: bool = False,
) -> Comparison:
    """Do as `explain` does, and set Inductor's graph, IR, fusion groups and kernels beside ours.

    `options` are minductor's alone. Inductor follows `torch._inductor.config`, as it always does.
    """
    settings = parse_options(options)
    from .inductor_probe import probe  # only now, because importing Inductor takes seconds

    captures: list[tuple[Trace, Mapping[GraphKind, Side]]] = []

    def both(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Callable[..., Any]:
        copy = _copy(module)  # before any pass of the user's edits it
        # We go first, since Inductor may add guards, which would narrow our symbolic sizes.
        with record() as ours:
            compiled = backend(module, inputs, options=options)
        with same_context():
            captures.append((ours, probe(copy, inputs, backward)))
        return compiled

    with record() as trace, compiled_afresh(function, both, settings, dynamic) as compiled:
        trace.result = compiled(*args, **(kwargs or {}))
        if backward:
            run_backward(trace.result)
    theirs = {id(graph): sides[graph.kind] for ours, sides in captures for graph in ours.graphs}
    graphs = [
        GraphComparison(graph.kind, _our_side(graph), theirs[id(graph)])
        for graph in trace.graphs
        if id(graph) in theirs
    ]
    if not graphs:
        raise CompileError("nothing was compiled: Dynamo found no tensor operations to capture")
    return Comparison(graphs, trace)


def _copy(module: fx.GraphModule) -> fx.GraphModule:
    """A module with a graph of its own. Unlike a deep copy, it shares the tensors."""
    copy = fx.GraphModule(module, FxGraph.of(module).graph)
    # From what Dynamo left here, AOTAutograd learns which inputs are parameters.
    copy.meta = dict(module.meta)
    copy._param_name_to_source = module._param_name_to_source
    for old, new in zip(
        *(m.graph.find_nodes(op="placeholder") for m in (module, copy)), strict=True
    ):
        new._dynamo_source = old._dynamo_source
    return copy


def _our_side(graph: GraphTrace) -> Side:
    groups = []
    for node in graph.stages["schedule"].fused:
        if isinstance(node, LoopNest):
            parts = [member.operation for member in node.members]
            origins = [origin for part in parts for origin in part.origins]
            groups.append(Group.of_loops([part.name for part in parts], origins))
        else:
            groups.append(Group.of_call(node.name, operator_name(node.operator)))
    return Side(
        graph=str(graph.stages["simplified"]),
        ir=str(graph.stages["ir"]),
        groups=tuple(groups),
        kernels={kernel.name: kernel.source for kernel in graph.kernels},
        code=str(graph.stages["code"]),
    )
