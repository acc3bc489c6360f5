"""Turns a functional update back into a write to part of a tensor.

AOTAutograd spells `cache[i] = row` as a whole new cache, copied over the old one at the end. That
costs the size of the cache, for every row:

    new = index_put(cache, [i], row)          index_put_(cache, [i], row)
    result = attention(q, new)          ->    result = attention(q, cache)
    copy_(cache, new)

It does the same to a custom operator that writes to an argument. Inductor's pass is
`fx_passes/reinplace.py`.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from ..records import Decision
from . import mutating_ops
from .aliasing import base, may_return_operand, mutates, users_through_views
from .graphs import add_call, fake_result, layout_of, move_users
from .opaque import OpaqueCallable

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
    """Choose the updates while the graph is still functional, and then rewrite them in order."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    chosen = Chooser(copies).choose(graph)
    # Add every write before any version is renamed, since `_write` has to tell them apart.
    for node in chosen:
        if not mutating_ops.is_wrapped_call(node):
            with graph.inserting_before(node):
                _write(node.all_input_nodes[0], node)
    for node, overwritten in chosen.items():
        decisions.append(Decision("rewrite", (node.name,), "it can update its input in place"))
        if mutating_ops.is_wrapped_call(node):
            mutating_ops.call_directly(node, overwritten)
        else:
            move_users(node, node.all_input_nodes[0])
            graph.erase_node(node)
    for copy in copies:
        if copy.args[0] is copy.args[1]:  # every update was made in place
            copy.replace_all_uses_with(copy.all_input_nodes[0])
            graph.erase_node(copy)


class Chooser:
    """Finds the updates that nothing could tell from a write to the old tensor.

    An input may be updated many times, each time from the version before. If one update has to
    make a copy, the later ones update that copy, and the `copy_` at the end stays.
    """

    def __init__(self, copies: list[fx.Node]) -> None:
        self.copy_of: dict[fx.Node, fx.Node] = {}  # each version of an input -> its final copy_
        self.in_an_input: set[fx.Node] = set()  # the versions that will be in the input's memory
        for copy in copies:
            target, versions = copy.all_input_nodes[0], [copy.all_input_nodes[-1]]
            while (earlier := _earlier_version(versions[-1])) is not None:
                versions.append(earlier)
            if target in versions:
                self.copy_of.update(dict.fromkeys(versions[: versions.index(target) + 1], copy))
                self.in_an_input.add(target)

    def choose(self, graph: fx.Graph) -> dict[fx.Node, list[int]]:
        """Each update to be made in place, and the positions of the tensors it may overwrite."""
        chosen: dict[fx.Node, list[int]] = {}
        for node in graph.nodes:
            if mutating_ops.is_wrapped_call(node):
                for position, (old, new) in enumerate(mutating_ops.updates(node)):
                    if self.call_can_overwrite(node, old, new):
                        chosen.setdefault(node, []).append(position)
                        if old in self.in_an_input:
                            self.in_an_input.update(new)
            elif node.target in VIEWS or node.target in SCATTERS:
                old = node.all_input_nodes[0]
                if self.input_can_hold(old, node, [node]) and _updates(node, old):
                    chosen[node] = [0]
                    self.in_an_input.add(node)
        return chosen

    def call_can_overwrite(self, call: fx.Node, old: fx.Node, new: list[fx.Node]) -> bool:
        """Whether a custom operator can be given a tensor itself, and not a copy."""
        memory = [base(x) for x in tree_leaves(call.kwargs) if isinstance(x, fx.Node)]
        if memory.count(base(old)) > 1:  # it would see its own writes through another argument
            return False
        if base(old).op != "call_function" or base(old) in self.in_an_input:
            return self.input_can_hold(old, call, new)
        return not may_return_operand(base(old)) and not _later_users(old, call)

    def input_can_hold(self, old: fx.Node, update: fx.Node, new: list[fx.Node]) -> bool:
        """Whether nothing later reads the old version, and nothing keeps the new one for itself."""
        leads_to_the_copy = new and all(node in self.copy_of for node in new)
        if old not in self.in_an_input or not leads_to_the_copy:
            return False
        copy = self.copy_of[old]
        objections = _later_users(old, update)
        for node in new:
            objections += [user for user in users_through_views(node) if _may_keep(user)]
            if list(node.users) != [copy] and not _can_stand_in(copy.all_input_nodes[0], node):
                return False
        return all(user is copy for user in objections)


def _can_stand_in(target: fx.Node, new: fx.Node) -> bool:
    """Whether the users of `new`, which were traced with its layout, can be given `target`."""
    if layout_of(target) == layout_of(new):
        return True
    if str(target.meta["val"].stride()) != str(new.meta["val"].stride()):
        return False
    # They differ only in their offsets, which views can be told of. `as_strided` has its own.
    for user in users_through_views(new):
        if "as_strided" in str(user.target) or "unbacked_bindings" in user.meta:
            return False
    return True


def _earlier_version(node: fx.Node) -> fx.Node | None:
    """The tensor that `node` is an updated copy of, if it is one."""
    if node.target in VIEWS or node.target in SCATTERS:
        return node.all_input_nodes[0]
    if node.target is operator.getitem and mutating_ops.is_wrapped_call(node.all_input_nodes[0]):
        for old, new in mutating_ops.updates(node.all_input_nodes[0]):
            if node in new:
                return old
    return None


def _later_users(old: fx.Node, update: fx.Node) -> list[fx.Node]:
    return [user for user in users_through_views(base(old)) if user > update]


def _may_keep(node: fx.Node) -> bool:
    """Whether an operand's memory could still be in use once later writes have changed it."""
    if node.op == "output" or mutates(node) or isinstance(node.target, OpaqueCallable):
        return True
    return may_return_operand(node)


def _write(target: fx.Node, new: Any) -> None:
    """Make `target` equal to `new`, by writing only the part that differs."""
    if not _updates(new, target):
        add_call(new, aten.copy_.default, target, new)
    elif new.target in SCATTERS:
        add_call(new, SCATTERS[new.target], target, *new.args[1:], **new.kwargs)
    else:
        _write(add_call(new, VIEWS[new.target], target, *new.args[2:], **new.kwargs), new.args[1])


def _updates(new: Any, target: fx.Node) -> bool:
    """Whether `new` is `target` with a part replaced, by values that are not in its memory."""
    if new.target not in (*VIEWS, *SCATTERS) or "unbacked_bindings" in new.meta:
        return False
    if _sums_16_bit_floats(new) or (new.target in VIEWS and not _source_fits(new)):
        return False
    operands = [leaf for leaf in tree_leaves(new.args[1:]) if isinstance(leaf, fx.Node)]
    return _same_view(new.args[0], target) and base(target) not in map(base, operands)


def _sums_16_bit_floats(new: Any) -> bool:
    """Such a sum is taken in a float32 copy, so that it is rounded only once."""
    adds = new.target in (aten.index_add.default, aten.scatter_add.default)
    if new.target is aten.index_put.default:
        adds = new.args[3] if len(new.args) > 3 else new.kwargs.get("accumulate", False)
    return adds and new.meta["val"].dtype in (torch.float16, torch.bfloat16)


def _source_fits(new: Any) -> bool:
    """Whether a source has just the size of the view it replaces. `copy_` would broadcast it."""

    def fits(x: torch.Tensor, source: torch.Tensor, *args: Any, **kwargs: Any) -> bool:
        try:
            view = VIEWS[new.target](x, *args, **kwargs)
        except IndexError:
            return False
        return statically_known_true(sym_eq(tuple(view.shape), tuple(source.shape)))

    return fake_result(new, fits)


def _same_view(a: Any, b: Any) -> bool:
    if a is b or a.target is not b.target or a.target not in VIEWS.values():
        return a is b
    return (a.args[1:], a.kwargs) == (b.args[1:], b.kwargs) and _same_view(a.args[0], b.args[0])
