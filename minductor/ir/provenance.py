"""This module tracks which node of which graph each scalar value is made for.

A *node* is one operator in the FX graph that PyTorch traced, and it knows its line of the user's
Python. With this, a reader can point at one line inside a fused kernel and see the line that it
computes. Inductor tracks `origins` for whole buffers, in `ir.py`.
"""

import contextlib
import itertools
from collections.abc import Iterator
from contextvars import ContextVar

NO_NODE, NO_GRAPH = "", 0

# The name of a node, and the number of its graph. Names alone recur from one graph to the next.
current_owner: ContextVar[tuple[str, int]] = ContextVar("owner", default=(NO_NODE, NO_GRAPH))
graph_numbers = itertools.count(NO_GRAPH + 1)


@contextlib.contextmanager
def on_behalf_of(node: str, graph: int) -> Iterator[None]:
    """Make the values that are created inside this block belong to `node` of `graph`."""
    token = current_owner.set((node, graph))
    try:
        yield
    finally:
        current_owner.reset(token)
