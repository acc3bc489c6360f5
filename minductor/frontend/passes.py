"""Graph in, smaller graph out: constant folding, rewrite rules, CSE and dead-code removal.

A rule looks at one node and may offer an equal one. `simplify` decides whether the swap is safe,
so that no rule has to think about aliasing. Inductor's passes are in `fx_passes/`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from ..options import Options
from ..records import Decision
from .aliasing import base, mutates, sees_storage, written_by
from .graphs import FxGraph, describe_like, has_effect, layout_of
from .in_place import update_in_place
from .mutating_ops import call_on_copies
from .rules import RULES
from .user_passes import run_post_grad_passes

aten = torch.ops.aten


def run_passes(stage: FxGraph, options: Options, decisions: list[Decision]) -> FxGraph:
    stage = stage.copy()
    run_post_grad_passes(stage, options, decisions)
    if options.graph_passes:
        simplify(stage.graph, [fold_constants, *RULES, common_subexpressions()], decisions)
    remove_dead_code(stage.graph)
    if options.buffer_reuse:  # last, because the graph is no longer functional after it
        update_in_place(stage.graph, decisions)
    call_on_copies(stage.graph)
    remove_dead_code(stage.graph)
    return stage


def remove_dead_code(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.users and not has_effect(node):
            graph.erase_node(node)


Rule = Callable[[fx.Node], fx.Node | None]


def simplify(graph: fx.Graph, rules: list[Rule], decisions: list[Decision]) -> None:
    """Offer each node to each rule, in one sweep. Operands come first, so rewrites cascade."""
    exposed = {base(x) for node in graph.nodes if _sees_memory(node) for x in node.all_input_nodes}
    mutated = {memory for node in graph.nodes for memory in written_by(node)}
    for node in list(graph.nodes):
        if not _is_pure_aten(node) or not node.users or base(node) in exposed:
            continue
        for rule in rules:
            with graph.inserting_before(node):
                new = rule(node)
            if new is None:
                continue
            for made in (*new.all_input_nodes, new):
                if not made.meta:  # the rule has just made it
                    describe_like(made, node)
            if layout_of(new) == layout_of(node) and base(new) not in mutated:
                decisions.append(Decision("rewrite", (node.name,), str(rule.__doc__)))
                node.replace_all_uses_with(new)
                break


def common_subexpressions() -> Rule:
    seen: dict[str, fx.Node] = {}

    def rule(node: fx.Node) -> fx.Node | None:
        """the same operator was already applied to the same arguments"""
        # As text, a node is its name, and 1, 1.0 and True all differ.
        first = seen.setdefault(f"{node.target}{node.args}{node.kwargs}", node)
        return None if first is node else first

    return rule


def fold_constants(node: fx.Node) -> fx.Node | None:
    """its operands are constants, so it can be computed now"""
    operands, result = node.all_input_nodes, node.meta["val"]
    if torch.Tag.pointwise not in node.target.tags or not isinstance(result, torch.Tensor):  # type: ignore[union-attr]
        return None
    if not operands or not all(n.target is aten.full.default for n in operands):
        return None
    if any(n.all_input_nodes for n in operands):  # symbolic
        return None

    def one_element(full: fx.Node) -> torch.Tensor:
        like = full.meta["val"]  # the number of dimensions matters to type promotion
        return torch.full([1] * like.ndim, full.args[1], dtype=like.dtype)  # type: ignore[arg-type]

    try:
        args, kwargs = fx.map_arg((node.args, node.kwargs), one_element)
        number = node.target(*args, **kwargs).item()  # type: ignore[operator]
    except RuntimeError:  # such as a division by zero, which must be raised at run time
        return None
    kind: dict[str, Any] = {"dtype": result.dtype, "device": result.device}
    return node.graph.call_function(aten.full.default, (list(result.shape), number), kind)


def _sees_memory(node: fx.Node) -> bool:
    """Whether it matters to `node` which tensor a value is in, or where in its storage."""
    is_raw_view = node.target in (aten.view.dtype, aten.view_as_complex.default)
    return node.op == "output" or mutates(node) or is_raw_view or sees_storage(node)


def _is_pure_aten(node: fx.Node) -> bool:
    """Whether its result depends on its arguments alone."""
    return (
        getattr(node.target, "namespace", None) in ("aten", "prims")
        and not node.is_impure()
        and torch.Tag.nondeterministic_seeded not in node.target.tags  # type: ignore[union-attr]
        and "unbacked_bindings" not in node.meta
        and "val" in node.meta
    )
