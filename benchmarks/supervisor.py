"""Runs cases in other processes, so that one which crashes or hangs takes no other with it.

A *job* is a function that a *worker* process calls with a `Channel`. It gets ready, and then hands
the channel the names of its cases and a function that runs one. The supervisor deals those names
out among several workers, replaces any worker that dies, and stops them all at a deadline.
"""

import collections
import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

PASSED, SKIPPED, FAILED, NOT_RUN = "passed", "skipped", "failed", "not run"
START = "(starting)"  # the name under which a worker that never got ready is reported


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str = ""  # one line; the log has the rest
    figures: dict[str, Any] = field(default_factory=dict)


class Channel:
    """A worker's end of its connection with the supervisor."""

    def __init__(self, connection: Connection, log: int, case_seconds: float) -> None:
        self.connection, self.log, self.case_seconds = connection, log, case_seconds

    def note(self, text: str) -> None:
        """Add to the log, even while pytest is capturing the output."""
        os.write(self.log, f"{text}\n".encode())

    def serve(
        self, names: Sequence[str], run: Callable[[str], Outcome], is_sound: Callable[[], bool]
    ) -> None:
        """Run the cases that the supervisor asks for, until one leaves this process unsound."""
        self.connection.send((dict.fromkeys(names, Outcome(NOT_RUN)), True))
        while True:
            name = self.connection.recv()
            # This timer needs no help from Python, so it also ends a wait for a hung kernel.
            faulthandler.dump_traceback_later(self.case_seconds, exit=True, file=self.log)
            try:
                outcome = run(name)
            except Exception as error:
                self.note(f"=== {name}\n{traceback.format_exc()}")
                outcome = Outcome(FAILED, f"{type(error).__name__}: {error}".splitlines()[0])
            can_go_on = is_sound()
            faulthandler.cancel_dump_traceback_later()
            self.connection.send(({name: outcome}, can_go_on))


Job = Callable[[Channel], None]


def _work(job: Job, connection: Connection, log: Path, case_seconds: float) -> None:
    os.setsid()  # a group of its own, which is ended together with any compilers that it starts
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    faulthandler.enable(descriptor)
    job(Channel(connection, descriptor, case_seconds))


class Worker:
    """The supervisor's handle on a worker process."""

    def __init__(self, job: Job, log: Path, case_seconds: float) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(job, theirs, log, case_seconds))
        self.process.start()
        theirs.close()  # so that the worker's death closes the connection
        self.case_seconds = case_seconds
        self.case, self.began = START, time.monotonic()

    def give(self, case: str) -> None:
        self.case, self.began = case, time.monotonic()
        with contextlib.suppress(OSError):  # if it has died, the next read will find that
            self.connection.send(case)

    def receive(self) -> tuple[dict[str, Outcome], bool]:
        """Its news, and whether it can take another case. The first news lists all its cases."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            return {self.case: Outcome(FAILED, self.cause_of_death())}, False

    def end(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()  # it may have no group yet
        self.process.join(5)

    def cause_of_death(self) -> str:
        if self.case != START and time.monotonic() - self.began >= self.case_seconds:
            return f"it was stopped after {self.case_seconds:g} seconds"
        self.process.join(5)
        code = self.process.exitcode
        cause = signal.strsignal(-code) if code and code < 0 else f"exit code {code}"
        return f"it ended the process ({cause})"


def supervise(
    job: Job, count: int, deadline: float, case_seconds: float, log: Path
) -> Iterator[dict[str, Outcome]]:
    """Run a job's cases on `count` workers, and yield news of them by name.

    The first news lists every case as not run. `deadline` is a value of `time.monotonic`.
    """
    waiting: collections.deque[str] | None = None  # known once the first worker is ready
    workers = [Worker(job, log, case_seconds) for _ in range(count)]
    try:
        while workers and (seconds_left := deadline - time.monotonic()) > 0:
            ready = wait([worker.connection for worker in workers], seconds_left)
            for worker in [worker for worker in workers if worker.connection in ready]:
                news, can_go_on = worker.receive()
                if worker.case != START or not can_go_on:
                    yield news
                elif waiting is None:  # every worker lists the same cases, so only the first counts
                    waiting = collections.deque(news)
                    yield news
                if waiting and can_go_on:
                    worker.give(waiting.popleft())
                    continue
                worker.end()
                workers.remove(worker)
                if waiting and worker.case != START:  # or its successor would fail to start too
                    workers.append(Worker(job, log, case_seconds))
            if waiting is not None and not waiting and all(w.case == START for w in workers):
                return  # those that are still starting would find nothing to do
        for worker in workers:
            if worker.case != START or waiting is None:
                yield {worker.case: Outcome(NOT_RUN, "time ran out while it was running")}
    finally:
        for worker in workers:
            worker.end()
