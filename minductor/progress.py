"""One line that says what a long compile is doing, where somebody is there to read it."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar

PATIENCE = 3.0  # seconds before anything is shown
INTERVAL = 0.25

_activities: ContextVar[list[str] | None] = ContextVar("activities", default=None)


def in_notebook() -> bool:
    """Whether this process is a running Jupyter kernel. Any program may merely import one."""
    # IPython is optional and slow to import. If it has not been imported, it is not running.
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if get_ipython is None:
        return False
    return hasattr(get_ipython(), "kernel")  # IPython in a terminal has a shell, but no kernel


@contextlib.contextmanager
def doing(activity: str) -> Iterator[None]:
    """Name the work in hand. The outermost of these blocks owns the line, and clears it."""
    if (activities := _activities.get()) is not None:
        activities.append(activity)
        try:
            yield
        finally:
            activities.pop()
    elif in_notebook() or (sys.stderr is not None and sys.stderr.isatty()):
        activities, finished = [activity], threading.Event()
        token = _activities.set(activities)
        display = threading.Thread(target=_display, args=(activities, finished), daemon=True)
        display.start()
        try:
            yield
        finally:
            _activities.reset(token)
            finished.set()
            display.join()
    else:
        yield


def _display(activities: list[str], finished: threading.Event) -> None:
    start, width = time.monotonic(), 0
    while not finished.wait(INTERVAL if width else PATIENCE):
        line = f"minductor: {activities[-1]} ({time.monotonic() - start:.0f} s)"
        width = max(width, len(line))
        print("\r" + line.ljust(width), end="", file=sys.stderr, flush=True)
    if width:
        print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)
