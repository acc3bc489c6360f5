"""Plain data about a compilation: where each thing came from, and what was decided and why.

Inductor writes much of this to its logs. Here it is kept as values, so that a trace can show it.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

import torch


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
    return tuple(dict.fromkeys(origin for group in groups for origin in group))


Action = Literal["rewrite", "realize", "fallback", "fuse", "refuse", "split", "localize", "reuse"]


@dataclass(frozen=True)
class Decision:
    """One choice that a stage made."""

    action: Action
    subjects: tuple[str, ...]
    reason: str
    rule: str = ""  # for a refusal to fuse: the rule that refused
    indices: tuple[str, ...] = ()  # and, if that was "same element", the two accesses that differ

    def __str__(self) -> str:
        return f"{self.action} {' and '.join(self.subjects)}: {self.reason}"


@dataclass(frozen=True)
class Fallback:
    """An operator that was left to ATen."""

    operator: str
    reason: str
    origin: Origin

    def __str__(self) -> str:
        return f"{self.operator}: {self.reason}"


@dataclass
class Kernel:
    """A generated kernel, and the plan that it was printed from."""

    name: str
    source: str
    plan: Any = field(repr=False)
    line_nodes: Mapping[str, set[str]] = field(repr=False)  # the FX nodes behind lines of source
    launcher: Any = field(default=None, repr=False)  # what its source defined, once it has run

    @property
    def signature(self) -> Mapping[str, str]:
        """The type of each parameter, as its target spells it."""
        return self._from_launcher("signature")

    @property
    def constexprs(self) -> Mapping[str, int]:
        """A Triton kernel's block sizes."""
        return self._from_launcher("constexprs")

    def asm(self, target: str = "host") -> Mapping[str, Any]:
        """Its code at each stage of its own compiler. A Triton kernel takes "cuda:90" and so on."""
        return self._from_launcher("asm")(target)

    def _from_launcher(self, name: str) -> Any:
        if not hasattr(self.launcher, name):
            why = "its module could not be loaded" if self.launcher is None else "of its target"
            raise AttributeError(f"kernel {self.name} has no {name}, because {why}")
        return getattr(self.launcher, name)

    def __str__(self) -> str:
        return self.source


GraphKind = Literal["inference", "forward", "backward"]


@dataclass
class GraphTrace:
    """All that happened to one graph. `str()` of any stage is readable text."""

    kind: GraphKind
    stages: dict[str, Any] = field(default_factory=dict, repr=False)
    kernels: list[Kernel] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list, repr=False)
    inputs: list[Any] | None = field(default=None, repr=False)  # of its first call, not copied

    def keeping_inputs(self, compiled: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        """`compiled`, which now leaves its first inputs here, so that tools can run it again."""

        def call(args: list[Any]) -> Any:
            if self.inputs is None:
                self.inputs = [x.detach() if isinstance(x, torch.Tensor) else x for x in args]
            return compiled(args)

        return call

    def __str__(self) -> str:
        lines = [f"{self.kind} graph"]
        kernels, calls = {kernel.plan.name for kernel in self.kernels}, iter(self.fallbacks)
        for task in self.stages["schedule"].tasks if "code" in self.stages else ():
            lines.append(
                f"  kernel {task.name}" if task.name in kernels else f"  call   {next(calls)}"
            )
        return "\n".join(lines)


# The lists that compilations begun now should add their traces to.
recorders: ContextVar[tuple[list[GraphTrace], ...]] = ContextVar("recorders", default=())


@contextlib.contextmanager
def recording_into(graphs: list[GraphTrace]) -> Iterator[None]:
    token = recorders.set((*recorders.get(), graphs))
    try:
        yield
    finally:
        recorders.reset(token)
