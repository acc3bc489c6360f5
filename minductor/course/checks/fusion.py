"""This module checks the exercises on fusion, which merges loop nests into one kernel."""

import functools
import inspect
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ...frontend.opaque import make_fallback
from ...graph_trace import GraphTrace
from ...ir.layout import Buffer
from ...ir.program import buffers_in
from ...scheduler import fusion
from ...scheduler.dependencies import DependencyGraph
from ...scheduler.legality import Refusal, align
from ...scheduler.nests import LoopNest
from ...scheduler.policy import FusionPolicy
from ..authorship import watched
from ..checking import compare, describe, exercise, require, samples
from ..traffic import bytes_moved

INTERPRETED = {"target": "interpreter"}
CUMSUM = torch.ops.aten.cumsum.default
CUMSUM_BY_ATEN: dict[str, Any] = {"lowerings": {CUMSUM: make_fallback(CUMSUM)}}
SIZE = torch.Size([32, 48])  # of the matrices that a policy is tried on
LEAST_SAVING = 0.5  # in matrices moved, for a policy to count as better than the default

# Each of these is applied to `y = x.exp()`, and the learner predicts whether the two fuse.
SECOND_STEPS: dict[str, Callable[[Tensor], Tensor]] = {
    "scaled": lambda y: (y.t() * 2).sum(dim=1),
    "mirrored": lambda y: y + y.flip(1),
    "running": lambda y: y.cumsum(dim=1),
    "ranked": lambda y: y - y.sort(dim=1).values,
    "cropped": lambda y: y[:16] * 2,
}


@exercise()
def name_the_rule(rules: Any) -> str:
    require(
        isinstance(rules, dict) and all(isinstance(rules.get(key), str) for key in SECOND_STEPS),
        f"The answer should be a dict, with a string for each of {', '.join(SECOND_STEPS)}.",
    )
    reasons = []
    for name, step in SECOND_STEPS.items():

        def function(x: Tensor, step: Callable[[Tensor], Tensor] = step) -> tuple[Tensor, Tensor]:
            y = x.exp()
            return y, step(y)

        (trace,) = compare(function, [samples((32, 32))], options=INTERPRETED | CUMSUM_BY_ATEN)
        y, z = buffers_in(trace.graphs[0].stages["ir"].outputs)
        verdict = trace.why_not(y.name, z.name)
        require(
            rules[name] == (verdict.rule or "fused"),
            f'The answer is not "{rules[name]}" for "{name}". Here is what the scheduler is given.'
            f"\n{trace.graphs[0].stages['ir']}",
        )
        reasons.append(f"{name}: {verdict}")
    return "\n".join(["The scheduler agrees.", *reasons])


def _residual(x: Tensor) -> Tensor:
    y = x.exp()
    return y + y @ x


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(dim=1, keepdim=True)


def _side_branch(x: Tensor) -> tuple[Tensor, Tensor]:
    y = x.exp()
    return y @ x, y.sum(dim=1)


def _long_way_round(x: Tensor) -> Tensor:
    return x + (x.tanh() @ x).cumsum(dim=1)


@exercise(seconds=60)
def makes_cycle(answer: Callable[..., Any]) -> str:
    sees_cycle = watched(answer)
    verdicts: list[bool] = []

    def can_fuse(
        graph: DependencyGraph, first: LoopNest, second: LoopNest, inputs: set[Buffer]
    ) -> tuple[LoopNest, LoopNest]:
        """Stand in for the scheduler's own `can_fuse`, and ask the learner about cycles."""
        after = {}
        for node in graph.nodes:
            after[node.name] = {user.name for user in graph.after[node]}
        arrows = ""
        for name, users in after.items():
            arrows += f"\n{name} -> {', '.join(sorted(users)) or 'none'}"

        verdict = sees_cycle(after, first.name, second.name)
        require(
            isinstance(verdict, bool), f"It should return True or False, not {describe(verdict)}."
        )
        # The scheduler could not order a wrong fusion, so a mistake is reported before it is made.
        pair = f"{first.name} and {second.name}"
        # A node that needs `first`, and that `second` needs, would have no place to run.
        if graph.between(first, second) & graph.before[second]:
            require(verdict, f"It misses the cycle that merging {pair} would make.{arrows}")
        else:
            require(not verdict, f"It sees a cycle in merging {pair}, but there is none.{arrows}")
        verdicts.append(verdict)
        if verdict:
            raise Refusal("it would make a cycle", "no cycle")
        return align(first, second)

    with mock.patch.object(fusion, "can_fuse", can_fuse):
        for function in (_residual, _centred, _side_branch, _long_way_round):
            compare(function, [(torch.rand(8, 8),)], options=INTERPRETED | CUMSUM_BY_ATEN)
    cycles = verdicts.count(True)
    return f"The scheduler asked about {len(verdicts)} pairs, and you found {cycles} cycles."


def statistics(x: Tensor, keep: Tensor) -> tuple[Tensor, ...]:
    y = torch.where(keep, x, 0).exp()
    return y.sum(dim=1), y.amax(dim=1), (x * keep).sum(dim=0)


def moments(x: Tensor, keep: Tensor) -> tuple[Tensor, ...]:
    largest = (x * keep).amax(dim=1)
    y = torch.where(keep, x, 0).tanh()
    return largest, y.sum(dim=0), (y * y).sum(dim=0)


def three_inputs(x: Tensor, w: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    y = (x * w + v).exp()
    return y.sum(dim=1), y.amax(dim=1), (x + w + v).amax(dim=0)


# Whether the default policy can be beaten on each program.
CAN_IMPROVE: dict[Callable[..., Any], bool] = {statistics: True, moments: True, three_inputs: False}


@exercise()
def thrifty_policy(policy: Any) -> str:
    require(
        isinstance(policy, FusionPolicy),
        f"The answer should be an instance of FusionPolicy, not {describe(policy)}.",
    )
    policy.score_fusion = watched(policy.score_fusion)
    lines = []
    for function, can_improve in CAN_IMPROVE.items():
        graph = _compiled(function, policy)
        before, after = _matrices_by_default(function), _matrices_moved(graph)
        counts = f"{after:.1f} matrices moved, against {before:.1f}"
        decisions = "\n".join(str(d) for d in graph.decisions if d.action in ("fuse", "refuse"))
        evidence = f"\n{inspect.getsource(function)}\n{decisions}"
        require(after <= before, f"It is worse than the default here: {counts}.{evidence}")
        require(
            not can_improve or after <= before - LEAST_SAVING,
            f"It is no better than the default here: {counts}.{evidence}",
        )
        lines.append(f"{function.__name__}: {counts}")
    return "\n".join(["It beats the default where that can be done.", *lines])


def _compiled(function: Callable[..., Any], policy: FusionPolicy) -> GraphTrace:
    case = []
    for name in inspect.signature(function).parameters:
        matrix = torch.rand(SIZE)
        if name == "keep":  # a mask, which keeps about half of the elements
            matrix = matrix > 0.5
        case.append(matrix)
    (trace,) = compare(function, [case], options={**INTERPRETED, "fusion_policy": policy})
    return trace.graphs[0]


def _matrices_moved(graph: GraphTrace) -> float:
    return bytes_moved(graph) / (SIZE.numel() * torch.float32.itemsize)


@functools.cache
def _matrices_by_default(function: Callable[..., Any]) -> float:
    return _matrices_moved(_compiled(function, FusionPolicy()))
