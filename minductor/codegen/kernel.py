"""Describes a generated kernel for a trace: its plan, its code, and its target's rewrites.

Inductor keeps no such record, and writes its kernels to a log instead.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..ir.lines import Line, belonging_to, paragraphs, text_of, untagged
from ..ir.printer import operator_names
from ..records import Action, Decision, Origin
from ..scheduler.plan import KernelPlan
from .target import KernelCode, PlanRewrite


@dataclass(repr=False)
class Kernel:
    """The plan that a target was given, and the code that it gave back."""

    plan: KernelPlan
    code: KernelCode
    launcher: Any = None  # what its source defined, once the module has been loaded

    @property
    def name(self) -> str:
        return self.plan.name

    @functools.cached_property
    def lines(self) -> list[Line]:
        """Its definition, under comments that name its operators and the user's lines."""
        origins = self.plan.origins
        heading = [f"# {', '.join(operator_names(origins))}", *comment(origins)]
        definition = list(self.code.lines)
        if text_of(definition) != self.code.source:  # a user's target wrote or edited the source
            definition = untagged(self.code.source)
        return belonging_to(origins, [*map(Line, heading), *definition])

    @property
    def source(self) -> str:
        return text_of(self.lines)

    @property
    def rewrites(self) -> tuple[PlanRewrite, ...]:
        return self.code.rewrites

    @property
    def decisions(self) -> list[Decision]:
        """Whether each of the target's rewrites was applied, and why."""
        decisions = []
        for rewrite in self.rewrites:
            action: Action = "apply" if rewrite.applied else "skip"
            decisions.append(Decision(action, (self.name,), rewrite.reason, rewrite.name))
        return decisions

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

    def __repr__(self) -> str:
        return f"Kernel(name={self.name!r}, source={self.source!r})"

    def __str__(self) -> str:
        return self.source


def comment(origins: Iterable[Origin]) -> list[str]:
    """A comment for each line of the user's program that these nodes came from."""
    places = [f"{os.path.basename(o.file)}:{o.line}: {o.code}" for o in origins if o.file]
    return [f"# {_escaped(place)}" for place in dict.fromkeys(places)]


def _escaped(text: str) -> str:
    """With an escape for whatever is not printable. A raw newline would end the comment."""
    return "".join(c if c.isprintable() else ascii(c).strip("'") for c in text)


@dataclass(frozen=True, repr=False)
class OptimisedKernels:
    """The `optimised` stage: each plan after its target's own rewrites, under their decisions."""

    kernels: list[Kernel]

    @property
    def lines(self) -> list[Line]:
        if not self.kernels:
            return [Line("no kernels")]
        return paragraphs(map(_optimised_lines, self.kernels))

    def __repr__(self) -> str:
        return text_of(self.lines)


def _optimised_lines(kernel: Kernel) -> list[Line]:
    if not kernel.rewrites:
        notes = [Line("# its target recorded no rewrites")]
        return belonging_to(kernel.plan.origins, notes) + kernel.plan.lines
    notes = []
    for rewrite in kernel.rewrites:
        outcome = "applied" if rewrite.applied else "skipped"
        notes.append(Line(f"# {outcome} {rewrite.name}: {rewrite.reason}"))
    return belonging_to(kernel.plan.origins, notes) + kernel.rewrites[-1].plan.lines
