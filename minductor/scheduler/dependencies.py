"""Which nodes must run before which, and one order that respects that.

Inductor builds this graph in `Scheduler.compute_dependencies`, in `scheduler.py`.
"""

import collections
from collections.abc import Sequence

from ..ir.layout import Buffer
from ..ir.program import ComputedBuffer, ExternKernel, Operation, Program, buffers_in
from .nests import LoopNest

Node = LoopNest | ExternKernel


def live_operations(program: Program) -> list[Operation]:
    """Those that an output or an effect depends on."""
    needed = {buffer.storage for buffer in buffers_in((program.outputs, program.inputs))}
    live = []
    for operation in reversed(program.operations):
        has_effect = not isinstance(operation, ComputedBuffer) and operation.has_effect
        reveals_size = not isinstance(operation, ComputedBuffer) and operation.is_barrier
        if has_effect or reveals_size or any(b.storage in needed for b in operation.writes):
            needed.update(buffer.storage for buffer in operation.reads)
            live.append(operation)
    return live[::-1]


def may_raise(node: Node) -> bool:
    if isinstance(node, ExternKernel):
        return node.has_effect and not node.mutates  # as an assertion or an opaque callable has
    return node.has_checks


class DependencyGraph:
    """Nodes in a valid order, each with the set of nodes that it must follow."""

    def __init__(self, nodes: Sequence[Node], inputs: set[Buffer]) -> None:
        self.slots: list[Node | None] = list(nodes)  # a fusion leaves a gap, so positions hold
        self.position = {node: k for k, node in enumerate(nodes)}
        self.before: dict[Node, set[Node]] = {}
        self.after: dict[Node, set[Node]] = {node: set() for node in nodes}
        # For each piece of memory: its last writer, and its readers since. An effect or a check
        # counts as a use of imaginary memory, so that the same two rules keep those in order.
        writer: dict[object, Node] = {}
        readers: dict[object, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            reads: list[object] = [buffer.storage for buffer in node.reads]
            writes: list[object] = [buffer.storage for buffer in node.writes]
            if isinstance(node, ExternKernel):
                writes += ["effects"] * node.has_effect + ["sizes"] * node.is_barrier
            # A call that is going to raise must not have changed its inputs first.
            writes += ["checks"] * may_raise(node)
            reads += ["checks"] * any(storage in inputs for storage in writes)
            earlier = {writer[memory] for memory in (*reads, *writes, "sizes") if memory in writer}
            for memory in writes:
                earlier.update(readers.pop(memory, ()))
                writer[memory] = node
            for memory in reads:
                readers[memory].append(node)
            self.before[node] = earlier - {node}
            for other in self.before[node]:
                self.after[other].add(node)

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.slots if node is not None]

    def between(self, first: Node, second: Node) -> set[Node]:
        """The nodes that depend on `first`, however indirectly, and come before `second`."""
        found, pending, stop = set(), [first], self.position[second]
        while pending:
            for node in self.after[pending.pop()]:
                if node not in found and self.position[node] < stop:
                    found.add(node)
                    pending.append(node)
        return found

    def in_the_way(self, first: Node, second: Node) -> set[Node]:
        """The nodes that `second` directly follows, and that themselves depend on `first`."""
        if len(self.after[first]) <= len(self.before[second]):
            return self.between(first, second) & self.before[second]
        # Hundreds of nodes may read one result. Then it is quicker to search back from `second`.
        ancestors, pending, start = set(), [second], self.position[first]
        while pending:
            for node in self.before[pending.pop()]:
                if node not in ancestors and self.position[node] > start:
                    ancestors.add(node)
                    pending.append(node)
        dependents = {first}
        for node in sorted(ancestors, key=self.position.__getitem__):
            if not dependents.isdisjoint(self.before[node]):
                dependents.add(node)
        return (dependents - {first}) & self.before[second]

    def merge(self, first: Node, second: Node, fused: Node) -> None:
        """Replace two nodes by one. What depends on `first` moves down to stay behind it."""
        dependents = self.between(first, second)
        self.slots[self.position[first]] = None
        # Nothing moves that comes before the earliest of them.
        stop = self.position[second]
        start = min(map(self.position.__getitem__, dependents), default=stop)
        others = self.slots[start:stop]
        staying = [node for node in others if node not in dependents]
        moving = [node for node in others if node in dependents]
        self.slots[start : stop + 1] = [*staying, fused, *moving]
        for position in range(start, stop + 1):
            if (node := self.slots[position]) is not None:
                self.position[node] = position
        for edges, reverse in ((self.before, self.after), (self.after, self.before)):
            edges[fused] = (edges.pop(first) | edges.pop(second)) - {first, second}
            for neighbour in edges[fused]:
                reverse[neighbour] -= {first, second}
                reverse[neighbour].add(fused)
