"""The sandbox: each job gets a clean worker, and however that ends, the parent learns how."""

import contextlib
import ctypes
import faulthandler
import functools
import os
import subprocess
import sys
import threading

import psutil
import pytest

from minductor.sandbox import process
from minductor.sandbox.process import Sandbox

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "-1"}


def opened(prepare=None):
    return contextlib.closing(Sandbox(prepare, ONE_THREAD))


def has_ended(pid):
    """A process whose parent has gone too stays a zombie, until the system collects it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        _, alive = psutil.wait_procs([psutil.Process(pid)], timeout=3)
        return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    return True


def leaves_a_mark(worker):
    print("forgotten")
    worker.begin_step()
    print("hello")
    worker.reply(pid=os.getpid(), was_marked=hasattr(sys, "mark"))
    sys.mark = True


def crashes(worker):
    worker.begin_step()
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    worker.reply(helper=helper.pid)
    print("so far", end="")
    ctypes.string_at(0)


def hangs(worker, has_timer=True):
    worker.begin_step()
    if not has_timer:
        faulthandler.cancel_dump_traceback_later()
    threading.Event().wait()


def start_a_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()


def cannot_start():
    raise ValueError("no luck")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a sandbox takes one job")
def test_one_job_leaves_nothing_for_the_next_and_a_crash_is_described():
    with opened() as sandbox:
        outcomes = [sandbox.run(leaves_a_mark, 60) for _ in range(2)]
        crash = sandbox.run(crashes, 60)
        assert not sandbox.is_open and has_ended(crash.replies[0]["helper"])
    for outcome in outcomes:
        assert (outcome.printed, outcome.exit_code, outcome.stack) == ("hello", 0, [])
        assert not outcome.replies[0]["was_marked"]
    assert (crash.cause, crash.printed) == ("Segmentation fault", "so far")
    assert [frame.name for frame in crash.stack[:2]] == ["string_at", "crashes"]


def test_a_crash_on_windows_is_named():
    causes = [process.Outcome(True, [], "", code, []).cause for code in (3221225477, 3)]
    assert causes == ["Access violation", "exit code 3"]


warm_ups = []


def warm_up():
    warm_ups.append(os.getpid())


def reports_warm_ups(worker):
    worker.begin_step()
    worker.reply(pids=warm_ups)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a sandbox takes one job")
def test_a_warm_up_is_done_once_for_all_later_workers():
    with opened() as sandbox:
        outcomes = [sandbox.run(reports_warm_ups, 60, given) for given in (None, warm_up, warm_up)]
    once = [sandbox.process.pid]
    assert [outcome.replies[0]["pids"] for outcome in outcomes] == [[], once, once]


def test_a_process_that_has_threads_is_not_forked():
    """This is also how every job runs on Windows and macOS."""
    with opened(start_a_thread) as sandbox:
        outcome = sandbox.run(leaves_a_mark, 60)
        assert not sandbox.is_open
    assert (outcome.began, outcome.printed, outcome.exit_code) == (True, "hello", 0)
    if sys.platform != "win32":  # where a virtual environment's Python starts another
        assert outcome.replies[0]["pid"] == sandbox.process.pid


@pytest.mark.slow
@pytest.mark.parametrize("prepare", [None, start_a_thread], ids=["forked", "alone"])
@pytest.mark.parametrize("has_timer", [True, False])
def test_a_job_that_hangs_is_stopped(prepare, has_timer):
    with opened(prepare) as sandbox:
        outcome = sandbox.run(functools.partial(hangs, has_timer=has_timer), seconds=1)
        assert outcome.began and outcome.exit_code is None and not sandbox.is_open
    assert ("hangs" in [frame.name for frame in outcome.stack]) == has_timer


@pytest.mark.slow
def test_a_failure_to_start_is_told_from_a_failure_of_the_job():
    with opened(cannot_start) as sandbox:
        outcome = sandbox.run(leaves_a_mark, 60)
    assert not outcome.began and outcome.printed.endswith("ValueError: no luck")


def test_starting_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(process, "STARTUP_SECONDS", 0)
    with opened() as sandbox:
        assert not sandbox.run(leaves_a_mark, 60).began and not sandbox.is_open
