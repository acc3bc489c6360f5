"""The explorer's data, as JSON, in; self-contained HTML out."""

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


def _static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


@functools.cache
def script() -> str:
    """`explorer.js` and all that it imports, as one script, since a lone file cannot import."""
    modules: dict[str, str] = {}

    def include(name: str) -> None:
        if name not in modules:
            source = _static(name)
            for imported in IMPORT.findall(source):
                include(imported)
            modules[name] = re.sub("^export ", "", IMPORT.sub("", source), flags=re.MULTILINE)

    include("explorer.js")
    style = " ".join(word for name in STYLES for word in _static(f"{name}.css").split())
    return "\n".join([f"const STYLE = {to_json(style)};", *modules.values()])


def to_json(data: Any) -> str:
    """JSON with no `<` in it, so that nothing in a string can end the element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def fragment(data: str) -> str:
    """An explorer that can sit in any page, beside any number of others."""
    return _fill("fragment.html", data=data, script=script())


def document(data: str) -> str:
    return _fill("document.html", fragment=fragment(data))


def _fill(template: str, **parts: str) -> str:
    # In one pass, so that a part which contains a marker is left alone.
    return re.sub(r"\{\{(\w+)\}\}", lambda marker: parts[marker[1]], _static(template))


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """If this fails, whatever was at `path` is still there."""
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
