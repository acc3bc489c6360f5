"""Text in; the lines of a listing out, coloured and linked to what they came from."""

import functools
from collections.abc import Iterable
from typing import Any

from pygments.lexers import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

Line = dict[str, Any]

# A token is a string whose first character says how to colour the rest. None of it is ever HTML.
Tokens = list[str]

COLOURS = (
    (Comment, "c"),
    (String, "s"),
    (Number, "n"),
    (Keyword, "k"),
    (Operator.Word, "k"),
    (Name.Function, "f"),
    (Name.Class, "f"),
    (Name.Decorator, "f"),
)
PLAIN = " "
HEADINGS = ("input", "constant", "kernel", "local")  # the keywords of our own stages

_lexer = PythonLexer()


def coloured(text: str) -> list[Tokens]:
    """The tokens of each line of some Python."""
    lines: list[Tokens] = [[]]
    tokens = list(_lexer.get_tokens_unprocessed(text + "\n"))
    for (start, kind, piece), (_, _, following) in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
        colour = "f" if kind in Name and following == "(" else _colour(kind)
        if piece in HEADINGS and following == " " and text[start + len(piece) + 1 :][:1].isalpha():
            colour = "k"
        for k, part in enumerate(piece.split("\n")):
            lines += [[]] * bool(k)
            if lines[-1] and lines[-1][-1][0] == colour:
                lines[-1][-1] += part
            elif part:
                lines[-1].append(colour + part)
    return lines


@functools.cache
def _colour(kind: Any) -> str:
    return next((colour for family, colour in COLOURS if kind in family), PLAIN)


@functools.lru_cache(maxsize=1 << 14)
def coloured_line(text: str) -> Tokens:
    """Generated lines can be coloured one at a time, and most of them recur."""
    # Without the space, the lexer would take a comment's end with it.
    return coloured(text.replace("\n", " ") + " " * text.lstrip().startswith("#"))[0]


def line(
    text: str | Tokens, nodes: Iterable[int] = (), within: Iterable[int] = (), **more: Any
) -> Line:
    """A line does the work of `nodes`. It only surrounds, or calls, the work of those `within`."""
    tokens = coloured_line(text) if isinstance(text, str) else text
    optional = {"nodes": sorted(set(nodes)), "within": sorted(set(within)), **more}
    return {"tokens": tokens, **{key: value for key, value in optional.items() if value}}
