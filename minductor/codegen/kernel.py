"""A generated kernel, as a trace shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..scheduler.plan import KernelPlan
from .target import PlanRewrite


@dataclass
class Kernel:
    """A generated kernel, and the plan that it was printed from."""

    name: str
    source: str
    plan: KernelPlan = field(repr=False)
    line_nodes: Mapping[str, set[str]] = field(repr=False)  # the FX nodes behind lines of source
    rewrites: tuple[PlanRewrite, ...] = field(repr=False)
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
