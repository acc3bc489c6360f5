"""Says which nodes of an FX graph share memory, which write to it, and which care where it is.

A *view* is a tensor that reads another's memory, and its *base* is the node that owns that memory:

    a = sin(x)          base(a) is a
    b = t(a)            a transpose is a view, so base(b) is a
    c = select(b, 0, 1) so is a row of that, and base(c) is a
    d = add_(c, 1)      written_by(d) is [a]

An operator's *schema*, or signature, declares its views and its writes. Inductor's reinplacing pass
asks the same questions, in `fx_passes/reinplace.py`.
"""

import operator

import torch
from torch import fx

from ..torch_internals.aot import auto_functionalized_v2
from ..torch_internals.operators import (
    HigherOrderOperator,
    OpOverload,
    arguments_by_name,
    is_mutable,
    schema_of,
)
from ..torch_internals.pytrees import tree_leaves

aten, prims = torch.ops.aten, torch.ops.prims

# These may return an operand's memory, though their schemas do not say so.
UNDECLARED_VIEWS = (
    aten._unsafe_view,
    aten.unsafe_split,
    aten.unsafe_split_with_sizes,
    aten.dequantize,
    aten.lift,
)

# These take strides and an offset that count in an operand's whole storage, not in its elements.
AS_STRIDED = (
    aten.as_strided,
    aten.as_strided_,
    aten.as_strided_copy,
    aten.as_strided_scatter,
    prims.as_strided,
    prims.as_strided_scatter,
)


def declares_view(target: object) -> bool:
    """Whether an operator's schema says that its result shares the memory of its first operand."""
    return getattr(target, "is_view", False)


def is_view(node: fx.Node) -> bool:
    """Whether the node's result may be in the memory of its first operand."""
    if node.target is operator.getitem:
        # One of several results counts as a view of them all, as a piece of a `split` is. The
        # exception is the wrapper in `mutating_ops.py`, whose results are separate tensors.
        return node.all_input_nodes[0].target is not auto_functionalized_v2
    if declares_view(node.target):
        return True
    return getattr(node.target, "overloadpacket", None) in UNDECLARED_VIEWS


def may_return_operand(node: fx.Node) -> bool:
    """Whether the node runs a graph of its own, which may hand back an operand unchanged."""
    higher_order = torch.ops.higher_order
    return node.target in (higher_order.cond, higher_order.while_loop, higher_order.invoke_subgraph)


def base(node: fx.Node) -> fx.Node:
    """The node that owns the memory which `node` is a view of, or `node` if it is no view."""
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def users_through_views(node: fx.Node) -> list[fx.Node]:
    """The nodes that use `node`, or a view of it, or a view of that."""
    found, pending = [], [node]
    while pending:
        memory = pending.pop()
        for user in memory.users:
            found.append(user)
            if is_view(user) and user.all_input_nodes[0] is memory:
                pending.append(user)
    return found


def mutates(node: fx.Node) -> bool:
    """Whether the node writes to one of its operands."""
    return is_mutable(node.target)


def written_by(node: fx.Node) -> list[fx.Node]:
    """The owners of the memory that `node` writes to."""
    if not mutates(node):
        return []
    written = []
    given = arguments_by_name(node.target, node.args, node.kwargs)
    for parameter in schema_of(node.target).arguments:
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            leaves = tree_leaves(given.get(parameter.name))  # it may be a list of tensors
            written += [base(x) for x in leaves if isinstance(x, fx.Node)]
    return written


def is_as_strided(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target.overloadpacket in AS_STRIDED


def sees_storage(node: fx.Node) -> bool:
    """Whether the node may reach past an operand's elements, to the rest of its storage.

    `as_strided` can. So can a higher-order operator such as `cond`, since it runs other operators.
    """
    return is_as_strided(node) or isinstance(node.target, HigherOrderOperator)
