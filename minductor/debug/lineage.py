"""Traced graphs in; for every line of Python and every FX node, what it was made from.

    source line -> captured -> aten -> decomposed -> simplified

Later stages name the `simplified` nodes behind their lines themselves: see `ir/provenance.py`.
Inductor's counterpart is the provenance tracking in its `debug.py`.
"""

import collections
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from ..frontend.graphs import FRAME
from ..graph_trace import GraphTrace


class Frame(NamedTuple):
    """A line of Python. It made a node itself if it `is_innermost`, and otherwise by a call."""

    file: str
    line: int
    code: str
    is_innermost: bool


def frames(node: fx.Node) -> list[Frame]:
    """The user's frames, outermost first. PyTorch's own count only if there are no others."""
    found = FRAME.findall((node.stack_trace or "") + "\n")
    found = [frame for frame in found if not frame[0].startswith(tuple(torch.__path__))] or found
    last = len(found) - 1
    return [Frame(file, int(n), code.strip(), k == last) for k, (file, n, code) in enumerate(found)]


class Lineage:
    """Numbers each frame and node, and lists the numbers of its `parents`."""

    def __init__(self, graphs: Sequence[GraphTrace]) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.parents: list[list[int]] = []
        families = collections.defaultdict(list)  # a forward graph, and its backward graph
        for graph in graphs:
            families[id(graph.stages["captured"])].append(graph)
        for family in families.values():
            self._link_family(family)

    def number(self, item: Frame | fx.Node) -> int:
        if item not in self.numbers:
            self.numbers[item] = len(self.parents)
            self.parents.append([])
        return self.numbers[item]

    def link(self, child: fx.Node, parents: Iterable[Frame | fx.Node]) -> None:
        self.parents[self.number(child)].extend(map(self.number, parents))

    def _link_family(self, family: list[GraphTrace]) -> None:
        captured, aten = (_nodes(family[0], stage) for stage in ("captured", "aten"))
        for node in filter(_is_call, captured):
            self.link(node, frames(node))
        makers = _makers(aten, captured)
        for node in aten:
            self.link(node, [makers[node]] if node in makers else _frames_of_call(node))
        # The two are separate traces of the captured graph, so they are joined through it.
        wholes = _grouped(aten, makers)
        makers = _makers([n for graph in family for n in _nodes(graph, "decomposed")], captured)
        for graph in family:
            decomposed = _nodes(graph, "decomposed")
            for key, pieces in _grouped(decomposed, makers).items():
                for piece, whole in zip(pieces, _share_out(pieces, wholes[key]), strict=True):
                    maker = [makers[piece]] if piece in makers else _frames_of_call(piece)
                    self.link(piece, whole or maker)
            self._link_passes(decomposed, _nodes(graph, "simplified"))

    def _link_passes(self, before: list[fx.Node], after: list[fx.Node]) -> None:
        """A node keeps its name through the passes, unless it is replaced."""
        old, kept = {node.name: node for node in before}, {node.name for node in after}
        removed = collections.defaultdict(list)
        for node in before:
            if node.name not in kept:
                removed[_birth(node)].append(node)
        for node in after:
            if node.name not in old:  # a rule gives it the metadata of the node that it replaces
                self.link(node, removed[_birth(node)] or frames(node))
                continue
            self.link(node, [old[node.name]])
            for was, now in zip(_operands(old[node.name]), _operands(node), strict=False):
                is_twin = now.name in old and now.target == was.target
                if was.name not in kept and (is_twin or now.name not in old):
                    self.link(now, [was])


def _nodes(graph: GraphTrace, stage: str) -> list[fx.Node]:
    return list(graph.stages[stage].graph.nodes) if stage in graph.stages else []


def _is_call(node: fx.Node) -> bool:
    return node.op not in ("placeholder", "output")


def _frames_of_call(node: fx.Node) -> list[Frame]:
    return frames(node) if _is_call(node) else []


def _operands(node: fx.Node) -> list[fx.Node]:
    return [leaf for leaf in tree_leaves((node.args, node.kwargs)) if isinstance(leaf, fx.Node)]


def _maker_names(node: fx.Node) -> tuple[str, ...]:
    return tuple(source.name for source in node.meta.get("from_node", ()))


def _birth(node: fx.Node) -> Hashable:
    return _maker_names(node), node.meta.get("seq_nr"), _operator(node)


def _operator(node: fx.Node) -> str:
    """What it was decomposed from. As text, because each node has its own copy of the operator."""
    return str(node.meta.get("original_aten") or (node.target if _is_call(node) else node.op))


def _makers(nodes: list[fx.Node], captured: list[fx.Node]) -> dict[fx.Node, fx.Node]:
    """The captured node that was running when each of `nodes` was traced."""
    named = {node.name: node for node in captured}
    inputs = [node for node in captured if node.op == "placeholder"]
    makers = {n: named[name] for n in nodes for name in _maker_names(n) if name in named}
    # Autograd gives a backward node the sequence number of the forward node that it belongs to.
    forward = {node.meta.get("seq_nr"): maker for node, maker in reversed(makers.items())}
    for node in nodes:
        described = node.meta.get("desc")
        if node.op == "output":
            makers[node] = captured[-1]
        elif type(described).__name__ == "PlainAOTInput" and described.idx < len(inputs):  # type: ignore[union-attr]
            makers[node] = inputs[described.idx]  # type: ignore[union-attr]
        elif node not in makers and _is_backward(node) and node.meta.get("seq_nr") in forward:
            makers[node] = forward[node.meta.get("seq_nr")]
    return makers


def _is_backward(node: fx.Node) -> bool:
    return "backward" in node.meta.get("partitioner_tag", "")


def _grouped(nodes: list[fx.Node], makers: dict[fx.Node, fx.Node]) -> dict[Any, list[fx.Node]]:
    """Nodes that the same captured node made for the same ATen operator, in the same direction."""
    groups = collections.defaultdict(list)
    for node in nodes:
        maker = makers.get(node) or node.stack_trace or node.name
        groups[maker, _operator(node), _is_backward(node)].append(node)
    return groups


def _share_out(pieces: list[fx.Node], wholes: list[fx.Node]) -> list[list[fx.Node]]:
    """Uses of one operator decompose alike, so each has an equal run of the pieces. Failing that,
    a piece may have come from any of them."""
    if not wholes or len(pieces) % len(wholes):
        return [wholes] * len(pieces)
    return [[whole] for whole in wholes for _ in range(len(pieces) // len(wholes))]
