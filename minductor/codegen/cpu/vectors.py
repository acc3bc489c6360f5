"""This rewrite turns a loop over lanes into single instructions on whole vectors.

Other kernels leave it to LLVM to find their vectors. A product cannot, because its speed depends on
exactly which sums stay in registers. So its loops over lanes are marked, and printed with no `for`:

    for lane in range(16):                  ->      t0 = load_vector(b, 16*k, 16)
        tile0[lane] += a[k] * b[16*k + lane]        tile0 = fma(splat(a[k], 16), t0, tile0)

A value that is the same in every lane is *splat*: copied into them all. `fma` multiplies and adds.
A vector may be longer than a register, and then LLVM uses several.

Inductor prints explicit vectors for all its kernels, in `CppVecKernel`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sympy import Expr

from ...ir.layout import Buffer
from ...ir.symbols import LoopVar
from ...ir.values import LoopBody
from ...scheduler.plan import KernelPlan, Loop, Step
from ..rewriting import applied, skipped
from ..target import PlanRewrite
from .config import CpuConfig

NAME = "explicit vectors"


class VectorLoop(Loop):
    """A loop over the lanes of a vector. It means the same as any other loop.

    Its one step is a body, whose indices move by 1 or by 0 from lane to lane. Or else that step is
    a second `VectorLoop`, and the two transpose a square.
    """

    function = "lanes"


@dataclass(frozen=True)
class Prefetch(LoopBody):
    """A hint that `buffer[index]` will soon be read. It has no stores, and so changes nothing."""

    buffer: Buffer
    index: Expr

    @property
    def indices(self) -> list[Expr]:
        return [self.index]


def use_vectors(plan: KernelPlan, lanes: Collection[LoopVar], config: CpuConfig) -> PlanRewrite:
    """Mark each loop over one of `lanes`."""
    if not config.vectorization:
        return skipped(NAME, plan, "the `vectorization` option is off")
    reason = f"this processor's vectors hold {config.processor.vector_bytes} bytes"
    return applied(NAME, replace(plan, steps=_marked(plan.steps, lanes)), reason)


def _marked(steps: Sequence[Step], lanes: Collection[LoopVar]) -> tuple[Step, ...]:
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Loop):
            kind = VectorLoop if step.var in lanes else Loop
            step = kind(step.var, step.start, step.stop, _marked(step.steps, lanes))
        result.append(step)
    return tuple(result)
