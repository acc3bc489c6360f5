"""Makes the explorer's listing of the user's own Python.

It shows each function that holds a line which made a graph node, and links that line to the node.
A *frame* is such a line, as `debug/lineage.py` finds it. `breaks.py` adds notes on graph breaks,
and `outline.py` stands in for code that has no lines to show.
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
from .breaks import graph_breaks
from .lines import COMMENT, PLAIN, Line, coloured, line
from .outline import outline

Place = tuple[str, int]  # a file, and the number of a line

# A longer run of lines that made no node is cut down to its first and its last few.
MAX_IDLE_LINES = 12
FIRST_KEPT, LAST_KEPT = 3, 2

NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|<ipython-input")  # in the file name that IPython gives

Function = ast.FunctionDef | ast.Lambda
Scope = Function | ast.ClassDef


class Excerpt(NamedTuple):
    file: str
    numbers: range  # of its lines
    text: str
    owner: str = ""  # the class, if it is a method
    passes_call_on: bool = False  # as the wrapper that a decorator makes does


def source_listing(graphs: Sequence[GraphTrace], lineage: Lineage) -> list[Line]:
    frames: dict[Place, list[Frame]] = collections.defaultdict(list)
    used_lines: dict[str, dict[int, str]] = collections.defaultdict(dict)  # by file and number
    for frame in lineage.numbers:
        if isinstance(frame, Frame):
            frames[frame.file, frame.line].append(frame)
            used_lines[frame.file].setdefault(frame.line, frame.code)
    notes: dict[Place, str] = {}
    for file, number, code, note in graph_breaks(graphs):
        notes[file, number] = note
        used_lines[file].setdefault(number, code)

    excerpts = []
    for file, used in used_lines.items():
        excerpts += _excerpts(file, used)
    # Decorators run first, but a reader has come for the function inside them, so they go last.
    excerpts.sort(key=lambda excerpt: _only_wraps(excerpt, frames))

    listing = outline(graphs, lineage)
    for excerpt in excerpts:
        listing.append(line([PLAIN + _title(excerpt)], heading=True))
        rows = coloured(textwrap.dedent(excerpt.text))
        for number, tokens in enumerate(rows, excerpt.numbers.start):
            here = frames.get((excerpt.file, number), [])
            made = [lineage.number(frame) for frame in here if frame.is_innermost]
            called = [lineage.number(frame) for frame in here if not frame.is_innermost]
            note = notes.get((excerpt.file, number), "")
            listing.append(line(tokens, made, called, number=number, note=note))
    return _abridged(listing) or [line("# Dynamo recorded no source lines.")]


def _only_wraps(excerpt: Excerpt, frames: dict[Place, list[Frame]]) -> bool:
    """Whether a function passes its call on to another, and makes no node itself."""
    for number in excerpt.numbers:
        if any(frame.is_innermost for frame in frames.get((excerpt.file, number), [])):
            return False
    return excerpt.passes_call_on


def _title(excerpt: Excerpt) -> str:
    """Name the file without its folder, which a page that is shared should not give away."""
    is_cell = NOTEBOOK_CELL.search(excerpt.file)
    name = "notebook cell" if is_cell else os.path.basename(excerpt.file)
    return f"{name}: {excerpt.owner}" if excerpt.owner else name


def _excerpts(file: str, used: dict[int, str]) -> list[Excerpt]:
    """Cut out the functions that hold the `used` lines, in the order in which they first ran."""
    lines = [text.rstrip("\r\n") for text in linecache.getlines(file)]
    if not _still_has(lines, used):
        # The file has gone or changed. The trace still knows what these lines said.
        unknown = "# the source of this line is not available"
        return [Excerpt(file, range(n, n + 1), used[n] or unknown) for n in sorted(used)]
    try:
        tree = ast.parse("\n".join(lines))
    except (SyntaxError, ValueError):  # then each line is shown alone
        tree = ast.Module([], [])

    spans: dict[range, Excerpt] = {}
    for number in used:
        excerpt = _excerpt_at(file, lines, tree, number)
        spans[excerpt.numbers] = excerpt
    excerpts = []
    for span, excerpt in spans.items():
        is_nested = any(other != span and span[0] in other and span[-1] in other for other in spans)
        if not is_nested:
            excerpts.append(excerpt)
    return excerpts


def _still_has(lines: list[str], used: dict[int, str]) -> bool:
    for number, code in used.items():
        if not 1 <= number <= len(lines) or code not in lines[number - 1]:
            return False
    return True


def _excerpt_at(file: str, lines: list[str], tree: ast.Module, number: int) -> Excerpt:
    """Cut out the innermost function that holds line `number`, or else that line alone."""
    scopes = _scopes_at(tree, number)
    function = scopes.pop() if scopes else None
    if not isinstance(function, Function):
        return Excerpt(file, range(number, number + 1), lines[number - 1])
    span = _span(function)
    text = "\n".join(lines[span.start - 1 : span.stop - 1])
    owner = scopes[-1].name if scopes and isinstance(scopes[-1], ast.ClassDef) else ""
    return Excerpt(file, span, text, owner, _passes_call_on(function, scopes))


def _span(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _scopes_at(node: ast.AST, number: int) -> list[Scope]:
    """List the classes and functions in `node` that hold line `number`, outermost first."""
    # Other kinds of node may have no place of their own.
    if isinstance(node, ast.stmt | ast.expr) and number not in _span(node):
        return []
    own = [node] if isinstance(node, Scope) else []
    for child in ast.iter_child_nodes(node):
        if inner := _scopes_at(child, number):
            return [*own, *inner]
    return own


def _passes_call_on(function: Function, around: list[Scope]) -> bool:
    """Whether it takes any arguments at all, or calls what a function around it was given.

    def decorator(f):
        def wrapper(*args):     # it takes any arguments
            return f(*args)     # it calls what `decorator` was given
    """
    given = set()
    for scope in around:
        if isinstance(scope, Function):
            given |= {argument.arg for argument in scope.args.args}
    called = {ast.unparse(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
    return function.args.vararg is not None or not called.isdisjoint(given)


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
