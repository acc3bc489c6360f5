"""This module turns what tracing assumed about sizes that come from data into run-time checks.

*Tracing* is how PyTorch records a function as a graph, without its data. To trace
`x.split([a, b])`, where `a` and `b` come from `.item()`, it calls them `u0` and `u1`, and assumes
that they add up to the length of `x`. That cannot be checked before the graph runs, so it notes a
*deferred run-time assert*. Usually it also puts an assertion in the graph, but not always. Each of
the others becomes a `SizeCheck`, which the generated code makes once it has read `u0` and `u1`.

Inductor does this job in `create_deferred_runtime_asserts`, in `graph.py`.
"""

import sympy
import torch
from torch import fx

from ..frontend.graphs import reveals_a_size
from ..ir.program import SizeCheck
from ..torch_internals.modes import detect_fake_mode
from ..torch_internals.pytrees import tree_leaves
from .registry import aten
from .sizes import Sizes


class Assumptions:
    """The conditions that one graph relies on and does not assert, until each has its check."""

    def __init__(self, graph: fx.Graph) -> None:
        self.waiting: list[sympy.Basic] = []
        sources = [node.meta.get("val") for node in graph.nodes if reveals_a_size(node)]
        if not sources:
            return
        shape_env = detect_fake_mode(tree_leaves(sources)).shape_env
        asserted = _asserted_in(graph)
        for notes in shape_env.deferred_runtime_asserts.values():
            for note in notes:
                condition = _canonical(shape_env.replace(note.expr))
                if condition.free_symbols and condition not in asserted:
                    self.waiting.append(condition)

    def ready_checks(self, sizes: Sizes) -> list[SizeCheck]:
        """A check for each condition whose symbols the generated code has all read by now."""
        checks, still_waiting = [], []
        for condition in self.waiting:
            if all(symbol in sizes.bound for symbol in condition.free_symbols):
                source = sizes.source(condition)
                checks.append(SizeCheck(source, f"tracing assumed that {source}"))
            else:
                still_waiting.append(condition)
        self.waiting = still_waiting
        return checks


def _asserted_in(graph: fx.Graph) -> set[sympy.Basic]:
    """The conditions for which the graph has an assertion of its own."""
    asserted = set()
    for node in graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
        for operand in node.all_input_nodes:
            condition = operand.meta["val"]
            if isinstance(condition, torch.SymBool):
                asserted.add(_canonical(condition.node.expr))
    return asserted


def _canonical(condition: sympy.Basic) -> sympy.Basic:
    """One spelling for `0 <= u0` and `u0 >= 0`."""
    return condition.canonical if condition.is_Relational else condition
