"""Makes a pass from two Python functions: wherever a graph computes one, it computes the other.

    PatternRewrite(lambda x: torch.log(1 + x), lambda x: torch.log1p(x))

        a = sin(t)                  a = sin(t)
        b = add(a, 1)       ->      c = log1p(a)
        c = log(b)

The first function is the *pattern*. It is traced into a small FX graph, whose last call is its
*root*. We try the root against each node of the big graph, then the root's operands against that
node's, and so on back to the pattern's parameters, which stand for anything. A *match* records what
each node of the pattern stood for: here `{log: c, add: b, x: a}`.

Inductor's is `register_replacement`, in `pattern_matcher.py`.
"""

import inspect
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from ..errors import blame
from ..torch_internals.aot import is_tracing
from ..torch_internals.operators import OpOverload, OpOverloadPacket, is_mutable, namespace_and_name
from ..torch_internals.pytrees import tree_leaves
from .graphs import CALLS, example_value, operator_name, origin, type_text
from .opaque import OpaqueCallable, apart_from, leaving_arguments_alone, shares_memory

Match = dict[fx.Node, Any]  # a node of the pattern -> the node or number that it stands for

COMMUTATIVE = ("add", "mul")  # so the pattern `1 + x` matches `a + 1` too
# The names of Python's operators that write to an operand: `x[i] = y`, `x += y` and so on.
ASSIGNMENTS = """
    setitem iadd isub imul imatmul itruediv ifloordiv imod ipow iand ior ixor ilshift irshift
"""


class PatternRewrite:
    """A pre-grad or post-grad pass that replaces `pattern(*xs)` by `replacement(*xs)`.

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
                # The calls that the pattern covers, in the graph's order.
                matched = sorted({match[p] for p in match if p not in self.parameters})
                if _may_change_on_the_way(matched):
                    continue
                if self.when is None or self.when(*fx.map_arg(arguments, example_value)):
                    self.replace(node, arguments, matched)
                    break

    def replace(self, node: fx.Node, arguments: tuple[Any, ...], matched: list[fx.Node]) -> None:
        """Put one call of the replacement in place of `node`, and delete what is left unused."""
        function = self.replacement
        if not isinstance(function, OpaqueCallable):
            function = Replacement(function, node, arguments)
        with node.graph.inserting_before(node):
            new = node.graph.call_function(function, arguments)
        new.meta = dict(node.meta)
        new.meta.pop("original_aten", None)  # the operator that the old node was a part of
        node.replace_all_uses_with(new)
        for old in reversed(matched):
            if not old.users and not old.is_impure():
                node.graph.erase_node(old)


class Replacement:
    """The user's replacement function, as the target of a node that is yet to be traced.

    Tracing calls it, and it then makes sure that its result can pass for that of the node `old`.
    """

    def __init__(self, function: Callable[..., Any], old: fx.Node, arguments: Any) -> None:
        self.function = function
        self.origin = origin(old)
        self.like = example_value(old)  # a tensor with the size, strides and dtype to match
        self.is_view = shares_memory(self.like, tree_leaves(fx.map_arg(arguments, example_value)))
        self.__name__ = "replacement"  # which FX needs of a target

    def __call__(self, *args: Any) -> Any:
        with blame("a pattern rewrite", self.origin):
            result = leaving_arguments_alone(self.function, *args)
            wanted = type_text(self.like).removeprefix(": ")
            given = type_text(result).removeprefix(": ")
            # `find_divergence` calls it again on real tensors, whose sizes are not symbols.
            if wanted != given and is_tracing():
                raise TypeError(f"the replacement gives {given}, where the pattern gives {wanted}")
        if self.is_view or not isinstance(result, torch.Tensor):
            return result
        # Later views were traced with the pattern's strides, so lay the result out in its order.
        order = self.like.dim_order()  # the dimensions, from the largest stride to the smallest
        if str(result.stride()) != str(self.like.stride()):
            in_order = result.permute(order).contiguous()
            result = in_order.movedim(tuple(range(len(order))), order)  # undoes the `permute`
        return apart_from(tree_leaves(args), result)


def _matches(pattern: Any, actual: Any, match: Match) -> Iterator[Match]:
    """Yield each way to extend `match` so that `pattern` stands for `actual`.

    Each of the two is a node, a constant such as 1, or a list of those.
    """
    if isinstance(pattern, list | tuple):
        if isinstance(actual, list | tuple) and len(pattern) == len(actual):
            yield from _all_match(pattern, actual, match)
    elif not isinstance(pattern, fx.Node):
        if _identical(pattern, actual):
            yield match
    elif pattern in match:  # it was met before, as the second x of `x + x` was
        if _identical(match[pattern], actual):
            yield match
    elif pattern.op == "placeholder":  # a parameter
        yield match | {pattern: actual}
    elif isinstance(actual, fx.Node) and _same_operator(pattern, actual):
        extended = match | {pattern: actual}
        wanted, given = _arguments(pattern), _arguments(actual)
        yield from _matches(wanted, given, extended)
        if _spelling(actual) in COMMUTATIVE and not actual.kwargs and len(given) == 2:
            left, right = given
            yield from _matches(wanted, [right, left], extended)


def _identical(a: object, b: object) -> bool:
    return repr(a) == repr(b)  # as text, a node is its name, and 1, 1.0 and True all differ


def _all_match(patterns: Sequence[Any], actuals: Sequence[Any], match: Match) -> Iterator[Match]:
    """Yield each way to extend `match` so that every pattern stands for its counterpart."""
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


def _same_operator(pattern: fx.Node, actual: fx.Node) -> bool:
    """Whether two nodes call the same thing. Two ATen overloads must be the very same one."""
    if isinstance(pattern.target, OpOverload) and isinstance(actual.target, OpOverload):
        return pattern.target is actual.target
    return actual.op in ("call_function", "call_method") and _spelling(pattern) == _spelling(actual)


def _spelling(node: fx.Node) -> Any:
    """One name, "mul", for `x * y`, `x.mul(y)`, `torch.mul(x, y)` and `aten.mul.Tensor(x, y)`.

    For a call of something that is not PyTorch's own, this is the target itself.
    """
    target = node.target
    if node.op == "call_method":
        # `x.where(c, y)` is `torch.where(c, x, y)`, so those two must not match as they stand.
        return "Tensor.where" if target == "where" else target
    if isinstance(target, OpOverload | OpOverloadPacket):
        namespace, name = namespace_and_name(target)
        return name if namespace == "aten" else target
    if target is operator.truediv:
        return "div"
    if is_torch_builtin(target):
        return operator_name(target)
    return target


def is_torch_builtin(target: object) -> bool:
    """Whether it is a C function of PyTorch's, or one of Python's operators such as `+`."""
    if not isinstance(target, types.BuiltinFunctionType):
        return False
    package, _, _ = (target.__module__ or "").partition(".")
    return package in ("torch", "_operator")


def _may_change_on_the_way(matched: list[fx.Node]) -> bool:
    """Whether something between the first node and the last could write to a tensor.

    The replacement reads all its operands where the last node was. In `b = a + 1; a.zero_();
    c = log(b)`, it would read zeros.
    """
    node = matched[0]
    while node is not matched[-1]:
        if node not in matched and node.op in CALLS and not _only_reads(node):
            return True
        node = node.next
    return False


def _only_reads(node: fx.Node) -> bool:
    """Whether a call is known to write to none of its operands."""
    if isinstance(node.target, OpOverload):
        return not is_mutable(node.target)
    if isinstance(node.target, OpaqueCallable | Replacement):
        return True
    name = _spelling(node)
    if not isinstance(name, str):  # it is not PyTorch's own, and so could do anything
        return False
    # A call in Dynamo's graph has no schema to ask. PyTorch marks a write by a final `_` instead.
    writes = name.endswith("_") or name in ASSIGNMENTS.split() or "out" in node.kwargs
    return not writes
