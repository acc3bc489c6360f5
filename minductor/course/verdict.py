"""What a check found, and how that looks in a notebook and in plain text."""

import html
import re
from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "blank", "unavailable"]

# Only the border has a colour, so the text is readable in any theme.
LOOKS = {
    "passed": ("Passed", "#2e9e4f"),
    "failed": ("Not right yet", "#d9534f"),
    "blank": ("Not attempted yet", "#8a8a8a"),
    "unavailable": ("Cannot be checked here", "#d9962b"),
}
PRE = "margin:.4em 0 0;padding:0;border:0;background:none;color:inherit;white-space:pre-wrap"


@dataclass(frozen=True, repr=False)
class Verdict:
    """The first line of `feedback` is a sentence, and the rest is laid out in columns."""

    status: Status
    feedback: str = ""
    printed: str = ""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __repr__(self) -> str:
        printed = f"\nIt printed:\n{self.printed}" if self.printed else ""
        return f"{LOOKS[self.status][0]}. {self.feedback}".rstrip() + printed

    def _repr_html_(self) -> str:
        heading, colour = LOOKS[self.status]
        sentence, _, details = html.escape(self.feedback).partition("\n")
        parts = [f"<strong>{heading}.</strong> ", re.sub("`(.+?)`", r"<code>\1</code>", sentence)]
        if details:
            parts.append(f'<pre style="{PRE}">{details}</pre>')
        if self.printed:
            printed = f'<pre style="{PRE}">{html.escape(self.printed)}</pre>'
            parts.append(f"<details open><summary>It printed</summary>{printed}</details>")
        style = f"border-left:4px solid {colour};padding:.4em .8em"
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'
