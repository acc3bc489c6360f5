"""This module checks the exercises on capture, in which Dynamo records a function as a graph.

A *graph break* is a place where Dynamo has to end one graph and let Python run. A *variant* is one
compiled version of a function, which serves every call that passes its guards.
"""

import collections
from collections.abc import Callable
from typing import Any

import torch

from ...compile_fx import backend
from ...debug.graphs import get_graphs
from ...torch_internals.dynamo import Unsupported, UserError
from ...trace import record
from ..authorship import watched
from ..checking import compare, describe, exercise, fail, require, require_close

INTERPRETED: dict[str, Any] = {"target": "interpreter"}
MOST_VARIANTS = 3


@exercise()
def count_operators(make_backend: Callable[..., Any]) -> str:
    def straight(x: torch.Tensor) -> torch.Tensor:
        return torch.sin(torch.sin(x) + 1).abs()

    def branching(x: torch.Tensor) -> torch.Tensor:
        if x.sum() > 0:
            return torch.cos(x)
        return x * 2

    def checked_backend(module: torch.fx.GraphModule, example_inputs: list[Any]) -> Any:
        before = counts.copy()
        compiled = their_backend(module, example_inputs)
        require(callable(compiled), f"A backend must return a function, not {describe(compiled)}.")
        require(counts == before, "It counts at compile time, before the graph has run.")
        return compiled

    counts: collections.Counter[str] = collections.Counter()
    their_backend = watched(make_backend(counts))
    x = torch.rand(3) + 1
    # Each call has a function, its argument, and the operators that it runs.
    calls = [
        (straight, x, "sin sin add abs"),
        (straight, -x, "sin sin add abs"),
        (branching, x, "sum gt cos"),
        (branching, -x, "sum gt mul"),
        (branching, x, "sum gt cos"),
    ]
    compiled = {f: torch.compile(f, backend=checked_backend) for f in (straight, branching)}
    expected: collections.Counter[str] = collections.Counter()
    for number, (function, argument, names) in enumerate(calls, 1):
        require_close(compiled[function](argument), function(argument), inputs=[argument])
        expected.update(names.split())
        so_far = "1 call" if number == 1 else f"{number} calls"
        require(
            counts == expected,
            f"The counts are wrong after {so_far}.\n"
            f"expected: {dict(expected)}\n  actual: {dict(counts)}",
        )
    return f"It counted {counts.total()} operators in {len(calls)} calls."


@exercise()
def remove_break(answer: Callable[..., Any]) -> str:
    def original(gradient: torch.Tensor, limit: float) -> torch.Tensor:
        length = gradient.norm()
        return gradient * (limit / length) if length > limit else gradient

    cases: list[tuple[torch.Tensor, float]] = [
        (torch.tensor([3.0, 4.0]), 1.0),
        (torch.tensor([3.0, 4.0]), 10.0),
        (torch.zeros(3), 1.0),
        (torch.randn(5, 7), 2.5),
    ]
    for gradient, limit in cases:
        actual = answer(gradient.clone(), limit)
        require_close(actual, original(gradient, limit), inputs=(gradient, limit))
    _require_no_break(answer, *cases[0])
    # Only where a break is an error does Dynamo try to keep `.item()` in the graph.
    for trace in compare(answer, cases, reference=original, options=INTERPRETED):
        require(
            len(trace.graphs) == 1,
            f"There is still a graph break: it was captured as {len(trace.graphs)} graphs.",
        )
    return "One graph serves both long and short gradients."


@exercise()
def stop_recompiling(answer: Callable[..., Any]) -> str:
    def original(x: torch.Tensor, start: int) -> torch.Tensor:
        return torch.stack([row + torch.tensor((start + n) / 10).sin() for n, row in enumerate(x)])

    row_counts = [2, 2, 3, 4, 5, 6, 3, 9, 17]
    starts = [5, 7, 9, 12, 16, 21, 27, 30, 39]
    cases = [(torch.randn(rows, 8), start) for rows, start in zip(row_counts, starts, strict=True)]
    for x, start in cases:
        require_close(answer(x.clone(), start), original(x, start), inputs=(x, start))
    _require_no_break(answer, *cases[0])
    compiled = torch.compile(answer, backend=backend, options=INTERPRETED, fullgraph=True)
    compiled_for: list[str] = []
    with record() as trace:
        for x, start in cases:
            require_close(compiled(x.clone(), start), original(x, start), inputs=(x, start))
            if len(trace.graphs) > len(compiled_for):
                compiled_for.append(f"{len(x)} rows, start={start}")
            require(
                len(compiled_for) <= MOST_VARIANTS,
                "The values are right, but it needs a fourth variant. It was compiled for:\n"
                + "\n".join(compiled_for),
            )
    return f"It was compiled for {len(compiled_for)} of {len(cases)} different calls."


def _require_no_break(function: Callable[..., Any], *args: Any) -> None:
    try:
        get_graphs(function, *args)
    except (Unsupported, UserError) as error:
        fail(f"The values are right, but there is a graph break.\n{str(error).splitlines()[0]}")
