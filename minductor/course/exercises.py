"""Gives a notebook `check`, which takes an exercise's id and an answer, and returns a verdict.

The answer runs in another process, so whatever it does, the notebook survives.
"""

import atexit
import os
from pathlib import Path
from typing import Any

from . import checks
from .answers import PackedAnswer
from .supervisor import Supervisor
from .verdict import Verdict

__all__ = ["check"]

_supervisor = Supervisor()
atexit.register(_supervisor.close)


class _NotPassed(AssertionError):
    """A verdict as an exception, which is all that nbgrader's Validate takes for a failure."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback, which would bury the verdict."""
        return str(self).splitlines()


def check(exercise: str, answer: Any, /) -> Verdict:
    """Check an answer. The result displays its feedback, and is true if the answer passed."""
    checks.find(exercise)  # a wrong id is an exception, whatever the answer
    try:
        packed = PackedAnswer.of(answer)
    except Exception as error:
        verdict = Verdict(
            "failed",
            "The answer, or a variable that it uses, cannot be copied to the process that checks "
            f"it. Pass a plain function, with no decorator, and make any such object inside it.\n"
            f"{type(error).__name__}: {error}",
        )
    else:
        verdict = _supervisor.judge(exercise, packed)
    if not verdict and "NBGRADER_EXECUTION" in os.environ:
        raise _NotPassed(repr(verdict))
    return verdict


def hand_over(answer: Any, file: str) -> None:
    """What a submission's kernel runs in place of `check` while it is being graded."""
    Path(file).write_text(PackedAnswer.of(answer).to_json(), "utf-8")
