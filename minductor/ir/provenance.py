"""Which FX node each scalar value came from, and so which nodes each printed line came from.

Inductor tracks `origins` for whole buffers. Following single values lets a reader point at one
line inside a fused kernel, and see the line of Python that it computes.
"""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

LineNodes = dict[str, set[str]]  # a line without its indentation -> the names of FX nodes

current_node: ContextVar[str] = ContextVar("current_node", default="")
_lines: ContextVar[LineNodes | None] = ContextVar("lines", default=None)


@contextlib.contextmanager
def on_behalf_of(node: str) -> Iterator[None]:
    """Values made inside this block belong to `node`."""
    token = current_node.set(node)
    try:
        yield
    finally:
        current_node.reset(token)


@contextlib.contextmanager
def noting_lines() -> Iterator[LineNodes]:
    """Collect the lines that loop bodies are printed as, inside this block."""
    lines: LineNodes = {}
    token = _lines.set(lines)
    try:
        yield lines
    finally:
        _lines.reset(token)


def noted(lines: list[str], nodes: Iterable[str]) -> list[str]:
    if (notes := _lines.get()) is not None:
        for line in lines:
            notes.setdefault(line.strip(), set()).update(filter(None, nodes))
    return lines
