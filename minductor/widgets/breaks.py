"""Writes the notes on graph breaks that the explorer shows in the user's Python.

A *graph break* is a place where Dynamo met Python that it could not capture, and had to end a
graph. A break in a helper is also one in each line that calls the helper.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..graph_trace import GraphTrace
from ..torch_internals.call_stack import is_torchs

NO_REASON = "graph break"
INSIDE_CALL = "graph break: inside this call"
COMPILED_APART = "graph break: what this line calls is compiled on its own"


class Break(NamedTuple):
    file: str
    line: int
    code: str
    note: str


def graph_breaks(graphs: Sequence[GraphTrace]) -> list[Break]:
    """List the breaks. If a line has several, the one that says most is the last."""
    resumed, inside, apart, explained = [], [], [], []
    for graph in graphs:
        # Dynamo gives its reason with the graph that it ended. If no operation came before the
        # break then there is no such graph, and only the callers of the next one show the break.
        for file, line, code, is_call in graph.callers:
            if is_call:
                apart.append(Break(file, line, code, COMPILED_APART))
            else:
                resumed.append(Break(file, line, code, NO_REASON))
        if ending := list(_ending(graph)):
            inside += ending[:-1]
            explained.append(ending[-1])
    return [*resumed, *inside, *apart, *explained]


def _ending(graph: GraphTrace) -> Iterator[Break]:
    """The user's lines that were running when a break ended `graph`, outermost first."""
    if graph.name:  # a subgraph
        return
    why = getattr(graph.stages["captured"].module, "compile_subgraph_reason", None)
    if why is None or not why.graph_break:
        return
    reason = why.reason.strip().partition("\n")[0]
    if reason.startswith("generic_jump"):  # Dynamo gives its reason only as text
        reason = "a branch depends on a tensor's value"
    stack = [frame for frame in why.user_stack or () if not is_torchs(frame.filename)]
    for frame in stack:
        note = f"graph break: {reason}" if frame is stack[-1] else INSIDE_CALL
        yield Break(frame.filename, frame.lineno, frame.line or "", note)
