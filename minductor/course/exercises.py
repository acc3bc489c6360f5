"""`check`: an exercise's id and an answer in, a verdict out.

The answer runs in another process, so whatever it does, the notebook survives.
"""

import atexit
from typing import Any

from . import checks
from .parcel import pack
from .supervisor import Supervisor
from .verdict import Verdict

__all__ = ["check"]

_supervisor = Supervisor()
atexit.register(_supervisor.stop)


def check(exercise: str, answer: Any, /) -> Verdict:
    """Check an answer. The result displays its feedback, and is true if the answer passed."""
    definition = checks.find(exercise)
    if missing := definition.missing():
        return Verdict("unavailable", f"This exercise needs {' and '.join(missing)}.")
    try:
        parcel = pack(answer)
    except Exception as error:
        return Verdict(
            "failed",
            "The answer, or a variable that it uses, cannot be copied to the process that checks "
            f"it. Try making that object inside your function.\n{type(error).__name__}: {error}",
        )
    if parcel.blanks:
        return Verdict("blank", f"Replace {' and '.join(parcel.blanks)}, then run both cells.")
    return _supervisor.run(exercise, parcel, definition.seconds)
