"""Takes a learner's work out of a clone's files, so that they can be handed to somebody else.

The clone itself is only read. setup.py uses this too, so it must not import PyTorch.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from .files import CLONE
from .sources import RANDOM_ID, SERIES, chapter_of, sources_of, with_exercises

# An editor adds to this the name of its owner's kernel, and the state of each widget.
NOTEBOOK_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
# What editors note in a cell's metadata about its last run.
TRACES_OF_A_RUN = ("collapsed", "scrolled", "execution", "ExecuteTime")


def without_work(files: Mapping[Path, bytes]) -> tuple[dict[Path, bytes], list[str]]:
    """Return the files with each chapter blank, and a sentence on each thing that was left out."""
    handouts, notes = {}, []
    has_added_cells = False
    for name, content in files.items():
        if name.suffix != ".ipynb":
            handouts[name] = content
        elif _is_chapter(name):
            notebook = _read(name, content)
            if added := _remove_added_cells(notebook):
                cells = "1 cell" if added == 1 else f"{added} cells"
                notes.append(f"Left out {cells} that had been added to {name}.")
                has_added_cells = True
            handouts[name] = (nbformat.writes(_blank(name, notebook)) + "\n").encode()
        else:
            notes.append(f"Left out {name}, which is not a chapter.")
    if has_added_cells:
        notes.append("To hand out cells that you have written, see book/writing-exercises.md.")
    return handouts, notes


def _is_chapter(name: Path) -> bool:
    """`00_tour.ipynb` is one, because of `exercises/tour/`. `00_tour-Copy1.ipynb` is not."""
    is_numbered = re.match(rf"\d\d_|{SERIES}", name.name) is not None
    has_exercises = (CLONE / "exercises" / chapter_of(name)).is_dir()
    return name.parent == Path("notebooks") and is_numbered and has_exercises


def _read(name: Path, content: bytes) -> NotebookNode:
    advice = "Use a fresh clone, or move that file away."
    try:
        notebook = nbformat.reads(content.decode(), as_version=4)
    except (ValueError, nbformat.ValidationError) as error:
        raise ValueError(f"{CLONE / name} cannot be read as a notebook. {advice}") from error
    if all(_was_added(cell) for cell in notebook.cells):  # some editors do not keep ids
        raise ValueError(f"{CLONE / name} has lost the ids that mark the course's cells. {advice}")
    return notebook


def _was_added(cell: NotebookNode) -> bool:
    return "id" not in cell or RANDOM_ID.fullmatch(cell.id) is not None


def _remove_added_cells(notebook: NotebookNode) -> int:
    """Keep only the course's own cells, and return how many others there were."""
    count = len(notebook.cells)
    notebook.cells = [cell for cell in notebook.cells if not _was_added(cell)]
    return count - len(notebook.cells)


def _blank(name: Path, notebook: NotebookNode) -> NotebookNode:
    """Copy a notebook, with its generated cells made afresh and no sign that it was ever run."""
    blank = with_exercises(notebook, sources_of(chapter_of(name)))
    blank.metadata = NOTEBOOK_METADATA
    for cell in blank.cells:
        for key in TRACES_OF_A_RUN:
            cell.metadata.pop(key, None)
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return blank
