"""Runs the source of a generated module, which compiles its kernels and defines its `call`.

Inductor's counterpart is `PyCodeCache`, in `codecache.py`.
"""

import ast
import hashlib
import linecache
from collections.abc import Mapping
from typing import Any

from ..progress import doing


def run_module(source: str, objects: Mapping[str, Any]) -> dict[str, Any]:
    """Return the module's globals. `objects` are those that its source does not define."""
    filename = f"<minductor {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    # With its lines on record, tracebacks and debuggers can show them.
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    namespace = {"__name__": "minductor_generated", **objects}
    statements = ast.parse(source).body  # one at a time, in order to show progress
    for done, statement in enumerate(statements):
        with doing(f"compiling the kernels, {done / len(statements):.0%}"):
            exec(compile(ast.Module([statement], []), filename, "exec"), namespace)
    return namespace
