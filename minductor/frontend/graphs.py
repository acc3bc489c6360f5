"""Wraps an FX graph as a stage of the pipeline, prints it, and keeps its nodes' facts up to date.

An FX graph is a list of *nodes*. Each is an input, a constant, the output, or a call of some
`target` on earlier nodes. Tracing leaves two things in a node's `meta`: the user's stack trace, and
the node's *fake result*, a tensor with the right size, strides and dtype but no elements.
A graph prints like this:

    input x: float32[4]
    sin: float32[4] = aten.sin.default(x)
    return (sin,)

Inductor keeps fake results up to date with `FakeTensorUpdater`, in `fx_utils.py`.
"""

import functools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from ..records import Origin
from ..torch_internals.modes import detect_fake_mode
from ..torch_internals.operators import OpOverload, OpOverloadPacket, namespace_and_name
from ..torch_internals.pytrees import tree_leaves
from .aliasing import declares_view, is_view, users_through_views
from .opaque import OpaqueCallable

# The values of `node.op` for a node that calls something.
CALLS = ("call_function", "call_method", "call_module")

# One frame of a stack trace. The groups are its file, its line number, and its code if shown.
FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in .*\n(?!\s*File ")(?: +(.*))?', re.MULTILINE)


@dataclass(frozen=True, repr=False)
class FxGraph:
    """A graph, with the module that holds its constants."""

    graph: fx.Graph
    module: torch.nn.Module

    @staticmethod
    def of(module: fx.GraphModule) -> "FxGraph":
        """A snapshot, which later changes to the module's graph do not reach."""
        return FxGraph(module.graph, module).copy()

    def copy(self) -> "FxGraph":
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in self.graph.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        return FxGraph(graph, self.module)

    def attribute(self, node: fx.Node) -> Any:
        """The constant that a `get_attr` node fetches from the module."""
        return operator.attrgetter(str(node.target))(self.module)

    def __repr__(self) -> str:
        return "\n".join(map(node_text, self.graph.nodes))


def operator_name(target: object) -> str:
    """A name to show for an operator, a function or any other callable."""
    if isinstance(target, OpOverload | OpOverloadPacket | str):
        return str(target)
    return getattr(target, "__name__", type(target).__name__)


def origin(node: fx.Node) -> Origin:
    """The node's name and operator, and the line of the user's program that made it."""
    file, line, code = _user_line(node.stack_trace or "")
    return Origin(node.name, operator_name(node.target), file, line, code, _called(node))


def _called(node: fx.Node) -> str:
    """The operator that the user called: "gelu" for each piece of a GELU, and "" for a view."""
    if declares_view(node.target):
        return ""
    whole = node.meta.get("original_aten") or node.target
    if isinstance(whole, OpOverload | OpOverloadPacket):
        _, name = namespace_and_name(whole)
        return name
    return operator_name(whole)


@functools.lru_cache(maxsize=1024)  # the pieces of one operator all have the same stack trace
def _user_line(stack_trace: str) -> tuple[str, int, str]:
    """The file, line number and code of the innermost frame, outside PyTorch if there is one."""
    frames = FRAME.findall(stack_trace + "\n")
    if not frames:
        return "", 0, ""
    for file, line, code in reversed(frames):
        if not file.startswith(tuple(torch.__path__)):
            return file, int(line), code
    file, line, code = frames[-1]
    return file, int(line), code


def type_text(value: object) -> str:
    """What follows a node's name, such as ": float32[2, 3]". It is empty for a plain value."""
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        size = "nested" if value.is_nested else ", ".join(map(str, value.shape))
        return f": {dtype}[{size}]"
    if isinstance(value, torch.SymInt):
        return f": {value}"
    return ""


def node_text(node: fx.Node) -> str:
    """One line of a printed graph."""
    result = node.name + type_text(example_value(node))
    if node.op == "placeholder":
        return f"input {result}"
    if node.op == "get_attr":
        return f"constant {result}"
    if node.op == "output":
        return f"return {node.args[0]}"
    arguments = [repr(arg) for arg in node.args]
    arguments += [f"{name}={arg!r}" for name, arg in node.kwargs.items()]
    function = operator_name(node.target)
    if node.op == "call_method":
        receiver = arguments.pop(0)
        function = f"{receiver}.{function}"
    return f"{result} = {function}({', '.join(arguments)})"


def example_value(node: fx.Node) -> Any:
    """A node's fake result. Dynamo and AOTAutograd keep it under different names."""
    return node.meta.get("val", node.meta.get("example_value"))


def fake_result(node: fx.Node, function: Callable[..., Any] | None = None) -> Any:
    """The result of the node's target, or else of `function`, on its operands' fake values."""
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))
    with detect_fake_mode(tree_leaves((args, kwargs, node.meta.get("val")))):
        return (function or node.target)(*args, **kwargs)  # type: ignore[operator]


def describe_like(node: fx.Node, like: fx.Node) -> None:
    """Give a new node its fake result, and the same line of the user's program as `like`."""
    node.meta = dict(like.meta)
    node.meta["val"] = fake_result(node)


def add_call(like: fx.Node, target: Any, /, *args: Any, **kwargs: Any) -> fx.Node:
    """A new node at the graph's insertion point, which does part of the work of `like`."""
    node = like.graph.call_function(target, args, kwargs)
    describe_like(node, like)
    return node


def move_users(old: fx.Node, new: fx.Node) -> None:
    """Make the users of `old` use `new`, which may start at another place in its storage."""
    views = [user for user in users_through_views(old) if is_view(user)]
    has_moved = layout_of(old) != layout_of(new)
    old.replace_all_uses_with(new)
    if has_moved:  # a view's fake result holds its offset in the storage
        for view in views:
            view.meta["val"] = fake_result(view)


def has_effect(node: fx.Node) -> bool:
    """Whether the node must run, and in order, even if nothing uses its result."""
    return isinstance(node.target, OpaqueCallable) or node.is_impure()


def is_random(target: object) -> bool:
    """Whether it is an operator that draws random numbers."""
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


def reveals_a_size(node: fx.Node) -> bool:
    """Whether its result has a number that only the data decides, as `x.nonzero()` has.

    Tracing makes up a new symbol for such a number, each time that it runs the node.
    """
    return "unbacked_bindings" in node.meta


def layout_of(node: fx.Node) -> list[object]:
    """A description of how a node's results lie in memory, to compare with another node's.

    If the two are equal, a view that was traced on one of the nodes is right for the other too.
    """
    layouts: list[object] = []
    for x in tree_leaves(node.meta["val"]):
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested:
            # Comparing symbolic sizes would make Dynamo guard on the answer. Their text is safe.
            geometry = str((x.shape, x.stride(), x.storage_offset()))
            layouts.append((x.dtype, x.device, geometry, x.is_conj(), x.is_neg()))
        else:
            layouts.append(id(x))  # anything else is equal only to itself
    return layouts
