"""Holds the algebraic rewrites, such as `x * 1 -> x`, that `passes.py` tries on every node.

A *rule* takes a node of an FX graph, which is a call of `node.target` on `node.args`. It returns a
node with the same values, or None if it does not apply. Its docstring is the reason that a trace
shows. `node.meta["val"]` is a tensor with the size and dtype of the node's result.

A rule must hold for NaN, the infinities and both zeros. That excludes `x * 0 -> 0`, since inf * 0
is NaN. For floats it excludes `x + 0 -> x`, since -0.0 + 0 is 0.0. Inductor has such rules in
`fx_passes/joint_graph.py`.
"""

from typing import Any

import torch
from torch import fx

from .aliasing import declares_view

aten = torch.ops.aten


def _is_constant(argument: object, number: int) -> bool:
    """Whether `argument` is `number`, or a tensor full of it. -0.0 does not count as 0."""
    if isinstance(argument, fx.Node) and argument.target is aten.full.default:
        argument = argument.args[1]
    # -0.0 == 0.0 in Python, but their texts differ.
    return isinstance(argument, int | float) and repr(float(argument)) == repr(float(number))


def _real_node(argument: object) -> fx.Node | None:
    """Return `argument` if it is a node that gives a tensor of real numbers, and otherwise None.

    Complex arithmetic mixes the two parts, so that even `x * 1` can turn an infinity to NaN.
    """
    if not isinstance(argument, fx.Node):
        return None
    value = argument.meta.get("val")
    return argument if isinstance(value, torch.Tensor) and not value.is_complex() else None


def times_one(node: Any) -> fx.Node | None:
    """x * 1 -> x, and x / 1 -> x"""
    if node.target in (aten.mul.Tensor, aten.mul.Scalar, aten.div.Tensor, aten.div.Scalar):
        if _is_constant(node.args[1], 1):
            return _real_node(node.args[0])
        if node.target is aten.mul.Tensor and _is_constant(node.args[0], 1):
            return _real_node(node.args[1])
    return None


def plus_zero(node: Any) -> fx.Node | None:
    """x - 0 -> x, and for integers x + 0 -> x"""
    if node.target in (aten.sub.Tensor, aten.add.Tensor) and not node.kwargs:
        exact = node.target is aten.sub.Tensor or not node.meta["val"].is_floating_point()
        if exact and _is_constant(node.args[1], 0):
            return _real_node(node.args[0])
    return None


def double_negation(node: Any) -> fx.Node | None:
    """-(-x) -> x"""
    if node.target is aten.neg.default and node.args[0].target is aten.neg.default:
        return node.args[0].args[0]
    return None


def needless_copy(node: Any) -> fx.Node | None:
    """a copy that changes nothing, and that nothing writes to"""
    # `simplify` refuses the swap if the layouts differ, or if either tensor is written to.
    return node.args[0] if node.target in (aten.clone.default, aten.alias.default) else None


def separate_bias(node: Any) -> fx.Node | None:
    """addmm(b, x, w) -> mm(x, w) + b, so that the addition fuses with what follows"""
    if node.target is not aten.addmm.default or node.kwargs:
        return None
    # A 16-bit product would be rounded before its bias was added.
    if node.meta["val"].dtype not in (torch.float32, torch.float64) or not _feeds_pointwise(node):
        return None
    dtypes = {operand.meta["val"].dtype for operand in node.args}
    if len(dtypes) > 1:  # eager raises, but `add` would promote
        return None
    bias, x, weight = node.args
    product = node.graph.call_function(aten.mm.default, (x, weight))
    return node.graph.call_function(aten.add.Tensor, (product, bias))


def _feeds_pointwise(node: fx.Node) -> bool:
    """Whether all that uses the node, directly or through views, works element by element."""
    for user in node.users:
        if declares_view(user.target):
            if not _feeds_pointwise(user):
                return False
        elif torch.Tag.pointwise not in getattr(user.target, "tags", ()):
            return False
    return True


RULES = [times_one, plus_zero, double_negation, needless_copy, separate_bias]
