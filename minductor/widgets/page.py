"""Puts the explorer's data, scripts and styles together as HTML that needs no other file.

The scripts, styles and templates are in `static/`. A *fragment* is an explorer that can sit inside
another page, such as a notebook. A *document* is a whole page with one fragment in it.
"""

import functools
import json
import os
import re
import secrets
from importlib import resources
from pathlib import Path
from typing import Any

STYLES = ("explorer", "stages", "fusion", "index", "memory", "profile")
IMPORT = re.compile(r'^import [^;]* from "\./(.*)";\n', re.MULTILINE)
EXPORT = re.compile("^export ", re.MULTILINE)
MARKER = re.compile(r"\{\{(\w+)\}\}")  # such as {{data}}, in a template


def _static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


@functools.cache
def script() -> str:
    """The explorer's whole program, with its styles."""
    style = "\n".join(_static(f"{name}.css") for name in STYLES)
    style = " ".join(style.split())  # on one line, and without its indentation
    return f"const STYLE = {to_json(style)};\n{joined('explorer.js')}"


def joined(main: str) -> str:
    """Join a module and all that it imports in one script, as a lone page cannot import."""
    modules: dict[str, str] = {}

    def include(name: str) -> None:
        if name not in modules:
            source = _static(name)
            for imported in IMPORT.findall(source):
                include(imported)
            modules[name] = EXPORT.sub("", IMPORT.sub("", source))

    include(main)
    return "\n".join(modules.values())


def to_json(data: Any) -> str:
    """Write JSON with no `<` in it, so that no string can end the HTML element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def fragment(data: str) -> str:
    """Make an explorer that can sit in any page, beside any number of others."""
    return _fill("fragment.html", data=data, script=script())


def document(data: str) -> str:
    return _fill("document.html", fragment=fragment(data))


def _fill(template: str, **parts: str) -> str:
    # In one pass, so that a part which contains a marker is left alone.
    return MARKER.sub(lambda marker: parts[marker[1]], _static(template))


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """Write a new file and then rename it, so that a failure leaves what was at `path` alone."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("x", encoding="utf-8") as file:
            if target.is_file():  # a private file stays private
                partial.chmod(target.stat().st_mode)
            file.write(text)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)
