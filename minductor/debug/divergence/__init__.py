"""Defines `find_divergence`, which finds the first stage and node that give a wrong value.

The right values are those of *eager*: PyTorch running one operator at a time, with no compiler.
Each stage is run on the real inputs of each graph, and compared with the stage before it.
`graphs.py` checks the stages that are FX graphs, and `kernels.py` those that are loops. PyTorch's
accuracy minifier, in `torch/_dynamo/repro/`, shrinks a graph that Inductor gets wrong, but names
no stage.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from ...codegen.targets import get_target
from ...compile_fx import capture_graphs, compile_graph
from ...errors import CompileError
from ...frontend.capture import CompiledGraph
from ...frontend.graphs import FxGraph, example_value
from ...graph_trace import GraphTrace
from ...options import Options, parse_options
from ..host import HostFallback, devices_in, is_new_device
from ..isolation import compiled_afresh, require_graphs, run_backward
from .eager import placeholders, run_in_eager, safe_arguments
from .graphs import check_decompositions, check_rewrite
from .kernels import Interpreting, check_loops
from .report import Divergence, Tolerance


def find_divergence(
    function: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | Options | None = None,
    dynamic: bool = False,
    backward: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> Divergence | None:
    """Find where compiling `function` with `options` first goes wrong. Return None if nowhere.

    Arguments are mutated once, as by any call. The tolerances default to what rounding explains.
    """
    # Only eager's generator gives random numbers that can be compared with eager's.
    settings = replace(parse_options(options), fallback_random=True)
    search = Search(Tolerance(rtol, atol))
    with compiled_afresh(function, search.backend, settings, dynamic) as compiled:
        result = compiled(*args, **(kwargs or {}))
        if backward:
            run_backward(result)
    require_graphs(search.traces)
    return search.found


class Search:
    """A backend that checks every stage of each graph, and then runs the graph in eager.

    The rest of the user's program is thus given right values, even after a wrong stage is found.
    """

    def __init__(self, tolerance: Tolerance) -> None:
        self.tolerance = tolerance
        self.traces: list[GraphTrace] = []
        self.found: Divergence | None = None

    def backend(self, module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Any:
        captured = FxGraph.of(module)  # before the pre-grad passes edit it
        primals: list[Any] = []  # the forward graph's inputs, kept for the backward graph's checks

        def inner_compile(decomposed: FxGraph, trace: GraphTrace) -> CompiledGraph:
            self.traces.append(trace)
            _record_stages(decomposed, options, trace)

            def check_and_run(args: list[Any]) -> Any:
                with torch.no_grad(), _with_every_operator(decomposed):
                    if self.found is None:
                        self.check(trace, args, primals, options)
                    return run_in_eager(decomposed, args)

            return check_and_run

        traced = capture_graphs(module, inputs, options, inner_compile, keep_stages=True)

        def call(*args: Any) -> Any:
            if self.found is None and options.pre_grad_passes:
                edited = FxGraph.of(module)
                with _with_every_operator(captured):
                    self.found = check_rewrite("aten", captured, edited, list(args), self.tolerance)
            return traced(*args)

        return call

    def check(
        self, trace: GraphTrace, args: list[Any], primals: list[Any], options: Options
    ) -> None:
        """Check one ATen graph's stages on `args`, and note the first that is wrong."""
        aten = trace.stages["aten"]
        decomposed = trace.stages["decomposed"]
        simplified = trace.stages["simplified"]
        backward_inputs = {}
        if trace.kind == "backward":
            names = [node.name for node in placeholders(decomposed)]
            backward_inputs = dict(zip(names, args, strict=True))
        else:
            primals[:] = safe_arguments(aten, args)
        found = (
            check_decompositions(aten, primals, backward_inputs, options, self.tolerance)
            or check_rewrite("simplified", decomposed, simplified, args, self.tolerance)
            or check_loops(simplified, args, options, trace.kind, self.tolerance)
        )
        if found is not None:
            self.found = replace(found, kind=trace.kind)


def _with_every_operator(stage: FxGraph) -> contextlib.AbstractContextManager[Any]:
    """A block in which eager can run the graph, even on a new device that lacks its operators."""
    devices = devices_in([example_value(node) for node in stage.graph.nodes])
    return HostFallback() if any(map(is_new_device, devices)) else contextlib.nullcontext()


def _record_stages(decomposed: FxGraph, options: Options, trace: GraphTrace) -> None:
    """Fill in `trace`, with the interpreter as the target so that no kernel is compiled yet."""
    interpreter = Interpreting(get_target(options.target))
    try:
        compile_graph(decomposed, replace(options, target=interpreter), trace)
    except CompileError:
        # A wrong graph can make a later stage fail, and then the graph is the thing to report.
        # If the graphs are right, `check_loops` meets the same error and raises it.
        if "simplified" not in trace.stages:
            raise
