"""This module defines how a program calls *subgraphs*, such as the branches of a `torch.cond`.

A subgraph is compiled like any other graph, and becomes a function in its caller's module. To the
caller's scheduler it is as closed as a call to ATen, so nothing fuses across its edge.

Inductor's `Subgraph`, `Conditional`, `WhileLoop` and `InvokeSubgraph` are in `ir.py`.
"""

from dataclasses import dataclass

from torch import fx

from ..torch_internals.pytrees import tree_leaves
from .program import ExternKernel


@dataclass(frozen=True)
class Subgraph:
    """A graph that is an argument of a call. In the generated Python, it is the function `name`."""

    name: str
    module: fx.GraphModule

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, kw_only=True)
class SubgraphCall(ExternKernel):
    """A branch, a loop or a region, whose arguments include `Subgraph`s."""

    runner: str  # the function of `runtime/control_flow.py` that takes those arguments

    @property
    def subgraphs(self) -> list[Subgraph]:
        return [leaf for leaf in tree_leaves(self.args) if isinstance(leaf, Subgraph)]
