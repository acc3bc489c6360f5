"""Defines the records of a compilation: where each thing came from, and what was decided and why.

Inductor writes much of this to its logs. Here it is kept as values, so that a trace can show it.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Origin:
    """An FX node, and the line of the user's program that made it."""

    node: str
    operator: str
    file: str = ""
    line: int = 0
    code: str = ""
    called: str = ""  # the operator that it was decomposed from, or its own; nothing for a view

    def __str__(self) -> str:
        place = f" at {self.file}:{self.line}: {self.code}" if self.file else ""
        return self.operator + place


def unique_origins(groups: Iterable[Iterable[Origin]]) -> tuple[Origin, ...]:
    """Join groups of origins in order, and keep only the first of each."""
    return tuple(dict.fromkeys(itertools.chain.from_iterable(groups)))


Action = Literal[
    "rewrite",  # a graph pass replaced a node
    "realize",  # lowering gave a tensor a buffer
    "generate",  # lowering made loops of an operator for which ATen has a tuned kernel
    "fallback",  # lowering left an operator to ATen
    "split",  # the scheduler cut a long reduction in two
    "fuse",  # it merged two loop nests
    "refuse",  # it kept two loop nests apart
    "localize",  # it kept a buffer inside one kernel
    "reuse",  # it gave a dead buffer's memory to a new one
    "apply",  # the target made one of its rewrites to a kernel
    "skip",  # the target left one out
]


@dataclass(frozen=True)
class Decision:
    """One choice that a stage made."""

    action: Action
    subjects: tuple[str, ...]
    reason: str
    rule: str = ""  # the rule that refused a fusion, or the name of a target's rewrite
    indices: tuple[str, ...] = ()  # for the rule "same element": the two accesses that differ

    def __str__(self) -> str:
        subjects = " and ".join(self.subjects)
        if self.action in ("apply", "skip"):
            return f"{self.action} {self.rule} for {subjects}: {self.reason}"
        return f"{self.action} {subjects}: {self.reason}"


@dataclass(frozen=True)
class Fallback:
    """An operator that was left to ATen."""

    operator: str
    reason: str
    origin: Origin

    def __str__(self) -> str:
        return f"{self.operator}: {self.reason}"


GraphKind = Literal["inference", "forward", "backward"]
