"""A function in; the first stage and node at which its values leave eager's out.

Each stage is run on the real inputs of each graph, and compared with the stage before it. `graphs`
checks the stages that are FX graphs, and `kernels` those that are loops. Inductor's counterpart is
the accuracy minifier, in `torch/_dynamo/repro/`, which shrinks a graph but names no stage.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from ...errors import CompileError
from ...frontend.capture import capture, trace_undecomposed
from ...frontend.graphs import FxGraph
from ...frontend.passes import run_passes
from ...frontend.user_passes import run_pre_grad_passes
from ...options import Options, parse_options
from ...records import GraphKind
from ..isolation import compiled_afresh, run_backward
from .graphs import check_decompositions, check_rewrite, copied
from .kernels import check_loops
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
    """Where compiling `function` with `options` first goes wrong, or None if it does not.

    Arguments are mutated once, as by any call. The tolerances default to what rounding explains.
    """
    # Only eager's generator gives random numbers that can be compared with eager's.
    settings = replace(parse_options(options), fallback_random=True)
    search = Search(Tolerance(rtol, atol))
    with compiled_afresh(function, search.backend, settings, dynamic) as compiled:
        result = compiled(*args, **(kwargs or {}))
        if backward:
            run_backward(result)
    if not search.graphs:
        raise CompileError("nothing was compiled: Dynamo found no tensor operations to capture")
    return search.found


class Search:
    """A backend that checks every stage of each graph, and then runs the graph in eager."""

    def __init__(self, tolerance: Tolerance) -> None:
        self.tolerance = tolerance
        self.graphs = 0
        self.found: Divergence | None = None

    def backend(self, module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Any:
        self.graphs += 1
        captured = FxGraph.of(module)
        run_pre_grad_passes(module, options)
        aten = trace_undecomposed(module, inputs)
        primals: list[Any] = []

        def compiler(kind: GraphKind, decomposed: FxGraph) -> Callable[[list[Any]], Any]:
            simplified = run_passes(decomposed, options, [])
            names = [node.name for node in decomposed.graph.find_nodes(op="placeholder")]

            def check(args: list[Any]) -> Divergence | None:
                if kind != "backward":
                    primals[:] = copied(aten, args)
                tangents = {n: x for n, x in zip(names, args, strict=True) if "tangents" in n}
                return (
                    check_decompositions(aten, primals, tangents, options, self.tolerance)
                    or check_rewrite("simplified", decomposed, simplified, args, self.tolerance)
                    or check_loops(simplified, args, options, kind, self.tolerance)
                )

            def run(args: list[Any]) -> Any:
                with torch.no_grad():
                    if self.found is None and (found := check(args)):
                        self.found = replace(found, kind=kind)
                    return fx.Interpreter(decomposed.module, graph=decomposed.graph).run(*args)

            return run

        traced = capture(module, inputs, options, compiler)

        def call(*args: Any) -> Any:
            if self.found is None and options.pre_grad_passes:
                edited = FxGraph.of(module)
                self.found = check_rewrite("aten", captured, edited, list(args), self.tolerance)
            return traced(*args)

        return call
