"""Defines `compare_with_inductor`, which shows what minductor and Inductor each make of a function.

The function is captured once and run once, by minductor. Inductor is given a copy of each graph,
and is stopped when it has written its code. So nothing happens twice, and no C++ is compiled.
What one compiler made of one graph is a *side*. This file reads ours from the trace,
`inductor_probe.py` gets the other, and `report.py` displays the two.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from ..compile_fx import backend
from ..debug.isolation import compiled_afresh, require_graphs, run_backward
from ..frontend.capture import same_context
from ..graph_trace import GraphTrace
from ..options import Options, parse_options
from ..records import GraphKind, unique_origins
from ..scheduler.nests import LoopNest
from ..trace import Trace, record
from .report import Comparison, GraphComparison, Group, Side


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
    from .inductor_probe import copy_module, probe  # only now: importing Inductor takes seconds

    captures: list[tuple[Trace, Mapping[GraphKind, Side]]] = []  # for each of Dynamo's graphs

    def both(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Callable[..., Any]:
        copy = copy_module(module)  # before any pass of the user's edits it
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

    theirs = {}
    for ours, sides in captures:
        for graph in ours.graphs:
            theirs[id(graph)] = sides[graph.kind]
    graphs = []
    for graph in trace.graphs:  # in the order in which they were compiled
        if id(graph) in theirs:  # or else it came from a `torch.compile` inside the function
            graphs.append(GraphComparison(graph.kind, _our_side(graph), theirs[id(graph)]))
    require_graphs(graphs)
    return Comparison(graphs, trace)


def _our_side(graph: GraphTrace) -> Side:
    groups = []
    for node in graph.stages["schedule"].fused:
        if isinstance(node, LoopNest):
            parts = [member.operation for member in node.members]
            origins = unique_origins(part.origins for part in parts)
            groups.append(Group.of_loops([part.name for part in parts], origins))
        else:
            groups.append(Group.of_call(node.name, node.operator))
    return Side(
        graph=str(graph.stages["simplified"]),
        ir=str(graph.stages["ir"]),
        groups=tuple(groups),
        kernels={kernel.name: kernel.source for kernel in graph.kernels},
        code=str(graph.stages["code"]),
    )
