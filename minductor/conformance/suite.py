"""Puts the cases in order, easiest first, chooses some by name, and runs them in turn."""

from collections.abc import Callable, Iterator, Sequence

import torch

from ..codegen.choosing import claims_contractions
from ..codegen.target import Target
from ..codegen.targets import claims_scans, native_instructions
from . import contractions, instructions, scans
from .guarding import Guarded
from .programs import PROGRAMS
from .report import Result
from .running import Case, judge
from .scalar_ops import formula_cases

# A target that passes one group has most of what the next needs.
GROUPS = (
    "pointwise",
    "views",
    "reductions",
    "passes",
    "masks",
    "gathers",
    "scatters",
    "overwriting",
    "dynamic",
    "scalar_ops",
    "dtypes",
    "random",
    "large",
    "backward",
)
# The other groups are only for a target that asks for what they test.
ALL_GROUPS = (*GROUPS, contractions.GROUP, scans.GROUP, instructions.GROUP)


def groups_for(target: Target, device: torch.device) -> list[str]:
    """The groups that apply to a target."""
    groups = list(GROUPS)
    if claims_contractions(target, device):
        groups.append(contractions.GROUP)
    if claims_scans(target, device):
        groups.append(scans.GROUP)
    if native_instructions(target, device):
        groups.append(instructions.GROUP)
    return groups


def select(names: Sequence[str]) -> list[Case]:
    """Find the cases that `names` asks for. A name is a "group" or a "group/case"."""
    cases: list[Case] = [*PROGRAMS, *formula_cases(), *contractions.CONTRACTIONS]
    cases += [*scans.SCANS, instructions.InstructionsCase()]
    cases.sort(key=lambda case: ALL_GROUPS.index(_group(case.name)))
    if not names:
        raise ValueError(f"name at least one group or case; the groups are {list(ALL_GROUPS)}")
    for name in names:
        _check_name(name, cases)
    return [case for case in cases if case.name in names or _group(case.name) in names]


def _check_name(name: str, cases: Sequence[Case]) -> None:
    """Raise, with the nearest choices, unless `name` is that of a group or of a case."""
    in_group = [case.name for case in cases if _group(case.name) == _group(str(name))]
    if name in ALL_GROUPS or name in in_group:
        return
    choices = f"that group has {in_group}" if in_group else f"the groups are {list(ALL_GROUPS)}"
    raise ValueError(f"there is no group or case {name!r}; {choices}")


def _group(name: str) -> str:
    return name.partition("/")[0]


def run_cases(
    target: Target,
    cases: Sequence[Case],
    device: torch.device,
    fail_fast: bool,
    announce: Callable[[str], None] = lambda plan: None,
) -> Iterator[Result]:
    """Yield each case's result. `announce` is told of a plan just before it is emitted or run."""
    for case in cases:
        result = judge(case, Guarded(target, device, announce), device)
        yield result
        if fail_fast and result.status == "failed":
            return
