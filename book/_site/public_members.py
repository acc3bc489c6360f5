"""A Sphinx extension that lists a class's members only if all of them are public."""

from typing import Any

from sphinx.application import Sphinx

WHOLLY_PUBLIC = ("Trace", "FusionPolicy", "Target", "KernelCode", "Report")


def skip(app: Sphinx, owner: str, name: str, member: Any, *_: Any) -> bool | None:
    is_internal = getattr(member, "__qualname__", "").partition(".")[0] not in WHOLLY_PUBLIC
    return True if owner == "class" and is_internal else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip)
