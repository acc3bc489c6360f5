"""Makes an outline of a program whose Python the explorer cannot show.

Dynamo records no lines inside `torch.nn`'s modules, or for code that has no file. It does record
which modules were running, so `nn.Sequential(nn.Linear(4, 4), nn.ReLU())` is shown as:

    Sequential
        (0): Linear
            linear(...)
        (1): ReLU
            relu(...)
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from torch import fx

from ..debug.lineage import Lineage
from ..frontend.graphs import CALLS, operator_name
from ..graph_trace import GraphTrace
from .lines import COMMENT, FUNCTION, PLAIN, Line, line

TITLE = "outline"
EXPLANATION = "# Dynamo keeps no source lines for this code. These are the calls that it made."
INDENT = "    "


class ModuleCall(NamedTuple):
    key: str  # tells two calls of one module apart
    path: str  # such as "L['fn'].layers.0"
    kind: type


def outline(graphs: Sequence[GraphTrace], lineage: Lineage) -> list[Line]:
    """Outline each captured graph that has a call with no line of Python behind it."""
    # A forward graph and its backward graph share one captured graph.
    captured = {id(g.stages["captured"]): g.stages["captured"] for g in graphs if not g.name}
    lines = []
    for stage in captured.values():
        calls = [node for node in stage.graph.nodes if node.op in CALLS]
        if any(map(_has_no_source, calls)):
            lines += _lines(calls, lineage, depth=0, parent_path="")
    if not lines:
        return []
    title = line([PLAIN + TITLE], heading=True)
    return [title, line([COMMENT + EXPLANATION], number=" "), *lines]


def _has_no_source(node: fx.Node) -> bool:
    return node.stack_trace == ""  # it is None in a node that Dynamo added for its own purposes


def _lines(nodes: list[fx.Node], lineage: Lineage, depth: int, parent_path: str) -> list[Line]:
    """Outline `nodes`, which were all made inside the same `depth` modules."""
    lines = []
    indent = PLAIN + INDENT * depth
    for module, group in itertools.groupby(nodes, lambda node: _module_at(node, depth)):
        members = list(group)
        if module is None:
            for node in filter(_has_no_source, members):
                call = [indent, FUNCTION + operator_name(node.target), PLAIN + "(...)"]
                lines.append(line(call, [lineage.number(node)], number=" "))
            continue
        text = module.kind.__name__
        if depth > 0:
            text = f"({module.path.removeprefix(parent_path + '.')}): {text}"
        lines.append(line([indent + text], within=map(lineage.number, members), number=" "))
        if any(map(_has_no_source, members)):  # or else its own Python is shown
            lines += _lines(members, lineage, depth + 1, module.path)
    return lines


def _module_at(node: fx.Node, depth: int) -> ModuleCall | None:
    """Of the modules that were running when `node` was made, the one `depth` from the outside."""
    running = list(node.meta.get("nn_module_stack", {}).items())
    if depth >= len(running):
        return None
    key, (path, kind) = running[depth]
    return ModuleCall(key, path, kind)
