"""Holds and prints what the conformance suite found: a `Result` for each case, in a `Report`."""

import collections
import textwrap
from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "skipped", "not run"]

WIDTH, GROUP_WIDTH = 100, 12  # of a printed report, and of its column of groups


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of one case. It is skipped if it needs what the target does not claim."""

    name: str  # "group/case"
    status: Status
    reason: str = ""  # why it did not pass, in one line
    details: str = ""  # for a failure: the program, the evidence and the kernel plans
    source: str = ""  # and the code that the target made of them

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]

    def __repr__(self) -> str:
        heading = f"{self.name} {self.status}"
        if self.reason:
            heading += f": {self.reason}"
        return paragraphs(heading, textwrap.indent(self.details, "    "))


@dataclass(frozen=True, repr=False)
class Report:
    """The results, easiest first. It is true if no case failed, and at least one passed."""

    results: tuple[Result, ...]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    def __bool__(self) -> bool:
        return not self.failures and any(result.status == "passed" for result in self.results)

    def __repr__(self) -> str:
        groups = collections.defaultdict(list)
        for result in self.results:
            groups[result.group].append(result)
        sections = ["\n".join(_summary(group, results) for group, results in groups.items())]
        if self.failures:  # only the first, since one bug tends to fail many cases
            sections.append(repr(self.failures[0]))
        elif not self:
            sections.append(f"Nothing was checked: {self.results[0].reason}")
        return "\n\n".join(sections)


def paragraphs(*texts: str) -> str:
    """Join the texts that are not empty, with a blank line between each and the next."""
    return "\n\n".join(text for text in texts if text)


def _summary(group: str, results: list[Result]) -> str:
    """One group's line, such as "pointwise    1 passed, 2 not run, 1 failed: chain"."""
    counts = collections.Counter(result.status for result in results)
    parts = [f"{counts[s]} {s}" for s in ("passed", "skipped", "not run", "failed") if counts[s]]
    failed = [r.name.partition("/")[2] for r in results if r.status == "failed"]
    line = f"{group:<{GROUP_WIDTH}} {', '.join(parts)}"
    if failed:
        line += f": {', '.join(failed)}"
    return textwrap.fill(line, WIDTH, subsequent_indent=" " * (GROUP_WIDTH + 1))
