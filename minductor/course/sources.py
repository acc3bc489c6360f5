"""Reads an exercise's source file, and makes its notebook cells, with or without the solution.

`python -m minductor.course.sources [NOTEBOOK ...]`, in a clone, rewrites the notebooks' exercise
cells, and names any new cells. book/writing-exercises.md describes the format.
"""

import argparse
import ast
import copy
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from .blanks import SOLUTION, STARTER, blanked
from .files import CLONE
from .series.assembling import assemble

POINTS = {"warm-up": 1, "core": 2, "challenge": 3}
LEVELS = tuple(POINTS)
HEADING, LAST_HEADING = "## Exercises", "## In real Inductor"
SERIES = "build_"  # how the name of each step of "Build your own" starts
SO_FAR = "compiler-so-far"  # the id of a step's cell that holds what the steps before it made
FIRST_FORMAT_WITH_IDS = 5  # cells have had ids since version 4.5 of the notebook format
END_OF_CELL = "\n# END OF CELL\n"

# An editor gives a new cell a random id, such as `9f1c02ab`. No cell of the course has one, which
# is how `handouts.py` knows the cells that a learner has added.
RANDOM_ID = re.compile(r"[0-9a-f-]{8,}")


@dataclass(frozen=True)
class Source:
    """One file in `exercises/`."""

    path: Path
    title: str
    prompt: str
    cell: str  # with its markers
    answer: str  # the expression that is passed to `check`
    level: str
    hints: list[str]
    minutes: int | None  # about how long a learner needs
    order: int  # its place in a step of the series, and otherwise 0

    @staticmethod
    def read(path: Path) -> "Source":
        text = path.read_text("utf-8")
        tree = ast.parse(text, path)
        values: dict[str, Any] = {}  # the expression that is assigned to each name
        for node in tree.body:
            if isinstance(node, ast.Assign):
                values[ast.unparse(node.targets[0])] = node.value
        title, _, prompt = (ast.get_docstring(tree) or "").partition("\n\n")
        above_end, end_marker, _ = text.partition(END_OF_CELL)
        docstring_lines = tree.body[0].end_lineno
        cell = "\n".join(above_end.split("\n")[docstring_lines:])
        solutions = len(SOLUTION.findall(cell))

        missing = []
        if not prompt:
            missing.append("a docstring with a title and a prompt")
        if solutions == 0:
            missing.append("# BEGIN SOLUTION and # END SOLUTION")
        if not end_marker:
            missing.append(END_OF_CELL.strip())
        missing += [name for name in ("ANSWER", "LEVEL", "HINTS", "WRONG") if name not in values]
        if missing:
            raise ValueError(f"{path} lacks {', '.join(missing)}")
        if cell.count("BEGIN SOLUTION") != solutions or cell.count("END SOLUTION") != solutions:
            raise ValueError(f"{path} has solution markers that do not pair up")

        level, hints = ast.literal_eval(values["LEVEL"]), ast.literal_eval(values["HINTS"])
        if level not in LEVELS:
            raise ValueError(f"{path}: LEVEL must be one of {LEVELS}")
        answer = ast.get_source_segment(text, values["ANSWER"]) or ""
        minutes = ast.literal_eval(values["MINUTES"]) if "MINUTES" in values else None
        order = ast.literal_eval(values["ORDER"]) if "ORDER" in values else 0
        title, cell = title.rstrip("."), cell.strip()
        return Source(path, title, prompt, cell, answer, level, hints, minutes, order)

    @property
    def id(self) -> str:
        return f"{self.path.parent.name}/{self.path.stem}"

    @property
    def blank(self) -> str:
        return blanked(self.cell)

    @property
    def solution(self) -> str:
        def without_markers(block: re.Match[str]) -> str:
            return STARTER.sub("", block["body"]).rstrip("\n")

        return SOLUTION.sub(without_markers, self.cell)

    @property
    def builds_on(self) -> list[str]:
        """The solutions of the series' exercises before this one. A chapter's builds on none."""
        if not self.id.startswith(SERIES):
            return []
        series = []
        for step in sorted((CLONE / "exercises").glob(f"{SERIES}*")):
            series += sources_of(step.name)
        place = [source.id for source in series].index(self.id)
        return [source.solution for source in series[:place]]

    def cells(self) -> list[NotebookNode]:
        call = f'check("{self.id}", {self.answer})'
        # Each hint holds the next, so they unfold one at a time with no script and no kernel.
        hints = "".join(
            f"<details><summary>Hint {number}</summary>\n\n{hint}\n\n"
            for number, hint in enumerate(self.hints, 1)
        )
        effort = f"{self.level}, about {self.minutes} minutes" if self.minutes else self.level
        cells = {
            "prompt": new_markdown_cell(f"### Exercise: {self.title} ({effort})\n\n{self.prompt}"),
            "answer": new_code_cell(self.blank),
            "check": new_code_cell(f"from minductor.course.exercises import check\n\n{call}"),
            "hints": new_markdown_cell(hints + "</details>" * len(self.hints)),
        }
        for role, cell in cells.items():
            cell.id = f"{self.path.stem}-{role}"
            cell.metadata["minductor"] = {"exercise": self.id, "role": role, "level": self.level}
        # nbgrader's Validate button looks only at cells with points. With none, it reports success.
        check = cells["check"]
        check.metadata["nbgrader"] = grading_metadata(check.id, POINTS[self.level])
        return list(cells.values())


def grading_metadata(name: str, points: float | None = None) -> NotebookNode:
    """Make nbgrader's metadata for a check, which has points, or for an answer, which has none."""
    is_check = points is not None
    metadata = NotebookNode(
        grade_id=name,
        schema_version=3,
        grade=is_check,
        locked=is_check,
        solution=not is_check,
        task=False,
    )
    if is_check:
        metadata.points = points
    return metadata


def chapter_of(notebook: Path) -> str:
    """Give `loop_ir` for `04_loop_ir.ipynb`. Ids leave the number out, so chapters can move."""
    return re.sub(r"^\d+_", "", notebook.stem)


def sources_of(chapter: str) -> list[Source]:
    """Read a chapter's exercises, easiest first, or a step's in the order of their `ORDER`."""
    paths = sorted((CLONE / "exercises" / chapter).glob("*.py"))
    sources = [Source.read(path) for path in paths]
    return sorted(sources, key=lambda source: (source.order, LEVELS.index(source.level)))


def with_exercises(notebook: NotebookNode, sources: list[Source]) -> NotebookNode:
    """Copy a notebook, with its exercise cells brought up to date.

    An exercise goes where its old cells were, or in place of a cell that says `EXERCISE its/id`.
    Any other goes before the last section.
    """
    unplaced = {source.id: source for source in sources}
    cells = []
    for cell in notebook.cells:
        exercise = cell.metadata.get("minductor", {}).get("exercise")
        if placeholder := re.fullmatch(r"EXERCISE (\S+)\s*", cell.source):
            exercise = placeholder[1]
            if exercise not in unplaced:
                raise ValueError(f"{exercise} has no source, or is placed twice")
        if cell.get("id") == SO_FAR:
            cells.append(_compiler_so_far(sources[0]))
        elif exercise is None:
            cells.append(cell)
        elif exercise in unplaced:
            cells += unplaced.pop(exercise).cells()
    if unplaced:
        new = []
        for source in unplaced.values():
            new += source.cells()
        cells = _before_last_section(cells, new)
    result = copy.deepcopy(notebook)
    result.cells = cells
    result.nbformat_minor = max(FIRST_FORMAT_WITH_IDS, notebook.nbformat_minor)
    return result


def _compiler_so_far(first: Source) -> NotebookNode:
    """Make the cell that a step starts from. It is long, so Jupyter and the book show it folded."""
    metadata = {"jupyter": {"source_hidden": True}, "tags": ["hide-input"]}
    return new_code_cell(assemble(first.builds_on), id=SO_FAR, metadata=metadata)


def with_solutions(notebook: NotebookNode, sources: list[Source]) -> NotebookNode:
    """Copy a notebook, with a folded solution after each blank, so that the cells after it run."""
    solutions = {source.id: source.solution for source in sources}
    result = copy.deepcopy(notebook)
    cells = []
    for cell in result.cells:
        cells.append(cell)
        tags = cell.metadata.get("minductor", {})
        if tags.get("role") == "answer":
            metadata = {"tags": ["hide-cell"], "mystnb": {"code_prompt_show": "Show a solution"}}
            solution = solutions[tags["exercise"]]
            cells.append(new_code_cell(solution, id=f"{cell.id}-solved", metadata=metadata))
    result.cells = cells
    return result


def _before_last_section(cells: list[NotebookNode], new: list[NotebookNode]) -> list[NotebookNode]:
    """Insert `new` before `LAST_HEADING`, or at the end if the notebook has no such section."""
    if not any(HEADING in cell.source.splitlines() for cell in cells):
        new = [new_markdown_cell(HEADING, id="exercises"), *new]
    for position, cell in enumerate(cells):
        before, heading, after = cell.source.partition(LAST_HEADING)
        if heading and cell.cell_type == "markdown":
            last_section = cell
            if before.strip():  # the heading is in the middle of a cell, so cut that in two
                new = [new_markdown_cell(before.rstrip(), id=cell.id), *new]
                last_section = new_markdown_cell(heading + after, id="real-inductor")
            return cells[:position] + new + [last_section] + cells[position + 1 :]
    return cells + new


def main() -> None:
    parser = argparse.ArgumentParser(description="Rewrite exercise cells from exercises/.")
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of them")
    paths = parser.parse_args().notebooks or sorted(CLONE.glob("notebooks/*.ipynb"))
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        updated = with_exercises(notebook, sources_of(chapter_of(path)))
        for cell in updated.cells:
            if RANDOM_ID.fullmatch(cell.id):  # the author has added it, so make it the course's
                cell.id = f"cell-{cell.id}"
        if updated != notebook:
            nbformat.write(updated, path)
            print(f"updated {path}")


if __name__ == "__main__":
    main()
