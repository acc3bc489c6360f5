"""This module checks the exercises on ATen, autograd and decomposition.

A *decomposition* is a function that computes one ATen operator from simpler ones.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ...torch_internals.decompositions import every_decomposition
from ...trace import explain
from ..authorship import forbid, forbid_operators, watched
from ..checking import compare, describe, exercise, require, samples

aten = torch.ops.aten

MATRIX_PRODUCTS = (aten.mm.default, aten.bmm.default)
# The gradients of two products take four more, and one is allowed for recomputing the hidden layer.
MOST_BACKWARD_PRODUCTS = 5


def _replacing(
    operator: Any, answer: Callable[..., Any], example: Sequence[Any], also_forbidden: Sequence[Any]
) -> dict[str, Any]:
    """Return the options that make `answer` the decomposition of `operator`.

    The answer may not use `operator`, those in `also_forbidden`, or PyTorch's decompositions of
    them. It is run once on the arguments in `example`, to see which operators it calls.
    """
    forbidden = [operator, *also_forbidden]
    for op in forbidden:
        forbid(every_decomposition[op])
    decomposition = watched(answer)
    forbid_operators(decomposition, example, forbidden)

    def never_declining(*args: Any, **kwargs: Any) -> torch.Tensor:
        result = decomposition(*args, **kwargs)
        require(result is not NotImplemented, f"It declined {describe(args)}, and should not.")
        require(isinstance(result, torch.Tensor), f"It returned {describe(result)}, not a tensor.")
        return result

    return {"decompositions": {operator: watched(never_declining)}, "target": "interpreter"}


@exercise()
def decompose_glu(answer: Callable[..., Any]) -> str:
    (example,) = samples((2, 4))
    options = _replacing(aten.glu.default, answer, (example, -1), also_forbidden=[])
    shapes_and_dims = [((2,), -1), ((4, 2), 0), ((3, 6, 2), -2), ((2, 3, 8), 2)]
    cases = [(torch.randn(shape), dim) for shape, dim in shapes_and_dims]
    (graph,) = compare(lambda x, dim: F.glu(x, dim), cases, options=options)[-1].graphs
    left = ", ".join(fallback.operator for fallback in graph.fallbacks)
    require(not left, f"The values are right, but these operators were left to ATen: {left}.")
    return f"The pieces were compiled into {len(graph.kernels)} kernel."


@exercise()
def decompose_logaddexp(answer: Callable[..., Any]) -> str:
    relatives = [aten.logaddexp2.default, aten.logsumexp.default]
    options = _replacing(aten.logaddexp.default, answer, samples((3,), (3,)), relatives)
    compare(torch.logaddexp, [samples((2,), (2,)), samples((3, 1), (5,))], options=options)

    inf, nan = math.inf, math.nan
    groups: dict[str, list[tuple[float, float]]] = {
        "large values": [(100, 99), (-1000, -1001), (200, -200), (3e38, -3e38), (-500, -500)],
        "tiny results": [(0, -20), (0, -12), (1e-10, -40)],
        "infinities": [(-inf, 1), (inf, 1), (inf, -inf), (-inf, -inf), (inf, inf)],
        "NaN": [(nan, 1), (nan, inf), (nan, -inf), (nan, nan)],
    }
    cases = []
    for group, pairs in groups.items():
        for first, second in pairs:
            cases.append((group, (first, second)))
            cases.append((group, (second, first)))
    a, b = torch.tensor([pair for _, pair in cases]).t().contiguous()
    actual = explain(torch.logaddexp, a, b, options=options).result
    expected = torch.logaddexp(a, b)
    for (group, pair), got, wanted in zip(cases, actual, expected, strict=True):
        require(
            torch.isclose(got, wanted, rtol=1e-5, atol=0, equal_nan=True),
            f"It is right for ordinary values, but wrong for {group}.\n"
            f"logaddexp{pair} should be {wanted:.7g}, and it gave {got:.7g}",
        )
    return f"It agrees with eager on all {len(cases)} awkward pairs."


@exercise()
def save_less(answer: Callable[..., Any]) -> str:
    def original(x: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
        return torch.tanh(F.gelu(x @ up) @ down)

    rows, width, hidden = 24, 4, 32  # the weights are smaller than the hidden layer
    tensors = samples((rows, width), (width, hidden), (hidden, width))
    # Small values, or the tanh would be flat and every gradient close to zero.
    case = [(tensor / 3).requires_grad_() for tensor in tensors]
    options = {"target": "interpreter"}
    (trace,) = compare(answer, [case], reference=original, options=options, backward=True)
    kinds = [graph.kind for graph in trace.graphs]
    require(kinds == ["forward", "backward"], "It should be captured whole, with no graph break.")
    backward = trace.graphs[1].stages["decomposed"].graph
    # The backward graph takes the saved tensors, and the gradients of the results. AOTAutograd
    # names the gradients `tangents_1` and so on.
    saved = [
        node.meta["val"]
        for node in backward.find_nodes(op="placeholder")
        if not node.name.startswith("tangents")
    ]
    for tensor in saved:
        require(
            tensor.numel() < rows * hidden,
            f"The values are right, but it saves a {describe(tensor)}, which is as large as the "
            "hidden layer.",
        )
    products = [node for node in backward.nodes if node.target in MATRIX_PRODUCTS]
    require(
        len(products) <= MOST_BACKWARD_PRODUCTS,
        f"It saves little enough, but the backward graph has {len(products)} matrix products.",
    )
    return (
        f"It saves {sum(tensor.numel() for tensor in saved)} numbers in all, where one hidden "
        f"layer has {rows * hidden}."
    )
