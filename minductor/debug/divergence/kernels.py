"""Checks the stages that are loops: the IR, the schedule and the target's code.

Each is checked by a *trial*, which compiles the graph in a way that adds just that stage to those
already found right, runs it, and compares the results with eager's.

A kernel does the work of many nodes, but shows only its results. To see the value of a node inside
one, the trial compiles a *probe*: a copy of the graph with that node as its output. If `sum` is
wrong in `sum(tanh(mul(x, 2)))`, it probes `tanh`, and if that is wrong too it probes `mul`. A node
that is wrong although its operands are right is the culprit. Inductor's nearest tool finds the
stage alone, by switching parts off: it is `compiler_bisector.py`.
"""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx

from ...codegen.choosing import choose, fuses_attention
from ...codegen.interpreter import InterpreterTarget
from ...codegen.target import KernelCode, Target
from ...codegen.targets import claims_scans, get_target
from ...compile_fx import compile_graph
from ...errors import blame
from ...frontend.aliasing import base
from ...frontend.capture import CompiledGraph
from ...frontend.graphs import FxGraph, add_call, origin
from ...frontend.passes import remove_dead_code
from ...graph_trace import GraphTrace, Stages
from ...ir.dtypes import SUPPORTED
from ...ir.program import Program
from ...lowering.graph import lower
from ...options import Options
from ...records import GraphKind
from ...scheduler.plan import KernelPlan, bodies
from ...scheduler.schedule import Schedule
from ...torch_internals.pytrees import tree_map_only
from ..host import HOST, copy_to, memory_of
from .eager import (
    is_uninitialised,
    last_writers,
    node_values,
    placeholders,
    run_in_eager,
    safe_arguments,
    same_random_numbers,
)
from .report import Divergence, Tolerance
from .rounding import Rounding


def check_loops(
    simplified: FxGraph, args: list[Any], options: Options, kind: GraphKind, tolerance: Tolerance
) -> Divergence | None:
    """Compile the graph in three ways, each trusting one more stage, until one goes wrong."""
    # The interpreter goes first: it reports a bad address, where a compiled kernel would crash.
    target = get_target(options.target)
    interpreted = replace(options, target=Interpreting(target))
    unscheduled = replace(interpreted, fusion=False, buffer_reuse=False, split_size=sys.maxsize)
    unscheduled = replace(unscheduled, plan_passes=())
    compilers = {"ir": unscheduled, "schedule": interpreted, "code": options}
    values = node_values(simplified, args)
    # Every trial generates just those products and scans that the user's own target would.
    lowering = functools.partial(
        lower,
        choose=functools.partial(choose, target, options, timings=[]),
        claims_scans=functools.partial(claims_scans, target),
    )
    for stage, settings in compilers.items():
        found = Trial(stage, settings, lowering, simplified, kind, args, values, tolerance).search()
        if found is not None:
            return found
    return None


class Interpreting(InterpreterTarget):
    """Interprets the plans that another target would be given."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.claims_contractions = self.claims_scans = self._orders_scans = True
        self._fuses_attention = fuses_attention(target, HOST)

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return dtype in SUPPORTED and self.target.supports(device, dtype)

    def workers(self, device: torch.device) -> int:
        return self.target.workers(device)

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        code = super().emit(plan, options)
        if plan.device == HOST:
            return code

        def run_on_copies(*arguments: Any) -> None:  # NumPy can read only the CPU's memory
            copies = tree_map_only(Tensor, lambda x: copy_to(x, HOST), arguments)
            code.objects[plan.name](*copies)
            for buffer, tensor, copy in zip(plan.buffers, arguments, copies, strict=False):
                if buffer in plan.writes:
                    memory_of(tensor).copy_(memory_of(copy))

        return KernelCode.calling(run_on_copies, plan, listing=repr(plan))


@dataclass
class Trial:
    """One way of compiling a graph, and the search for the node that it gets wrong."""

    stage: str  # the one to blame
    options: Options
    lower: Callable[..., Program]
    graph: FxGraph
    kind: GraphKind
    args: list[Any]
    values: dict[str, Any]  # eager's, by the name of each node
    tolerance: Tolerance

    def __post_init__(self) -> None:
        self.nodes = {node.name: node for node in self.graph.graph.nodes}
        self.last_writers = last_writers(self.graph)
        self.compiled, self.schedule = self.compile(self.graph)
        decisions = self.schedule.program.decisions
        products = {decision.subjects[0] for decision in decisions if decision.action == "generate"}
        self.rounding = Rounding(self.graph, self.args, products, self.tolerance)

    def search(self) -> Divergence | None:
        found = self.check_whole(self.compiled)
        if found is None:
            return None
        # First the earliest wrong result of any kernel, and then the earliest wrong node inside it.
        found = self.first_wrong(self.kernel_results(self.schedule), clone=False) or found
        while True:
            suspect = _producer(self.nodes[found.origin.node])
            earlier = self.wrong_operand(suspect)
            if earlier is None:
                difference = found.difference + self.kernel_note(suspect)
                return replace(found, origin=origin(suspect), difference=difference)
            found = earlier

    def kernel_note(self, suspect: fx.Node) -> str:
        """Name the kernel, if it has a product. A probe of a part of it has quite other loops."""
        if self.stage == "ir":  # that trial's kernels are not the user's
            return ""
        for kernel in self.schedule.kernels:
            if kernel.kind != "loops" and any(o.node == suspect.name for o in kernel.origins):
                return f", in the {kernel.kind} kernel {kernel.name}"
        return ""

    def check_whole(self, compiled: CompiledGraph) -> Divergence | None:
        """Compare the graph's outputs, and the inputs that it writes to."""
        eager_args = safe_arguments(self.graph, self.args)
        with same_random_numbers(self.graph, self.args):
            eager_results = run_in_eager(self.graph, eager_args)
        our_args = safe_arguments(self.graph, self.args)
        our_results = self.run(compiled, our_args)

        # The node to blame for each result, and then for each input.
        outputs: Any = self.graph.graph.output_node().args[0]
        writers = [self.last_writers.get(node) for node in placeholders(self.graph)]
        blamed = [*outputs, *writers]
        if isinstance(our_results, Exception):
            nodes = [node for node in blamed if isinstance(node, fx.Node)]
            return self.failure(nodes[0], our_results)
        return self.compare(blamed, [*eager_results, *eager_args], [*our_results, *our_args])

    def kernel_results(self, schedule: Schedule) -> list[fx.Node]:
        """List the nodes whose values some kernel writes to memory, in the graph's order."""
        stored = set()
        for kernel in schedule.kernels:
            for body in bodies(kernel.steps):
                stored |= {store.node for store in body.stores if store.buffer in kernel.writes}
        return [node for node in self.nodes.values() if _producer(node).name in stored]

    def wrong_operand(self, node: fx.Node) -> Divergence | None:
        for operand in node.all_input_nodes:
            found = self.first_wrong([operand], clone=True)
            if found is not None:
                return found
        return None

    def first_wrong(self, nodes: Sequence[fx.Node], clone: bool) -> Divergence | None:
        """Run a probe of `nodes`, and report the first of them whose value is not eager's."""
        nodes = [node for node in nodes if self.can_be_probed(node)]
        if not nodes:
            return None
        compiled, _ = self.compile(_probe(self.graph, nodes, clone))
        results = self.run(compiled, safe_arguments(self.graph, self.args))
        if isinstance(results, Exception):
            # With several outputs, there is no telling which of them it failed on.
            return self.failure(nodes[0], results) if len(nodes) == 1 else None
        return self.compare(nodes, [self.values[node.name] for node in nodes], results)

    def can_be_probed(self, node: fx.Node) -> bool:
        """Whether it computes a tensor that has one right value, which nothing overwrites."""
        if node.op != "call_function" or not isinstance(self.values[node.name], Tensor):
            return False
        return base(node) not in self.last_writers and not is_uninitialised(node.target)

    def compile(self, simplified: FxGraph) -> tuple[CompiledGraph, Schedule]:
        """Run the rest of the pipeline on a graph that the passes have already been through."""
        supports = get_target(self.options.target).supports
        with blame("lowering"):
            program = self.lower(simplified, self.options, supports)
        trace = GraphTrace(self.kind, Stages(simplified=simplified, ir=program))
        compiled = compile_graph(simplified, self.options, trace)
        return compiled, trace.stages["schedule"]

    def run(self, compiled: CompiledGraph, args: list[Any]) -> Sequence[Any] | Exception:
        """Return the results, or else the error. That is a wrong result, as eager raised none."""
        try:
            with same_random_numbers(self.graph, self.args):
                return compiled(list(args))  # it empties the list that it is given
        except (AssertionError, IndexError, RuntimeError) as error:
            return error

    def compare(
        self, nodes: Sequence[object], expected: Sequence[Any], actual: Sequence[Any]
    ) -> Divergence | None:
        """Blame the node at the first position where the two lists of values differ."""
        for node, eager_value, our_value in zip(nodes, expected, actual, strict=True):
            if isinstance(node, fx.Node):
                found = self.tolerance.compare(self.stage, node, eager_value, our_value)
                if found is not None and not self.rounding.explains(node, eager_value, our_value):
                    return found
        return None

    def failure(self, node: fx.Node, error: Exception) -> Divergence:
        difference = f"it raised {type(error).__name__}: {error}"
        return Divergence(self.stage, origin(node), difference, self.values[node.name], error)


def _probe(stage: FxGraph, nodes: Sequence[fx.Node], clone: bool) -> FxGraph:
    """Copy the graph as far as the last of `nodes`, and make those its outputs.

    A view that is an output can be returned without running any loop. To `clone` it makes a kernel
    read it, through the index formula that its users would read it through.
    """
    probe = stage.copy()
    twins = {node.name: node for node in probe.graph.nodes}
    outputs = []
    for node in nodes:
        output = twins[node.name]
        if clone:
            with probe.graph.inserting_after(output):
                output = add_call(output, torch.ops.aten.clone.default, output)
        outputs.append(output)
    probe.graph.output_node().args = (tuple(outputs),)

    # A later node with an effect would not count as dead, and would keep its operands alive.
    for node in reversed(probe.graph.nodes):
        if node is outputs[-1]:
            break
        if node.op not in ("output", "placeholder"):
            probe.graph.erase_node(node)
    remove_dead_code(probe.graph)
    return probe


def _producer(node: fx.Node) -> fx.Node:
    """Look through a node that only picks one of an operator's several results."""
    return node.all_input_nodes[0] if node.target is operator.getitem else node
