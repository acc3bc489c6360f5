"""A Sphinx extension that keeps what is not public out of the API page."""

from typing import Any

from sphinx.application import Sphinx

WHOLLY_PUBLIC = ("Trace", "FusionPolicy", "Target", "KernelCode", "Report")
# Of the other classes, only the methods that the manual describes.
PUBLIC_METHODS = (
    "Contraction.of",
    "MultiOutputReduction.create",
    "Pointwise.create",
    "Reduction.create",
    "Scan.create",
    "TensorBox.load",
    "TensorBox.realize",
    "View.create",
)
MADE_BY_USERS = ("Options", "PatternRewrite", "FusionPolicy", "KernelCode")


def skip_member(app: Sphinx, owner: str, name: str, member: Any, *_: Any) -> bool | None:
    method = getattr(member, "__qualname__", "")
    is_public = method.partition(".")[0] in WHOLLY_PUBLIC or method in PUBLIC_METHODS
    return True if owner == "class" and not is_public else None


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
