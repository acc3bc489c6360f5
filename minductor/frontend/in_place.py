"""Turns an updated copy of a tensor back into a write to part of that tensor.

A traced graph is *functional*: no operator changes a tensor. So `cache[i] = row` is spelled as a
whole new cache, which is copied over the old one at the end. That costs the size of the cache, for
every row:

    new = index_put(cache, [i], row)          index_put_(cache, [i], row)
    result = attention(q, new)          ->    result = attention(q, cache)
    copy_(cache, new)

Here `index_put` is an *update*, and `cache` and `new` are two *versions* of one input. An update
can be made in place if nothing reads the old version afterwards, and nothing holds on to the new
one. A custom operator that writes to an argument is an update too; see `mutating_ops.py`.

Inductor's pass is `fx_passes/reinplace.py`.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..ir.dtypes import scatter_dtype
from ..records import Decision
from ..torch_internals.operators import arguments_by_name
from ..torch_internals.pytrees import tree_leaves
from . import mutating_ops
from .aliasing import base, is_as_strided, may_return_operand, mutates, users_through_views
from .graphs import add_call, fake_result, layout_of, move_users, reveals_a_size
from .opaque import OpaqueCallable

aten = torch.ops.aten

# Updates that replace a view of a tensor, each with the operator that makes that view.
VIEWS: dict[Any, Any] = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
# Updates that replace scattered elements of a tensor, each with its in-place form.
SCATTERS: dict[Any, Any] = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter_add.default: aten.scatter_add_.default,
}


def update_in_place(graph: fx.Graph, decisions: list[Decision]) -> None:
    """Choose the updates while the graph is still functional, and then rewrite them in order."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    chosen = Chooser(copies).choose(graph)
    # Add all the writes first, since `_add_write` has to tell one version from another.
    for update in chosen:
        if not mutating_ops.is_wrapped_call(update):
            with graph.inserting_before(update):
                _add_write(update.all_input_nodes[0], update)
    for update, overwritten in chosen.items():
        decisions.append(Decision("rewrite", (update.name,), "it can update its input in place"))
        if mutating_ops.is_wrapped_call(update):
            mutating_ops.call_directly(update, overwritten)
        else:  # the old version has been overwritten, so it is the new one now
            move_users(update, update.all_input_nodes[0])
            graph.erase_node(update)
    for copy in copies:
        if copy.args[0] is copy.args[1]:  # every update was made in place
            copy.replace_all_uses_with(copy.all_input_nodes[0])
            graph.erase_node(copy)


class Chooser:
    """Finds the updates that can be made in place without changing any result.

    An input may be updated many times, each time from the version before. If one update has to
    make a copy, the later ones update that copy, and the `copy_` at the end stays.
    """

    def __init__(self, copies: list[fx.Node]) -> None:
        self.final_copy: dict[fx.Node, fx.Node] = {}  # for each version of an input, its `copy_`
        self.in_an_input: set[fx.Node] = set()  # the versions that will be in the input's memory
        for copy in copies:
            target, last_version = copy.all_input_nodes[0], copy.all_input_nodes[-1]
            for version in _versions_between(target, last_version):
                self.final_copy[version] = copy
                self.in_an_input.add(target)

    def choose(self, graph: fx.Graph) -> dict[fx.Node, list[int]]:
        """Return each update to be made in place, and which of its tensors it may overwrite.

        Those are given by position, since a custom operator may update several.
        """
        chosen: dict[fx.Node, list[int]] = {}
        for node in graph.nodes:
            if mutating_ops.is_wrapped_call(node):
                for position, (old, new) in enumerate(mutating_ops.updates(node)):
                    if self.call_can_overwrite(node, old, new):
                        chosen.setdefault(node, []).append(position)
                        if old in self.in_an_input:
                            self.in_an_input.update(new)
            elif _is_update(node):
                old = node.all_input_nodes[0]
                if self.input_can_hold(old, node, [node]) and _replaces_part_of(old, node):
                    chosen[node] = [0]
                    self.in_an_input.add(node)
        return chosen

    def call_can_overwrite(self, call: fx.Node, old: fx.Node, new: list[fx.Node]) -> bool:
        """Whether a custom operator can be given the tensor `old` itself, and not a copy."""
        owner = base(old)
        owners = [base(x) for x in tree_leaves(call.kwargs) if isinstance(x, fx.Node)]
        if owners.count(owner) > 1:  # it would see its own writes through another argument
            return False
        if owner.op != "call_function" or owner in self.in_an_input:
            return self.input_can_hold(old, call, new)
        # The graph computed this tensor, so it may be overwritten once it is no longer needed.
        return not may_return_operand(owner) and not _later_users(old, call)

    def input_can_hold(self, old: fx.Node, update: fx.Node, new: list[fx.Node]) -> bool:
        """Whether `update` can write its new version over `old`, in the memory of an input.

        `new` lists the nodes that hold the new version. Usually that is just `update` itself.
        """
        if old not in self.in_an_input:
            return False
        if not new or not all(node in self.final_copy for node in new):
            return False  # the new version is not meant to end up in the input
        copy = self.final_copy[old]
        if any(user is not copy for user in _later_users(old, update)):
            return False  # the old version is still needed
        for node in new:
            if any(user is not copy and _may_keep(user) for user in users_through_views(node)):
                return False
            has_readers = list(node.users) != [copy]
            if has_readers and not _can_stand_in(copy.all_input_nodes[0], node):
                return False
        return True


def _is_update(node: fx.Node) -> bool:
    """Whether the node is an ATen operator that returns its first operand with a part replaced."""
    return node.target in VIEWS or node.target in SCATTERS


def _versions_between(first: fx.Node, last: fx.Node) -> list[fx.Node]:
    """The versions from `last` back to `first`. It is empty if no updates lead there."""
    versions = [last]
    while versions[-1] is not first:
        earlier = _earlier_version(versions[-1])
        if earlier is None:
            return []
        versions.append(earlier)
    return versions


def _earlier_version(node: fx.Node) -> fx.Node | None:
    """The tensor that `node` is an updated copy of, if it is one."""
    if _is_update(node):
        return node.all_input_nodes[0]
    if node.target is operator.getitem and mutating_ops.is_wrapped_call(node.all_input_nodes[0]):
        for old, new in mutating_ops.updates(node.all_input_nodes[0]):
            if node in new:
                return old
    return None


def _later_users(old: fx.Node, update: fx.Node) -> list[fx.Node]:
    """The nodes that use the memory of `old`, and that come after `update` in the graph."""
    return [user for user in users_through_views(base(old)) if user > update]


def _may_keep(node: fx.Node) -> bool:
    """Whether the node may hold on to an operand's memory, or change it, and not only read it."""
    if node.op == "output" or mutates(node) or isinstance(node.target, OpaqueCallable):
        return True
    return may_return_operand(node)


def _can_stand_in(target: fx.Node, new: fx.Node) -> bool:
    """Whether the users of `new`, which were traced with its layout, can be given `target`."""
    if layout_of(target) == layout_of(new):
        return True
    if str(target.meta["val"].stride()) != str(new.meta["val"].stride()):
        return False
    # They differ only in their offsets, and `move_users` traces each view again for that. But
    # `as_strided` names an offset itself, and a node that reveals a size cannot be traced again.
    return not any(is_as_strided(user) or reveals_a_size(user) for user in users_through_views(new))


def _add_write(target: fx.Node, new: Any) -> None:
    """Add nodes that make `target` equal to `new`, by writing only the part that differs.

    If `new` is `select_scatter(target, row, 0, 2)`, they are `copy_(select(target, 0, 2), row)`.
    """
    if not _replaces_part_of(target, new):
        add_call(new, aten.copy_.default, target, new)
    elif new.target in SCATTERS:
        add_call(new, SCATTERS[new.target], target, *new.args[1:], **new.kwargs)
    else:
        _, source, *which_view = new.args
        view = add_call(new, VIEWS[new.target], target, *which_view, **new.kwargs)
        _add_write(view, source)  # the source may itself be that view with a part replaced


def _replaces_part_of(target: fx.Node, new: Any) -> bool:
    """Whether `new` is `target` with a part replaced, by values that are not in its memory."""
    if not _is_update(new) or reveals_a_size(new):
        return False
    if _sums_in_a_wider_copy(new):
        return False
    if new.target in VIEWS and not _source_fits(new):
        return False
    old, *others = new.args
    owners = [base(x) for x in tree_leaves(others) if isinstance(x, fx.Node)]
    return _same_view(old, target) and base(target) not in owners


def _sums_in_a_wider_copy(update: fx.Node) -> bool:
    """Whether the update adds to the old elements, in another dtype than their own."""
    if update.target is aten.index_put.default:
        adds = arguments_by_name(update.target, update.args, update.kwargs).get("accumulate", False)
    else:
        adds = update.target in (aten.index_add.default, aten.scatter_add.default)
    result = update.meta["val"]
    return adds and scatter_dtype(result.dtype, "sum", result.device) != result.dtype


def _source_fits(update: fx.Node) -> bool:
    """Whether a source has just the size of the view it replaces. `copy_` would broadcast it."""

    def fits(x: torch.Tensor, source: torch.Tensor, *args: Any, **kwargs: Any) -> bool:
        try:
            view = VIEWS[update.target](x, *args, **kwargs)
        except IndexError:
            return False
        return statically_known_true(sym_eq(tuple(view.shape), tuple(source.shape)))

    return fake_result(update, fits)


def _same_view(a: Any, b: Any) -> bool:
    """Whether two nodes are one, or take the same slices and selections of one tensor."""
    if a is b:
        return True
    if a.target is not b.target or a.target not in VIEWS.values():
        return False
    return a.args[1:] == b.args[1:] and a.kwargs == b.kwargs and _same_view(a.args[0], b.args[0])
