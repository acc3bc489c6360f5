"""Makes an ATen graph smaller, by replacing nodes with equal ones and deleting those left unused.

A *rule* is a function that looks at one node, and may offer another with the same values. Its
docstring is the reason that a trace shows. `rules.py` has the algebraic ones, and two more are
here: folding constants, and common subexpression elimination. `simplify` decides whether a swap is
safe, so that no rule has to think about shared memory.

    a = sin(x)
    b = sin(x)          b equals a              a = sin(x)
    c = mul(b, 1)       so c does too     ->    d = add(a, a)
    d = add(a, c)                               return d
    return d

Inductor's passes are in `fx_passes/`, and `fx_passes/post_grad.py` runs them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from ..options import Options
from ..records import Decision
from ..torch_internals.operators import OpOverload
from .aliasing import base, mutates, sees_storage, written_by
from .flex_attention import embed_mods
from .graphs import FxGraph, describe_like, has_effect, is_random, layout_of, reveals_a_size
from .in_place import update_in_place
from .mutating_ops import call_on_copies
from .rules import RULES
from .user_passes import run_post_grad_passes

aten = torch.ops.aten

Rule = Callable[[fx.Node], fx.Node | None]


def run_passes(stage: FxGraph, options: Options, decisions: list[Decision]) -> FxGraph:
    """Return a copy of the graph, after the user's passes and then ours."""
    stage = stage.copy()
    run_post_grad_passes(stage, options, decisions)
    embed_mods(stage)
    if options.graph_passes:
        simplify(stage.graph, [fold_constants, *RULES, common_subexpressions()], decisions)
    remove_dead_code(stage.graph)
    if options.buffer_reuse:  # last, because the graph is no longer functional after it
        update_in_place(stage.graph, decisions)
    call_on_copies(stage.graph)  # for each custom operator that could not update in place
    remove_dead_code(stage.graph)
    return stage


def remove_dead_code(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.users and not has_effect(node):
            graph.erase_node(node)


def simplify(graph: fx.Graph, rules: list[Rule], decisions: list[Decision]) -> None:
    """Offer each node to each rule, in one sweep. Operands come first, so rewrites cascade."""
    exposed: set[fx.Node] = set()  # the nodes whose memory matters, and not only their values
    mutated: set[fx.Node] = set()  # the nodes whose memory is written to
    for node in graph.nodes:
        if _sees_memory(node):
            exposed.update(base(operand) for operand in node.all_input_nodes)
        mutated.update(written_by(node))

    for node in list(graph.nodes):
        if not _is_pure_aten(node) or not node.users or base(node) in exposed:
            continue
        for rule in rules:
            with graph.inserting_before(node):
                new = rule(node)
            if new is None:
                continue
            _describe_new_nodes(new, like=node)
            if layout_of(new) == layout_of(node) and base(new) not in mutated:
                decisions.append(Decision("rewrite", (node.name,), str(rule.__doc__)))
                node.replace_all_uses_with(new)
                break


def _describe_new_nodes(offered: fx.Node, like: fx.Node) -> None:
    """Fill in the `meta` of the node that a rule offers, and of its operands, if they are new."""
    for node in [*offered.all_input_nodes, offered]:
        if not node.meta:
            describe_like(node, like)


def common_subexpressions() -> Rule:
    """Make a rule that remembers each call it is shown, and offers the first of equal ones."""
    seen: dict[str, fx.Node] = {}

    def rule(node: fx.Node) -> fx.Node | None:
        """the same operator was already applied to the same arguments"""
        # As text, a node is its name, and 1, 1.0 and True all differ.
        first = seen.setdefault(f"{node.target}{node.args}{node.kwargs}", node)
        return None if first is node else first

    return rule


def fold_constants(node: fx.Node) -> fx.Node | None:
    """its operands are constants, so it can be computed now"""
    # exp(full([64], 0.0)) -> full([64], 1.0). Only a tensor of one repeated number is a constant.
    target: Any = node.target
    operands, result = node.all_input_nodes, node.meta["val"]
    if torch.Tag.pointwise not in target.tags or not isinstance(result, torch.Tensor):
        return None
    if not operands or not all(operand.target is aten.full.default for operand in operands):
        return None
    if any(operand.all_input_nodes for operand in operands):  # a size or a number is symbolic
        return None

    def one_element(full: fx.Node) -> torch.Tensor:
        like = full.meta["val"]  # the number of dimensions matters to type promotion
        return torch.full([1] * like.ndim, full.args[1], dtype=like.dtype)  # type: ignore[arg-type]

    try:
        args, kwargs = fx.map_arg((node.args, node.kwargs), one_element)
        number = target(*args, **kwargs).item()
    except RuntimeError:  # such as a division by zero, which must be raised at run time
        return None
    settings: dict[str, Any] = {"dtype": result.dtype, "device": result.device}
    return node.graph.call_function(aten.full.default, (list(result.shape), number), settings)


def _sees_memory(node: fx.Node) -> bool:
    """Whether it matters to `node` which tensor a value is in, or where in its storage."""
    reinterprets_bytes = node.target in (aten.view.dtype, aten.view_as_complex.default)
    return node.op == "output" or mutates(node) or reinterprets_bytes or sees_storage(node)


def _is_pure_aten(node: fx.Node) -> bool:
    """Whether the node calls one of PyTorch's operators, whose result its arguments decide."""
    target = node.target
    if not isinstance(target, OpOverload) or target.namespace not in ("aten", "prims"):
        return False
    if node.is_impure() or is_random(target) or reveals_a_size(node):
        return False
    return "val" in node.meta
