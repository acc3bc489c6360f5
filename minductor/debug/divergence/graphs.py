"""Checks the stages that are FX graphs, by running them node by node in eager.

A *pass* edits a graph, and `check_rewrite` compares the graph before with the graph after. A
*decomposition* writes one operator in terms of simpler ones, and `check_decompositions` compares
each with the operator that it replaces. Inductor checks its pre-grad passes in a like way, in
`fx_passes/numeric_utils.py`.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torch import fx

from ...frontend.aliasing import mutates
from ...frontend.decompositions import decomposition_table
from ...frontend.graphs import FxGraph, is_random
from ...options import Options
from ...torch_internals.modes import TorchDispatchMode
from ...torch_internals.operators import is_mutable
from ...torch_internals.pytrees import tree_leaves
from ..arithmetic import PRODUCTS
from .eager import is_uninitialised, node_values, placeholders, safe_arguments, same_random_numbers
from .report import Divergence, Tolerance
from .rounding import Rounding


def check_rewrite(
    stage: str, before: FxGraph, after: FxGraph, args: list[Any], tolerance: Tolerance
) -> Divergence | None:
    """Find the first value that passes have changed, if they have changed the graph's results.

    A node that the passes keep has its old name, so its operands and its result can be compared:

        before              after
        t = tanh(x)         c = clamp(x, -1, 1)
        y = mul(t, 2)       y = mul(c, 2)

    `y` is kept, so `t` is compared with `c`, and is blamed if they differ.
    """
    if repr(before) == repr(after):
        return None
    old_values = node_values(before, args)
    new_values = node_values(after, args)
    kept = {node.name: node for node in after.graph.nodes}
    # `addmm(b, x, w)` and `mm(x, w) + b` are both right, but may add in different orders.
    replaced = [node for node in before.graph.nodes if node.name not in kept]
    products = {node.name for node in replaced if _is_product(node)}
    rounding = Rounding(before, args, products, tolerance)
    first = None
    for node in before.graph.nodes:
        if node.name not in kept:
            continue
        for old, new in _nodes_to_compare(node, kept[node.name]):
            expected, actual = old_values[old.name], new_values[new.name]
            found = tolerance.compare(stage, old, expected, actual)
            if found is None or rounding.explains(old, expected, actual):
                continue
            first = first or found
            # A pass may change what it likes on the way, so long as the results stand.
            if node.op == "output" or mutates(node):
                return first
    return None


def _is_product(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in PRODUCTS


def _nodes_to_compare(old: fx.Node, new: fx.Node) -> list[tuple[fx.Node, fx.Node]]:
    """Pair the operands of two versions of a node, and then the two nodes themselves."""
    pairs = []
    if old.target == new.target:  # another operator's operands would mean other things
        old_operands = tree_leaves((old.args, old.kwargs))
        new_operands = tree_leaves((new.args, new.kwargs))
        for was, now in zip(old_operands, new_operands, strict=False):
            if isinstance(was, fx.Node) and isinstance(now, fx.Node):
                pairs.append((was, now))
    pairs.append((old, new))
    return pairs


def check_decompositions(
    aten: FxGraph,
    primals: list[Any],
    backward_inputs: Mapping[str, Any],
    options: Options,
    tolerance: Tolerance,
) -> Divergence | None:
    """Give each operator and its decomposition the same operands, so that no error builds up.

    In training, `aten` is the *joint* graph: forward and backward in one. It takes the `primals`,
    which are the forward graph's inputs, and then the gradients of the results. Those are among
    the backward graph's inputs, by name. Until they are known, nodes that need them are left out.
    """
    table = decomposition_table(options)
    inputs = placeholders(aten)
    runner = fx.Interpreter(aten.module, graph=aten.graph)
    values = runner.env  # of the nodes that have run
    values.update(zip(inputs, safe_arguments(aten, primals), strict=False))
    for node in inputs[len(primals) :]:
        if node.name in backward_inputs:
            values[node] = backward_inputs[node.name]

    with same_random_numbers(aten, primals):
        for node in aten.graph.nodes:
            is_ready = all(operand in values for operand in node.all_input_nodes)
            if node.op == "placeholder" or not is_ready:
                continue
            values[node] = runner.run_node(node)
            if node.target not in table or not _is_repeatable(node.target):
                continue
            args, kwargs = runner.fetch_args_kwargs_from_env(node)
            with Decomposing(table, tolerance) as decomposing:
                decomposed = node.target(*args, **kwargs)
            for expected, actual in _used_results(node, values[node], decomposed):
                found = tolerance.compare("decomposed", node, expected, actual)
                if found is not None:
                    note = f", in the decomposition of {decomposing.culprit or node.target}"
                    return replace(found, difference=found.difference + note)
    return None


class Decomposing(TorchDispatchMode):
    """Runs operators as their decompositions, and notes the innermost one that is wrong.

    Inside its `with` block, PyTorch hands each ATen operator to `__torch_dispatch__`.
    """

    def __init__(self, table: Mapping[Any, Callable[..., Any]], tolerance: Tolerance) -> None:
        super().__init__()
        self.table = table
        self.tolerance = tolerance
        self.culprit = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        expected = func(*args, **kwargs)
        if func not in self.table or not _is_repeatable(func):
            return expected
        with self:  # the decomposition may call operators that have decompositions too
            actual = self.table[func](*args, **kwargs)
        if actual is NotImplemented:  # it declined these operands
            return expected
        pairs = zip(tree_leaves(expected), tree_leaves(actual), strict=False)
        if self.culprit is None and any(self.tolerance.difference(a, b) for a, b in pairs):
            self.culprit = func
        return actual


def _is_repeatable(target: Any) -> bool:
    """Whether a second call of this operator, on the same operands, gives the same result."""
    return not (is_random(target) or is_mutable(target) or is_uninitialised(target))


def _used_results(node: fx.Node, expected: Any, actual: Any) -> list[tuple[Any, Any]]:
    """Pair the two versions of each result of `node` that the graph uses.

    Some operators have further results that mean nothing unless a gradient needs them.
    """
    if not isinstance(expected, list | tuple):
        return [(expected, actual)]
    pairs = []
    for user in node.users:
        if user.target is operator.getitem and user.users:
            position: Any = user.args[1]
            pairs.append((expected[position], actual[position]))
    return pairs
