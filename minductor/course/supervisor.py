"""The notebook's side of a check: it starts the worker, waits for it, and outlives it.

The worker has one output stream. Its verdict is the line that starts with a token, and all else
is what the answer printed. So the two stay in order, and the output is kept after a crash.
"""

import contextlib
import json
import os
import pickle
import queue
import re
import secrets
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from . import checks
from .files import CLONE
from .parcel import Parcel
from .verdict import Verdict

STARTUP_SECONDS = 300  # importing torch from a cold disk; not counted against the answer
KEPT_BYTES = 2000  # of the output's start, and again of its end
STACK_DUMP = re.compile(r"Timeout \(\d+:\d\d:|Fatal Python error:|Windows fatal exception:")


class Supervisor:
    """Keeps one worker warm, and replaces it whenever it can no longer be trusted."""

    def __init__(self) -> None:
        self.worker: _Worker | None = None
        self.lock = threading.Lock()

    def judge(self, exercise: str, parcel: Parcel, seconds: float | None = None) -> Verdict:
        check = checks.find(exercise)
        if missing := check.missing():
            return Verdict("unavailable", f"This exercise needs {' and '.join(missing)}.")
        if parcel.blanks:
            return Verdict("blank", f"Replace {' and '.join(parcel.blanks)}, then run both cells.")
        with self.lock:
            if self.worker is None or self.worker.process.poll() is not None:
                self.close()
                self.worker = _Worker()
            reusable = False
            try:
                verdict, reusable = self.worker.run(exercise, parcel, seconds or check.seconds)
            finally:  # which includes the learner interrupting the cell
                if not reusable:
                    self.close()
            return verdict

    def close(self) -> None:
        if self.worker is not None:
            self.worker.kill()
            self.worker = None


class _Worker:
    def __init__(self) -> None:
        self.token = secrets.token_hex(16)
        self.replies: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.head = self.tail = b""
        # -P, because a learner's own `random.py` must not hide Python's.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", f"{__package__}.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONIOENCODING": "utf-8", "PYTHONPATH": _import_path()},
            start_new_session=True,
        )
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def run(self, exercise: str, parcel: Parcel, seconds: float) -> tuple[Verdict, bool]:
        """The verdict, and whether this worker can be used again."""
        assert self.process.stdin is not None
        self.token = secrets.token_hex(16)  # a new one, so that no late reply is mistaken
        request = (self.token, exercise, parcel, seconds)
        with contextlib.suppress(OSError):
            self.process.stdin.write(pickle.dumps(request))
            self.process.stdin.flush()
        if self._wait(STARTUP_SECONDS) is None:
            problem = f"The process that checks answers did not start.\n{self._printed()}"
            return Verdict("unavailable", problem), False
        # The worker times itself, and says where it was. This is in case it cannot.
        if reply := self._wait(seconds + 5):
            verdict = Verdict(reply["status"], reply["feedback"], self._printed())
            return verdict, reply["reusable"]
        return self._post_mortem(parcel, seconds), False

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)  # with whatever the answer started
            self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            assert self.process.stdin is not None
            self.process.stdin.close()

    def _read(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as stream:
            while line := stream.readline(2**20):
                if line.startswith(token := self.token.encode()):
                    reply = json.loads(line.removeprefix(token))
                    if reply.get("started"):
                        self.head = self.tail = b""
                    self.replies.put(reply)
                else:
                    room = KEPT_BYTES - len(self.head)
                    self.head += line[:room]
                    self.tail = (self.tail + line[room:])[-(2**16) :]  # room for a stack dump

    def _wait(self, seconds: float) -> dict[str, Any] | None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.process.poll() is None:
            with contextlib.suppress(queue.Empty):
                return self.replies.get(timeout=0.1)
        self.reader.join(1)
        return None if self.replies.empty() else self.replies.get()

    def _output(self) -> tuple[str, str]:
        """What the answer printed, cut short, and the stack that Python dumped if it died."""
        text = (self.head + self.tail).decode(errors="replace")
        end = dump.start() if (dump := STACK_DUMP.search(text)) else len(text)
        printed = text[:end].strip("\n")
        if len(printed) > 2 * KEPT_BYTES:
            printed = f"{printed[:KEPT_BYTES]}\n[... cut ...]\n{printed[-KEPT_BYTES:]}"
        return printed, text[end:]

    def _printed(self) -> str:
        return self._output()[0]

    def _post_mortem(self, parcel: Parcel, seconds: float) -> Verdict:
        code = self.process.poll()
        printed, stack = self._output()
        if code is None or stack.startswith("Timeout"):
            lines = [f"The answer was stopped after {seconds:g} seconds. Is there an endless loop?"]
        else:
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            lines = [f"The answer crashed the process that was checking it ({cause})."]
        for file, number, name in re.findall(r'File "(.*)", line (\d+) in (.*)', stack):
            if source := parcel.sources.get(file, [])[int(number) - 1 : int(number)]:
                lines.append(f"It was at line {number}, in {name}:\n    {source[0].strip()}")
                break
        return Verdict("failed", "\n".join(lines), printed)


def _import_path() -> str:
    """The notebook's, in case that is how it found minductor, without the learner's folder."""
    folders = [os.path.abspath(entry) for entry in sys.path]
    # In the root of a clone, leaving the folder out would give the worker another minductor.
    if not os.path.samefile(os.getcwd(), CLONE):
        folders = [folder for folder in folders if folder != os.getcwd()]
    return os.pathsep.join(folders)
