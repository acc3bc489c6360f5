"""The frames behind a trace's nodes in; a listing of the Python functions that hold them out."""

import ast
import collections
import itertools
import linecache
import os
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from ..debug.lineage import Frame, Lineage
from ..graph_trace import GraphTrace
from .lines import Line, coloured, line

Place = tuple[str, int]

MAX_IDLE_LINES = 12
IDLE = {"tokens", "number"}  # all that a line has if it made no node


def source_listing(graphs: Sequence[GraphTrace], lineage: Lineage) -> list[Line]:
    frames: dict[Place, list[Frame]] = collections.defaultdict(list)
    for frame in lineage.numbers:
        if isinstance(frame, Frame):
            frames[frame.file, frame.line].append(frame)
    breaks = dict(filter(None, map(_graph_break, graphs)))
    files: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for (file, number), found in frames.items():
        files[file][number] = found[0].code

    listing = []
    for file, used in files.items():
        for first, text in _excerpts(file, used):
            listing.append(line([" " + _title(file)], heading=True))
            for number, tokens in enumerate(coloured(textwrap.dedent(text)), first):
                here = frames.get((file, number), [])
                made = [lineage.number(frame) for frame in here if frame.is_innermost]
                called = [lineage.number(frame) for frame in here if not frame.is_innermost]
                note = breaks.get((file, number))
                listing.append(line(tokens, made, called, number=number, note=note))
    return _abridged(listing) or [line("# Dynamo recorded no source lines.")]


def _graph_break(graph: GraphTrace) -> tuple[Place, str] | None:
    """Where Dynamo had to end this graph early, and why."""
    why = getattr(graph.stages["captured"].module, "compile_subgraph_reason", None)
    if why is None or not why.graph_break or not why.user_stack:
        return None
    frame, reason = why.user_stack[-1], why.reason.strip().partition("\n")[0]
    if reason.startswith("generic_jump"):
        reason = "a branch depends on a tensor's value"
    return (frame.filename, frame.lineno), f"graph break: {reason}"


def _title(file: str) -> str:
    """Never the whole path, which is the user's own business."""
    is_cell = re.search(r"ipykernel_\d+|<ipython-input", file)
    return "notebook cell" if is_cell else os.path.basename(file)


def _excerpts(file: str, used: dict[int, str]) -> list[tuple[int, str]]:
    """The functions that hold the `used` lines, each with the number of its first line."""
    lines = [text.rstrip("\r\n") for text in linecache.getlines(file)]
    if not all(n <= len(lines) and code in lines[n - 1] and n > 0 for n, code in used.items()):
        # The file has gone or changed. The trace still knows what these lines said.
        return [(n, used[n] or "# the source of this line is not available") for n in sorted(used)]
    try:
        tree = ast.parse("\n".join(lines))
    except (SyntaxError, ValueError):
        tree = ast.Module([], [])
    # They stay in the order in which they first ran.
    spans = dict.fromkeys(_function_at(tree, n) or range(n, n + 1) for n in used)
    outermost = [a for a in spans if not any(a != b and a[0] in b and a[-1] in b for b in spans)]
    return [(span[0], "\n".join(lines[span[0] - 1 : span[-1]])) for span in outermost]


def _function_at(node: Any, number: int) -> range | None:
    """The lines of the innermost function that holds a line."""
    span = range(node.lineno, node.end_lineno + 1) if hasattr(node, "lineno") else None
    if span is not None and number not in span:
        return None
    inner = filter(None, (_function_at(child, number) for child in ast.iter_child_nodes(node)))
    return next(inner, span if isinstance(node, ast.FunctionDef | ast.Lambda) else None)


def _abridged(lines: list[Line]) -> list[Line]:
    """Without the middle of any long stretch that made no node, such as a docstring."""
    kept = []
    for matters, group in itertools.groupby(lines, lambda one: bool(one.keys() - IDLE)):
        run = list(group)
        if not matters and len(run) > MAX_IDLE_LINES:
            run[3:-2] = [line([f"c    ⋯ {len(run) - 5} lines"], number=" ")]
        kept += run
    return kept
