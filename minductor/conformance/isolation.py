"""Runs cases in the sandbox, so that a target which crashes or hangs takes only that with it.

The sandbox's *worker* process is sent a copy of the target. It replies with each kernel plan that
it turns to, and with each result. So when it dies, the last plan is the one to blame.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import torch

from ..codegen.target import Target
from ..sandbox.parcel import Parcel, pack, unpack
from ..sandbox.process import Outcome, Sandbox
from ..sandbox.worker import Worker
from .report import Result, paragraphs
from .running import MOST_FRAMES, Case
from .suite import run_cases, select

LAST_WORDS = 12  # how many lines to show of what a worker printed before it died


def run_isolated(
    target: Target, cases: Sequence[Case], device: torch.device, fail_fast: bool, seconds: float
) -> list[Result]:
    """The results, up to and including the case that ended the worker if one did."""
    try:
        parcel, _ = pack(target)
    except Exception as error:
        raise TypeError(
            f"the target cannot be copied to another process ({error}). Check a new instance, or "
            "pass isolate=False."
        ) from error
    names = [case.name for case in cases]
    job = functools.partial(_run_in_worker, parcel, names, str(device), fail_fast)
    with contextlib.closing(Sandbox()) as sandbox:
        outcome = sandbox.run(job, seconds)
    if not outcome.began:
        raise RuntimeError(f"the target could not be loaded in another process:\n{outcome.printed}")

    results = [Result(**reply["result"]) for reply in outcome.replies if "result" in reply]
    stopped_on_purpose = fail_fast and any(result.status == "failed" for result in results)
    if len(results) < len(cases) and not stopped_on_purpose:
        results.append(_post_mortem(cases[len(results)], outcome, seconds))
    return results


def _run_in_worker(
    parcel: Parcel, names: list[str], device: str, fail_fast: bool, worker: Worker
) -> None:
    def announce(plan: str) -> None:
        worker.reply(plan=plan)

    target, cases = unpack(parcel), select(names)
    worker.begin_step()
    for result in run_cases(target, cases, torch.device(device), fail_fast, announce):
        worker.reply(result=dataclasses.asdict(result))
        worker.begin_step()


def _post_mortem(case: Case, outcome: Outcome, seconds: float) -> Result:
    """The failure of the case that was running when the worker died."""
    if outcome.exit_code is None:
        reason = f"it was stopped after {seconds:g} seconds"
    else:
        reason = f"it crashed the process ({outcome.cause})"
    evidence = outcome.printed.splitlines()[-LAST_WORDS:]
    for frame in outcome.stack[:MOST_FRAMES]:
        evidence.append(f'File "{frame.filename}", line {frame.lineno} in {frame.name}')
    plan = outcome.replies[-1].get("plan", "") if outcome.replies else ""
    details = paragraphs(case.describe(), "\n".join(evidence), plan)
    return Result(case.name, "failed", reason, details)
