"""Tests a target on many small programs, and reports what it gets wrong.

    print(check_target(MyTarget()))

A *target* is what turns the compiler's plans for kernels into code that runs. A *case* is one test
of it, and cases that need the same things of a target form a *group*.

`programs`, `scalar_ops`, `contractions`, `scans` and `instructions` hold the cases, `running`
compares one with eager, `guarding` watches the memory round each kernel, and `isolation` moves it
all to another process. `operators` finds what a new device needs besides its target.
Inductor's nearest counterpart is `CommonTemplate`, in its own tests, which each backend inherits.
"""

import importlib.util
from collections.abc import Mapping, Sequence

import torch

from ..caching.originals import importing_stages

with importing_stages():  # so that importing this does not switch the graph cache off
    from ..codegen.target import Target
    from ..codegen.targets import get_target
    from ..progress import in_notebook
    from .operators import missing_operators
    from .report import Report, Result
    from .suite import GROUPS, groups_for, run_cases, select

__all__ = ["GROUPS", "Report", "Result", "check_target", "missing_operators"]

MOST_SECONDS = 1e6  # the timer that stops a case cannot count to infinity


def check_target(
    target: str | Target | Mapping[str, str | Target],
    *,
    only: str | Sequence[str] | None = None,
    device: str | torch.device = "cpu",
    fail_fast: bool = False,
    isolate: bool | None = None,
    seconds: float = 120,
) -> Report:
    """Run small programs through `target` on `device`, and compare them with eager on the CPU.

    `only` names groups, or single cases as "group/case". By default it is `GROUPS`, and also
    "contractions", "scans" and "instructions" for a target that has them. With `isolate`, the cases
    run in another process, so that a crash, or a case that takes more than `seconds`, is a failure
    like any other. That needs cloudpickle. By default it is done in a notebook that has it.
    """
    resolved, device = get_target(target), torch.device(device)
    if only is None:
        only = groups_for(resolved, device)
    cases = select([only] if isinstance(only, str) else list(only))
    if not 0 < seconds < MOST_SECONDS:
        raise ValueError(f"seconds must be a positive number below a million, not {seconds!r}")
    if isolate is None:
        isolate = in_notebook() and _has_cloudpickle()
    if isolate:
        if not _has_cloudpickle():
            raise ModuleNotFoundError("isolate=True needs cloudpickle: pip install cloudpickle")
        from .isolation import run_isolated  # which imports cloudpickle

        results = run_isolated(resolved, cases, device, fail_fast, seconds)
    else:
        results = list(run_cases(resolved, cases, device, fail_fast))
    results += [Result(case.name, "not run") for case in cases[len(results) :]]
    return Report(tuple(results))


def _has_cloudpickle() -> bool:
    return importlib.util.find_spec("cloudpickle") is not None
