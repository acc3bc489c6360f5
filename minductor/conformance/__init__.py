"""A target in, a report of what it gets wrong out.

    print(check_target(MyTarget()))

`programs` and `scalar_ops` hold the cases, `running` compares one with eager, `guarding` watches
the memory round each kernel, and `isolation` moves it all to another process. Inductor's nearest
counterpart is `CommonTemplate`, in its own tests, which each backend inherits.
"""

import importlib.util
from collections.abc import Mapping, Sequence

import torch

from ..codegen.target import Target
from ..codegen.targets import get_target
from ..progress import in_notebook
from .isolation import run_isolated
from .report import Report, Result
from .suite import GROUPS, run_cases, select

__all__ = ["GROUPS", "Report", "Result", "check_target"]


def check_target(
    target: str | Target | Mapping[str, str | Target],
    *,
    only: str | Sequence[str] = GROUPS,
    device: str | torch.device = "cpu",
    fail_fast: bool = False,
    isolate: bool | None = None,
    seconds: float = 120,
) -> Report:
    """Run small programs through `target` on `device`, and compare them with eager on the CPU.

    `only` names groups, or single cases as "group/case". With `isolate`, they run in another
    process, so that a crash, or a case that takes more than `seconds`, is a failure like any
    other. That needs cloudpickle. By default it is done in a notebook that has cloudpickle.
    """
    resolved, device = get_target(target), torch.device(device)
    cases = select([only] if isinstance(only, str) else list(only))
    if not 0 < seconds < 1e6:
        raise ValueError(f"seconds must be a positive number below a million, not {seconds!r}")
    if isolate is None:
        isolate = in_notebook() and importlib.util.find_spec("cloudpickle") is not None
    if isolate:
        results = run_isolated(resolved, cases, str(device), fail_fast, seconds)
    else:
        results = list(run_cases(resolved, cases, device, fail_fast))
    results += [Result(case.name, "not run") for case in cases[len(results) :]]
    return Report(tuple(results))
