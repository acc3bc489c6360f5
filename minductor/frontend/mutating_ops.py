"""Reads, and undoes, the wrapper that AOTAutograd puts round a custom operator that writes.

A traced graph is *functional*: none of its nodes changes a tensor. So a user's operator that does,
as in `append_(cache[1:], row)`, is traced as

    results = auto_functionalized_v2(append_, row=row, _all_bases=[cache],
                                     _cache_base_index=0, _cache_size=..., _cache_stride=..., ...)
    new_cache = results[1]

A *base* is a whole tensor that the operator writes to some part of. The wrapper copies each base,
makes the arguments as views of the copies, calls the operator, and returns its results followed by
the copies. Undoing it spells those steps out:

    new_cache = copy(cache, cache)          # left out if `cache` may be overwritten
    append_(as_strided(new_cache, ...), row)

Inductor does so in `decompose_auto_functionalized`, in `fx_passes/post_grad.py`.
"""

import operator
from typing import Any

import torch
from torch import fx

from ..torch_internals.aot import AsStridedViewInfo, auto_functionalized_v2, take_view_infos
from ..torch_internals.operators import OpOverload, schema_of
from .graphs import add_call, move_users, reveals_a_size

aten = torch.ops.aten


def is_wrapped_call(node: fx.Node) -> bool:
    """Whether the node wraps an operator whose results, if any, are new tensors of known size."""
    if node.target is not auto_functionalized_v2:
        return False
    wrapped = node.args[0]
    if not isinstance(wrapped, OpOverload) or reveals_a_size(node):
        return False
    return not any(result.alias_info for result in schema_of(wrapped).returns)


def updates(node: Any) -> list[tuple[fx.Node, list[fx.Node]]]:
    """Pair each base with the nodes that take its updated copy, as in `(cache, [new_cache])`."""
    found = []
    for position, old in enumerate(node.kwargs["_all_bases"], start=_result_count(node)):
        # Each user of the wrapper is a `getitem(node, position)`.
        new = [user for user in node.users if user.args[1] == position]
        found.append((old, new))
    return found


def _result_count(node: Any) -> int:
    """How many of the wrapper's results are the operator's own."""
    return max(len(schema_of(node.args[0]).returns), 1)  # an operator with none returns None


def call_on_copies(graph: fx.Graph) -> None:
    """Undo each wrapper that is left, and make its copies in the graph."""
    for node in list(graph.nodes):
        if is_wrapped_call(node):
            call_directly(node, overwritten=[])


def call_directly(node: Any, overwritten: list[int]) -> None:
    """Replace a wrapper by a call. The bases at the positions in `overwritten` are not copied."""
    count = _result_count(node)
    with node.graph.inserting_before(node):
        bases = []
        for position, x in enumerate(node.kwargs["_all_bases"]):
            if position in overwritten:
                bases.append(x)
            else:  # unlike `clone`, `copy` keeps any strides
                bases.append(add_call(node, aten.copy.default, x, x))
        args, kwargs = _arguments(node, bases)
        call = node.graph.call_function(node.args[0], args, kwargs)
    call.meta = dict(node.meta)
    call.meta["val"] = node.meta["val"][0] if count == 1 else node.meta["val"][:count]

    for user in list(node.users):
        position = user.args[1]
        if position >= count:  # it takes an updated base
            move_users(user, bases[position - count])
            node.graph.erase_node(user)
        elif count == 1:  # it takes the operator's only result, which is not in a tuple now
            user.replace_all_uses_with(call)
            node.graph.erase_node(user)
        else:
            user.args = (call, position)
    node.graph.erase_node(node)


def _arguments(node: Any, bases: list[fx.Node]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The operator's own arguments, with those that it writes to made as views of `bases`."""
    wrapped, kwargs = node.args[0], dict(node.kwargs)
    del kwargs["_all_bases"]
    views = take_view_infos(wrapped, kwargs)
    for name, view in views.items():
        if isinstance(view, list):
            kwargs[name] = [_view(node, bases, one) for one in view]
        else:
            kwargs[name] = _view(node, bases, view)
    args = []  # by position where possible, since a name may be one of Python's keywords
    for parameter in schema_of(wrapped).arguments:
        if parameter.kwarg_only or parameter.name not in kwargs:
            break
        args.append(kwargs.pop(parameter.name))
    return tuple(args), kwargs


def _view(node: fx.Node, bases: list[fx.Node], view: Any) -> fx.Node | None:
    """Make a view of a base from the wrapper's description of it.

    That counts from the start of the storage in which the base was traced. This call's base may
    begin elsewhere in its own, so the view is made by counting from the base's first element.
    If the base was traced at offset 4 and the view at 6, the steps are

        run = as_strided(base, [3], [1])        # three elements, from wherever the base begins
        first = run[2]                          # the view's first element
        as_strided(first, size, stride)         # the view, from wherever `first` is
    """
    if view is None:  # an optional argument was left out
        return None
    x = bases[view.base_index]
    if not isinstance(view, AsStridedViewInfo):  # the argument is the whole base
        return x

    def compute(function: Any, *args: Any) -> Any:
        """Do some arithmetic now, or in the graph if a number is not known until run time."""
        if any(isinstance(arg, fx.Node) for arg in args):
            return add_call(node, function, *args)
        return function(*args)

    traced_base = node.meta["val"][_result_count(node) + view.base_index]
    start = traced_base.storage_offset()
    if not isinstance(start, int):
        start = add_call(node, aten.sym_storage_offset.default, x)
    distance = compute(operator.sub, view.storage_offset, start)
    run = add_call(node, aten.as_strided.default, x, [compute(operator.add, distance, 1)], [1])
    first = add_call(node, aten.select.int, run, 0, distance)
    return add_call(node, aten.as_strided.default, first, view.size, view.stride)
