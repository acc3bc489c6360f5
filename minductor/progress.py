"""Shows one line that says what a long compile is doing, if somebody is there to read it.

Each stage runs within `with doing("its name"):`. After a few seconds, a background thread starts to
show the innermost name, as in `minductor: lowering (4 s)`. It does so only on a terminal or in a
notebook. Inductor has no counterpart.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar, copy_context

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
        show = _show_in_notebook if in_notebook() else _show_on_terminal
        lines = _lines(activities, finished)
        # A kernel reads from the context which cell an output belongs to.
        display = threading.Thread(target=copy_context().run, args=(show, lines), daemon=True)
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


def _lines(activities: list[str], finished: threading.Event) -> Iterator[str]:
    """Yield each line when it is due, until the compile has finished. A short compile has none."""
    start = time.monotonic()
    delay = PATIENCE
    while not finished.wait(delay):
        yield f"minductor: {activities[-1]} ({time.monotonic() - start:.0f} s)"
        delay = INTERVAL


def _show_on_terminal(lines: Iterator[str]) -> None:
    """Write each line over the one before, and then blank the last."""
    width = 0  # of the longest line so far, which a shorter one must cover
    for line in lines:
        width = max(width, len(line))
        print("\r" + line.ljust(width), end="", file=sys.stderr, flush=True)
    if width:
        print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)


def _show_in_notebook(lines: Iterator[str]) -> None:
    """Show each line in place of the one before, in a single output, and then empty it.

    A kernel cannot delete one of a cell's outputs, but a notebook draws nothing for an empty one.
    """
    from IPython.display import display

    output = None
    for line in lines:
        if output is None:
            # It starts empty, so nothing stays where updates are ignored, as under `interact`.
            output = display(display_id=True)
        output.update({"text/plain": line}, raw=True)
    if output is not None:
        output.update({}, raw=True)
