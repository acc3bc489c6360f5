"""This module lowers the operators that run graphs of their own, such as `cond` and `while_loop`.

PyTorch calls them *higher-order* operators, and their graphs *subgraphs*. Each becomes one call,
with its operands in memory. `torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))` ends in

    buf2 = cond(buf1, true_graph_0, false_graph_0, [x])

The subgraphs are only named here. `compile_fx.py` then compiles each, once however many calls name
it. Inductor lowers these in `lowering.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sympy import sympify
from torch import Tensor, fx, nn

from ..frontend.aliasing import written_by
from ..frontend.graphs import reveals_a_size
from ..ir.layout import Buffer, Layout, Opaque, ReinterpretView
from ..ir.printer import identifier
from ..ir.program import current_site
from ..ir.subgraphs import Subgraph, SubgraphCall
from ..ir.tensors import TensorBox
from ..runtime import control_flow as runtime
from ..torch_internals import control_flow as operators
from ..torch_internals.aot import AsStridedViewInfo, auto_functionalized_v2
from ..torch_internals.pytrees import tree_leaves, tree_map_only
from . import extern
from .fakes import Fakes, overlaps
from .registry import Decline

RUNNERS = {
    operators.COND: runtime.run_cond,
    operators.WHILE_LOOP: runtime.run_while_loop,
    operators.WHILE_LOOP_STACKED: runtime.run_while_loop_stacked,
    operators.SCAN: runtime.run_scan,
    operators.MAP: runtime.run_map,
    operators.REGION: runtime.run_region,
}

Names = Mapping[nn.Module, str]


def subgraph_names(top: nn.Module) -> Names:
    """Name each subgraph, at any depth, by the first path to it. `top` has the empty name."""
    return {module: identifier(path) for path, module in top.named_modules()}


def runs_subgraphs(node: fx.Node) -> bool:
    return _operator_of(node) in RUNNERS


def _operator_of(node: fx.Node) -> Any:
    """If a subgraph writes to an operand, tracing puts a wrapper round its operator."""
    return node.args[0] if node.target is auto_functionalized_v2 else node.target


def call(node: fx.Node, args: Any, kwargs: Any, names: Names, fakes: Fakes) -> Any:
    """Add a call of the node's subgraphs to the program, and return its results."""
    site, operator, fake = current_site(), _operator_of(node), node.meta["val"]
    bases = kwargs.get("_all_bases", [])
    args, kwargs = extern.real_operands(node, args, kwargs, "a subgraph reads it", fakes)

    # The wrapper lets the operator write to copies of its *bases*, and returns those last.
    count = len(fake) - len(bases)
    copies = [_copy(base, like, fakes) for base, like in zip(bases, fake[count:], strict=True)]
    written = tuple(box.realize() for box in copies)
    if node.target is auto_functionalized_v2:
        schema = site.program.constants[kwargs["_op_schema"]]
        args = operators.unwrapped_arguments(
            schema, kwargs, lambda view: _view(view, written, fake[count:], fakes)
        )
    if operator is operators.REGION:
        body, _label, *operands = args
        args = body, operands

    # So far a subgraph has been a constant like any other.
    def name_subgraph(value: Opaque) -> Opaque | Subgraph:
        module = site.program.constants.get(value)
        if not isinstance(module, fx.GraphModule):
            return value
        _check_writes(module, tree_leaves(args), written, fakes)
        return Subgraph(names[module], module)

    args = tree_map_only(Opaque, name_subgraph, tuple(args))
    values, results, bindings = extern.receive_results(fake[:count], fakes)
    call = SubgraphCall(
        site.program.new_name("op"),
        operator,
        args,
        {},
        results,
        site.origins,
        "it runs subgraphs, which are compiled apart",
        bindings,
        mutates=written,
        has_effect=True,  # since any operator in a subgraph may have one
        is_barrier=bool(bindings) or reveals_a_size(node),
        runner=RUNNERS[operator].__name__,
    )
    extern.add_call(call)
    return [*values, *copies]


def _copy(base: TensorBox | Opaque, fake: Tensor, fakes: Fakes) -> TensorBox:
    if not isinstance(base, TensorBox) or overlaps(fakes.layout(fake)):
        raise Decline("kernels cannot copy an operand that it writes to")
    box = TensorBox(base.copy(fakes.layout(fake), "a subgraph writes to it"))
    fakes.attach(box, fake)
    return box


def _view(view: Any, copies: Sequence[Buffer], traced: Sequence[Tensor], fakes: Fakes) -> Any:
    """Make an operand that is written to, from the wrapper's description of it."""
    copy = copies[view.base_index]
    if not isinstance(view, AsStridedViewInfo):  # it is the whole base
        return ReinterpretView(copy, copy.layout)
    start = fakes.sizes.convert(traced[view.base_index].storage_offset())
    size, stride = tuple(map(sympify, view.size)), tuple(map(sympify, view.stride))
    return ReinterpretView(copy, Layout(size, stride, view.storage_offset - start))


def _check_writes(
    module: fx.GraphModule, arguments: list[Any], copies: Sequence[Buffer], fakes: Fakes
) -> None:
    """Raise `Decline` if a subgraph's write to one of its inputs could be lost.

    A subgraph copies any input whose strides are not those that it was traced with.
    """
    written = {memory for node in module.graph.nodes for memory in written_by(node)}
    inputs = module.graph.find_nodes(op="placeholder")
    if not written.issubset(inputs):
        raise Decline("its subgraph was traced with its in-place operators left in")
    for node, operand in zip(reversed(inputs), reversed(arguments), strict=False):
        if node not in written:
            continue
        fake = node.meta["val"]
        is_copy = isinstance(operand, ReinterpretView) and operand.buffer in copies
        if (
            not is_copy
            or fakes.obstacle(fake)
            or fakes.layout(fake).stride != operand.layout.stride
        ):
            raise Decline("it writes to an operand whose strides were not traced")
