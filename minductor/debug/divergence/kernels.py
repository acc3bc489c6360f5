"""Checks of the stages that are loops: the IR, the schedule and the target's code.

A kernel shows only its results. To see a node inside one, the graph is compiled again with that
node as its output.
"""

import operator
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx

from ...codegen.interpreter import InterpreterTarget
from ...codegen.target import Target
from ...codegen.targets import get_target
from ...codegen.wrapper import generate
from ...frontend.aliasing import base
from ...frontend.graphs import FxGraph, fake_result, origin
from ...frontend.passes import remove_dead_code
from ...lowering.graph import lower
from ...options import Options
from ...records import GraphKind
from ...scheduler.plan import bodies
from ...scheduler.schedule import Schedule, schedule
from .graphs import copied, mutated, node_values, same_random_numbers
from .report import Divergence, Tolerance


def check_loops(
    simplified: FxGraph, args: list[Any], options: Options, kind: GraphKind, tolerance: Tolerance
) -> Divergence | None:
    target = get_target(options.target)
    unscheduled = replace(options, fusion=False, buffer_reuse=False, split_size=sys.maxsize)
    # The interpreter goes first: it reports a bad address, where a compiled kernel would crash.
    stages = [
        ("ir", unscheduled, Interpreting(target)),
        ("schedule", options, Interpreting(target)),
        ("code", options, target),
    ]
    values = node_values(simplified, args)
    for stage, settings, emitter in stages:
        trial = Trial(stage, simplified, args, values, settings, emitter, kind, tolerance)
        if found := trial.search():
            return found
    return None


class Interpreting(InterpreterTarget):
    """Interprets the plans that another target would be given."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return super().supports(device, dtype) and self.target.supports(device, dtype)

    def workers(self, device: torch.device) -> int:
        return self.target.workers(device)


class Trial:
    """One way of compiling a graph, and eager's value for each of its nodes."""

    def __init__(
        self,
        stage: str,
        graph: FxGraph,
        args: list[Any],
        values: dict[str, Any],
        options: Options,
        target: Target,
        kind: GraphKind,
        tolerance: Tolerance,
    ) -> None:
        self.stage, self.graph, self.args, self.values = stage, graph, args, values
        self.options, self.target, self.kind, self.tolerance = options, target, kind, tolerance
        self.nodes = {node.name: node for node in graph.graph.nodes}
        self.mutated = mutated(graph)

    def search(self) -> Divergence | None:
        plan = self.scheduled(self.graph)
        found = self.check_whole(plan)
        if found is None:
            return None
        # First the earliest wrong result of any kernel, and then the earliest wrong node inside it.
        stored = {
            store.node
            for kernel in plan.kernels
            for body in bodies(kernel.steps)
            for store in body.stores
            if store.buffer in kernel.writes
        }
        results = [n for n in self.nodes.values() if _producer(n).name in stored]
        found = self.first_wrong(results, copy=False) or found
        while True:
            operands = _producer(self.nodes[found.origin.node]).all_input_nodes
            earlier = (self.first_wrong([operand], copy=True) for operand in operands)
            if (better := next(filter(None, earlier), None)) is None:
                return replace(found, origin=origin(_producer(self.nodes[found.origin.node])))
            found = better

    def check_whole(self, plan: Schedule) -> Divergence | None:
        """Compare the graph's outputs, and the inputs that it writes to."""
        eager_args, args = copied(self.graph, self.args), copied(self.graph, self.args)
        with same_random_numbers():
            expected = fx.Interpreter(self.graph.module, graph=self.graph.graph).run(*eager_args)
        outputs: Any = self.graph.graph.output_node().args[0]
        inputs = self.graph.graph.find_nodes(op="placeholder")
        blamed = [*outputs, *(self.mutated.get(node) for node in inputs)]
        results = self.run(plan, args)
        if isinstance(results, Exception):
            return self.failure(next(n for n in blamed if isinstance(n, fx.Node)), results)
        triples = zip(blamed, [*expected, *eager_args], [*results, *args], strict=True)
        found = (self.tolerance.compare(self.stage, n, a, b) for n, a, b in triples if n)
        return next(filter(None, found), None)

    def first_wrong(self, nodes: Sequence[fx.Node], copy: bool) -> Divergence | None:
        """Compile the graph with these outputs. A `copy` of a view is computed by its formula."""
        nodes = [n for n in nodes if self.can_be_output(n)]
        if not nodes:
            return None
        probe = self.graph.copy()
        twins = {node.name: node for node in probe.graph.nodes}
        outputs = [twins[node.name] for node in nodes]
        for position, node in enumerate(outputs if copy else ()):
            with probe.graph.inserting_after(node):
                outputs[position] = new = probe.graph.call_function(torch.ops.aten.clone.default)
            new.args = (node,)
            new.meta = {**node.meta, "val": fake_result(new)}
        probe.graph.output_node().args = (tuple(outputs),)
        for node in reversed(probe.graph.nodes):  # or a later effect would keep the rest alive
            if node is outputs[-1]:
                break
            if node.op not in ("output", "placeholder"):
                probe.graph.erase_node(node)
        remove_dead_code(probe.graph)
        results = self.run(self.scheduled(probe), copied(self.graph, self.args))
        if isinstance(results, Exception):
            return self.failure(nodes[0], results) if len(nodes) == 1 else None
        pairs = zip(nodes, results, strict=True)
        found = (self.tolerance.compare(self.stage, n, self.values[n.name], x) for n, x in pairs)
        return next(filter(None, found), None)

    def can_be_output(self, node: fx.Node) -> bool:
        is_computed = node.op == "call_function" and isinstance(self.values[node.name], Tensor)
        return is_computed and base(node) not in self.mutated and "empty" not in str(node.target)

    def scheduled(self, graph: FxGraph) -> Schedule:
        return schedule(lower(graph, self.options, self.target.supports), self.target.workers, [])

    def run(self, plan: Schedule, args: list[Any]) -> Any:
        """The results; or the error, which is a wrong result too, since eager raised none."""
        call = generate(plan, self.target, self.kind).load()
        try:
            with same_random_numbers():
                return call(list(args))
        except (AssertionError, IndexError, RuntimeError) as error:
            return error

    def failure(self, node: fx.Node, error: Exception) -> Divergence:
        difference = f"it raised {type(error).__name__}: {error}"
        return Divergence(self.stage, origin(node), difference, self.values[node.name], error)


def _producer(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0] if node.target is operator.getitem else node
