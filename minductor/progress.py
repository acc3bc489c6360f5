"""Shows one line that says what a long compile is doing, if somebody is there to read it.

Each stage runs within `with doing("its name"):`. After a few seconds, a background thread starts to
print the innermost name, as in `minductor: lowering (4 s)`. It does so only on a terminal or in a
notebook. Inductor has no counterpart.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar

PATIENCE = 3.0  # seconds before anything is shown
INTERVAL = 0.25  # seconds between updates after that

# The names of the `doing` blocks that are open, outermost first. It is None if no line is shown.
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


@contextlib.contextmanager
def doing_only(activity: str) -> Iterator[None]:
    """Name the work in hand, and go on showing that name whatever blocks are opened inside."""
    with doing(activity):
        token = _activities.set([])  # a list that nobody displays
        try:
            yield
        finally:
            _activities.reset(token)


def _display(activities: list[str], finished: threading.Event) -> None:
    """Keep the line up to date until the compile has finished, and then blank it."""
    start = time.monotonic()
    width = 0  # of the longest line so far, which a shorter one must cover
    while not finished.wait(INTERVAL if width else PATIENCE):
        line = f"minductor: {activities[-1]} ({time.monotonic() - start:.0f} s)"
        width = max(width, len(line))
        print("\r" + line.ljust(width), end="", file=sys.stderr, flush=True)
    if width:
        print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)
