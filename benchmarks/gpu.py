"""Run the CUDA tests, and then time minductor beside eager and Inductor, within a time limit.

It runs from a checkout in which nothing is installed. book/triton.md describes it.
"""

import argparse
import collections
import contextlib
import dataclasses
import functools
import json
import os
import re
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from report import tables
from supervisor import FAILED, NOT_RUN, PASSED, SKIPPED, Job, Outcome, supervise

ROOT = Path(__file__).resolve().parents[1]
TESTS_SHARE = 0.45  # of the time; the timings have the rest, and whatever the tests leave
MOST_WORKERS = 12  # each holds a CUDA context, of about half a gigabyte
CASE_SECONDS = {"cuda": 90, "cpu": 300}  # after which a test or a workload is taken to have hung
EVERY_CASE = "(all)"  # stands for a stage's cases, until a worker has listed them

FAILURE, INCOMPLETE = 1, 3  # exit codes; argparse uses 2


class Results:
    """Everything known so far. It is saved after each case, in case the machine goes away."""

    def __init__(self, folder: Path, machine: dict[str, Any]) -> None:
        self.folder, self.machine = folder, machine
        self.stages = {stage: {EVERY_CASE: Outcome(NOT_RUN)} for stage in ("tests", "timings")}
        self.save()

    def add(self, stage: str, news: dict[str, Outcome]) -> None:
        self.stages[stage].pop(EVERY_CASE, None)
        self.stages[stage] |= news
        self.save()

    def save(self) -> None:
        stages = {
            stage: {name: dataclasses.asdict(outcome) for name, outcome in outcomes.items()}
            for stage, outcomes in self.stages.items()
        }
        self.write("results.json", json.dumps({"machine": self.machine, **stages}, indent=1))
        self.write("report.md", self.report())

    def write(self, name: str, text: str) -> None:
        """Replace a file in one step, so that it is never found half written."""
        draft = self.folder / "draft"
        draft.write_text(text + "\n", "utf-8")
        draft.replace(self.folder / name)

    def statuses(self) -> set[str]:
        return {o.status for outcomes in self.stages.values() for o in outcomes.values()}

    def report(self) -> str:
        paragraphs = [", ".join(f"{key}: {value}" for key, value in self.machine.items())]
        if not self.machine["gpu"]:
            paragraphs.append("**A rehearsal in Triton's interpreter. Its times mean nothing.**")
        parts: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for case, outcome in self.stages["timings"].items():
            if outcome.status == PASSED:
                part, _, name = case.partition("/")
                parts[part][name] = outcome.figures
        if parts:
            paragraphs.append(tables(parts))
        paragraphs += [summary(stage, outcomes) for stage, outcomes in self.stages.items()]
        return "\n\n".join(paragraphs)


def summary(stage: str, outcomes: dict[str, Outcome]) -> str:
    """How many cases came to each status, and the names of those that failed or did not run."""
    counts = collections.Counter(outcome.status for outcome in outcomes.values())
    totals = ", ".join(f"{counts[s]} {s}" for s in (PASSED, SKIPPED, FAILED, NOT_RUN))
    lines = [f"### {stage}: {totals}"]
    for name, outcome in outcomes.items():
        if outcome.status in (FAILED, NOT_RUN) and outcome.reason:
            lines.append(f"- `{name}` {outcome.status}: {outcome.reason}")
    # A test may have a hundred sets of parameters, which results.json lists.
    left_out = collections.Counter(
        name.partition("[")[0] for name, outcome in outcomes.items() if outcome == Outcome(NOT_RUN)
    )
    for name, count in left_out.items():
        lines.append(f"- `{name}` not run" + (f" ({count} cases)" if count > 1 else ""))
    return "\n".join(lines)


def show_progress(news: dict[str, Outcome], seconds: float) -> None:
    for name, outcome in news.items():
        if outcome.status != NOT_RUN:
            print(f"{seconds:4.0f} s  {outcome.status:7}  {name}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks" / "results" / "gpu")
    parser.add_argument("--seconds", type=float, default=540, help="the limit for the whole run")
    parser.add_argument(
        "--only", type=re.compile, default="", help="a regular expression over cases' names"
    )
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu is for a rehearsal"
    )
    parser.add_argument("--against", default="inductor", help="the backend to compare with")
    parser.add_argument("--rounds", type=int, default=9)
    parser.set_defaults(peers=())
    settings = parser.parse_args()
    if not (0 < settings.seconds < 1e6 and settings.rounds > 0):
        parser.error("--rounds must be positive, and --seconds positive and below a million")
    return settings


def main() -> int | str:
    began = time.monotonic()
    settings = parse_arguments()
    sys.path.insert(1, str(ROOT))  # for minductor. Workers are given this path too
    import gpu_jobs  # only now, since the seconds that PyTorch takes to import count
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        return "There is no GPU. To rehearse without one, add --device cpu."
    settings.output.mkdir(parents=True, exist_ok=True)
    log = settings.output / "log.txt"
    log.write_text("")
    results = Results(settings.output, gpu_jobs.describe(settings))

    def run_stage(stage: str, job: Job, workers: int, share: float) -> None:
        deadline = began + share * settings.seconds
        running = supervise(job, workers, deadline, CASE_SECONDS[settings.device], log)
        with contextlib.closing(running):
            for news in running:
                results.add(stage, news)
                show_progress(news, time.monotonic() - began)

    # A test's time goes on compiling, so many share the GPU. A timing must have it to itself.
    workers = min(max(len(os.sched_getaffinity(0)) * 3 // 4, 1), MOST_WORKERS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to end the workers, and report
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        tests = functools.partial(gpu_jobs.run_tests, settings, scratch)
        timings = functools.partial(gpu_jobs.run_timings, settings, scratch)
        with contextlib.suppress(KeyboardInterrupt):
            run_stage("tests", tests, workers, TESTS_SHARE)
            run_stage("timings", timings, 1, 1.0)

    print(f"\n{results.report()}\n\nThis report, results.json and log.txt are in {settings.output}")
    if not results.statuses():
        return f"No case's name matches {settings.only.pattern!r}."
    if FAILED in results.statuses():
        return FAILURE
    return INCOMPLETE if NOT_RUN in results.statuses() else 0


if __name__ == "__main__":
    sys.exit(main())
