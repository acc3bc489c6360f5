"""Shows the source of a function or a class, so that a chapter can never quote stale code."""

import functools
import inspect
import textwrap
from dataclasses import dataclass
from typing import Any

from IPython.display import display


@dataclass(frozen=True, repr=False)
class Listing:
    """The source of one definition, and the dotted name that it can be imported by."""

    name: str
    source: str

    @staticmethod
    def of(symbol: Any) -> "Listing":
        definition = _definition(symbol)
        if not (inspect.isclass(definition) or inspect.isroutine(definition)):
            raise TypeError(f"a listing is of a function, a class or a method, not {symbol!r}")
        name = f"{definition.__module__}.{definition.__qualname__}"
        return Listing(name, textwrap.dedent(inspect.getsource(definition)))

    def __repr__(self) -> str:
        return f"# {self.name}\n{self.source}"

    def _repr_markdown_(self) -> str:
        # As Markdown it is highlighted by whatever shows it, in the reader's own theme.
        fence = "```"
        while fence in self.source:  # which would end the block early
            fence += "`"
        return f"{fence}python\n{self!r}{fence}"


def show(symbol: Any) -> None:
    """Display the source of a function, class, method or property."""
    display(Listing.of(symbol))


def _definition(symbol: Any) -> Any:
    """Find what was written after `def` or `class`, without the decorators' wrappers."""
    if isinstance(symbol, property):
        symbol = symbol.fget
    elif isinstance(symbol, functools.cached_property):
        symbol = symbol.func
    return inspect.unwrap(symbol)
