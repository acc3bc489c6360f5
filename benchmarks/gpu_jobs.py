"""The two jobs of `gpu.py`, which run in its worker processes: the CUDA tests, and the timings."""

import argparse
import functools
import gc
import inspect
import math
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import triton
from run import build, compare, machine, selected, use_empty_caches, warm_up
from supervisor import FAILED, PASSED, SKIPPED, Channel, Outcome
from torch.utils._pytree import tree_leaves

from minductor.extend import register_target

TESTS = Path(__file__).parents[1] / "tests"
PARTS = ("kernel", "tiny", "train", "awkward")  # the most telling first

# A workload's inputs and outputs hold this many times as many bytes as the GPU's cache. Then it
# waits for memory, and for long enough that the host has queued the next call meanwhile.
TIMES_THE_CACHE = 16
REHEARSAL_SCALE = 1 / 128  # Triton's interpreter takes minutes over some of the usual sizes


def gpu_is_sound() -> bool:
    """After an illegal address or a failed assert, a process can never use the GPU again."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def describe(settings: argparse.Namespace) -> dict[str, Any]:
    """The machine, and the versions that the results depend on."""
    return machine(settings.device) | {"triton": triton.__version__}


def run_tests(settings: argparse.Namespace, scratch: str, channel: Channel) -> None:
    arguments = [str(TESTS), "-m", "cuda and not slow", "--tb=short", "-qq", "--no-header"]
    # Each worker has its own temporary folder, and the channel watches for crashes itself.
    arguments += ["--basetemp", tempfile.mkdtemp(dir=scratch)]
    arguments += ["-p", "no:cacheprovider", "-p", "no:faulthandler"]
    if settings.device == "cpu":
        arguments.append("--rehearse")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # none is needed, and any may interfere
    sys.exit(pytest.main(arguments, plugins=[OnRequest(channel, settings.only)]))


class OnRequest:
    """A pytest plugin that runs the tests which the supervisor asks for, in place of them all."""

    def __init__(self, channel: Channel, only: re.Pattern[str]) -> None:
        self.channel, self.only = channel, only
        self.reports: list[pytest.TestReport] = []  # a test's set-up, call and teardown

    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed:  # a file could not be imported, which pytest's own loop reports
            return None
        items = {item.nodeid: item for item in session.items if self.only.search(item.nodeid)}
        self.channel.serve(list(items), lambda name: self.run(items[name]), gpu_is_sound)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def run(self, item: pytest.Item) -> Outcome:
        self.reports = []
        # With no next item, pytest would end the session's fixtures, and so empty Triton's cache.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.session)
        for report in self.reports:
            if report.failed:
                self.channel.note(f"=== {item.nodeid}\n{report.longreprtext}")
                errors = re.findall(r"^E +(.*)", report.longreprtext, re.MULTILINE)
                return Outcome(FAILED, errors[0] if errors else "")
            if report.skipped and isinstance(report.longrepr, tuple):
                _file, _line, reason = report.longrepr
                return Outcome(SKIPPED, reason.removeprefix("Skipped: "))
        return Outcome(PASSED)


def run_timings(settings: argparse.Namespace, scratch: str, channel: Channel) -> None:
    use_empty_caches(scratch)
    warnings.filterwarnings("error", "minductor is running a graph in eager")
    if settings.device == "cpu":
        register_target("cpu", "triton")
    makers = {case: f for case, f in timed_workloads().items() if settings.only.search(case)}
    if makers:
        warm_up(settings.device, settings.against)

    def run(case: str) -> Outcome:
        gc.collect()  # the last workload's gigabytes may be held by cycles
        part, make = case.partition("/")[0], makers[case]
        if takes_scale(make) and settings.device == "cpu":
            make = scaled(make, REHEARSAL_SCALE)
        elif takes_scale(make):
            cache = torch.cuda.get_device_properties(settings.device).L2_cache_size
            make = enlarged(make, TIMES_THE_CACHE * cache, settings.device)
        row = {"MB": bytes_of(make, settings.device) / 1e6}
        return Outcome(PASSED, figures=row | compare(make, part, settings, settings.against))

    channel.serve(list(makers), run, gpu_is_sound)


def timed_workloads() -> dict[str, Callable[..., Any]]:
    """Those that can outgrow the cache, and the tiny ones, which measure the cost of a call."""
    makers = {}
    for part in PARTS:
        for name, make in selected(part, "").items():
            if part == "tiny" or takes_scale(make):
                makers[f"{part}/{name}"] = make
    return makers


def takes_scale(make: Callable[..., Any]) -> bool:
    return "scale" in inspect.signature(make).parameters


def bytes_of(make: Callable[[], Any], device: str) -> int:
    """The bytes in a workload's inputs and outputs."""
    function, args = build(make, device)
    with torch.no_grad():
        return sum(tensor.nbytes for tensor in tree_leaves((args, function(*args))))


def scaled(make: Callable[..., Any], factor: float) -> Callable[[], Any]:
    # Tracing treats a size of 1 specially, so none is made that small.
    return functools.partial(make, lambda size: max(int(size * factor), 2))


def enlarged(make: Callable[..., Any], least: int, device: str) -> Callable[[], Any]:
    """The workload, at a scale where the tensors that grow with it hold `least` bytes."""
    once, twice = (bytes_of(scaled(make, factor), device) for factor in (1, 2))
    return scaled(make, math.ceil(least / (twice - once)))
