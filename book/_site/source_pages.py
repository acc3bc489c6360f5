"""A Sphinx extension that adds a page for each file and each folder of the source."""

import ast
import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_for_filename
from source_files import ROOT, definitions, module_file, page_of, shown, syntax
from sphinx.application import Sphinx

FORMATTER = HtmlFormatter(linenos="inline", linespans="line")  # line 42 gets the id `line-42`


def summary(path: Path) -> str:
    """The first paragraph of a module's docstring, or of a package's."""
    module = module_file(path) if path.is_dir() else path
    docstring = ast.get_docstring(syntax(module)) if module else None
    return (docstring or "").partition("\n\n")[0]


def imported_files(path: Path) -> list[Path]:
    """The files that a module names in its relative imports."""
    files = set()
    for statement in ast.walk(syntax(path)):
        if isinstance(statement, ast.ImportFrom) and statement.level:
            stem = path.parents[statement.level - 1].joinpath(*(statement.module or "").split("."))
            for alias in statement.names:  # each is a module itself, or a name in `stem`
                files.add(module_file(stem / alias.name) or module_file(stem))
    return sorted(file for file in files if file and file != path)


def as_html(docstring: str) -> str:
    return re.sub("`(.+?)`", r"<code>\1</code>", html.escape(docstring))


def context_of(app: Sphinx, path: Path) -> dict[str, Any]:
    """What the template `source.html` needs for one page."""

    def link(other: Path, base: Path) -> dict[str, str]:
        title = other.relative_to(base).as_posix() + ("/" if other.is_dir() else "")
        return {"title": title, "link": app.builder.get_relative_uri(page_of(path), page_of(other))}

    context: dict[str, Any] = {
        "title": path.relative_to(ROOT).as_posix(),
        "name": link(path, path.parent)["title"],
        "folders": [link(up, up.parent) for up in reversed(path.parents) if up in shown()],
    }
    if path.is_dir():
        inside = sorted(other for other in shown() if other.parent == path)
        context["entries"] = [link(one, path) | {"about": as_html(summary(one))} for one in inside]
    else:
        top = ROOT / path.relative_to(ROOT).parts[0]
        context["imports"] = [link(other, top) for other in imported_files(path)]
        context["definitions"] = definitions(syntax(path))
        text = path.read_text("utf-8")
        context["code"] = highlight(text, get_lexer_for_filename(path, stripnl=False), FORMATTER)
    return context


def collect_pages(app: Sphinx) -> Iterator[tuple[str, dict[str, Any], str]]:
    for path in sorted(shown()):
        yield page_of(path), context_of(app, path), "source.html"


def setup(app: Sphinx) -> None:
    app.connect("html-collect-pages", collect_pages)
