"""This module checks the exercises on the loop IR, in which each operator becomes loops.

A *lowering* is the function that writes those loops for one operator.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...debug.evaluation import loop_nests
from ...ir import ops
from ...ir.layout import Buffer, Layout
from ...ir.symbols import ZERO
from ...ir.tensors import TensorBox
from ...ir.values import Value
from ...lowering.pointwise import elementwise
from ..authorship import watched
from ..checking import compare, exercise, require, samples

aten = torch.ops.aten

INTERPRETED = {"target": "interpreter"}  # which checks every position


@exercise()
def lower_bessel(answer: Callable[..., Any]) -> str:
    def function(x: Tensor) -> Tensor:
        return torch.special.spherical_bessel_j0(x * 2) * 3

    cases = [
        (torch.tensor([0.0, -1.0]),),
        (torch.tensor([math.inf, -math.inf, math.nan]),),
        (torch.tensor([[1e-30, -1e-4, 0.2], [-7.0, 20.0, 1e6]], dtype=torch.float64),),
    ]
    options = {**INTERPRETED, "lowerings": {aten.special_spherical_bessel_j0: watched(answer)}}
    for trace in compare(function, cases, options=options):
        (graph,) = trace.graphs
        require(not graph.fallbacks, "The values are right, but the operator was left to ATen.")
        require(
            len(graph.stages["ir"].operations) == 1,
            f"The values are right, but something was not inlined.\n{graph.stages['ir']}",
        )
    return f"It is inlined with the multiplications on either side.\n{graph.stages['schedule']}"


@exercise()
def lower_mm(answer: Callable[..., Any]) -> str:
    def layer(a: Tensor, b: Tensor) -> Tensor:
        return torch.relu((a * 2) @ b + 1)

    # The exercise lowers sums of up to 16 terms, so the last of these products is too long.
    sizes = [(2, 2, 2), (20, 16, 3), (3, 17, 2)]
    # The numbers are positive, so that relu hides no mistake and the sums do not cancel.
    cases = [
        (torch.rand(rows, terms), torch.rand(terms, columns)) for rows, terms, columns in sizes
    ]
    options = {**INTERPRETED, "lowerings": {aten.mm.default: watched(answer)}}
    graphs = [trace.graphs[0] for trace in compare(layer, cases, options=options)]
    for graph, (_, terms, _) in zip(graphs[:-1], sizes[:-1], strict=True):
        require(not graph.fallbacks, f"A product with sums of {terms} terms was left to ATen.")
        require(
            len(graph.kernels) == 1,
            f"The values are right, but it takes {len(graph.kernels)} kernels."
            f"\n{graph.stages['schedule']}",
        )
    require(graphs[-1].fallbacks, "A product with sums of 17 terms should be left to ATen.")
    return f"The product has fused with its neighbours.\n{graph.stages['schedule']}"


def _formulas() -> dict[str, tuple[Value, bool]]:
    """Return formulas by their text, each with whether the exercise's table proves it at least 0.

    Those that the table cannot prove really do go below zero, so no right answer accepts them.
    """
    layout = Layout.dense([])
    cpu = torch.device("cpu")
    x = ops.load(Buffer("x", torch.float32, cpu, layout), ZERO)
    y = ops.load(Buffer("y", torch.float32, cpu, layout), ZERO)
    exp, fabs = ops.exp, ops.fabs
    return {
        "x": (x, False),
        "exp(x)": (exp(x), True),
        "fabs(x) + 2": (fabs(x) + 2, True),
        "exp(x) + -2": (exp(x) + -2, False),
        "exp(x) + y": (exp(x) + y, False),
        "exp(x) - fabs(y)": (exp(x) - fabs(y), False),
        "x * y": (x * y, False),
        "x * x": (x * x, True),
        "exp(x) * y": (exp(x) * y, False),
        "fabs(x) * fabs(y)": (fabs(x) * fabs(y), True),
        "maximum(x, y)": (ops.maximum(x, y), False),
        "maximum(x, exp(y))": (ops.maximum(x, exp(y)), True),
        "minimum(x, exp(y))": (ops.minimum(x, exp(y)), False),
        "minimum(fabs(x), exp(y))": (ops.minimum(fabs(x), exp(y)), True),
        "where(x < y, fabs(x), y)": (ops.where(x < y, fabs(x), y), False),
        "where(x < y, x, fabs(y))": (ops.where(x < y, x, fabs(y)), False),
        "where(x < y, fabs(x), 0)": (ops.where(x < y, fabs(x), 0), True),
        "sin(fabs(x) + 2)": (ops.sin(fabs(x) + 2), False),
        "(x - y) * (x - y) + fabs(y) * 3": ((x - y) * (x - y) + fabs(y) * 3, True),
    }


@exercise()
def never_negative(answer: Callable[[Value], Any]) -> str:
    for text, (value, is_provable) in _formulas().items():
        if answer(value):
            require(is_provable, f"It returned True for {text}, which can be less than zero.")
        else:
            require(not is_provable, f"It returned False for {text}, which the table can prove.")

    handler = watched(answer)

    def relu(value: Value) -> Value:
        if handler(value):
            return value
        return ops.maximum(value, 0)

    def lower_relu(x: TensorBox) -> TensorBox:
        return elementwise(relu, x)

    def function(x: Tensor, y: Tensor) -> Tensor:
        return torch.relu(torch.relu(x - y) * x.exp() + y * y)

    options = {**INTERPRETED, "lowerings": {aten.relu: lower_relu}}
    (trace,) = compare(function, [samples((50,), (50,))], options=options)
    program = trace.graphs[0].stages["ir"]
    kept = 0
    for nest in loop_nests(trace.graphs[0]):
        kept += [value.op for value in nest.body.values].count("maximum")
    text = "relu(relu(x - y) * exp(x) + y * y)"
    require(kept == 1, f"Only the inner comparison of {text} should be left.\n{program}")
    return f"In {text}, your handler proved that the outer relu does nothing.\n{program}"
