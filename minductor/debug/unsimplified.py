"""A traced graph in; each of its indices as it was before simplification out.

The compiler simplifies an index the moment that it makes one, so the original is never kept. To see
it, the graph is lowered again with `ir/simplify.py` switched off.
"""

import collections
from collections.abc import Iterator

import numpy as np
from sympy import Expr
from torch import fx

from ..codegen.targets import get_target
from ..errors import CompileError
from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.evaluate import Iterations
from ..ir.layout import Buffer
from ..ir.program import ComputedBuffer, Program
from ..ir.simplify import simplifying
from ..ir.symbols import LoopVar, hint, variables
from ..ir.values import indirect_variables
from ..lowering.graph import lower

MAX_GROWTH = 1000  # copies of a loop variable in one index
SAMPLES = 16


class Unsimplified:
    """The second lowering need not match the first: with indices that no longer look equal, it may
    realize other tensors. So an index is matched by what it reads, not by where it stands."""

    def __init__(self, graph: GraphTrace) -> None:
        self.twins: dict[str, list[ComputedBuffer]] = collections.defaultdict(list)
        program, stage = graph.stages["ir"], graph.stages["simplified"]
        if _growth(stage.graph, program) > MAX_GROWTH:
            return
        token = simplifying.set(False)
        try:
            again = lower(stage, program.options, get_target(program.options.target).supports)
        except (CompileError, RecursionError):  # a lowering may rely on a simplified index
            return
        finally:
            simplifying.reset(token)
        for operation in again.operations:
            if isinstance(operation, ComputedBuffer):
                self.twins[operation.store.node].append(operation)

    def before(self, operation: ComputedBuffer, buffer: Buffer, index: Expr) -> Expr | None:
        """What `buffer[index]` in `operation` was simplified from, if that can be found."""
        indirect = indirect_variables(index)
        for other, raw in self._accesses(operation, buffer):
            theirs = indirect_variables(raw)
            if other.layout == buffer.layout and len(theirs) == len(indirect):
                raw = raw.xreplace(dict(zip(theirs, indirect, strict=True)))
                if _agree(raw, index):
                    return raw
        return None

    def _accesses(self, operation: ComputedBuffer, like: Buffer) -> Iterator[tuple[Buffer, Expr]]:
        for twin in self.twins[operation.store.node]:
            if (twin.outer, twin.inner) != (operation.outer, operation.inner):
                continue
            if like is operation.store.buffer:
                yield twin.store.buffer, twin.store.index
            loads = sorted(twin.body.loads, key=lambda load: load.buffer.name != like.name)
            yield from ((load.buffer, load.index) for load in loads)


def _growth(graph: fx.Graph, program: Program) -> int:
    """A reshape copies its index for each dimension, so an inlined chain grows exponentially."""
    realized = {operation.origins[-1].node for operation in program.operations}
    in_memory: set[fx.Node] = set()
    growth: dict[fx.Node, int] = {}
    for node in graph.nodes:
        inlined = [operand for operand in node.all_input_nodes if operand not in in_memory]
        growth[node] = max((growth[operand] for operand in inlined), default=1)
        is_view = getattr(node.target, "is_view", False)
        if node.op != "call_function" or node.name in realized or (is_view and not inlined):
            in_memory.add(node)
        words = ("view", "reshape", "roll", "as_strided", "pad", "repeat")
        if inlined and any(word in operator_name(node.target) for word in words):
            growth[node] *= max(2, getattr(inlined[0].meta.get("val"), "ndim", 0))
    return max(growth.values(), default=1)


def _agree(a: Expr, b: Expr) -> bool:
    """Whether two indices are equal at the last iteration, and at some random ones."""
    if a == b:
        return True
    random, scalars, values = np.random.default_rng(0), {}, {}
    for var in sorted(variables(a) | variables(b), key=str):
        size = max(hint(var.size), 1) if isinstance(var, LoopVar) else 0
        samples = np.append(random.integers(size, size=SAMPLES), size - 1) if size else var.hint
        scalars[var.name] = values[getattr(var, "value", None)] = samples
    state = Iterations({}, {}, scalars, np.array(True))
    state.values.update(values)  # type: ignore[arg-type]
    with np.errstate(all="ignore"):
        return bool(np.all(state.index(a) == state.index(b)))
