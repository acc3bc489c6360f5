"""Decides whether a difference from eager could come from how a product rounds.

Our kernels add up a product's terms in another order than ATen's do. The two sums differ by a small
part of the size of their *terms*, which may be a large part of what is later made of them:

    relu(x @ w)     terms of about 1 cancel to 0.00012 in eager, and to 0.00015 in our kernel

No one tolerance suits whatever may follow a product. So we measure: eager runs again, with each
product's numbers *nudged* by a little more than rounding would move them. A node may then differ
from eager by as much as the nudges have moved it. Inductor's tests compare with a run in float64.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from ...frontend.graphs import FxGraph
from ...torch_internals.pytrees import tree_map_only
from .eager import node_values
from .report import Tolerance

NUDGE = 0.1  # as a part of the relative tolerance. In float32, it changes the sixth figure


@dataclass
class Rounding:
    """How far the rounding of `products`, which names some of a graph's nodes, can move others."""

    graph: FxGraph
    args: list[Any]
    products: Collection[str]
    tolerance: Tolerance

    def explains(self, node: fx.Node, expected: Any, actual: Any) -> bool:
        """Whether the elements that are beyond the tolerance are no worse than nudged ones."""
        if not self.products or self.tolerance.atol is not None:  # the user's own limit stands
            return False
        nudged = self.nudged_values[node.name]
        if not _is_like(actual, expected) or not _is_like(nudged, expected):
            return False
        wrong = self.tolerance.wrong_elements(expected, actual)
        errors = _distance(expected, actual)[wrong].sort(descending=True).values
        movements = _distance(expected, nudged).nan_to_num(nan=0, posinf=0).flatten()
        # The largest error is held to the largest movement, the second to the second, and so on.
        return bool((errors <= movements.topk(len(errors)).values).all())

    @functools.cached_property
    def nudged_values(self) -> dict[str, Any]:
        generator = torch.Generator().manual_seed(0)

        def nudge(x: Tensor) -> Tensor:
            if not x.is_floating_point():  # such as the positions that an attention's mask reads
                return x
            noise = torch.randn(x.shape, generator=generator, device="cpu").to(x.device)
            factor = 1 + NUDGE * self.tolerance.relative(x.dtype) * noise.double()
            return x.clone().mul_(factor)

        def call_nudged(operator: Callable[..., Any], *operands: Any, **settings: Any) -> Any:
            result = operator(*tree_map_only(Tensor, nudge, operands), **settings)
            return tree_map_only(Tensor, nudge, result)

        stand_ins = {}
        for node in self.graph.graph.nodes:
            if node.name in self.products:
                stand_ins[node.name] = functools.partial(call_nudged, node.target)
        return node_values(self.graph, self.args, stand_ins)


def _is_like(value: Any, expected: Tensor) -> bool:
    if not isinstance(value, Tensor):
        return False
    return value.shape == expected.shape and value.dtype == expected.dtype


def _distance(a: Tensor, b: Tensor) -> Tensor:
    wide = torch.promote_types(a.dtype, torch.float64)
    return (a.to(wide) - b.to(wide)).abs()
