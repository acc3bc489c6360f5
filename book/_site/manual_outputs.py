"""A Sphinx extension that runs the Python on each page of the manual, and shows what it prints.

The page stays plain Markdown in the repository. As it is read, it is made a MyST-NB notebook.
"""

import importlib.util

from sphinx.application import Sphinx

FENCE = "\n```python\n"
CELL = "\n```{code-cell} python\n"
FRAGMENTS = ("book/contributing", "book/writing-exercises")  # which quote the project's own files

# Warnings and logs would show the paths of the machine that built the book.
HEADER = """\
---
file_format: mystnb
kernelspec: {name: python3}
mystnb: {output_stderr: remove}
---
"""
# The examples are scripts, so the value of a block's last line is not shown.
AS_A_SCRIPT = """\
```{code-cell} python
:tags: [remove-cell]
%config InteractiveShell.ast_node_interactivity = "none"
```
"""


def make_notebook(app: Sphinx, page: str, text: list[str]) -> None:
    if page == "book/triton" and not importlib.util.find_spec("triton"):  # as on a Mac
        return
    if page.startswith("book/") and page not in FRAGMENTS and FENCE in text[0]:
        text[0] = HEADER + AS_A_SCRIPT + text[0].replace(FENCE, CELL)


def setup(app: Sphinx) -> None:
    app.connect("source-read", make_notebook)
