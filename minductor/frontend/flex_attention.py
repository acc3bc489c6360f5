"""Prepares the two small functions that a call of `flex_attention` takes, for lowering.

These *mods* work on single numbers. `score_mod(score, b, h, i, j)` changes the score of query `i`
and key `j`, in head `h` of item `b`, and `mask_mod(b, h, i, j)` says whether that key is seen at
all. Each is traced into a graph of its own, which also takes the tensors that it *captures*.

PyTorch traces them with int32 positions, and a score in the dtype of the query. But *eager*, which
is PyTorch with no compiler, calls them with int64 positions and a score of at least 32 bits. So we
work out the dtypes again, as eager would meet them.

A `BlockMask` holds the `mask_mod`, and lists the blocks of scores that a kernel need not compute.
Eager never reads those lists, and nor do we. They are dropped, along with the work of making them.

A first reading can skip this file. Inductor lowers the graphs as they were traced, in
`kernel/flex/common.py`.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from ..ir.dtypes import computation_dtype
from ..torch_internals.flex import FLEX_ATTENTION
from ..torch_internals.modes import detect_fake_mode
from .graphs import FxGraph, fake_result

POSITIONS = [torch.int64] * 4  # of b, h, i and j


@dataclass(frozen=True, eq=False, repr=False)
class Mod:
    """A mod, as an argument of a node. Eager can still call it, if it is not lowered."""

    name: str
    traced: FxGraph

    @property
    def dtype(self) -> torch.dtype:
        """That of its result."""
        (result,) = self.traced.graph.output_node().all_input_nodes
        return result.meta["val"].dtype

    def __call__(self, *args: Any) -> Any:
        return self.traced.module(*args)

    def __repr__(self) -> str:
        return self.name


def embed_mods(stage: FxGraph) -> None:
    """Give each `flex_attention` its mods directly, so that they are not constants of the graph."""
    for node in stage.graph.find_nodes(op="call_function", target=FLEX_ATTENTION):
        args: list[Any] = list(node.args)
        query, _, _, score_mod, (*blocks, mask_mod) = args[:5]
        like = query.meta["val"]
        dtypes = [computation_dtype(like.dtype), *POSITIONS]
        args[3] = Mod("score_mod", _retyped(stage.attribute(score_mod), dtypes, like))
        mask_mod = Mod("mask_mod", _retyped(stage.attribute(mask_mod), POSITIONS, like))
        args[4] = (*fx.map_arg(blocks, lambda _: None), mask_mod)
        node.args = tuple(args)


def _retyped(module: fx.GraphModule, dtypes: list[torch.dtype], like: torch.Tensor) -> FxGraph:
    """Copy a mod's graph, with the fake results that follow if its first inputs have `dtypes`."""
    copy = FxGraph.of(module)
    changed = set()
    for node, dtype in zip(copy.graph.find_nodes(op="placeholder"), dtypes, strict=False):
        with detect_fake_mode([like]):
            node.meta["val"] = like.new_empty((), dtype=dtype)
        changed.add(node)
    for node in copy.graph.nodes:
        if node.op == "call_function" and not changed.isdisjoint(node.all_input_nodes):
            node.meta["val"] = fake_result(node)
            changed.add(node)
    return copy
