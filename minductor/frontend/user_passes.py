"""Runs the passes that a user gave as options, and makes what they leave fit to compile.

A *pass* is a function that edits an FX graph, which is a list of nodes that each call a `target`.

- A *pre-grad* pass edits the graph that Dynamo captured. AOTAutograd traces that graph afterwards,
  and so turns whatever the pass added into ATen operators. Nothing is left for us to do.
- A *post-grad* pass edits the graph of ATen operators, and nothing traces that again. Later stages
  need each node's *fake result*, `node.meta["val"]`: a tensor with the right size, strides and
  dtype, but no elements. So after such a pass we complete each node that it made:

      the pass wrote            its target is           the node becomes
      aten.cos.default(x)       an ATen operator        the same, with a fake result
      torch.square(x)           one of PyTorch's        the operators that it runs: here
                                built-in functions      aten.pow.Tensor_Scalar(x, 2)
      my_function(x)            any other callable      an opaque call: one that is made at run
                                                        time, and never looked into

`run_pass` returns a pass's *changes*: a dict from each node that it made or edited to the `meta` of
the node that was there before. A `Replacement` is the target that a `PatternRewrite` puts in.

Inductor's hooks are `pre_grad_custom_pass` and `post_grad_custom_post_pass`, in `config.py`.
"""

import functools
import inspect
import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

from ..errors import blame
from ..options import Options
from ..records import Decision
from ..torch_internals.modes import detect_fake_mode
from ..torch_internals.operators import (
    HigherOrderOperator,
    OperatorBase,
    OpOverload,
    OpOverloadPacket,
)
from .aliasing import mutates
from .decompositions import decomposition_table, overloads
from .graph_edits import Changes, Meta, Pass, run_pass, source_of
from .graphs import CALLS, FxGraph, fake_result, operator_name, origin, reveals_a_size
from .opaque import OpaqueCallable, make_fallback
from .patterns import Replacement, is_torch_builtin


def run_pre_grad_passes(module: fx.GraphModule, options: Options) -> None:
    """Run the user's passes over Dynamo's graph, and reject a call that tracing would lose."""
    for user_pass in options.pre_grad_passes:
        with blame(f"the pass {operator_name(user_pass)}"):
            for node in run_pass(user_pass, module.graph, module):
                if node.op == "call_function" and not _is_traceable(node.target):
                    raise TypeError(
                        f"{operator_name(node.target)} would be traced once, and never called "
                        "at run time. An opaque callable belongs in post_grad_passes."
                    )
            module.recompile()


def _is_traceable(target: object) -> bool:
    """Whether it is a function or an operator. A callable object may expect to run every time.

    Before tracing, a plain Python function is traced like the user's own code. It is only after a
    post-grad pass, when no tracing is left to come, that one becomes an opaque call.
    """
    if inspect.isroutine(target) or isinstance(target, functools.partial):
        return True
    return isinstance(target, OperatorBase | OpOverloadPacket | Replacement)


def run_post_grad_passes(stage: FxGraph, options: Options, decisions: list[Decision]) -> None:
    """Run the user's passes over an ATen graph, and then put in their opaque functions."""
    for user_pass in options.post_grad_passes:
        _run_post_grad_pass(user_pass, stage, options, decisions)
    _use_opaque_lowerings(stage.graph, options)


def _run_post_grad_pass(
    user_pass: Pass, stage: FxGraph, options: Options, decisions: list[Decision]
) -> None:
    the_pass = f"the pass {operator_name(user_pass)}"
    text_before = repr(stage)
    with blame(the_pass):
        changes = run_pass(user_pass, stage.graph, stage.module)
    if not changes:  # it may still have deleted or moved nodes, which needs nothing from us
        if repr(stage) == text_before:
            decisions.append(Decision("rewrite", ("nothing",), f"{the_pass} made no change"))
        return
    # A change may alter the results of later nodes too, so visit every call, operands first.
    for node in list(stage.graph.nodes):
        if node in changes:
            decisions.append(Decision("rewrite", (node.name,), f"{the_pass} made it"))
        if node.op in CALLS:
            with blame(the_pass, origin(node)):
                _complete(node, changes, stage, options)


def _complete(node: fx.Node, changes: Changes, stage: FxGraph, options: Options) -> None:
    """Make one call fit to compile, as in the table at the top of this file."""
    target = node.target
    if isinstance(target, OpOverload) or target is operator.getitem:
        _update_fake_result(node)
    elif node not in changes or isinstance(target, HigherOrderOperator):
        return  # it keeps the fake result that it has
    elif _is_made_of_operators(target):
        traced = _trace_call(node, options)
        _replace_by_graph(node, traced, stage)
    else:
        _make_opaque(node, replaced=changes[node])


def _update_fake_result(node: fx.Node) -> None:
    # Running it again would repeat its effect, or invent new symbols for sizes that data decides.
    must_not_rerun = node.is_impure() or reveals_a_size(node)
    if "val" not in node.meta or not must_not_rerun:
        node.meta["val"] = fake_result(node)


def _is_made_of_operators(target: object) -> bool:
    """Whether a call does nothing but run ATen operators, so that tracing it loses nothing."""
    is_method = isinstance(target, str)  # the target of `x.sin()` is "sin"
    if is_method or is_torch_builtin(target):
        return True
    return isinstance(target, OperatorBase | OpOverloadPacket | Replacement)


def _make_opaque(node: fx.Node, replaced: Meta) -> None:
    """Have a call made at run time, by wrapping its target with `make_fallback`.

    Unless its author describes its result, that is taken to be like the one it replaces. A node
    whose target was changed still has that. For a new one it is in `replaced`, the old `meta`.
    """
    function: Any = node.target
    if not isinstance(function, OpaqueCallable):
        node.target = function = make_fallback(function)
    if function.fake is not None:  # its author has described its result
        node.meta["val"] = fake_result(node, function.fake)
    elif "val" not in node.meta:
        if "val" not in replaced and node.users:
            raise TypeError(
                f"{function} replaces no node, so the type of its result is unknown. "
                "Describe it with make_fallback(function, fake=...)."
            )
        node.meta["val"] = replaced.get("val")


def _trace_call(node: fx.Node, options: Options) -> fx.GraphModule:
    """A graph of the ATen operators that a call runs, with one input for each of its operands."""
    operands = node.all_input_nodes

    def call(*values: Any) -> Any:
        value_of = dict(zip(operands, values, strict=True))
        args, kwargs = fx.map_arg((node.args, node.kwargs), value_of.__getitem__)
        if isinstance(node.target, str):
            return getattr(torch.Tensor, node.target)(*args, **kwargs)
        return node.target(*args, **kwargs)

    fakes = [operand.meta["val"] for operand in operands]
    with detect_fake_mode(fakes), torch.no_grad():
        # The tracer knows a tensor by its identity, and two nodes may hold the same one.
        fakes = [x.detach() if isinstance(x, torch.Tensor) else x for x in fakes]
        # Functionalising removes each write, except one to an argument.
        traced = make_fx(torch.func.functionalize(call), decomposition_table(options))(*fakes)
    if any(map(mutates, traced.graph.nodes)):
        raise TypeError(f"{operator_name(node.target)} changed one of its arguments")
    return traced


def _replace_by_graph(node: fx.Node, traced: fx.GraphModule, stage: FxGraph) -> None:
    """Put a copy of `traced` where `node` is, with `node`'s operands as its inputs."""
    for made in traced.graph.nodes:
        made.meta.update(source_of(node.meta))
        if made.op == "get_attr":  # it fetches a constant, which must move to our module
            constant = getattr(traced, made.target)
            made.target = f"{node.name}{made.target}"  # a name that no other constant has
            setattr(stage.module, made.target, constant)

    placeholders = traced.graph.find_nodes(op="placeholder")
    inputs = dict(zip(placeholders, node.all_input_nodes, strict=True))
    with stage.graph.inserting_before(node):
        result: Any = stage.graph.graph_copy(traced.graph, inputs)

    for user in list(node.users):
        if isinstance(result, fx.Node):
            user.replace_input_with(node, result)
        else:  # there are several results, and each user is a `getitem(node, position)`
            position = user.args[1]
            user.replace_all_uses_with(result[position])
            user.args = (result, position)  # it is unused now, and must let go of `node`
    stage.graph.erase_node(node)


def _use_opaque_lowerings(graph: fx.Graph, options: Options) -> None:
    """For `lowerings={aten.sin: make_fallback(f)}`, make each `aten.sin` node a call of `f`.

    The other entries of that option tell a later stage how to turn an operator into loops.
    """
    for key, lowering in options.lowerings.items():
        # `{aten.sin: make_fallback(aten.sin)}` only asks that stage to leave the operator to ATen.
        if not isinstance(lowering, OpaqueCallable) or lowering.function is key:
            continue
        for target in overloads(key):
            for node in graph.find_nodes(op="call_function", target=target):
                if mutates(node) or target.is_view:
                    raise TypeError(f"{lowering} cannot share memory as {target} does")
                node.target = lowering
