"""This module checks the exercises on graph passes, which rewrite a graph of operators."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from ...frontend import passes
from ...frontend.patterns import PatternRewrite
from ...torch_internals.aot import fx_graph_cse
from ...trace import Trace, explain
from ..authorship import forbid, watched
from ..checking import compare, describe, exercise, fail, require, require_close, samples

aten = torch.ops.aten

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _only(user_pass: Callable[..., Any]) -> dict[str, Any]:
    """Return the options that run `user_pass`, and turn minductor's own passes off."""
    return {
        "post_grad_passes": [watched(user_pass)],
        "graph_passes": False,
        "target": "interpreter",
    }


def _simplified(trace: Trace) -> fx.Graph:
    return trace.graphs[0].stages["simplified"].graph


@exercise()
def use_expm1(answer: Any) -> str:
    def elu(x: Tensor) -> Tensor:
        return torch.where(x > 0, x, torch.exp(x) - 1)

    def lookalikes(x: Tensor) -> tuple[Tensor, ...]:
        return (x * 2).exp() - 1, x.exp() - 2, 1 - x.exp(), x.sin() - 1

    def noting_matches(x: Tensor) -> bool:
        matches.append(x)
        return True

    require(
        isinstance(answer, tuple) and len(answer) == 2 and all(map(callable, answer)),
        "The answer should be two functions: the pattern, and its replacement.",
    )
    matches: list[Tensor] = []
    pattern, replacement = answer
    rewrite = PatternRewrite(pattern, replacement, when=noting_matches)
    options = {"pre_grad_passes": [rewrite], "target": "interpreter"}
    compare(elu, [(torch.tensor([-2.0, -0.5, 1.0]),)], options=options)
    require(
        matches,
        "The pattern was not found in `torch.where(x > 0, x, torch.exp(x) - 1)`. It must have "
        "the same operators and the same constants: even 1.0 does not match 1.",
    )
    compare(lookalikes, [samples((5,))], options=options)

    tiny = torch.tensor([-1e-4, -1e-7, -1e-12])
    actual = explain(elu, tiny, options=options).result
    exact = tiny.double().expm1().float()
    require_close(actual, exact, inputs=[tiny], what="result for tiny numbers", rtol=1e-5, atol=0)
    return f"At -1e-12 it gives {actual[-1]:.3g}, where eager gives {elu(tiny)[-1]:.3g}."


@exercise()
def negated_comparison(answer: Callable[..., Any]) -> str:
    def negated(a: Tensor, b: Tensor) -> list[Tensor]:
        return [~comparison(a, b) for comparison in COMPARISONS.values()]

    def other_uses(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        less = a < b
        return torch.where(less, a, b), ~less, ~a, ~(a & b)

    options = _only(answer)
    integers, floats = torch.tensor([0, 1]), torch.tensor([0, 1, math.inf, math.nan])
    rewritten = 0
    for left, right in itertools.product([integers, floats], repeat=2):
        a, b = left[:, None], right[None, :]  # which broadcast to every pair
        dtypes = f"{a.dtype} and {b.dtype}".replace("torch.", "")
        trace = explain(negated, a, b, options=options)
        results: Any = _simplified(trace).output_node().args[0]
        outcomes = zip(COMPARISONS, trace.result, negated(a, b), results, strict=True)
        for symbol, actual, expected, node in outcomes:
            for i, j in (actual != expected).nonzero().tolist():
                wanted = bool(expected[i, j])
                fail(
                    f"For {dtypes}, `~({left[i].item()} {symbol} {right[j].item()})` gives "
                    f"{wanted}, but after the pass it gives {not wanted}.",
                )
            # Every ordering is false for a NaN, so `~(a < b)` is `a >= b` only for integers.
            both_integers = left is integers and right is integers
            if symbol in ("==", "!=") or both_integers:
                require(
                    node.target is not aten.bitwise_not.default,
                    f"For {dtypes}, `~(a {symbol} b)` could safely be rewritten, but is still "
                    "there.",
                )
                rewritten += 1

    a, b = torch.tensor([1, 5, 3]), torch.tensor([2, 4, 3])
    actual = explain(other_uses, a, b, options=options).result
    what = "result, where `a < b` has other users and `~` has other operands,"
    require_close(actual, other_uses(a, b), inputs=(a, b), what=what)
    return f"It rewrote the {rewritten} negations that are safe, and kept the answers of the rest."


@exercise()
def commutative_cse(answer: Callable[..., Any]) -> str:
    forbid(passes.simplify, passes.common_subexpressions, fx_graph_cse)
    options = _only(answer)
    a, b = samples((3,), (3,))
    n = torch.tensor([1, 2, 2**24 + 1])  # a float32 cannot hold the last, so `n * 1.0` rounds it
    # Each program is listed with the number of operators that it needs.
    programs: dict[str, tuple[Callable[..., Tensor], int]] = {
        "(a * b).sin() / (a * b).sin()": (lambda: (a * b).sin() / (a * b).sin(), 3),
        "(a * b + a).exp() + (a + b * a).exp()": (lambda: (a * b + a).exp() + (a + b * a).exp(), 4),
        "(a - b) * (b - a)": (lambda: (a - b) * (b - a), 3),
        "a.add(b, alpha=2) * b.add(a, alpha=2) * (a + b)": (
            lambda: a.add(b, alpha=2) * b.add(a, alpha=2) * (a + b),
            5,
        ),
        "(n * 1.0).long() - n * 1": (lambda: (n * 1.0).long() - n * 1, 4),
    }
    for text, (program, needed) in programs.items():
        trace = explain(program, options=options)
        require_close(trace.result, program(), what=f"result of `{text}`")
        operators = [node for node in _simplified(trace).nodes if node.op == "call_function"]
        left = len(operators)
        require(
            left <= needed,
            f"In `{text}`, {left} operators are left, where {needed} would do.\n"
            f"{trace.graphs[0].stages['simplified']}",
        )

    noise = explain(lambda: torch.rand_like(a) - torch.rand_like(a), options=options).result
    require(
        noise.any(), "`rand_like(a) - rand_like(a)` is all zeros: two random nodes were merged."
    )
    results = explain(lambda: (a * b, b * a), options=options).result
    require_close(results, (a * b, b * a), inputs=(a, b))
    require(
        results[0].data_ptr() != results[1].data_ptr(),
        f"`return a * b, b * a` now returns one tensor, a {describe(results[0])}, twice. "
        "A caller who changed one result would change the other.",
    )
    return "It merged all that it could, and nothing that it should not."
