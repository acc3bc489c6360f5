"""This module checks the exercises on real models: reading a profile, and finding a bug."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...debug.divergence import find_divergence
from ...debug.profile import Profile
from ...extend import PatternRewrite, elementwise, ops
from ...lowering.views import flip
from ...trace import explain
from ..authorship import forbid, watched
from ..checking import describe, exercise, require, samples

aten = torch.ops.aten


@exercise()
def amdahl(answer: Callable[..., Any]) -> str:
    def layers(x: torch.Tensor) -> torch.Tensor:
        return (x @ x).relu().softmax(-1) @ x

    (x,) = samples((16, 16))
    measured = explain(layers, x, options={"target": "interpreter"}).profile(1)
    # Round times make the feedback easy to follow. The real ones come last.
    times = zip(measured, (0.004, 0.002, 0.004), strict=True)
    simple = Profile(tuple(replace(row, seconds=seconds) for row, seconds in times))
    cases = [(simple, "kernel", 2), (simple, "aten", 4), (measured, "aten", 9)]
    for profile, kind, factor in cases:
        share = sum(row.seconds for row in profile if row.kind == kind) / profile.seconds
        expected = 1 / (1 - share + share / factor)
        actual = answer(profile, lambda row, kind=kind: row.kind == kind, factor)
        require(isinstance(actual, int | float), f"It should return a number, not {actual!r}.")
        require(
            math.isclose(actual, expected, rel_tol=1e-6),
            f"With the {kind!r} rows {factor} times as fast, it gives {actual:.4g}, but it should "
            f"be {expected:.4g}.\n{profile}",
        )
    return "Even infinitely fast kernels would make the first of these only 1.25 times as fast."


@exercise()
def mend_extensions(answer: Any) -> str:
    def model(x: torch.Tensor) -> torch.Tensor:
        hidden = torch.nn.functional.leaky_relu(x, 0.1).flip(0)
        return (hidden * hidden).sqrt() + hidden

    require(isinstance(answer, tuple) and len(answer) == 3, "The answer should be three functions.")
    forbid(flip)
    decomposition, replacement, lowering = map(watched, answer)
    options = {
        "target": "interpreter",
        "decompositions": {aten.leaky_relu: decomposition},
        "post_grad_passes": [PatternRewrite(lambda x: (x * x).sqrt(), replacement)],
        "lowerings": {aten.flip: lowering},
    }
    for x in samples((3, 2), (4, 7)):
        found = find_divergence(model, x, options=options)
        require(found is None, f"It is still miscompiled on {describe(x)}.\n{found}")
    return "The rewrite now differs from eager only where the square overflows or underflows."


@exercise()
def bisect_lowerings(answer: Callable[..., Any]) -> str:
    names = ["sin", "cos", "tanh", "erf", "atan", "asinh", "expm1"]
    functions = [getattr(torch, name) for name in names]

    def model(x: torch.Tensor) -> Any:
        return sum(function(x) for function in functions)

    (x,) = samples((9,))
    allowed = math.ceil(math.log2(len(names)))  # each try can rule out half of the suspects
    tries: list[Any] = []

    def is_right(some: Any) -> bool:
        tries.append(some)
        require(isinstance(some, dict), f"is_right takes a dict, not {describe(some)}.")
        require(len(tries) <= allowed, f"It called is_right more than {allowed} times.")
        result = explain(model, x, options={"target": "interpreter", "lowerings": some}).result
        return torch.allclose(result, model(x), atol=1e-5)

    for bad in ("expm1", "sin", "erf"):
        lowerings = {}
        for name in names:
            scalar_op = ops.neg if name == bad else getattr(ops, name)
            lowerings[getattr(aten, name)] = functools.partial(elementwise, scalar_op)
        tries.clear()
        culprit = answer(lowerings, is_right)
        require(
            culprit is getattr(aten, bad), f"It blamed {culprit}, but the bug is in aten.{bad}."
        )
    return f"{allowed} compiles for {len(names)} suspects; ten would do for a thousand."
