"""Starts a sandbox's process, gives it jobs, and says how each one ended.

A *job* is a function, and it is called in a new process, its *worker* (see `worker.py`):

    def job(worker):        # in a module that the worker can import
        worker.begin_step()
        print("hello")
        worker.reply(total=3)

    with contextlib.closing(Sandbox()) as sandbox:
        outcome = sandbox.run(job, seconds=10)

Then `outcome.replies` is `[{"total": 3}]`, and `outcome.printed` is "hello". The time limit is for
each *step*, which lasts from one call of `begin_step` to the next, or to the end of the job.
"""

import contextlib
import json
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from traceback import FrameSummary
from typing import Any

from . import worker
from .worker import JOB, MARKER, REPLIES, STACK, STEP, WARM_UP, Worker

STARTUP_SECONDS = 300  # before the first step: time to import torch from a cold disk
GRACE_SECONDS = 5  # a worker stops itself, and says where it was. This is in case it cannot
POLL_SECONDS = 0.1
KEPT_BYTES = 2000  # of the start of what a step prints, and again of its end
LONGEST_LINE = 2**20  # bytes; a longer one is read in pieces
# Windows has no signals. It reports a crash by an exit code.
WINDOWS_CRASHES = {0xC0000005: "Access violation", 0xC00000FD: "Stack overflow"}


@dataclass(frozen=True)
class Outcome:
    """How a job ended."""

    began: bool  # whether it reached its first step
    replies: list[dict[str, Any]]
    printed: str  # in its last step, without the middle if that was long
    exit_code: int | None  # None if it ran out of time
    stack: list[FrameSummary]  # if it crashed or ran out of time; the innermost call is first

    @property
    def cause(self) -> str:
        """What ended the worker, such as "Segmentation fault" or "exit code 3"."""
        if self.exit_code is not None and self.exit_code < 0:
            return str(signal.strsignal(-self.exit_code))
        if self.exit_code in WINDOWS_CRASHES:
            return WINDOWS_CRASHES[self.exit_code]
        return f"exit code {self.exit_code}"


class Sandbox:
    """A process that starts at once, in the background, and then waits for a job.

    It calls `prepare` first, and `environment` is added to its variables. Whether it can take
    another job after the first depends on the platform, so ask `is_open`.
    """

    def __init__(
        self,
        prepare: Callable[[], None] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        # -P keeps the working folder off the path, and -u makes `print` survive a crash.
        command = [sys.executable, "-P", "-u", "-c", f"import {worker.__name__} as w; w.main()"]
        if prepare is not None:
            command.append(f"{prepare.__module__}:{prepare.__name__}")
        variables = dict(os.environ, PYTHONIOENCODING="utf-8")
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        variables.update(environment or {})
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=variables,
            start_new_session=True,  # a group of its own, which can be killed as one
        )
        self._closed = False
        self._printed = _Excerpt()
        self._events: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    @property
    def is_open(self) -> bool:
        return self.process.poll() is None

    def run(
        self,
        job: Callable[[Worker], None],
        seconds: float,
        warm_up: Callable[[], object] | None = None,
    ) -> Outcome:
        """Call `job` in a new worker, and wait for that to end. Each step may take `seconds`.

        A sandbox that takes many jobs first calls `warm_up` itself, unless it has done so before.
        """
        assert self.process.stdin is not None
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder = Path(name)
            (folder / JOB).write_bytes(pickle.dumps((job, seconds)))
            (folder / WARM_UP).write_bytes(pickle.dumps(warm_up))
            (folder / REPLIES).touch()
            (folder / STACK).touch()
            exit_code = None
            try:
                with contextlib.suppress(OSError):  # it has died already, as `_wait` will find
                    self.process.stdin.write(json.dumps(name).encode() + b"\n")
                    self.process.stdin.flush()
                began, exit_code = self._wait(seconds)
            finally:  # which includes the user interrupting the cell
                if exit_code != 0 or not self.is_open:
                    self.close()
            *lines, _unfinished = (folder / REPLIES).read_text("utf-8").split("\n")
            dump = (folder / STACK).read_text("utf-8", errors="replace")
        if "Timeout (" in dump:  # which is how faulthandler's timer begins
            exit_code = None
        replies = [json.loads(line) for line in lines]
        return Outcome(began, replies, self._printed.text(), exit_code, _frames_in(dump))

    def close(self) -> None:
        """End the process, with its worker and any process that a job has left behind."""
        assert self.process.stdin is not None
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        self._reader.join(GRACE_SECONDS)  # for the last of the output

    def _wait(self, seconds: float) -> tuple[bool, int | None]:
        """Wait for the worker. Return whether it began a step, and its exit code if it has one."""
        began = False
        deadline = time.monotonic() + STARTUP_SECONDS
        while time.monotonic() < deadline:
            try:
                event = self._events.get(timeout=POLL_SECONDS)
            except queue.Empty:
                if self.is_open:
                    continue
                self.close()  # so that every event has been read
                if self._events.empty():
                    return began, self.process.returncode
            else:
                if event != STEP:
                    return began, int(event)
                began = True
                deadline = time.monotonic() + seconds + GRACE_SECONDS
        return began, None

    def _read_output(self) -> None:
        """Sort the output into events and what was printed. This has a thread of its own."""
        assert self.process.stdout is not None
        with self.process.stdout as output:
            while line := output.readline(LONGEST_LINE):
                if not line.startswith(MARKER):
                    self._printed.add(line)
                    continue
                event = line.removeprefix(MARKER).decode().strip()
                if event == STEP:
                    self._printed = _Excerpt()
                self._events.put(event)


class _Excerpt:
    """The start and the end of some output, which may be endless."""

    def __init__(self) -> None:
        self.start = self.end = b""
        self.length = 0

    def add(self, piece: bytes) -> None:
        room = KEPT_BYTES - len(self.start)
        self.start += piece[:room]
        self.end = (self.end + piece[room:])[-KEPT_BYTES:]
        self.length += len(piece)

    def text(self) -> str:
        gap = b"\n[... cut ...]\n" if self.length > 2 * KEPT_BYTES else b""
        text = (self.start + gap + self.end).decode(errors="replace")
        return text.replace("\r\n", "\n").strip("\n")


def _frames_in(dump: str) -> list[FrameSummary]:
    """The calls in what `faulthandler` wrote. The main thread's come first; it lists them last."""
    frames = []
    for thread in reversed(dump.split("(most recent call first)")):
        for file, line, function in re.findall(r'File "(.*)", line (\d+) in (.*)', thread):
            frames.append(FrameSummary(file, int(line), function, lookup_line=False))
    return frames
