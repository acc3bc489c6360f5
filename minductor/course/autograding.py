"""Three steps that `configure` puts into nbgrader's pipeline.

nbgrader gives full marks to any test cell that reports no error, in a kernel that the student
controls. So here the kernel only hands over the answer. The check runs outside it, and a check
that gives no verdict gets no marks.
"""

import ast
import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_output
from nbgrader.api import Gradebook
from nbgrader.converters import Autograde, GenerateAssignment
from nbgrader.preprocessors import ClearSolutions, Execute, NbGraderPreprocessor
from traitlets import Float

from ..sandbox.process import STARTUP_SECONDS
from .answers import PackedAnswer
from .assignments import grading_metadata
from .sources import blanked
from .supervisor import Supervisor
from .verdict import Verdict

__all__ = ["configure"]

Processed = tuple[NotebookNode, dict[str, Any]]

CHECK_CELL = re.compile(r"from minductor\.course\.exercises import check\s+check\(.*\)\s*", re.S)
HAND_OVER = "__import__('minductor.course.exercises').course.exercises.hand_over({}, {!r})"


def configure(config: Any) -> None:
    """Call this from `nbgrader_config.py`."""

    def usual(converter: Any, name: str) -> list[Any]:
        swaps = {ClearSolutions: LeaveBlanks, Execute: ExecuteAndCheck}
        return [swaps.get(step, step) for step in converter.class_traits()[name].default()]

    config.GenerateAssignment.preprocessors = usual(GenerateAssignment, "preprocessors")
    config.Autograde.autograde_preprocessors = usual(Autograde, "autograde_preprocessors")
    sanitizers = usual(Autograde, "sanitize_preprocessors")
    config.Autograde.sanitize_preprocessors = [RestoreChecks, *sanitizers]


class LeaveBlanks(ClearSolutions):
    """Gives each exercise its own blank, where nbgrader has one stub for all."""

    def preprocess_cell(self, cell: NotebookNode, resources: Any, cell_index: int) -> Processed:
        if cell.metadata.get("minductor", {}).get("role") != "answer":
            return super().preprocess_cell(cell, resources, cell_index)
        cell.source = blanked(cell.source)
        return cell, resources


class RestoreChecks(NbGraderPreprocessor):
    """Puts back each check cell from the gradebook, whether it was edited, copied or deleted."""

    def preprocess(self, notebook: NotebookNode, resources: dict[str, Any]) -> Processed:
        names, checks = _released(resources)
        answers = {name.removesuffix("-check") + "-answer" for name in checks} & names
        cells: list[NotebookNode] = []
        for cell in notebook.cells:
            tags = cell.metadata.pop("nbgrader", None)
            claimed = str(tags.get("grade_id")) if isinstance(tags, dict) else None
            name = claimed if claimed in names else cell.get("id")
            if name in checks:
                cell = checks[name]
                cells = [other for other in cells if other is not cell]  # the last copy counts
            elif name in answers:
                cell.metadata.nbgrader = grading_metadata(name)
            elif claimed in names:  # a question of the instructor's own, which is left to nbgrader
                cell.metadata.nbgrader = tags
            cells.append(cell)
        notebook.cells = cells + [cell for cell in checks.values() if cell not in cells]
        return notebook, resources


def _released(resources: dict[str, Any]) -> tuple[set[str], dict[str, NotebookNode]]:
    """The names of all the cells in the gradebook, and the exercises' check cells by name."""
    about, checks = resources["nbgrader"], {}
    with Gradebook(about["db_url"]) as gradebook:
        released = gradebook.find_notebook(about["notebook"], about["assignment"])
        points = {cell.name: cell.max_score for cell in released.grade_cells}
        for cell in released.source_cells:
            if cell.name in points and CHECK_CELL.fullmatch(cell.source):
                tags = grading_metadata(cell.name, points[cell.name])
                tags.update(checksum=cell.checksum, cell_type="code")
                checks[cell.name] = new_code_cell(cell.source, id=cell.name)
                checks[cell.name].metadata.nbgrader = tags
        return {cell.name for cell in released.source_cells}, checks


class ExecuteAndCheck(Execute):
    """Runs a submission. After a cell that hangs or kills the kernel, it goes on in a new one."""

    timeout: int | None  # for each cell; nbgrader's own setting
    check_timeout = Float(
        None, allow_none=True, help="Seconds for each check. By default, the exercise's own limit."
    ).tag(config=True)

    def preprocess(self, notebook: NotebookNode, resources: dict[str, Any]) -> Processed:
        self.nb, self.resources = notebook, resources
        self.interrupt_on_timeout = False
        self.shutdown_kernel = "immediate"
        self.check_names = set(_released(resources)[1])
        self.supervisor = Supervisor()  # a new one, so that no student's code meets another's
        pending = list(enumerate(notebook.cells))
        with contextlib.closing(self.supervisor):
            while pending:
                self._run_in_new_kernel(pending)
        return notebook, resources

    def _run_in_new_kernel(self, pending: list[tuple[int, NotebookNode]]) -> None:
        self.reset_execution_trackers()
        with self.setup_kernel(cleanup_kc=True):
            while pending:
                place, cell = pending.pop(0)
                try:
                    if cell.metadata.get("nbgrader", {}).get("grade_id") in self.check_names:
                        self._check(cell, place)
                    else:
                        self.execute_cell(cell, place)
                except (TimeoutError, DeadKernelError) as error:
                    what = "killed the kernel" if isinstance(error, DeadKernelError) else "hung"
                    cell.outputs.insert(0, _error(f"This cell {what}. The rest ran in a new one."))
                    return

    def _check(self, cell: NotebookNode, place: int) -> None:
        call: Any = ast.parse(cell.source).body[-1]
        exercise, answer = ast.literal_eval(call.value.args[0]), ast.unparse(call.value.args[1])
        with tempfile.TemporaryDirectory() as directory, self._standing_in(cell, place) as helper:
            file = Path(directory, "answer.json")
            helper.source = HAND_OVER.format(answer, str(file))
            self.execute_cell(helper, place)
            try:
                packed = PackedAnswer.from_json(file.read_text("utf-8"))
            except (OSError, ValueError, LookupError, TypeError):
                errors = [f"{o.ename}: {o.evalue}" for o in helper.outputs if "ename" in o]
                verdict = Verdict("failed", "\n".join(["No answer was handed over.", *errors]))
            else:
                verdict = self.supervisor.judge(exercise, packed, self.check_timeout)
        if verdict.status == "unavailable":  # the grader's fault, which must not become a zero
            raise RuntimeError(f"{exercise}: {verdict}")
        shown = {"text/plain": repr(verdict), "text/html": verdict._repr_html_()}
        cell.outputs = [new_output("display_data", shown)]
        if not verdict:
            cell.outputs.append(_error("No marks for this exercise."))

    @contextlib.contextmanager
    def _standing_in(self, cell: NotebookNode, place: int) -> Iterator[NotebookNode]:
        """A cell to run in place of `cell`. Running one also stores it in the notebook."""
        timeout, self.timeout = self.timeout, STARTUP_SECONDS  # it may have to import torch
        try:
            yield new_code_cell()
        finally:
            self.nb.cells[place], self.timeout = cell, timeout


def _error(message: str) -> NotebookNode:
    return new_output("error", ename="Error", evalue=message, traceback=[message])
