"""Which FX node each scalar value came from, and so which nodes each printed line came from.

Inductor tracks `origins` for whole buffers. Following single values lets a reader point at one
line inside a fused kernel, and see the line of Python that it computes.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

current_node: ContextVar[str] = ContextVar("current_node", default="")


@contextlib.contextmanager
def on_behalf_of(node: str) -> Iterator[None]:
    """Values made inside this block belong to `node`."""
    token = current_node.set(node)
    try:
        yield
    finally:
        current_node.reset(token)
