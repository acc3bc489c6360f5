"""Runs one of the user's passes over an FX graph, and works out what it changed.

An FX graph is a list of *nodes*. Each calls its `target` on operands, which are mostly earlier
nodes. A node's `meta` is a dict of what is known about it, such as its result's size and dtype and
the line of the user's program that made it. A *pass* is a function that edits a graph in place.

A node that a pass makes has an empty `meta`. To fill that in we need to know which old node it
stands for, and there are two ways to find out. Suppose that a pass turns

    a = sin(x)                  b = my_sin(x)
    y = exp(a)        into      y = exp(b)

1. If it called `a.replace_all_uses_with(b)`, FX *announces* to a hook of ours that b replaces a.
2. If it assigned `y.args = (b,)`, nothing is announced. But b is in the *position* among y's
   operands where a used to be.

Either way the changes are `{b: a's meta, y: y's old meta}`, and b is given a's source line.
Inductor finds the nodes that a pass has changed with `FakeTensorUpdater`, in `fx_utils.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import fx

from ..torch_internals.dynamo import watching_replacements
from ..torch_internals.pytrees import tree_leaves

Pass = Callable[[fx.Graph], object]
Meta = dict[str, Any]
# Each node that a pass made or edited, and the `meta` of the node that was there before. That is
# empty for a new node that replaces none.
Changes = dict[fx.Node, Meta]

# The entries of a `meta` that say where in the user's program a node came from.
SOURCE_KEYS = ("stack_trace", "from_node", "seq_nr")


@dataclass(frozen=True)
class Snapshot:
    """A node as it was before the pass."""

    target: object
    operands: list[object]
    meta: Meta


def run_pass(user_pass: Pass, graph: fx.Graph, module: Any) -> Changes:
    """Run a pass, give each new node a source line, and return the changes.

    `module` is the `fx.GraphModule` that holds the graph's constants.
    """
    before = {node: Snapshot(node.target, _operands(node), dict(node.meta)) for node in graph.nodes}
    announced = _run_and_listen(user_pass, graph, module, before)
    by_position = _replacements_by_position(graph, before)

    changes: Changes = {}
    for node in reversed(graph.nodes):  # backwards, since a new node may take its user's line
        if node not in before:
            if node in by_position:
                changes[node] = by_position[node]
            else:
                changes[node] = announced.get(node.name, {})
            _inherit_source(node, changes[node])
        elif node.target is not before[node].target:
            changes[node] = before[node].meta
            node.meta.pop("original_aten", None)  # the operator that it used to be a part of
        elif repr(_operands(node)) != repr(before[node].operands):  # as text, 1 and 1.0 differ
            changes[node] = before[node].meta
    return changes


def source_of(meta: Meta) -> Meta:
    """The part of a `meta` that says where in the user's program its node came from."""
    return {key: meta[key] for key in SOURCE_KEYS if key in meta}


def _operands(node: fx.Node) -> list[object]:
    """All of a node's arguments in one flat list: `[x, y, 0]` for `cat([x, y], dim=0)`."""
    return tree_leaves((node.args, node.kwargs))


def _run_and_listen(
    user_pass: Pass, graph: fx.Graph, module: fx.GraphModule, before: dict[fx.Node, Snapshot]
) -> dict[str, Meta]:
    """Run a pass. For each replacement announced, map the new node's name to the old `meta`."""
    announced: dict[str, Meta] = {}

    def on_replacement(old: fx.Node, new: str, user: fx.Node) -> None:
        if old in before:
            announced[new] = before[old].meta
        else:  # the pass made `old` too, so `new` stands for whatever that did
            announced[new] = announced.get(old.name, {})

    graph.owning_module = module  # which is where FX looks for constants, and for hooks
    with watching_replacements(module, on_replacement):
        _run_and_check(user_pass, graph)
    return announced


def _run_and_check(user_pass: Pass, graph: fx.Graph) -> None:
    """Run a pass, and give its likely mistakes a clear message."""
    try:
        result = user_pass(graph)
    except AttributeError as error:
        if error.name != "__name__":  # FX names a new node after its target's `__name__`
            raise
        raise TypeError(f"FX cannot name {error.obj!r}; wrap it in make_fallback") from error
    if isinstance(result, fx.GraphModule):
        result = result.graph
    if isinstance(result, fx.Graph) and result is not graph:
        raise TypeError("a pass must edit the graph that it is given, not return another")
    graph.lint()  # raises if, for instance, a node is used before it is defined


def _replacements_by_position(graph: fx.Graph, before: dict[fx.Node, Snapshot]) -> Changes:
    """Map each new node that took an old one's place as an operand to that old one's `meta`."""
    replaced: Changes = {}
    for user in reversed(graph.nodes):  # backwards, so that the first user has the last word
        if user not in before:
            continue
        for new, old in zip(_operands(user), before[user].operands, strict=False):
            if isinstance(new, fx.Node) and new not in before and isinstance(old, fx.Node):
                replaced[new] = before[old].meta
    return replaced


def _inherit_source(node: fx.Node, replaced: Meta) -> None:
    """Give a new node the source line of the node that it replaces, or else of a neighbour."""
    if replaced:
        source = source_of(replaced)
    elif neighbours := [*node.users, *node.all_input_nodes]:
        source = source_of(neighbours[0].meta)
    else:
        source = {}
    node.meta = source | node.meta  # whatever the pass itself put there is kept
