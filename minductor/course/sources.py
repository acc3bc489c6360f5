"""An exercise's source file in, its notebook cells out, with or without the solution.

`python -m minductor.course.sources [NOTEBOOK ...]`, in a clone, rewrites the notebooks' exercise
cells. book/writing-exercises.md describes the format.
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

from .answers import BLANK
from .files import CLONE

LEVELS = ("warm-up", "core", "challenge")
HEADING, LAST_HEADING = "## Exercises", "## In real Inductor"

END_OF_CELL = "\n# END OF CELL\n"
SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n(.*?)^ *# END SOLUTION$", re.M | re.S)
STARTER = re.compile(r"^ *# BLANK:(?: (.*))?\n", re.M)


@dataclass(frozen=True)
class Source:
    path: Path
    title: str
    prompt: str
    cell: str  # with its markers
    answer: str  # the expression that is passed to `check`
    level: str
    hints: list[str]

    @staticmethod
    def read(path: Path) -> "Source":
        text = path.read_text("utf-8")
        tree = ast.parse(text, path)
        values: dict[str, Any] = {
            ast.unparse(node.targets[0]): node.value
            for node in tree.body
            if isinstance(node, ast.Assign)
        }
        title, _, prompt = (ast.get_docstring(tree) or "").partition("\n\n")
        cell = "\n".join(text.partition(END_OF_CELL)[0].split("\n")[tree.body[0].end_lineno :])
        parts = {
            "a docstring with a title and a prompt": prompt,
            "# BEGIN SOLUTION and # END SOLUTION": SOLUTION.search(cell),
            END_OF_CELL.strip(): END_OF_CELL in text,
            **{name: name in values for name in ("ANSWER", "LEVEL", "HINTS", "WRONG")},
        }
        if missing := [name for name, found in parts.items() if not found]:
            raise ValueError(f"{path} lacks {', '.join(missing)}")
        if (
            not cell.count("BEGIN SOLUTION")
            == cell.count("END SOLUTION")
            == len(SOLUTION.findall(cell))
        ):
            raise ValueError(f"{path} has solution markers that do not pair up")
        level, hints = ast.literal_eval(values["LEVEL"]), ast.literal_eval(values["HINTS"])
        if level not in LEVELS:
            raise ValueError(f"{path}: LEVEL must be one of {LEVELS}")
        answer = ast.get_source_segment(text, values["ANSWER"]) or ""
        return Source(path, title.rstrip("."), prompt, cell.strip(), answer, level, hints)

    @property
    def id(self) -> str:
        return f"{self.path.parent.name}/{self.path.stem}"

    @property
    def blank(self) -> str:
        return blanked(self.cell)

    @property
    def solution(self) -> str:
        return SOLUTION.sub(lambda block: STARTER.sub("", block[2]).rstrip("\n"), self.cell)

    def cells(self) -> list[NotebookNode]:
        call = f'check("{self.id}", {self.answer})'
        # Each hint holds the next, so they unfold one at a time with no script and no kernel.
        hints = "".join(
            f"<details><summary>Hint {number}</summary>\n\n{hint}\n\n"
            for number, hint in enumerate(self.hints, 1)
        )
        cells = {
            "prompt": new_markdown_cell(
                f"### Exercise: {self.title} ({self.level})\n\n{self.prompt}"
            ),
            "answer": new_code_cell(self.blank),
            "check": new_code_cell(f"from minductor.course.exercises import check\n\n{call}"),
            "hints": new_markdown_cell(hints + "</details>" * len(self.hints)),
        }
        for role, cell in cells.items():
            cell.id = f"{self.path.stem}-{role}"
            cell.metadata["minductor"] = {"exercise": self.id, "role": role, "level": self.level}
        return list(cells.values())


def blanked(cell: str) -> str:
    def starter(block: re.Match[str]) -> str:
        lines = STARTER.findall(block[2]) or [BLANK]
        return "\n".join((block[1] + line).rstrip() for line in lines)

    return SOLUTION.sub(starter, cell)


def chapter_of(notebook: Path) -> str:
    """`loop_ir` for `04_loop_ir.ipynb`. Ids leave the number out, so chapters can be moved."""
    return notebook.stem.partition("_")[2]


def sources_of(chapter: str) -> list[Source]:
    sources = map(Source.read, sorted((CLONE / "exercises" / chapter).glob("*.py")))
    return sorted(sources, key=lambda source: LEVELS.index(source.level))


def with_exercises(notebook: NotebookNode, sources: list[Source]) -> NotebookNode:
    """A copy with up-to-date exercise cells. Those that are new go before the last section."""
    unplaced = {source.id: source for source in sources}
    cells = []
    for cell in notebook.cells:
        exercise = cell.metadata.get("minductor", {}).get("exercise")
        if placeholder := re.fullmatch(r"EXERCISE (\S+)\s*", cell.source):
            exercise = placeholder[1]
            if exercise not in unplaced:
                raise ValueError(f"{exercise} has no source, or is placed twice")
        if exercise is None:
            cells.append(cell)
        elif exercise in unplaced:
            cells += unplaced.pop(exercise).cells()
    if unplaced:
        cells = _placed(cells, [cell for source in unplaced.values() for cell in source.cells()])
    result = copy.deepcopy(notebook)
    result.cells, result.nbformat_minor = cells, max(5, notebook.nbformat_minor)
    return result


def _placed(cells: list[NotebookNode], new: list[NotebookNode]) -> list[NotebookNode]:
    if not any(HEADING in cell.source.splitlines() for cell in cells):
        new = [new_markdown_cell(HEADING, id="exercises"), *new]
    for position, cell in enumerate(cells):
        before, heading, after = cell.source.partition(LAST_HEADING)
        if heading and cell.cell_type == "markdown":
            if before.strip():
                earlier = new_markdown_cell(before.rstrip(), id=cell.id)
                new, cell = [earlier, *new], new_markdown_cell(heading + after, id="real-inductor")
            return [*cells[:position], *new, cell, *cells[position + 1 :]]
    return cells + new


def main() -> None:
    parser = argparse.ArgumentParser(description="Rewrite exercise cells from exercises/.")
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of them")
    for path in parser.parse_args().notebooks or sorted(CLONE.glob("notebooks/*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        if (updated := with_exercises(notebook, sources_of(chapter_of(path)))) != notebook:
            nbformat.write(updated, path)
            print(f"updated {path}")


if __name__ == "__main__":
    main()
