"""Works out which nodes must run before which, and keeps them in an order that respects that.

A *node* is a loop nest or a call to ATen, PyTorch's library. Two rules order the nodes. A node that
uses some memory follows the last node that wrote it. And a node that writes some memory also
follows those that have read it since:

    op0:  y = exp(x)
    op1:  z = y @ w         follows op0, which wrote y
    op2:  x += 1            follows op0, which has to read the old x

Fusion merges two nodes into one. It cannot if a third has to run between them, since the merged
node would have to run both before and after that one.

Inductor builds this graph in `Scheduler.compute_dependencies`, in `scheduler.py`.
"""

import collections
import enum
from collections.abc import Iterable, Sequence

from ..ir.layout import Buffer
from ..ir.program import ExternKernel, Operation, Program, buffers_in
from .nests import LoopNest

Node = LoopNest | ExternKernel


def live_operations(program: Program) -> list[Operation]:
    """Return the operations that an output, a change to an input or a side effect depends on."""
    needed = {buffer.storage for buffer in buffers_in((program.outputs, program.inputs))}
    live = []
    for operation in reversed(program.operations):
        must_run = isinstance(operation, ExternKernel) and (
            operation.has_effect or operation.is_barrier
        )
        if must_run or any(buffer.storage in needed for buffer in operation.writes):
            needed.update(buffer.storage for buffer in operation.reads)
            live.append(operation)
    live.reverse()
    return live


def may_raise(node: Node) -> bool:
    """Whether a node may reject the values that it is given, as one that checks an index does."""
    if isinstance(node, ExternKernel):
        # Such a call is an assertion, or else a Python function that we cannot see into.
        return node.has_effect and not node.mutates
    return node.has_checks


class Imaginary(enum.Enum):
    """Memory that does not exist. Nodes pretend to use it, so that the two rules order them."""

    EFFECTS = enum.auto()  # written by calls with side effects, which therefore stay in order
    SIZES = enum.auto()  # written by a call that reveals or checks a size, and read by all
    CHECKS = enum.auto()  # written by nodes that may raise, and read by those that change an input


Memory = Buffer | Imaginary


def _memory_used(node: Node, inputs: set[Buffer]) -> tuple[list[Memory], list[Memory]]:
    """List what a node reads and what it writes. Buffers that share memory have one `storage`."""
    reads: list[Memory] = [buffer.storage for buffer in node.reads]
    writes: list[Memory] = [buffer.storage for buffer in node.writes]
    # A graph that is going to raise an error must not have changed its inputs first.
    if not inputs.isdisjoint(writes):
        reads.append(Imaginary.CHECKS)
    if may_raise(node):
        writes.append(Imaginary.CHECKS)
    if isinstance(node, ExternKernel) and node.has_effect:
        writes.append(Imaginary.EFFECTS)
    if isinstance(node, ExternKernel) and node.is_barrier:
        writes.append(Imaginary.SIZES)
    return reads, writes


class DependencyGraph:
    """Nodes in a valid order, with the dependencies between them.

    `before[node]` holds the nodes that it directly follows, and `after[node]` those that directly
    follow it. `position[node]` is its place in `slots`. A merge empties one slot rather than
    removing it, so that most nodes keep their positions.
    """

    def __init__(self, nodes: Sequence[Node], inputs: set[Buffer]) -> None:
        self.slots: list[Node | None] = list(nodes)
        self.position = {node: position for position, node in enumerate(nodes)}
        self.before: dict[Node, set[Node]] = {}
        self.after: dict[Node, set[Node]] = {node: set() for node in nodes}

        last_writer: dict[Memory, Node] = {}
        readers_since: dict[Memory, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            reads, writes = _memory_used(node, inputs)
            earlier = set()
            for memory in (*reads, *writes, Imaginary.SIZES):
                if memory in last_writer:
                    earlier.add(last_writer[memory])
            for memory in writes:
                earlier.update(readers_since.pop(memory, ()))
                last_writer[memory] = node
            for memory in reads:
                readers_since[memory].append(node)
            self.before[node] = earlier
            for other in earlier:
                self.after[other].add(node)

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.slots if node is not None]

    def edges(self) -> list[tuple[int, int]]:
        """List each direct dependency as two positions, the earlier one first."""
        edges = []
        for node, followers in self.after.items():
            edges += [(self.position[node], self.position[other]) for other in followers]
        return sorted(edges)

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def between(self, first: Node, second: Node) -> set[Node]:
        """Find the nodes that depend on `first`, however indirectly, and come before `second`."""
        found: set[Node] = set()
        pending, stop = [first], self.position[second]
        while pending:
            for node in self.after[pending.pop()]:
                if node not in found and self.position[node] < stop:
                    found.add(node)
                    pending.append(node)
        return found

    def _ancestors_after(self, first: Node, second: Node) -> set[Node]:
        """Find the nodes that `second` depends on, however indirectly, that come after `first`."""
        found: set[Node] = set()
        pending, start = [second], self.position[first]
        while pending:
            for node in self.before[pending.pop()]:
                if node not in found and self.position[node] > start:
                    found.add(node)
                    pending.append(node)
        return found

    def in_the_way(self, first: Node, second: Node) -> set[Node]:
        """Find the nodes that depend on `first`, and that `second` directly follows.

        The two can be merged only if there are none.
        """
        if len(self.after[first]) <= len(self.before[second]):
            return self.between(first, second) & self.before[second]
        # Hundreds of nodes may read one result. Then it is quicker to search back from `second`.
        dependents = {first}
        for node in self.in_order(self._ancestors_after(first, second)):
            if not dependents.isdisjoint(self.before[node]):
                dependents.add(node)
        dependents.remove(first)
        return dependents & self.before[second]

    def merge(self, first: Node, second: Node, fused: Node) -> None:
        """Replace two nodes by `fused`, which inherits the dependencies of both."""
        self._reorder(first, second, fused)
        pair = {first, second}
        self.before[fused] = (self.before.pop(first) | self.before.pop(second)) - pair
        self.after[fused] = (self.after.pop(first) | self.after.pop(second)) - pair
        for node in self.before[fused]:
            self.after[node] -= pair
            self.after[node].add(fused)
        for node in self.after[fused]:
            self.before[node] -= pair
            self.before[node].add(fused)

    def _reorder(self, first: Node, second: Node, fused: Node) -> None:
        """Put `fused` where `second` is, and move what depends on `first` to just after it.

        If `a` depends on `first` and `b` does not:

            first, a, b, second     ->     (empty), b, fused, a
        """
        dependents = self.between(first, second)
        self.slots[self.position[first]] = None
        # Only the slots from the earliest dependent up to `second` change.
        stop = self.position[second]
        start = min((self.position[node] for node in dependents), default=stop)
        affected = self.slots[start:stop]
        staying = [node for node in affected if node not in dependents]
        moving = [node for node in affected if node in dependents]
        self.slots[start : stop + 1] = [*staying, fused, *moving]
        for position in range(start, stop + 1):
            node = self.slots[position]
            if node is not None:
                self.position[node] = position
