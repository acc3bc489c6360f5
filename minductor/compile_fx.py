"""Runs the stages of the compiler in order. Inductor's file is also called `compile_fx.py`.

`torch.compile` uses Dynamo to record the tensor operations of a Python function as a *graph*, and
hands that to a *backend*, which returns a function that computes the same results. Ours traces the
graph again into *ATen* operators, PyTorch's basic ones, and compiles those:

    captured     the graph as Dynamo recorded it
    aten         the same in ATen operators
    decomposed   with large operators, such as softmax, written in terms of small ones
    simplified   with needless work removed
    ir           as loops, and calls to ATen for the operators that we leave to it
    schedule     with loops fused into kernels, and memory planned
    optimised    with each kernel's loops rewritten to suit the processor
    code         as a Python module
"""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import fx

from .codegen.choosing import choose, fuses_attention
from .codegen.kernel import OptimisedKernels
from .codegen.targets import claims_scans, get_target
from .codegen.wrapper import generate
from .errors import blame
from .frontend.capture import CompiledGraph, capture, trace_undecomposed
from .frontend.graphs import FxGraph
from .frontend.passes import run_passes
from .frontend.user_passes import run_pre_grad_passes
from .graph_trace import GraphTrace, Stages, recorders
from .ir.subgraphs import SubgraphCall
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
    """Compile one graph that Dynamo has captured, if `caching/` has not found it on disk."""
    settings = parse_options(options, mode)
    listeners = recorders.get()  # a backward graph compiles later, but reports to the same ones
    compile_one = functools.partial(compile_and_report, options=settings, listeners=listeners)
    return capture_graphs(module, example_inputs, settings, compile_one, bool(listeners))


def compile_and_report(
    graph: FxGraph, trace: GraphTrace, options: Options, listeners: Sequence[list[GraphTrace]]
) -> CompiledGraph:
    """Compile one ATen graph, and give its trace to each `explain` or `record` that wants it."""
    for graphs in listeners:
        graphs.append(trace)
        trace.is_kept = True
    with doing(f"compiling the {trace.kind} graph"):
        compiled = compile_graph(graph, options, trace)
    return trace.keeping_inputs(compiled) if listeners else compiled


def capture_graphs(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Options,
    inner_compile: Callable[[FxGraph, GraphTrace], CompiledGraph],
    keep_stages: bool,
) -> Callable[..., Any]:
    """Turn Dynamo's graph into decomposed ATen graphs, and give each to `inner_compile`.

    There is one graph for inference, or a forward and a backward graph for training. Each comes
    with a new trace. Only tools need the first two stages, so those are made if `keep_stages`.
    """
    front = Stages()

    def compile_one(kind: GraphKind, graph: FxGraph) -> CompiledGraph:
        return inner_compile(graph, GraphTrace(kind, front.copy()))

    with doing("tracing"):
        if keep_stages:
            front["captured"] = FxGraph.of(module)
        run_pre_grad_passes(module, options)
        if keep_stages:
            front["aten"] = trace_undecomposed(module, example_inputs)
        return capture(module, example_inputs, options, compile_one)


def compile_graph(
    graph: FxGraph, options: Options, trace: GraphTrace, top: GraphTrace | None = None
) -> CompiledGraph:
    """Compile a decomposed ATen graph to a function, and keep what each stage makes in `trace`.

    `trace` is new, unless a debugging tool has put in a stage of its own to be used as it is. If
    the graph is a subgraph, such as the body of a loop, `top` is the trace of the outermost graph.
    """
    top = top or trace
    target = get_target(options.target)
    stages, decisions = trace.stages, trace.decisions
    stages["decomposed"] = graph
    if "simplified" not in stages:
        with _stage("graph passes"):
            stages["simplified"] = run_passes(graph, options, decisions)
    if "ir" not in stages:
        with _stage("lowering"):
            stages["ir"] = lower(
                stages["simplified"],
                options,
                target.supports,
                keep_unsimplified=trace.is_kept,
                choose=functools.partial(choose, target, options, timings=trace.timings),
                top=top.stages["simplified"].module,
                claims_scans=functools.partial(claims_scans, target),
            )
            decisions += stages["ir"].decisions
    _compile_subgraphs(options, trace, top)
    if "schedule" not in stages:
        with _stage("scheduling"):
            takes_attention = functools.partial(fuses_attention, target)
            scheduled = schedule(
                stages["ir"], target.workers, decisions, takes_attention, _kernels_so_far(top)
            )
            if scheduled.planned is not None:  # only if the user has given plan passes
                stages["planned"] = scheduled.planned
            stages["schedule"] = scheduled
    plan = stages["schedule"]
    with _stage("code generation"):
        wrappers = [inner.stages["code"].wrapper for inner in trace.subgraphs.values()]
        code = generate(plan, target, trace.kind, wrappers)
        stages["optimised"] = OptimisedKernels(code.wrapper.kernels)
        stages["code"] = code
    _summarise(trace)
    _log(trace)
    with _stage("compiling the kernels"):
        return code.load()


def _compile_subgraphs(options: Options, trace: GraphTrace, top: GraphTrace) -> None:
    """Compile each subgraph that a program runs, unless some other call has had that done."""
    for call in trace.stages["ir"].operations:
        if not isinstance(call, SubgraphCall):
            continue
        for subgraph in call.subgraphs:
            if subgraph.name not in top.subgraphs:
                inner = GraphTrace(trace.kind, name=subgraph.name, is_kept=trace.is_kept)
                compile_graph(FxGraph.of(subgraph.module), options, inner, top)
                top.subgraphs[subgraph.name] = inner
            inner = top.subgraphs[subgraph.name]
            trace.subgraphs |= {**inner.subgraphs, subgraph.name: inner}


def _kernels_so_far(top: GraphTrace) -> int:
    """Subgraphs are in the same module as their callers, so all kernels are numbered together."""
    return sum(len(inner.stages["schedule"].kernels) for inner in top.subgraphs.values())


def _summarise(trace: GraphTrace) -> None:
    """List a compiled graph's kernels and fallbacks, and the decisions that those stand for."""
    code = trace.stages["code"]
    trace.kernels, trace.fallbacks = code.kernels, []
    for wrapper in (*code.wrapper.subgraphs, code.wrapper):
        trace.fallbacks += wrapper.schedule.fallbacks
    for fallback in code.wrapper.schedule.fallbacks:
        trace.decisions.append(Decision("fallback", (fallback.origin.node,), fallback.reason))
    for kernel in code.wrapper.kernels:
        trace.decisions += kernel.decisions


@contextlib.contextmanager
def _stage(name: str) -> Iterator[None]:
    """Name the work in hand, for the progress line and for any error that it raises."""
    with blame(name), doing(name):
        yield


def _log(trace: GraphTrace) -> None:
    log.info("compiled %s", trace)
    for name, stage in trace.stages.items():
        log.getChild(name).debug("%s", stage)
    for decision in trace.decisions:
        log.getChild("decisions").debug("%s", decision)
