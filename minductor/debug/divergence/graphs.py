"""Checks of the stages that are FX graphs, made by running them node by node in eager."""

import contextlib
import copy
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ...frontend.aliasing import mutates, written_by
from ...frontend.decompositions import decomposition_table
from ...frontend.graphs import FxGraph
from ...options import Options
from .report import Divergence, Tolerance


def mutated(stage: FxGraph) -> dict[fx.Node, fx.Node]:
    """Each node whose memory an ATen graph writes to, and the last node that does so."""
    return {memory: node for node in stage.graph.nodes for memory in written_by(node)}


def copied(stage: FxGraph, args: list[Any]) -> list[Any]:
    """`args`, with a copy of each that the graph may write to. Copies share as the originals do."""
    args = [x.detach() if isinstance(x, Tensor) else x for x in args]
    inputs, written = stage.graph.find_nodes(op="placeholder"), mutated(stage)
    copies: dict[int, Any] = {}
    return [
        # Only an ATen graph, whose nodes have a "val", says what it writes to.
        copy.deepcopy(x, copies) if node in written or "val" not in node.meta else x
        for node, x in zip(inputs, args, strict=False)
    ]


def same_random_numbers() -> contextlib.AbstractContextManager[Any]:
    """Every run inside one of these blocks starts from the same state of the generators."""
    return torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized()))


def node_values(stage: FxGraph, args: list[Any]) -> dict[str, Any]:
    """What each node of a graph gives in eager, at the moment that it runs."""
    values: dict[str, Any] = {}

    class Watcher(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            result = super().run_node(node)
            is_call = node.op.startswith("call")
            values[node.name] = tree_map_only(Tensor, Tensor.clone, result) if is_call else result
            return result

    with same_random_numbers(), torch.set_grad_enabled(False):
        Watcher(stage.module, graph=stage.graph).run(*copied(stage, args))
    return values


def check_rewrite(
    name: str, before: FxGraph, after: FxGraph, args: list[Any], tolerance: Tolerance
) -> Divergence | None:
    """Nodes that a pass keeps have their old names, so compare what each of those is given."""
    if repr(before) == repr(after):
        return None
    old, new = node_values(before, args), node_values(after, args)
    kept = {node.name: node for node in after.graph.nodes}
    first = None
    for node in (node for node in before.graph.nodes if node.name in kept):
        operands = (tree_leaves((n.args, n.kwargs)) for n in (node, kept[node.name]))
        pairs = [*zip(*operands, strict=False)] if node.target == kept[node.name].target else []
        for a, b in [*pairs, (node, kept[node.name])]:
            is_comparable = isinstance(a, fx.Node) and isinstance(b, fx.Node)
            if is_comparable and (found := tolerance.compare(name, a, old[a.name], new[b.name])):
                first = first or found
                # A pass may change what it likes on the way, so long as the results stand.
                if node.op == "output" or mutates(node):
                    return first
    return None


def check_decompositions(
    aten: FxGraph,
    primals: list[Any],
    tangents: Mapping[str, Any],
    options: Options,
    tolerance: Tolerance,
) -> Divergence | None:
    """Give each operator and its decomposition the same operands, so that no error builds up.

    In training, `aten` is both graphs in one. Nodes that need a missing tangent are left out.
    """
    table, inputs = decomposition_table(options), aten.graph.find_nodes(op="placeholder")
    runner = fx.Interpreter(aten.module, graph=aten.graph)
    runner.env = dict(zip(inputs, copied(aten, primals), strict=False))
    runner.env |= {node: tangents[node.name] for node in inputs if node.name in tangents}
    with same_random_numbers():
        for node in aten.graph.nodes:
            if node.op == "placeholder" or any(x not in runner.env for x in node.all_input_nodes):
                continue
            runner.env[node] = runner.run_node(node)
            if node.target in table and _is_repeatable(node.target):
                args, kwargs = runner.fetch_args_kwargs_from_env(node)
                with Decomposing(table, tolerance) as mode:
                    actual = node.target(*args, **kwargs)
                for pair in _used_results(node, runner.env[node], actual):
                    if found := tolerance.compare("decomposed", node, *pair):
                        note = f", in the decomposition of {mode.culprit or node.target}"
                        return replace(found, difference=found.difference + note)
    return None


class Decomposing(TorchDispatchMode):
    """Runs operators as their decompositions, and notes the innermost one that is wrong."""

    def __init__(self, table: Mapping[Any, Callable[..., Any]], tolerance: Tolerance) -> None:
        super().__init__()
        self.table, self.tolerance, self.culprit = table, tolerance, None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        expected, actual = func(*args, **(kwargs or {})), NotImplemented
        if func in self.table and _is_repeatable(func):
            with self:
                actual = self.table[func](*args, **(kwargs or {}))
        if actual is NotImplemented:
            return expected
        pairs = zip(tree_leaves(expected), tree_leaves(actual), strict=False)
        if self.culprit is None and any(self.tolerance.difference(*pair) for pair in pairs):
            self.culprit = func
        return actual


def _is_repeatable(target: Any) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in target.tags
    return not (is_random or target._schema.is_mutable or "empty" in str(target))


def _used_results(node: fx.Node, expected: Any, actual: Any) -> list[tuple[Any, Any]]:
    """Some operators have further results that mean nothing unless a gradient needs them."""
    if not isinstance(expected, list | tuple):
        return [(expected, actual)]
    places: list[Any] = [u.args[1] for u in node.users if u.target is operator.getitem and u.users]
    return [(expected[place], actual[place]) for place in places]
