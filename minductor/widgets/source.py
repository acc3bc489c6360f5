"""Makes the explorer's listing of the user's own Python.

It shows each function that holds a line which made a graph node, and links that line to the node.
A *frame* is such a line, as `debug/lineage.py` finds it. A *graph break* is a place where Dynamo
met Python that it could not capture, and had to end a graph.
"""

import ast
import collections
import itertools
import linecache
import os
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from ..debug.lineage import Frame, Lineage
from ..graph_trace import GraphTrace
from .lines import COMMENT, PLAIN, Line, coloured, line

Place = tuple[str, int]  # a file, and the number of a line

# A longer run of lines that made no node is cut down to its first and its last few.
MAX_IDLE_LINES = 12
FIRST_KEPT, LAST_KEPT = 3, 2

NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|<ipython-input")  # in the file name that IPython gives


class Excerpt(NamedTuple):
    first_line: int
    text: str


def source_listing(graphs: Sequence[GraphTrace], lineage: Lineage) -> list[Line]:
    frames: dict[Place, list[Frame]] = collections.defaultdict(list)
    used_lines: dict[str, dict[int, str]] = collections.defaultdict(dict)  # by file and number
    for frame in lineage.numbers:
        if isinstance(frame, Frame):
            frames[frame.file, frame.line].append(frame)
            used_lines[frame.file].setdefault(frame.line, frame.code)
    breaks = _graph_breaks(graphs)

    listing = []
    for file, used in used_lines.items():
        for first_line, text in _excerpts(file, used):
            listing.append(line([PLAIN + _title(file)], heading=True))
            for number, tokens in enumerate(coloured(textwrap.dedent(text)), first_line):
                here = frames.get((file, number), [])
                made = [lineage.number(frame) for frame in here if frame.is_innermost]
                called = [lineage.number(frame) for frame in here if not frame.is_innermost]
                note = breaks.get((file, number))
                listing.append(line(tokens, made, called, number=number, note=note))
    return _abridged(listing) or [line("# Dynamo recorded no source lines.")]


def _graph_breaks(graphs: Sequence[GraphTrace]) -> dict[Place, str]:
    """Write a note for each line at which Dynamo had to end a graph early."""
    notes = {}
    for graph in graphs:
        if graph.name:  # a subgraph
            continue
        why = getattr(graph.stages["captured"].module, "compile_subgraph_reason", None)
        if why is None or not why.graph_break or not why.user_stack:
            continue
        reason = why.reason.strip().partition("\n")[0]
        if reason.startswith("generic_jump"):  # Dynamo gives its reason only as text
            reason = "a branch depends on a tensor's value"
        frame = why.user_stack[-1]
        notes[frame.filename, frame.lineno] = f"graph break: {reason}"
    return notes


def _title(file: str) -> str:
    """Name a file without its folder, which a page that is shared should not give away."""
    return "notebook cell" if NOTEBOOK_CELL.search(file) else os.path.basename(file)


def _excerpts(file: str, used: dict[int, str]) -> list[Excerpt]:
    """Cut out the functions that hold the `used` lines, in the order in which they first ran."""
    lines = [text.rstrip("\r\n") for text in linecache.getlines(file)]
    if not _still_has(lines, used):
        # The file has gone or changed. The trace still knows what these lines said.
        unknown = "# the source of this line is not available"
        return [Excerpt(number, used[number] or unknown) for number in sorted(used)]
    try:
        tree = ast.parse("\n".join(lines))
    except (SyntaxError, ValueError):  # then each line is shown alone
        tree = ast.Module([], [])

    spans = []
    for number in used:
        span = _function_at(tree, number) or range(number, number + 1)
        if span not in spans:
            spans.append(span)
    excerpts = []
    for span in spans:
        first, last = span[0], span[-1]
        is_nested = any(other != span and first in other and last in other for other in spans)
        if not is_nested:
            excerpts.append(Excerpt(first, "\n".join(lines[first - 1 : last])))
    return excerpts


def _still_has(lines: list[str], used: dict[int, str]) -> bool:
    for number, code in used.items():
        if not 1 <= number <= len(lines) or code not in lines[number - 1]:
            return False
    return True


def _function_at(node: ast.AST, number: int) -> range | None:
    """Find the lines of the innermost function, within `node`, that holds line `number`."""
    span = None
    if isinstance(node, ast.stmt | ast.expr):  # other nodes may have no place of their own
        span = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        if number not in span:
            return None
    for child in ast.iter_child_nodes(node):
        inner = _function_at(child, number)
        if inner is not None:
            return inner
    return span if isinstance(node, ast.FunctionDef | ast.Lambda) else None


def _abridged(lines: list[Line]) -> list[Line]:
    """Leave out the middle of any long run of lines that made no node, such as a docstring."""
    kept = []
    for is_idle, group in itertools.groupby(lines, _is_idle):
        run = list(group)
        if is_idle and len(run) > MAX_IDLE_LINES:
            left_out = len(run) - FIRST_KEPT - LAST_KEPT
            gap = line([f"{COMMENT}    ⋯ {left_out} lines"], number=" ")
            run = [*run[:FIRST_KEPT], gap, *run[-LAST_KEPT:]]
        kept += run
    return kept


def _is_idle(source_line: Line) -> bool:
    """Whether it has text and a number alone: no link to a node, and no note."""
    return source_line.keys() <= {"tokens", "number"}
