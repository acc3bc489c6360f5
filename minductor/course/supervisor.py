"""The notebook's side of a check: it sends an answer to the sandbox, and returns the verdict.

Each check runs in a new process, its *worker*, and `judging.py` is what happens there. If the
worker crashes or runs out of time, the verdict is made here, from what it left.
"""

import functools
import os
import sys
import threading

from ..sandbox.process import Outcome, Sandbox
from . import checks, judging
from .answers import PackedAnswer
from .files import CLONE
from .verdict import Verdict


class Supervisor:
    """Keeps a sandbox ready, so that only the first check waits for PyTorch to be imported."""

    def __init__(self) -> None:
        self.sandbox: Sandbox | None = None
        self.lock = threading.Lock()

    def judge(self, exercise: str, answer: PackedAnswer, seconds: float | None = None) -> Verdict:
        """Run an exercise's check on an answer. `seconds` replaces the exercise's time limit."""
        check = checks.find(exercise)
        if missing := check.missing():
            return Verdict("unavailable", f"This exercise needs {' and '.join(missing)}.")
        if answer.blanks:
            return Verdict("blank", f"Replace {' and '.join(answer.blanks)}, then run both cells.")
        seconds = seconds or check.seconds
        job = functools.partial(judging.judge, exercise, answer)
        with self.lock:
            outcome = self._open_sandbox().run(job, seconds, check.warm_up)
            if outcome.began:
                self._open_sandbox()  # if that one is spent, the next starts as the learner reads

        if not outcome.began:
            problem = f"The process that checks answers did not start.\n{outcome.printed}"
            return Verdict("unavailable", problem)
        if not outcome.replies:
            return Verdict("failed", _post_mortem(outcome, answer, seconds), outcome.printed)
        reply = outcome.replies[-1]
        return Verdict(reply["status"], reply["feedback"], outcome.printed)

    def close(self) -> None:
        if self.sandbox is not None:
            self.sandbox.close()
            self.sandbox = None

    def _open_sandbox(self) -> Sandbox:
        if self.sandbox is None or not self.sandbox.is_open:
            self.close()
            environment = {
                "PYTHONPATH": _import_path(),
                # A sandbox forks only if it has no threads. No check needs NumPy's, or a GPU's.
                "OPENBLAS_NUM_THREADS": "1",
                "CUDA_VISIBLE_DEVICES": "-1",
            }
            self.sandbox = Sandbox(judging.prepare, environment)
        return self.sandbox


def _post_mortem(outcome: Outcome, answer: PackedAnswer, seconds: float) -> str:
    """The feedback for a worker that gave no verdict: how it ended, and at which of their lines."""
    if outcome.exit_code is None:
        feedback = f"The answer was stopped after {seconds:g} seconds. Is there an endless loop?"
    else:
        feedback = f"The answer crashed the process that was checking it ({outcome.cause})."
    for frame in outcome.stack:
        lines = answer.parcel.sources.get(frame.filename, [])
        if frame.lineno and frame.lineno <= len(lines):
            line = lines[frame.lineno - 1].strip()
            return f"{feedback}\nIt was at line {frame.lineno}, in {frame.name}:\n    {line}"
    return feedback


def _import_path() -> str:
    """The notebook's path, in case that is how it found minductor, but not the learner's folder.

    A `random.py` of theirs must not hide Python's. The worker adds their folder later, at the end.
    """
    folders = [os.path.abspath(entry) for entry in sys.path]
    # In the root of a clone, leaving the folder out would give the worker another minductor.
    if not os.path.samefile(os.getcwd(), CLONE):
        folders = [folder for folder in folders if folder != os.getcwd()]
    return os.pathsep.join(folders)
