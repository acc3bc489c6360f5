"""Adds three steps to nbgrader, so that it hands out and marks the course's exercises.

nbgrader gives full marks to any test cell that reports no error, in a *kernel* that the student
controls. (That is Jupyter's word for the process that runs a notebook's cells.) So here the kernel
only hands over the answer. The check runs outside it, and a check that gives no verdict gets no
marks.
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
from .blanks import blanked
from .feedback import FeedbackPage
from .sources import grading_metadata
from .supervisor import Supervisor
from .verdict import Verdict

__all__ = ["configure"]

Processed = tuple[NotebookNode, dict[str, Any]]  # a notebook or a cell, and nbgrader's "resources"

CHECK_CELL = re.compile(r"from minductor\.course\.exercises import check\s+check\(.*\)\s*", re.S)
# This runs in the student's kernel, and writes an answer to a file.
HAND_OVER = "__import__('minductor.course.exercises').course.exercises.hand_over({}, {!r})"


def configure(config: Any) -> None:
    """Put this module's steps into nbgrader's settings. Call it from `nbgrader_config.py`."""
    config.GenerateAssignment.preprocessors = _steps(GenerateAssignment, "preprocessors")
    config.Autograde.autograde_preprocessors = _steps(Autograde, "autograde_preprocessors")
    sanitisers = _steps(Autograde, "sanitize_preprocessors")
    config.Autograde.sanitize_preprocessors = [RestoreChecks, *sanitisers]
    config.GenerateFeedback.exporter_class = FeedbackPage


def _steps(converter: Any, setting: str) -> list[Any]:
    """List nbgrader's default steps for a setting, with ours in place of those that they extend."""
    ours = {ClearSolutions: LeaveBlanks, Execute: ExecuteAndCheck}
    defaults = converter.class_traits()[setting].default()
    return [ours.get(step, step) for step in defaults]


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
            # A student can edit metadata, so it counts only if it names a cell that was released.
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
        deleted = [cell for cell in checks.values() if cell not in cells]
        notebook.cells = cells + deleted
        return notebook, resources


def _released(resources: dict[str, Any]) -> tuple[set[str], dict[str, NotebookNode]]:
    """Read what was handed out from the gradebook, which is nbgrader's database.

    Return the names of all its cells, and the exercises' check cells by name.
    """
    about = resources["nbgrader"]
    checks = {}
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
        _, checks = _released(resources)
        self.check_names = set(checks)
        self.supervisor = Supervisor()  # a new one, so that no student's code meets another's
        pending = list(enumerate(notebook.cells))
        with contextlib.closing(self.supervisor):
            while pending:
                self._run_in_new_kernel(pending)
        return notebook, resources

    def _run_in_new_kernel(self, pending: list[tuple[int, NotebookNode]]) -> None:
        """Take cells off the front of `pending` and run them, until one hangs or crashes."""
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
        """Fetch the answer from the kernel, judge it, and make the verdict the cell's output."""
        exercise, answer = _arguments_of_check(cell.source)
        with tempfile.TemporaryDirectory() as directory, self._standing_in(cell, place) as helper:
            file = Path(directory, "answer.json")
            helper.source = HAND_OVER.format(answer, str(file))
            self.execute_cell(helper, place)
            try:
                packed = PackedAnswer.from_json(file.read_text("utf-8"))
            except (OSError, ValueError, LookupError, TypeError):
                verdict = _not_handed_over(helper)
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
        """Yield an empty cell to run in place of `cell`.

        Running a cell also stores it in the notebook, so `cell` is put back afterwards.
        """
        usual_timeout = self.timeout
        self.timeout = STARTUP_SECONDS  # it may have to import torch
        try:
            yield new_code_cell()
        finally:
            self.nb.cells[place] = cell
            self.timeout = usual_timeout


def _arguments_of_check(source: str) -> tuple[str, str]:
    """Read a cell that ends with `check("tour/fewer_bytes", f)` as ("tour/fewer_bytes", "f")."""
    statement: Any = ast.parse(source).body[-1]
    arguments = statement.value.args
    return ast.literal_eval(arguments[0]), ast.unparse(arguments[1])


def _not_handed_over(helper: NotebookNode) -> Verdict:
    """Fail an exercise, with any errors from the cell that should have handed its answer over."""
    lines = ["No answer was handed over."]
    for output in helper.outputs:
        if "ename" in output:
            lines.append(f"{output.ename}: {output.evalue}")
    return Verdict("failed", "\n".join(lines))


def _error(message: str) -> NotebookNode:
    return new_output("error", ename="Error", evalue=message, traceback=[message])
