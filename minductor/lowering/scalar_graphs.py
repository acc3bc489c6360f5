"""This module lowers a small graph on single numbers into one formula.

The graph's tensors mostly have no dimensions, and each such tensor is simply a `Value`. So we give
it values as its inputs, call the usual lowering for each node, and take the value at the end:

    index = aten.index(slopes, [h])
    mul = aten.mul(index, j)            ->      score + slopes[h] * j
    add = aten.add(score, mul)

The inputs may use the variables of loops round the formula. So nothing on the way can be given a
buffer, whose own loops would run outside those. A first reading can skip this file.

Inductor's counterpart is `PointwiseSubgraphLowering`, in `subgraph_lowering.py`.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from torch import Tensor, fx

from ..frontend.graphs import FxGraph, has_effect, operator_name
from ..frontend.opaque import OpaqueCallable
from ..ir import ops
from ..ir.program import Site, current_site, lowering_at
from ..ir.tensors import Pointwise, TensorBox
from ..ir.values import Value
from ..torch_internals.pytrees import tree_map_only
from . import declining, extern
from .fakes import Fakes
from .registry import Decline, aten, lowering_table
from .sizes import SYMBOLIC, Sizes


class ScalarGraph:
    """A graph whose first inputs are single numbers. The rest, its `captured` ones, are fixed."""

    def __init__(self, stage: FxGraph, captured: Sequence[Any]) -> None:
        self.stage = stage
        self.site = current_site()
        self.fakes = Fakes(lambda device, dtype: True)  # `check_supported` has asked the target
        self.fakes.sizes = cast(Sizes, self.site.sizes)
        self.lowerings = lowering_table(self.site.program.options)

        inputs = stage.graph.find_nodes(op="placeholder")
        count = len(inputs) - len(captured)
        self.parameters = inputs[:count]
        self.fixed: dict[fx.Node, Any] = dict(zip(inputs[count:], captured, strict=True))
        for x in captured:
            if isinstance(x, TensorBox):
                x.realize("a function of single numbers reads it")
        for node in stage.graph.nodes:
            if node.op == "get_attr":  # such as the 0 of `table[0, h]`
                real = stage.attribute(node)
                if not isinstance(real, Tensor) or real.ndim:
                    raise Decline("a function of single numbers holds a constant that is not one")
                self.fixed[node] = _as_tensor(ops.constant(real.item(), real.dtype), node)
            elif node.target is aten._local_scalar_dense.default and node.args[0] in self.fixed:
                # A Python float that may change from call to call is captured as a tensor.
                operand = self.fixed[node.all_input_nodes[0]]
                reason = "a kernel is given its number"
                self.fixed[node] = extern.call_aten(node, (operand,), {}, reason, self.fakes)

    def __call__(self, *operands: Value) -> Value:
        """The formula for the graph's result. It raises `Decline` if there is none."""
        # Any loops that a lowering adds go into a program of their own, where we can see them.
        site = replace(self.site, program=replace(self.site.program, operations=[], decisions=[]))
        values = dict(self.fixed)
        with lowering_at(site):
            for node, operand in zip(self.parameters, operands, strict=True):
                values[node] = _as_tensor(operand, node)
            for node in self.stage.graph.nodes:
                if node.op == "call_function" and node not in values:
                    values[node] = self.call(node, values, site)
            (result,) = self.stage.graph.output_node().all_input_nodes
            formula = values[result].load([0] * values[result].ndim)
        if site.program.operations:
            raise Decline("it needs loops of its own, as a sum does")
        return formula

    def call(self, node: fx.Node, values: dict[fx.Node, Any], site: Site) -> Any:
        args: Any = fx.map_arg(node.args, values.__getitem__)
        kwargs: Any = fx.map_arg(node.kwargs, values.__getitem__)
        fake = node.meta.get("val")
        if node.target is operator.getitem:
            results, position = args
            return results[position]
        if isinstance(fake, SYMBOLIC) and not self.fakes.obstacle(fake):
            return self.fakes.sizes.convert(fake)
        lowering = self.lowerings.get(node.target)
        if lowering is None or isinstance(lowering, OpaqueCallable) or has_effect(node):
            raise Decline(f"it calls {operator_name(node.target)}, which is left to ATen")
        declining.check_kernels_can_run(node, [], self.fakes)
        declining.check_eager_accepts(node)
        with lowering_at(replace(site, result=tree_map_only(Tensor, self.fakes.type, fake))):
            return lowering(*args, **kwargs)


def check_supported(stage: FxGraph, fakes: Fakes) -> None:
    """Raise `Decline` unless the target's kernels can handle every tensor of the graph."""
    for node in stage.graph.nodes:
        fake = node.meta.get("val")
        if isinstance(fake, Tensor) and (reason := fakes.obstacle(fake)):
            raise Decline(reason)


def _as_tensor(value: Value, node: fx.Node) -> TensorBox:
    device = node.meta["val"].device
    return Pointwise.create(device=device, dtype=value.dtype, inner_fn=lambda _: value, ranges=())
