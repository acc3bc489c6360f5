"""Turns text into the lines of a *listing*, which is one stage as the explorer shows it.

A line is a dict, which holds its coloured text and the numbers of the graph nodes behind it. The
text is a list of *tokens*: strings whose first character says how to colour the rest. None of it is
ever HTML.

    line("y = exp(2)", nodes=[7])
    {"tokens": [" y = ", "fexp", " (", "n2", " )"], "nodes": [7]}
"""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

from pygments.lexers import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

Line = dict[str, Any]
Tokens = list[str]

PLAIN = " "
COMMENT = "c"
FUNCTION = "f"
KEYWORD = "k"
NUMBER = "n"
STRING = "s"

# The colour for each family of tokens that Pygments, a library for highlighting code, tells apart.
COLOURS = (
    (Comment, COMMENT),
    (String, STRING),
    (Number, NUMBER),
    (Keyword, KEYWORD),
    (Operator.Word, KEYWORD),
    (Name.Function, FUNCTION),
    (Name.Class, FUNCTION),
    (Name.Decorator, FUNCTION),
)
OUR_KEYWORDS = ("input", "constant", "kernel", "local")  # in our own stages, as in `input x`

CACHED_LINES = 16_384  # a bound on memory, for a notebook that shows many traces

_lexer = PythonLexer()


def coloured(text: str) -> list[Tokens]:
    """Split some Python into the tokens of each of its lines."""
    lines: list[Tokens] = [[]]
    pieces = _lexer.get_tokens_unprocessed(text + "\n")  # so that the last piece has a follower
    for (_, kind, piece), (end, _, following) in itertools.pairwise(pieces):
        if piece in OUR_KEYWORDS and following == " " and text[end + 1 : end + 2].isalpha():
            colour = KEYWORD
        elif kind in Name and following == "(":
            colour = FUNCTION
        else:
            colour = _colour(kind)
        first, *later = piece.split("\n")  # a string may span several lines
        _append(lines[-1], colour, first)
        for part in later:
            lines.append([])
            _append(lines[-1], colour, part)
    return lines


def _append(tokens: Tokens, colour: str, text: str) -> None:
    """Add text to a line, as part of its last token if that has the same colour."""
    if tokens and tokens[-1].startswith(colour):
        tokens[-1] += text
    elif text:
        tokens.append(colour + text)


@functools.cache
def _colour(kind: Any) -> str:
    for family, colour in COLOURS:
        if kind in family:
            return colour
    return PLAIN


@functools.lru_cache(maxsize=CACHED_LINES)
def coloured_line(text: str) -> Tokens:
    """Colour one line on its own. That is enough for generated code, most of whose lines recur."""
    text = text.replace("\n", " ")
    if text.lstrip().startswith("#"):
        text += " "  # or the lexer would take the comment's end with it
    return coloured(text)[0]


def line(
    text: str | Tokens, nodes: Iterable[int] = (), within: Iterable[int] = (), **more: Any
) -> Line:
    """Make a line that does the work of `nodes`, and only surrounds or calls that of `within`.

    `more` holds further entries, such as a `note`. Empty ones are left out, to keep a page small.
    """
    result: Line = {"tokens": coloured_line(text) if isinstance(text, str) else text}
    entries = {"nodes": sorted(set(nodes)), "within": sorted(set(within)), **more}
    for key, value in entries.items():
        if value:
            result[key] = value
    return result
