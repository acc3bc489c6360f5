"""Says which files of the repository have a page in the site, and finds definitions in them."""

import ast
import functools
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("minductor", "examples", "benchmarks")
SUFFIXES = (".py", ".cpp", ".js", ".css", ".html")


@functools.cache
def shown() -> frozenset[Path]:
    """Every file and folder that has a page."""
    files = [
        path for name in FOLDERS for path in (ROOT / name).rglob("*") if path.suffix in SUFFIXES
    ]
    # An editor keeps its copies in hidden folders, such as `.ipynb_checkpoints`.
    files = [path for path in files if "/." not in path.relative_to(ROOT).as_posix()]
    folders = [folder for path in files for folder in path.parents if ROOT in folder.parents]
    return frozenset([*files, *folders])


def page_of(path: Path) -> str:
    """The name of its page, as Sphinx spells it: `source/minductor/ir/ops.py`."""
    name = f"source/{path.relative_to(ROOT).as_posix()}"
    return f"{name}/index" if path.is_dir() else name


def module_file(stem: Path) -> Path | None:
    """The file of the module or the package at `stem`, if it has a page."""
    for path in (stem.with_suffix(".py"), stem / "__init__.py"):
        if path in shown():
            return path
    return None


@functools.cache
def syntax(path: Path) -> ast.Module:
    """A Python file, parsed. A file in any other language counts as empty."""
    return ast.parse(path.read_text("utf-8") if path.suffix == ".py" else "")


def definitions(scope: ast.Module | ast.ClassDef) -> dict[str, int]:
    """The line of each function and class, and of each method under a name like `View.create`."""
    lines = {}
    for statement in scope.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            lines[statement.name] = statement.lineno
        if isinstance(statement, ast.ClassDef):
            for name, line in definitions(statement).items():
                lines[f"{statement.name}.{name}"] = line
    return lines


def find_definition(dotted_name: str) -> tuple[Path, int] | None:
    """The file and the line that define a name such as `minductor.ir.tensors.View.create`."""
    parts = dotted_name.split(".")
    for cut in range(1, len(parts)):  # between the module's name and the definition's
        for folder in (ROOT, ROOT / "examples"):
            path = module_file(folder.joinpath(*parts[:cut]))
            if path and (line := definitions(syntax(path)).get(".".join(parts[cut:]))):
                return path, line
    return None
