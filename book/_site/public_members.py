"""A Sphinx extension that keeps what is not public out of the API page."""

from typing import Any

from sphinx.application import Sphinx

WHOLLY_PUBLIC = ("Trace", "FusionPolicy", "Target", "KernelCode", "Report")
MADE_BY_USERS = ("Options", "PatternRewrite", "FusionPolicy", "KernelCode")


def skip_member(app: Sphinx, owner: str, name: str, member: Any, *_: Any) -> bool | None:
    is_internal = getattr(member, "__qualname__", "").partition(".")[0] not in WHOLLY_PUBLIC
    return True if owner == "class" and is_internal else None


def hide_constructor(app: Sphinx, kind: str, name: str, *_: Any) -> tuple[str, None] | None:
    is_hidden = kind == "class" and name.rpartition(".")[2] not in MADE_BY_USERS
    return ("", None) if is_hidden else None


def drop_module_docstring(app: Sphinx, kind: str, name: str, *rest: Any) -> None:
    """It is written for a reader of the source."""
    if kind == "module":
        rest[-1].clear()


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_member)
    app.connect("autodoc-process-signature", hide_constructor)
    app.connect("autodoc-process-docstring", drop_module_docstring)
