"""A pass made from two Python functions: wherever a graph computes one, it computes the other.

Inductor's is `register_replacement`, in `pattern_matcher.py`.
"""

import inspect
import operator
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from ..errors import blame
from .graphs import example_value, operator_name, origin, type_text
from .opaque import OpaqueCallable, apart_from, leaving_arguments_alone, shares_memory

Match = dict[fx.Node, Any]  # a node of the pattern -> the node or number that it stands for

COMMUTATIVE = ("add", "mul")
IN_PLACE = re.compile(
    r"_$|^setitem$|^i(add|sub|mul|matmul|truediv|floordiv|mod|pow|and|x?or|.shift)$"
)


class PatternRewrite:
    """A pass, for either graph, that replaces `pattern(*xs)` by `replacement(*xs)`.

    Each parameter matches any tensor or number. If `when(*xs)` is given, it is asked at compile
    time, with fake tensors. That the two functions are equal is for their author to ensure.
    """

    def __init__(
        self,
        pattern: Callable[..., Any],
        replacement: Callable[..., Any],
        *,
        when: Callable[..., bool] | None = None,
    ) -> None:
        self.replacement, self.when = replacement, when
        self.__name__ = f"{operator_name(pattern)} -> {operator_name(replacement)}"
        graph = fx.Tracer().trace(pattern)
        self.parameters = graph.find_nodes(op="placeholder")
        self.root: Any = graph.output_node().args[0]
        if not isinstance(self.root, fx.Node) or self.root in self.parameters:
            raise ValueError("a pattern must compute one tensor from its parameters")
        if graph.find_nodes(op="get_attr") or not all(p.users for p in self.parameters):
            raise ValueError("a pattern must use all of its parameters, and no other tensor")

    def __call__(self, graph: fx.Graph) -> None:
        for node in list(graph.nodes):
            for match in _matches(self.root, node, {}):
                arguments = tuple(match[parameter] for parameter in self.parameters)
                matched = sorted({match[p] for p in match if p.op != "placeholder"})
                if _may_change_on_the_way(matched):
                    continue
                if self.when is None or self.when(*fx.map_arg(arguments, example_value)):
                    self.replace(node, arguments, matched)
                    break

    def replace(self, node: fx.Node, arguments: tuple[Any, ...], matched: list[fx.Node]) -> None:
        function = self.replacement
        if not isinstance(function, OpaqueCallable):
            function = Replacement(function, node, arguments)
        with node.graph.inserting_before(node):
            new = node.graph.call_function(function, arguments)
        new.meta = {key: value for key, value in node.meta.items() if key != "original_aten"}
        node.replace_all_uses_with(new)
        for old in reversed(matched):
            if not old.users and not old.is_impure():
                node.graph.erase_node(old)


class Replacement:
    """A call that is yet to be traced into operators, and that must pass for the node `old`."""

    def __init__(self, function: Callable[..., Any], old: fx.Node, arguments: Any) -> None:
        self.function, self.origin, self.like = function, origin(old), example_value(old)
        self.is_view = shares_memory(self.like, tree_leaves(fx.map_arg(arguments, example_value)))
        self.__name__ = "replacement"  # which FX needs of a target

    def __call__(self, *args: Any) -> Any:
        with blame("a pattern rewrite", self.origin):
            result = leaving_arguments_alone(self.function, *args)
            wanted, given = (type_text(x).lstrip(": ") for x in (self.like, result))
            if wanted != given:
                raise TypeError(f"the replacement gives {given}, where the pattern gives {wanted}")
        if self.is_view or not isinstance(result, torch.Tensor):
            return result
        # Later views were traced with the pattern's strides.
        order = self.like.dim_order()
        if str(result.stride()) != str(self.like.stride()):
            result = result.permute(order).contiguous().movedim(tuple(range(len(order))), order)
        return apart_from(tree_leaves(args), result)


def _matches(pattern: Any, actual: Any, match: Match) -> Iterator[Match]:
    """Each way to extend `match` so that `pattern` stands for `actual`."""
    if isinstance(pattern, list | tuple):
        if isinstance(actual, list | tuple) and len(pattern) == len(actual):
            yield from _all_match(pattern, actual, match)
    elif not isinstance(pattern, fx.Node) or pattern in match:
        known = match[pattern] if isinstance(pattern, fx.Node) else pattern
        # As text, a node is its name, and 1, 1.0 and True all differ.
        if repr(known) == repr(actual):
            yield match
    elif pattern.op == "placeholder":
        yield {**match, pattern: actual}
    elif isinstance(actual, fx.Node) and _same_operator(pattern, actual):
        wanted, given = _arguments(pattern), _arguments(actual)
        commutes = _spelling(actual) in COMMUTATIVE and not actual.kwargs and len(given) == 2
        for order in (given, given[::-1])[: 1 + commutes]:
            yield from _matches(wanted, order, {**match, pattern: actual})


def _all_match(patterns: Sequence[Any], actuals: Sequence[Any], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for extended in _matches(patterns[0], actuals[0], match):
        yield from _all_match(patterns[1:], actuals[1:], extended)


def _arguments(node: fx.Node) -> list[Any]:
    """A call's arguments as one list, which does not depend on how defaults were spelled."""
    if isinstance(node.target, types.FunctionType):
        bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
        bound.apply_defaults()
        return list(bound.arguments.values())
    return [*node.args, *sorted(node.kwargs.items())]


def _same_operator(a: fx.Node, b: fx.Node) -> bool:
    if all(isinstance(node.target, torch._ops.OpOverload) for node in (a, b)):
        return a.target is b.target
    return b.op in ("call_function", "call_method") and _spelling(a) == _spelling(b)


def _spelling(node: fx.Node) -> Any:
    """One name for `x * y`, `x.mul(y)`, `torch.mul(x, y)` and `aten.mul.Tensor(x, y)`."""
    target = node.target
    if node.op == "call_method":
        return "Tensor.where" if target == "where" else target  # which orders its operands anew
    if str(target).startswith("aten."):
        return str(target).split(".")[1]
    if is_torch_builtin(target):
        return "div" if target is operator.truediv else operator_name(target)
    return target


def is_torch_builtin(target: Any) -> bool:
    module = getattr(target, "__module__", None) or ""
    is_builtin = isinstance(target, types.BuiltinFunctionType)
    return is_builtin and module.partition(".")[0] in ("torch", "_operator")


def _may_change_on_the_way(matched: list[fx.Node]) -> bool:
    """Whether something between the first node and the last could write to a tensor.

    The replacement reads its operands in one place, and Dynamo's graph is not functional.
    """
    node = matched[0]
    while node is not matched[-1]:
        if node not in matched and node.op.startswith("call") and not _only_reads(node):
            return True
        node = node.next
    return False


def _only_reads(node: fx.Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return not node.target._schema.is_mutable
    if isinstance(node.target, OpaqueCallable | Replacement):
        return True
    name = _spelling(node)  # which is a string only for PyTorch's own operators
    return isinstance(name, str) and not IN_PLACE.search(name) and "out" not in node.kwargs
