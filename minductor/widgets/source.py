"""The frames behind a trace's nodes in; a listing of the Python functions that hold them out."""

import ast
import collections
import linecache
import os
import re
import textwrap
from collections.abc import Sequence

from ..debug.lineage import Frame, Lineage
from ..records import GraphTrace
from .lines import Line, coloured, line

Place = tuple[str, int]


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
    return listing or [line("# Dynamo recorded no source lines.")]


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
    functions = _functions("\n".join(lines))
    spans: list[range] = []
    for number in used:  # in the order in which they first ran
        holders = [span for span in functions if number in span]
        spans.append(min(holders, key=len, default=range(number, number + 1)))
    spans = list(dict.fromkeys(spans))
    outermost = [a for a in spans if not any(a != b and a[0] in b and a[-1] in b for b in spans)]
    return [(span[0], "\n".join(lines[span[0] - 1 : span[-1]])) for span in outermost]


def _functions(source: str) -> list[range]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    found = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda))
    return [range(node.lineno, (node.end_lineno or node.lineno) + 1) for node in found]
