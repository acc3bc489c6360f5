"""Turns a functional update of an input back into a write to part of it.

AOTAutograd spells `cache[i] = row` as a whole new cache, copied over the old one at the end. That
costs the size of the cache, for every row. Inductor's pass is `fx_passes/reinplace.py`.
"""

from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from ..records import Decision
from .graphs import base, fake_result, has_effect, layout_of

aten = torch.ops.aten

# "x with this view of it replaced" -> that view
VIEWS: dict[Any, Any] = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
# "x with these elements replaced" -> the operator that replaces them in x
SCATTERS: dict[Any, Any] = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter_add.default: aten.scatter_add_.default,
}


def update_in_place(graph: fx.Graph, decisions: list[Decision]) -> None:
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, new = copy.all_input_nodes[0], copy.all_input_nodes[-1]
        if _updates(new, target) and _may_share(target, new, copy):
            with graph.inserting_before(new):
                _write(target, new)
            decisions.append(Decision("rewrite", (new.name,), "it can update its input in place"))
            for node in (copy, new):
                node.replace_all_uses_with(target)
                graph.erase_node(node)


def _write(target: fx.Node, new: Any) -> None:
    """Make `target` equal to `new`, by writing only the part that differs."""

    def call(operator: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = new.graph.call_function(operator, args, kwargs)
        node.meta = {**new.meta, "val": fake_result(node)}
        return node

    if not _updates(new, target):
        call(aten.copy_.default, target, new)
    elif new.target in SCATTERS:
        call(SCATTERS[new.target], target, *new.args[1:], **new.kwargs)
    else:
        _write(call(VIEWS[new.target], target, *new.args[2:], **new.kwargs), new.args[1])


def _updates(new: Any, target: fx.Node) -> bool:
    """Whether `new` is `target` with a part replaced, by values that are not in its memory."""
    if new.target not in (*VIEWS, *SCATTERS) or "unbacked_bindings" in new.meta:
        return False
    operands = [leaf for leaf in tree_leaves(new.args[1:]) if isinstance(leaf, fx.Node)]
    return _same_view(new.args[0], target) and base(target) not in map(base, operands)


def _same_view(a: Any, b: Any) -> bool:
    if a is b or a.target is not b.target or a.target not in VIEWS.values():
        return a is b
    return (a.args[1:], a.kwargs) == (b.args[1:], b.kwargs) and _same_view(a.args[0], b.args[0])


def _may_share(target: fx.Node, new: fx.Node, copy: fx.Node) -> bool:
    """Whether nothing later reads the old value, and nothing keeps the new one for itself."""
    late = [user for user in _users_through_views(target) if user > new]
    keeping = [user for user in _users_through_views(new) if has_effect(user)]
    can_stand_in = len(new.users) == 1 or layout_of(new) == layout_of(target)
    return can_stand_in and all(user is copy for user in late + keeping)


def _users_through_views(node: fx.Node) -> list[fx.Node]:
    users = list(node.users)
    for user in users:  # which grows on the way
        users += user.users if base(user) is base(node) else ()
    return users
