"""Names the exercises on nbgrader's page of feedback, which would call each one "Test cell"."""

import html
import re
from typing import Any

from nbconvert.exporters import HTMLExporter
from nbformat import NotebookNode

TITLE = re.compile(r"### (Exercise: .*)")
# An entry in the list of scores. nbgrader's template has no block that could replace only this.
ENTRY = re.compile(r'<a href="#(?P<name>[\w-]+)-check">Test cell</a>')


class FeedbackPage(HTMLExporter):
    """nbgrader's own page, with each exercise's title beside its score."""

    def from_notebook_node(  # type: ignore[override]  # its base classes disagree on the result
        self, nb: NotebookNode, resources: dict[str, Any] | None = None, **options: Any
    ) -> tuple[str, dict[str, Any]]:
        page, resources = super().from_notebook_node(nb, resources, **options)
        sources = {cell.get("id"): cell.source for cell in nb.cells}

        def named(entry: re.Match[str]) -> str:
            # A student may have deleted the prompt.
            title = TITLE.match(sources.get(f"{entry['name']}-prompt", ""))
            label = title[1] if title else entry["name"]
            return entry[0].replace(">Test cell<", f">{html.escape(label)}<")

        return ENTRY.sub(named, page), resources
