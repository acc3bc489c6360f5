"""Holds what a check found, and shows it in a notebook or as plain text."""

import html
import re
from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "blank", "unavailable"]

# Each status has a heading and a colour. Only the border takes the colour, so that the text is
# readable in any theme.
LOOKS = {
    "passed": ("Passed", "#2e9e4f"),
    "failed": ("Not right yet", "#d9534f"),
    "blank": ("Not attempted yet", "#8a8a8a"),
    "unavailable": ("Cannot be checked here", "#d9962b"),
}
PRE_STYLE = "margin:.4em 0 0;padding:0;border:0;background:none;color:inherit;white-space:pre-wrap"


@dataclass(frozen=True, repr=False)
class Verdict:
    """The outcome of a check. It is true if the answer passed.

    The first line of `feedback` is a sentence, and the rest is laid out in columns.
    """

    status: Status
    feedback: str = ""
    printed: str = ""  # while the check ran

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __repr__(self) -> str:
        heading, _ = LOOKS[self.status]
        text = f"{heading}. {self.feedback}".rstrip()
        if self.printed:
            text += f"\nIt printed:\n{self.printed}"
        return text

    def _repr_html_(self) -> str:
        heading, colour = LOOKS[self.status]
        sentence, _, details = html.escape(self.feedback).partition("\n")
        sentence = re.sub("`(.+?)`", r"<code>\1</code>", sentence)
        parts = [f"<strong>{heading}.</strong> ", sentence]
        if details:
            parts.append(f'<pre style="{PRE_STYLE}">{details}</pre>')
        if self.printed:
            printed = f'<pre style="{PRE_STYLE}">{html.escape(self.printed)}</pre>'
            parts.append(f"<details open><summary>It printed</summary>{printed}</details>")
        style = f"border-left:4px solid {colour};padding:.4em .8em"
        # The two classes stop a notebook from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'
