"""All the cases, easiest first: choosing some by name, and running them in turn."""

from collections.abc import Callable, Iterator, Sequence

import torch

from ..codegen.target import Target
from .guarding import Guarded
from .programs import PROGRAMS
from .report import Result
from .running import Case, judge
from .scalar_ops import formula_cases

# A target that passes one group has most of what the next needs.
GROUPS = (
    *("pointwise", "views", "reductions", "passes", "masks", "gathers", "scatters"),
    *("overwriting", "dynamic", "scalar_ops", "dtypes", "random", "large", "backward"),
)


def select(names: Sequence[str]) -> list[Case]:
    """The cases with these names, and those in these groups."""
    cases: list[Case] = [*PROGRAMS, *formula_cases()]
    cases.sort(key=lambda case: GROUPS.index(_group(case.name)))
    if not names:
        raise ValueError(f"name at least one group or case; the groups are {list(GROUPS)}")
    for name in names:
        near = [case.name for case in cases if _group(case.name) == _group(str(name))]
        if name not in (*GROUPS, *near):
            choices = f"that group has {near}" if near else f"the groups are {list(GROUPS)}"
            raise ValueError(f"there is no group or case {name!r}; {choices}")
    return [case for case in cases if case.name in names or _group(case.name) in names]


def _group(name: str) -> str:
    return name.partition("/")[0]


def run_cases(
    target: Target,
    cases: Sequence[Case],
    device: torch.device,
    fail_fast: bool,
    announce: Callable[[str], None] = lambda plan: None,
) -> Iterator[Result]:
    """`announce` is told of each kernel plan, just before the target emits it or runs it."""
    for case in cases:
        yield (result := judge(case, Guarded(target, announce), device))
        if fail_fast and result.status == "failed":
            return
