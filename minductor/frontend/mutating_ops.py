"""Reads, and undoes, the wrapper that AOTAutograd puts round a custom operator that writes.

To keep the graph functional, `append_(cache[1:], row)` becomes

    results = auto_functionalized_v2(append_, row=row, _all_bases=[cache],
                                     _cache_base_index=0, _cache_size=..., _cache_stride=..., ...)
    new_cache = results[1]

The wrapper copies each *base*, makes the arguments as views of the copies, calls the operator, and
returns its results followed by the copies. Inductor undoes it in `decompose_auto_functionalized`,
in `fx_passes/post_grad.py`.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops import auto_functionalize

from .graphs import add_call, move_users

aten = torch.ops.aten


def is_wrapped_call(node: fx.Node) -> bool:
    """Whether it wraps an operator whose results, if it has any, are new tensors of known size."""
    if node.target is not auto_functionalize.auto_functionalized_v2:
        return False
    wrapped = node.args[0]
    if not isinstance(wrapped, torch._ops.OpOverload) or "unbacked_bindings" in node.meta:
        return False
    return not any(result.alias_info for result in wrapped._schema.returns)


def updates(node: Any) -> list[tuple[fx.Node, list[fx.Node]]]:
    """Each base, and the nodes that take its updated copy from the wrapper's results."""
    found = []
    for position, old in enumerate(node.kwargs["_all_bases"], _result_count(node)):
        found.append((old, [user for user in node.users if user.args[1] == position]))
    return found


def _result_count(node: Any) -> int:
    return max(len(node.args[0]._schema.returns), 1)  # an operator with none returns None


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
            # Unlike `clone`, `copy` keeps any strides.
            bases.append(x if position in overwritten else add_call(node, aten.copy.default, x, x))
        call = node.graph.call_function(node.args[0], *_arguments(node, bases))
    results = node.meta["val"][:count]
    call.meta = {**node.meta, "val": results if count > 1 else results[0]}

    for user in list(node.users):
        position = user.args[1]
        if position < count and count > 1:
            user.args = (call, position)
            continue
        if position < count:
            user.replace_all_uses_with(call)
        else:
            move_users(user, bases[position - count])
        node.graph.erase_node(user)
    node.graph.erase_node(node)


def _arguments(node: Any, bases: list[fx.Node]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The operator's own arguments, with those that it writes to made as views of `bases`."""
    wrapped, kwargs = node.args[0], dict(node.kwargs)
    del kwargs["_all_bases"]
    names, types = auto_functionalize.get_mutable_args(wrapped)
    views = auto_functionalize.read_view_information_from_args(names, types, kwargs, [])
    for name, view in views.items():
        if isinstance(view, list):
            kwargs[name] = [_view(node, bases, one) for one in view]
        else:
            kwargs[name] = _view(node, bases, view)
    args = []  # by position where possible, since a name may be one of Python's keywords
    for parameter in wrapped._schema.arguments:
        if parameter.kwarg_only or parameter.name not in kwargs:
            break
        args.append(kwargs.pop(parameter.name))
    return tuple(args), kwargs


def _view(node: fx.Node, bases: list[fx.Node], view: Any) -> fx.Node | None:
    """Make a view of a base from the wrapper's description of it.

    That counts from the start of the storage in which the base was traced. This call's base may
    begin elsewhere in its own, so the view is made by counting from the base's first element.
    """
    if view is None:
        return None
    x = bases[view.base_index]
    if not isinstance(view, auto_functionalize.AsStridedViewInfo):
        return x

    def compute(function: Any, *args: Any) -> Any:
        is_symbolic = any(isinstance(arg, fx.Node) for arg in args)
        return add_call(node, function, *args) if is_symbolic else function(*args)

    start = node.meta["val"][_result_count(node) + view.base_index].storage_offset()
    if not isinstance(start, int):
        start = add_call(node, aten.sym_storage_offset.default, x)
    distance = compute(operator.sub, view.storage_offset, start)
    run = add_call(node, aten.as_strided.default, x, [compute(operator.add, distance, 1)], [1])
    first = add_call(node, aten.select.int, run, 0, distance)
    return add_call(node, aten.as_strided.default, first, view.size, view.stride)
