"""Turns the learner's notebooks into the files of an nbgrader course.

nbgrader is Jupyter's tool for handing out and marking notebooks. Each chapter becomes one
*assignment*, whose cells carry metadata that says which are answers and which earn points.
"""

from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from .files import HAS_SOLUTIONS
from .sources import chapter_of, grading_metadata, sources_of

CONFIG = """\
from minductor.course.autograding import configure

c = get_config()
configure(c)
c.CourseDirectory.course_id = "minductor"
c.Execute.timeout = 600  # seconds for each cell of a submission
# c.ExecuteAndCheck.check_timeout = 60  # seconds for each check, in place of the exercise's own
"""


def grading_files(handouts: Mapping[Path, bytes]) -> dict[Path, bytes]:
    """Make each file of the course, under its path inside the course's directory."""
    files = {Path("nbgrader_config.py"): CONFIG.encode()}
    for name, content in handouts.items():
        if name.parent == Path("notebooks") and name.suffix == ".ipynb":
            notebook = nbformat.reads(content.decode(), as_version=4)
            _mark_for_grading(notebook, chapter_of(name))
            files[Path("source", name.stem, name.name)] = nbformat.writes(notebook).encode()
    return files


def _mark_for_grading(notebook: NotebookNode, chapter: str) -> None:
    """Mark the answers, with their solutions if this is a clone. The checks are marked already."""
    solved = {}
    if HAS_SOLUTIONS:
        solved = {source.id: source.cell for source in sources_of(chapter)}
    for cell in notebook.cells:
        tags = cell.metadata.get("minductor", {})
        if tags.get("role") == "answer":
            cell.source = solved.get(tags["exercise"], cell.source)
            cell.metadata.nbgrader = grading_metadata(cell.id)
