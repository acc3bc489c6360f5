"""The program that a sandbox's process runs. `process.py` is the side that starts it.

A *job* is a function that the parent wants called, and a *worker* is a process that does one job
and exits. So no job can leave anything in memory for the next.

A new process takes seconds to import PyTorch. Where it is safe, the first process therefore stays
as a template, and forks a copy of itself to be each worker. Elsewhere it is the worker itself.

The parent makes a folder for each job, and writes its name on this process's input. What the job
prints goes back through the output, along with *events*: lines that start with `MARKER`.
"""

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import pickle
import pkgutil
import signal
import sys
import threading
from pathlib import Path
from typing import NoReturn

# The files in a job's folder: the pickled job and warm-up, its replies, and its stack if it dies.
JOB, WARM_UP, REPLIES, STACK = "job", "warm_up", "replies", "stack"

MARKER = b"\0sandbox "
STEP = "step"  # the event that begins a step. The other kind is the exit code of a forked worker


class Worker:
    """What a job is called with, to reach the parent."""

    def __init__(self, folder: Path, events: int, seconds: float) -> None:
        self._events, self._seconds = events, seconds
        self._replies = (folder / REPLIES).open("w", encoding="utf-8")
        self._stack = (folder / STACK).open("w", encoding="utf-8")
        faulthandler.enable(self._stack)

    def begin_step(self) -> None:
        """Start the time limit afresh. The parent forgets what was printed before now."""
        _send_event(self._events, STEP)
        # This timer needs no help from Python, so it also ends a loop in compiled code.
        faulthandler.dump_traceback_later(self._seconds, exit=True, file=self._stack)

    def reply(self, **fields: object) -> None:
        """Send the parent a dict of plain data. It arrives even if the job crashes later."""
        print(json.dumps(fields), file=self._replies, flush=True)


def main() -> None:
    """The arguments name functions to call before any job, as "module:function"."""
    # Private copies of the input and output, so that a job can read, close or replace the usual.
    requests, events = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for name in sys.argv[1:]:
        pkgutil.resolve_name(name)()

    warmed_up = {None}
    for line in os.fdopen(requests):
        folder = Path(json.loads(line))
        warm_up = pickle.loads((folder / WARM_UP).read_bytes())
        if warm_up not in warmed_up and _is_safe_to_fork():  # later workers inherit what it does
            warmed_up.add(warm_up)
            with contextlib.suppress(Exception):  # it only saves time, so the job goes ahead
                warm_up()
        if not _is_safe_to_fork():
            _work(folder, requests, events)
        gc.freeze()  # or the worker's collector would visit, and so copy, all our objects
        pid = os.fork()
        if pid == 0:
            _work(folder, requests, events)
        _, status = os.waitpid(pid, 0)
        _send_event(events, str(os.waitstatus_to_exitcode(status)))


def _is_safe_to_fork() -> bool:
    """Whether this is Linux, and the process has only one thread.

    A fork copies no other threads, so the copy would wait for ever on OpenMP's or CUDA's. Windows
    cannot fork, and the system libraries of macOS do not survive it.
    """
    threads = Path("/proc/self/task")
    return threads.is_dir() and len(list(threads.iterdir())) == 1


def _work(folder: Path, requests: int, events: int) -> NoReturn:
    threading.Thread(target=_end_with_parent, args=(requests,), daemon=True).start()
    with contextlib.suppress(OSError):  # if memory runs out, Linux is to end this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    importlib.invalidate_caches()  # there may be new modules since this process started
    job, seconds = pickle.loads((folder / JOB).read_bytes())
    job(Worker(folder, events, seconds))
    os._exit(0)  # without waiting for any thread that the job has left


def _end_with_parent(requests: int) -> None:
    os.read(requests, 1)  # nothing is sent during a job, so this returns when the parent has gone
    if hasattr(os, "killpg"):
        os.killpg(os.getpgrp(), signal.SIGKILL)  # with whatever the job started
    os._exit(1)


def _send_event(events: int, event: str) -> None:
    os.write(events, b"\n" + MARKER + event.encode() + b"\n")
