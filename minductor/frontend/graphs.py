"""An FX graph as a stage of the pipeline: its text, and what is known about each node."""

import functools
import operator
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.utils._pytree import tree_leaves

from ..records import Origin
from .aliasing import is_view, users_through_views
from .opaque import OpaqueCallable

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
        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        for node in self.graph.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        return FxGraph(graph, self.module)

    def attribute(self, node: fx.Node) -> Any:
        return operator.attrgetter(str(node.target))(self.module)

    def __repr__(self) -> str:
        return "\n".join(map(node_text, self.graph.nodes))


def operator_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket | str):
        return str(target)
    return getattr(target, "__name__", type(target).__name__)


def origin(node: fx.Node) -> Origin:
    whole = node.meta.get("original_aten") or node.target
    is_view = getattr(node.target, "is_view", False)
    called = "" if is_view else operator_name(whole).split(".")[:2][-1]
    return Origin(
        node.name, operator_name(node.target), *_user_line(node.stack_trace or ""), called
    )


@functools.lru_cache(maxsize=1024)
def _user_line(stack_trace: str) -> tuple[str, int, str]:
    """The innermost frame that is not PyTorch's own, if there is one."""
    frames = FRAME.findall(stack_trace + "\n") or [("", "0", "")]
    outside = [frame for frame in frames if not frame[0].startswith(tuple(torch.__path__))]
    file, line, code = (outside or frames)[-1]
    return file, int(line), code


def type_text(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        size = "nested" if value.is_nested else ", ".join(map(str, value.shape))
        return f": {str(value.dtype).removeprefix('torch.')}[{size}]"
    return f": {value}" if isinstance(value, torch.SymInt) else ""


def node_text(node: fx.Node) -> str:
    result = node.name + type_text(example_value(node))
    if node.op in ("placeholder", "get_attr"):
        return f"{'input' if node.op == 'placeholder' else 'constant'} {result}"
    if node.op == "output":
        return f"return {node.args[0]}"
    arguments = [*map(repr, node.args), *(f"{k}={v!r}" for k, v in node.kwargs.items())]
    receiver = f"{arguments.pop(0)}." if node.op == "call_method" else ""
    return f"{result} = {receiver}{operator_name(node.target)}({', '.join(arguments)})"


def example_value(node: fx.Node) -> Any:
    """A node's fake result. Dynamo and AOTAutograd keep it under different names."""
    return node.meta.get("val", node.meta.get("example_value"))


def fake_result(node: fx.Node, function: Any = None) -> Any:
    """The result of the node's target, or else of `function`, on its operands' fake values."""
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))
    with detect_fake_mode(tree_leaves((args, kwargs, node.meta.get("val")))):  # type: ignore[union-attr]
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
    """Give `old`'s users to `new`, which may start at another place in its storage."""
    views = [user for user in users_through_views(old) if is_view(user)]
    has_moved = layout_of(old) != layout_of(new)
    old.replace_all_uses_with(new)
    for view in views if has_moved else ():
        view.meta["val"] = fake_result(view)


def has_effect(node: fx.Node) -> bool:
    """Whether it must run, and in order, even if nothing uses its result."""
    return isinstance(node.target, OpaqueCallable) or node.is_impure()


def layout_of(node: fx.Node) -> list[Any]:
    """What the views of a node were traced with. As text, comparing sizes adds no guard."""
    return [
        (t.dtype, t.device, str((t.shape, t.stride(), t.storage_offset())), t.is_conj(), t.is_neg())
        if isinstance(t, torch.Tensor) and t.layout == torch.strided and not t.is_nested
        else id(t)
        for t in tree_leaves(node.meta["val"])
    ]
