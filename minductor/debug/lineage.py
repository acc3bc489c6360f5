"""Links each node of a trace's graphs to what it was made from, back to a line of Python.

The explorer follows these links to light up related lines. For `y = x.softmax(0)` they are:

    source line  <-  captured  <-  aten      <-  decomposed        <-  simplified
    y = x.so...      softmax       _softmax      amax, sub, exp...     amax, sub, exp...

What a node was made from are its *parents*. PyTorch does not record those, so they are worked out
from the notes that it leaves in `node.meta`. The chief of these names an ATen node's *maker*: the
captured node that was running when it was traced.

Later stages name the `simplified` nodes behind their lines themselves. Inductor's counterpart is
the provenance tracking in its `debug.py`.
"""

import collections
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, NamedTuple

from torch import fx

from ..frontend.graphs import FRAME
from ..graph_trace import GraphTrace
from ..torch_internals.aot import PlainAOTInput
from ..torch_internals.call_stack import is_torchs
from ..torch_internals.pytrees import tree_leaves

# How AOTAutograd marks the nodes that compute gradients.
BACKWARD_TAGS = ("is_backward", "must_be_in_backward")

Makers = dict[fx.Node, fx.Node]


class Frame(NamedTuple):
    """A line of Python. It made a node itself if it `is_innermost`, and otherwise by a call."""

    file: str
    line: int
    code: str
    is_innermost: bool


def frames(node: fx.Node) -> list[Frame]:
    """List the lines that were running when `node` was made, outermost first.

    PyTorch's own lines count only if there are no others.
    """
    stack = FRAME.findall((node.stack_trace or "") + "\n")
    users = [(file, line, code) for file, line, code in stack if not is_torchs(file)]
    stack = users or stack
    found = []
    for depth, (file, line, code) in enumerate(stack, start=1):
        found.append(Frame(file, int(line), code.strip(), is_innermost=depth == len(stack)))
    return found


class Lineage:
    """Numbers each frame and node. `parents[n]` lists the numbers of what number n came from."""

    def __init__(self, graphs: Sequence[GraphTrace]) -> None:
        self.numbers: dict[Frame | fx.Node, int] = {}
        self.parents: list[list[int]] = []
        families = collections.defaultdict(list)
        for graph in graphs:
            families[id(graph.stages.get("captured", graph))].append(graph)  # a subgraph has none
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
        """Link graphs that share their first two stages: a forward graph and its backward graph."""
        captured = _nodes(family[0], "captured")
        # If a function was compiled on its own, its nodes do not know which lines called it.
        calls = []
        for file, line, code, is_call in family[0].callers:
            if is_call:
                calls.append(Frame(file, line, code, is_innermost=False))
        for node in captured:
            if _is_call(node):
                self.link(node, [*calls, *frames(node)])

        aten = _nodes(family[0], "aten")
        aten_makers = _makers(aten, captured)
        for node in aten:
            self.link(node, _maker_or_frames(node, aten_makers))

        # `decomposed` is not made from `aten`: they are separate traces of the captured graph. So
        # an operator (a whole) and the nodes that it became (its pieces) are matched by maker.
        wholes = _grouped(aten, aten_makers)
        all_decomposed = []
        for graph in family:
            all_decomposed += _nodes(graph, "decomposed")
        makers = _makers(all_decomposed, captured)
        for graph in family:
            decomposed = _nodes(graph, "decomposed")
            for key, pieces in _grouped(decomposed, makers).items():
                for piece, parents in _share_out(pieces, wholes.get(key, [])).items():
                    self.link(piece, parents or _maker_or_frames(piece, makers))
            self._link_passes(decomposed, _nodes(graph, "simplified"))

    def _link_passes(self, before: list[fx.Node], after: list[fx.Node]) -> None:
        """Link nodes across the graph passes, where a node keeps its name unless it is replaced."""
        old = {node.name: node for node in before}
        kept = {node.name for node in after}
        removed = collections.defaultdict(list)
        for node in before:
            if node.name not in kept:
                removed[_signature(node)].append(node)
        for node in after:
            if node.name not in old:  # a rule gives it the metadata of the node that it replaces
                self.link(node, removed[_signature(node)] or frames(node))
                continue
            self.link(node, [old[node.name]])
            # If an operand was removed, then the one now in its place does its work, so long as
            # that is a new node, or a duplicate that the removed one was merged with.
            for was, now in zip(_operands(old[node.name]), _operands(node), strict=False):
                is_new_or_duplicate = now.name not in old or now.target == was.target
                if was.name not in kept and is_new_or_duplicate:
                    self.link(now, [was])


def _nodes(
    graph: GraphTrace, stage: Literal["captured", "aten", "decomposed", "simplified"]
) -> list[fx.Node]:
    if stage not in graph.stages:  # the compilation failed before it, or it is a subgraph
        return []
    return list(graph.stages[stage].graph.nodes)


def _is_call(node: fx.Node) -> bool:
    return node.op not in ("placeholder", "output")


def _is_backward(node: fx.Node) -> bool:
    return node.meta.get("partitioner_tag") in BACKWARD_TAGS


def _operands(node: fx.Node) -> list[fx.Node]:
    return [leaf for leaf in tree_leaves((node.args, node.kwargs)) if isinstance(leaf, fx.Node)]


def _maker_names(node: fx.Node) -> tuple[str, ...]:
    return tuple(source.name for source in node.meta.get("from_node", ()))


def _signature(node: fx.Node) -> Hashable:
    """What a node has in common with any node that was given a copy of its metadata."""
    return _maker_names(node), node.meta.get("seq_nr"), _operator(node)


def _operator(node: fx.Node) -> str:
    """Name the operator that `node` is a piece of. As objects, equal operators may differ."""
    if whole := node.meta.get("original_aten"):
        return str(whole)
    return str(node.target) if _is_call(node) else node.op


def _makers(nodes: list[fx.Node], captured: list[fx.Node]) -> Makers:
    """Find the maker of each of `nodes` that has one."""
    named = {node.name: node for node in captured}
    makers = {}
    for node in nodes:
        for name in _maker_names(node):
            if name in named:
                makers[node] = named[name]

    # Autograd gives a backward node the sequence number of the forward node that it belongs to.
    by_sequence_number: dict[int | None, fx.Node] = {}
    for node, maker in makers.items():
        by_sequence_number.setdefault(node.meta.get("seq_nr"), maker)

    inputs = [node for node in captured if node.op == "placeholder"]
    for node in nodes:
        description = node.meta.get("desc")
        sequence_number = node.meta.get("seq_nr")
        if node.op == "output" and captured:
            makers[node] = captured[-1]
        elif isinstance(description, PlainAOTInput) and description.idx < len(inputs):
            makers[node] = inputs[description.idx]
        elif node not in makers and _is_backward(node) and sequence_number in by_sequence_number:
            makers[node] = by_sequence_number[sequence_number]
    return makers


def _maker_or_frames(node: fx.Node, makers: Makers) -> Sequence[Frame | fx.Node]:
    if node in makers:
        return [makers[node]]
    return frames(node) if _is_call(node) else []


def _grouped(nodes: list[fx.Node], makers: Makers) -> dict[Hashable, list[fx.Node]]:
    """Group the nodes by maker, by ATen operator, and by whether they are forward or backward."""
    groups: dict[Hashable, list[fx.Node]] = collections.defaultdict(list)
    for node in nodes:
        maker = makers.get(node) or node.stack_trace or node.name
        groups[maker, _operator(node), _is_backward(node)].append(node)
    return groups


def _share_out(pieces: list[fx.Node], wholes: list[fx.Node]) -> dict[fx.Node, list[fx.Node]]:
    """Say which of `wholes`, all uses of one operator, each piece came from.

    Such uses decompose alike, so of six pieces and two wholes, the first three go to the first. If
    the pieces do not divide evenly, each may have come from any of the wholes.
    """
    if not wholes or len(pieces) % len(wholes) != 0:
        return dict.fromkeys(pieces, wholes)
    pieces_each = len(pieces) // len(wholes)
    return {piece: [wholes[position // pieces_each]] for position, piece in enumerate(pieces)}
