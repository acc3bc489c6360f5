"""Runs the passes that a user gave as options, and makes what they leave fit to compile.

A pass edits nodes and nothing else. Working out the type and the source line of each new node is
done here. Inductor's hooks are `pre_grad_custom_pass` and `post_grad_custom_post_pass`.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from ..errors import blame
from ..options import Options
from ..records import Decision
from .aliasing import mutates
from .decompositions import decomposition_table, overloads
from .graphs import FxGraph, fake_result, operator_name, origin
from .opaque import OpaqueCallable, make_fallback
from .patterns import Replacement, is_torch_builtin

OPERATORS = torch._ops.OperatorBase | torch._ops.OpOverloadPacket
SOURCE = ("stack_trace", "from_node", "seq_nr")


def run_pre_grad_passes(module: fx.GraphModule, options: Options) -> None:
    """Edit Dynamo's graph. AOTAutograd will trace through whatever the passes put there."""
    for user_pass in options.pre_grad_passes:
        with blame(f"the pass {operator_name(user_pass)}"):
            for node in _apply(user_pass, module.graph, module):
                if node.op == "call_function" and not _is_traceable(node.target):
                    raise TypeError(
                        f"{operator_name(node.target)} would be traced once, and never called "
                        "at run time. An opaque callable belongs in post_grad_passes."
                    )
            module.recompile()


def _is_traceable(target: Any) -> bool:
    return inspect.isroutine(target) or isinstance(
        target, OPERATORS | Replacement | functools.partial
    )


def run_post_grad_passes(stage: FxGraph, options: Options, decisions: list[Decision]) -> None:
    for user_pass in options.post_grad_passes:
        name, before = operator_name(user_pass), repr(stage)
        with blame(f"the pass {name}"):
            changed = _apply(user_pass, stage.graph, stage.module)
        if not changed and repr(stage) == before:
            decisions.append(Decision("rewrite", ("nothing",), f"the pass {name} made no change"))
        for node in list(stage.graph.nodes):
            if node in changed:
                decisions.append(Decision("rewrite", (node.name,), f"the pass {name} made it"))
            if changed and node.op.startswith("call"):
                with blame(f"the pass {name}", origin(node)):
                    _settle(node, stage, options, changed)
    _use_fallbacks(stage.graph, options)


def _apply(
    user_pass: Callable[..., Any], graph: fx.Graph, module: Any
) -> dict[fx.Node, dict[str, Any]]:
    """Run a pass. Return each node that it made or changed, with the `meta` of the one before."""

    def operands(node: fx.Node) -> list[Any]:
        return tree_leaves((node.args, node.kwargs))

    graph.owning_module = module  # which is where FX looks for constants, and for hooks
    before = {node: (node.target, operands(node), dict(node.meta)) for node in graph.nodes}
    changed: dict[fx.Node, dict[str, Any]] = {}
    replaced: dict[str, dict[str, Any]] = {}

    def note(old: fx.Node, new: str, user: fx.Node) -> None:
        replaced[new] = before[old][2] if old in before else replaced.get(old.name, {})

    try:
        with module._set_replace_hook(note):
            result = user_pass(graph)
    except AttributeError as error:
        if error.name != "__name__":
            raise
        raise TypeError(f"FX cannot name {error.obj!r}; wrap it in make_fallback") from error
    if isinstance(result, fx.Graph | fx.GraphModule) and getattr(result, "graph", result) != graph:
        raise TypeError("a pass must edit the graph that it is given, not return another")
    graph.lint()
    for node in reversed(graph.nodes):  # users first: a new node may be known only by its place
        target, old_operands, meta = before.get(node, (None, [], {}))
        if node not in before:
            changed.setdefault(node, replaced.get(node.name, {}))
            like = changed[node] or next((n.meta for n in (*node.users, *node.all_input_nodes)), {})
            node.meta = {key: like[key] for key in SOURCE if key in like} | node.meta
        elif node.target is not target or repr(operands(node)) != repr(old_operands):
            if node.target is not target:
                node.meta.pop("original_aten", None)
            changed[node] = meta
            for new, old in zip(operands(node), old_operands, strict=False):
                if isinstance(new, fx.Node) and isinstance(old, fx.Node) and new not in before:
                    changed[new] = before[old][2]
    return changed


def _settle(node: fx.Node, stage: FxGraph, options: Options, changed: dict[fx.Node, Any]) -> None:
    """Bring a node's fake result up to date, and turn a new call into operators if it can be."""
    target = node.target
    is_known = isinstance(target, torch._ops.OpOverload) or target is operator.getitem
    if is_known:
        # Running a data-dependent operator again would invent new symbols for its sizes.
        is_fixed = "unbacked_bindings" in node.meta or node.is_impure()
        if not is_fixed or "val" not in node.meta:
            node.meta["val"] = fake_result(node)
    elif node not in changed or isinstance(target, torch._ops.HigherOrderOperator):
        return
    elif isinstance(target, str | Replacement | OPERATORS) or is_torch_builtin(target):
        _trace_into(node, stage, options)
    else:
        node.target = target if isinstance(target, OpaqueCallable) else make_fallback(target)
        node.meta["val"] = _opaque_result(node, changed[node])


def _opaque_result(node: Any, replaced: dict[str, Any]) -> Any:
    if node.target.fake is not None:
        return fake_result(node, node.target.fake)
    if "val" not in node.meta and "val" not in replaced and node.users:
        raise TypeError(
            f"{node.target} replaces no node, so the type of its result is unknown. "
            "Describe it with make_fallback(function, fake=...)."
        )
    return node.meta.get("val", replaced.get("val"))


def _trace_into(node: Any, stage: FxGraph, options: Options) -> None:
    """Replace a call of a Python function by the ATen operators that it runs."""
    operands = node.all_input_nodes

    def call(*values: Any) -> Any:
        given = dict(zip(operands, values, strict=True))
        args, kwargs = fx.map_arg((node.args, node.kwargs), given.__getitem__)
        is_method = node.op == "call_method"
        return (getattr(torch.Tensor, node.target) if is_method else node.target)(*args, **kwargs)

    fakes = [operand.meta["val"] for operand in operands]
    # The tracer knows a tensor by its identity, and two nodes may hold the same one.
    with detect_fake_mode(fakes), torch.no_grad():  # type: ignore[union-attr]
        fakes = [x.detach() if isinstance(x, torch.Tensor) else x for x in fakes]
        traced = make_fx(torch.func.functionalize(call), decomposition_table(options))(*fakes)
    if any(map(mutates, traced.graph.nodes)):
        raise TypeError(f"{operator_name(node.target)} changed one of its arguments")
    for made in traced.graph.nodes:
        made.meta |= {key: node.meta[key] for key in SOURCE if key in node.meta}
        if made.op == "get_attr":
            constant, made.target = getattr(traced, made.target), f"{node.name}{made.target}"
            setattr(stage.module, made.target, constant)
    with stage.graph.inserting_before(node):
        inputs = dict(zip(traced.graph.find_nodes(op="placeholder"), operands, strict=True))
        result: Any = stage.graph.graph_copy(traced.graph, inputs)
    for user in list(node.users):
        if isinstance(result, fx.Node):
            user.replace_input_with(node, result)
        else:  # it has several results, and each user picks one
            user.replace_all_uses_with(result[user.args[1]])
            user.args = (result, user.args[1])
    stage.graph.erase_node(node)


def _use_fallbacks(graph: fx.Graph, options: Options) -> None:
    """Call the functions that were given in place of lowerings."""
    for operators, lowering in options.lowerings.items():
        if isinstance(lowering, OpaqueCallable) and lowering.function is not operators:
            for target in overloads(operators):
                for node in graph.find_nodes(op="call_function", target=target):
                    if mutates(node) or target.is_view:
                        raise TypeError(f"{lowering} cannot share memory as {target} does")
                    node.target = lowering
