"""The whole pipeline. Inductor's is also called `compile_fx.py`."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import fx

from .codegen.kernel import OptimisedKernels
from .codegen.targets import get_target
from .codegen.wrapper import generate
from .errors import blame
from .frontend.capture import capture, trace_undecomposed
from .frontend.graphs import FxGraph
from .frontend.passes import run_passes
from .frontend.user_passes import run_pre_grad_passes
from .graph_trace import GraphTrace, Stages, recorders
from .lowering.graph import lower
from .options import Options, parse_options
from .progress import doing
from .records import Decision, GraphKind
from .scheduler.schedule import schedule

log = logging.getLogger("minductor")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | Options | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one graph that Dynamo has captured. `torch.compile` calls this."""
    settings = parse_options(options, mode)
    listeners = recorders.get()  # a backward graph compiles later, but reports to the same ones
    front = Stages()

    def compile_and_report(kind: GraphKind, graph: FxGraph) -> Callable[..., Any]:
        trace = GraphTrace(kind, front.copy())
        for graphs in listeners:
            graphs.append(trace)
        with doing(f"compiling the {kind} graph"):
            compiled = compile_graph(graph, settings, trace)
        return trace.keeping_inputs(compiled) if listeners else compiled

    with doing("tracing"):
        if listeners:
            front["captured"] = FxGraph.of(module)
        run_pre_grad_passes(module, settings)
        if listeners:
            front["aten"] = trace_undecomposed(module, example_inputs)
        return capture(module, example_inputs, settings, compile_and_report)


def compile_graph(graph: FxGraph, options: Options, trace: GraphTrace) -> Callable[..., Any]:
    """An ATen graph in, a function out. Every stage on the way is kept in `trace`."""
    target = get_target(options.target)
    stages, decisions = trace.stages, trace.decisions
    stages["decomposed"] = graph
    with _stage("graph passes"):
        stages["simplified"] = graph = run_passes(graph, options, decisions)
    with _stage("lowering"):
        stages["ir"] = program = lower(graph, options, target.supports)
        decisions += program.decisions
    with _stage("scheduling"):
        stages["schedule"] = plan = schedule(program, target.workers, decisions)
    with _stage("code generation"):
        code = generate(plan, target, trace.kind)
        stages["optimised"] = OptimisedKernels(code.kernels)
        stages["code"] = code
    trace.kernels, trace.fallbacks = code.kernels, plan.fallbacks
    decisions += (Decision("fallback", (f.origin.node,), f.reason) for f in trace.fallbacks)
    for kernel in code.kernels:
        decisions += kernel.decisions
    _log(trace)
    with _stage("compiling the kernels"):
        return code.load()


@contextlib.contextmanager
def _stage(name: str) -> Iterator[None]:
    with blame(name), doing(name):
        yield


def _log(trace: GraphTrace) -> None:
    log.info("compiled %s", trace)
    for name, stage in trace.stages.items():
        log.getChild(name).debug("%s", stage)
    for decision in trace.decisions:
        log.getChild("decisions").debug("%s", decision)
