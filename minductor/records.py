"""Defines the records of a compilation: where each thing came from, and what was decided and why.

Inductor writes much of this to its logs. Here it is kept as values, so that a trace can show it.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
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
    "apply",  # the target made one of its rewrites to a kernel, or a user's plan pass changed it
    "skip",  # the target left one out, or the pass made no change
]


@dataclass(frozen=True)
class Decision:
    """One choice that a stage made."""

    action: Action
    subjects: tuple[str, ...]
    reason: str
    rule: str = ""  # the rule that refused a fusion, or the name of a rewrite or of a plan pass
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


@dataclass(frozen=True)
class Tile:
    """The shape of the part of a matrix product that a kernel keeps in registers."""

    is_transposed: bool  # whether the operands swap places
    along_depth: bool  # whether vectors run along the depth, and not along a row
    rows: int
    columns: int


@dataclass(frozen=True)
class Way:
    """One way to compute a matrix product or the like: by ATen, or else by generated code."""

    generates: bool
    tile: Tile | None = None  # None leaves it to the target

    def __str__(self) -> str:
        if self.tile is None:
            return "generated code" if self.generates else "ATen"
        notes = [f"{self.tile.rows} x {self.tile.columns} tiles"]
        if self.tile.along_depth:
            notes.append("along the depth")
        if self.tile.is_transposed:
            notes.append("operands swapped")
        return f"generated code ({', '.join(notes)})"


@dataclass(frozen=True)
class Timing:
    """What autotuning measured, for one operator on operands of certain sizes."""

    workload: str
    nodes: list[str]  # the FX nodes that make such a call
    seconds: dict[Way, float]
    is_remembered: bool  # whether the times were read from the cache, and not taken just now
    key: str = field(repr=False)  # their name in that cache

    @property
    def winner(self) -> Way:
        return min(self.seconds, key=self.seconds.__getitem__)

    def __str__(self) -> str:
        how = "remembered" if self.is_remembered else "timed"
        lines = [f"{how} {self.workload} for {', '.join(self.nodes)}"]
        for way, seconds in self.seconds.items():
            mark = "wins" if way == self.winner else ""
            lines.append(f"  {mark:4} {seconds * 1e6:9.1f} us  {way}")
        return "\n".join(lines)


GraphKind = Literal["inference", "forward", "backward"]
