"""Finds the notebooks, examples, manual and source, in a clone or a wheel, and copies them out."""

from collections.abc import Iterator, Mapping
from pathlib import Path

__all__ = ["examples_directory"]

# setup.py copies them here. An editable install reads the clone's own.
PACKAGED = Path(__file__).parent / "material"
CLONE = Path(__file__).parents[2]
ROOT = PACKAGED if PACKAGED.is_dir() else CLONE
HAS_SOLUTIONS = ROOT == CLONE and (CLONE / "exercises").is_dir()

# Python looks for a package in the current folder first, so a plain copy of the source would hide
# the installed package from a notebook beside it. The copy has this `__init__.py` to prevent that.
STAND_IN = '''\
"""This folder is a copy of minductor's source, to read. Changing it has no effect.

Importing it gives the installed minductor, whose own `__init__.py` is here as `__init__.py.txt`.
"""

import importlib.util
import sys
from pathlib import Path

folders = sys.path
sys.path = [name for name in folders if not Path(name, "minductor", "__init__.py.txt").exists()]
del sys.modules["minductor"]
installed = importlib.util.find_spec("minductor")
sys.path = folders
if installed is None or installed.origin in (None, __file__):
    raise ModuleNotFoundError("minductor is not installed in this Python", name="minductor")
sys.modules["minductor"] = importlib.util.module_from_spec(installed)
installed.loader.exec_module(sys.modules["minductor"])
'''


def examples_directory() -> Path:
    """Find the learner's own copy, `../examples`, if it is whole, and otherwise minductor's.

    A copy is whole without `plain_pytorch/`, whose scripts nothing imports.
    """
    beside = Path.cwd().parent
    names = [name for name in _names_in("examples") if "plain_pytorch" not in name.parts]
    if names and all((beside / name).is_file() for name in names):
        return beside / "examples"
    return ROOT / "examples"


def course_files() -> dict[Path, bytes]:
    """Read the notebooks, examples and manual as they stand, under their paths in a clone."""
    # In a clone, the compiler that its owner has built lies beside the notebooks.
    notebooks = [name for name in _names_in("notebooks") if name.suffix == ".ipynb"]
    manual = [name for name in _names_in("book") if name.suffix in (".md", ".png", ".svg")]
    names = [*notebooks, *_names_in("examples"), *manual]
    return {name: (ROOT / name).read_bytes() for name in names}


def source_files() -> dict[Path, bytes]:
    """Read the package's own source, as a copy that can be read but is never run."""
    files = {}
    for name in _names_in("minductor", root=CLONE):  # for a wheel, that is `site-packages`
        is_source = name.suffix in (".py", ".js", ".css", ".html")
        if is_source and not (CLONE / name).is_relative_to(PACKAGED):
            files[name] = (CLONE / name).read_bytes()
    files[Path("minductor", "__init__.py.txt")] = files[Path("minductor", "__init__.py")]
    files[Path("minductor", "__init__.py")] = STAND_IN.encode()
    return files


def _names_in(folder: str, root: Path = ROOT) -> Iterator[Path]:
    for path in sorted((root / folder).rglob("*")):
        name = path.relative_to(root)
        is_clutter = any(part.startswith(".") or part == "__pycache__" for part in name.parts)
        if path.is_file() and not is_clutter:
            yield name


def write_new(directory: Path, files: Mapping[Path, bytes]) -> list[Path]:
    """Write the files that are not there yet, and return the names of those that were."""
    kept = []
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = path.open("xb")
        except FileExistsError:
            kept.append(name)
            continue
        try:
            with file:
                file.write(content)
        except BaseException:
            path.unlink()  # or a second run would keep this half, as the learner's own work
            raise
    return kept
