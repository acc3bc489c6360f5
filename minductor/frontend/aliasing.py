"""Says which nodes of an FX graph share memory, which write to it, and which care where it is.

Inductor's reinplacing pass asks the same questions, in `fx_passes/reinplace.py`.
"""

import operator

import torch
from torch import fx
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

# These may return an operand's memory, though their schemas do not say so.
UNDECLARED_VIEWS = (
    aten._unsafe_view,
    aten.unsafe_split,
    aten.unsafe_split_with_sizes,
    aten.dequantize,
    aten.lift,
)


def is_view(node: fx.Node) -> bool:
    """Whether its result may be in the memory of its first operand."""
    if node.target is operator.getitem:
        # One of several results counts as a view of them all, as a piece of a `split` is. The
        # exception is the wrapper in `mutating_ops.py`, whose results are separate tensors.
        return node.all_input_nodes[0].target is not auto_functionalized_v2
    if getattr(node.target, "is_view", False):
        return True
    return getattr(node.target, "overloadpacket", None) in UNDECLARED_VIEWS


def may_return_operand(node: fx.Node) -> bool:
    """Whether it runs a graph of its own, which may hand back any of its operands unchanged."""
    higher_order = torch.ops.higher_order
    return node.target in (higher_order.cond, higher_order.while_loop, higher_order.invoke_subgraph)


def base(node: fx.Node) -> fx.Node:
    """The node that owns the memory which `node` is a view of."""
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
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def written_by(node: fx.Node) -> list[fx.Node]:
    """The owners of the memory that `node` writes to."""
    if not mutates(node):
        return []
    written = []
    for position, argument in enumerate(node.target._schema.arguments):  # type: ignore[union-attr]
        if argument.alias_info is not None and argument.alias_info.is_write:
            is_positional = position < len(node.args)
            given = node.args[position] if is_positional else node.kwargs.get(argument.name)
            written += [base(x) for x in tree_leaves(given) if isinstance(x, fx.Node)]
    return written


def sees_storage(node: fx.Node) -> bool:
    """Whether it may reach past an operand's elements, to the rest of the operand's storage.

    `as_strided` can. So can a higher-order operator such as `cond`, since it runs other operators.
    """
    is_higher_order = isinstance(node.target, torch._ops.HigherOrderOperator)
    return is_higher_order or "as_strided" in str(node.target)
