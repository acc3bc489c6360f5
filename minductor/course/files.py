"""Where the notebooks and examples are, in a clone or in a wheel, and how to copy them out."""

from collections.abc import Iterator, Mapping
from pathlib import Path

__all__ = ["examples_directory"]

# setup.py copies `notebooks/` and `examples/` here. An editable install reads the clone's own.
PACKAGED = Path(__file__).parent / "material"
CLONE = Path(__file__).parents[2]
ROOT = PACKAGED if PACKAGED.is_dir() else CLONE


def examples_directory() -> Path:
    """The learner's own copy, `../examples`, if there is a whole one. Otherwise minductor's."""
    beside = Path.cwd().parent
    names = list(_names_in("examples"))
    is_whole = names and all((beside / name).is_file() for name in names)
    return (beside if is_whole else ROOT) / "examples"


def course_files() -> dict[Path, bytes]:
    """All that a learner needs, laid out as it is in a clone."""
    names = [*_names_in("notebooks"), *_names_in("examples")]
    return {name: (ROOT / name).read_bytes() for name in names}


def _names_in(folder: str) -> Iterator[Path]:
    for path in sorted((ROOT / folder).rglob("*")):
        name = path.relative_to(ROOT)
        if path.is_file() and not any(p.startswith(".") or p == "__pycache__" for p in name.parts):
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
            path.unlink()  # or a second run would take the half for the learner's work
            raise
    return kept
