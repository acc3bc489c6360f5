"""This module finds the calls that must be left to PyTorch, although their operator has a lowering.

A *lowering* turns an operator into loops, from which a *kernel* is generated. `x + y` has one, but
if `x` is sparse or complex, no kernel of ours can read it. Each function here raises `Decline` with
such a reason, and the node then becomes a call to ATen, PyTorch's own library. They look at *fake*
tensors, in `node.meta["val"]`, which have the size, strides and dtype that *eager* (PyTorch with no
compiler) would give, but no elements.

Inductor's counterpart is `fallback_node_due_to_unsupported_type`, in `lowering.py`.
"""

from typing import Any

from torch import Tensor, fx

from ..frontend.aliasing import declares_view
from ..frontend.graphs import reveals_a_size
from ..frontend.rejected import why_eager_may_reject
from ..ir.layout import Buffer, Opaque
from ..torch_internals.pytrees import tree_leaves
from .fakes import Fakes, overlaps
from .registry import Decline, aten

# In eager, these copy the whole storage of their first operand, and keep its place in that.
COPY_STORAGE = (
    aten.slice_scatter.default,
    aten.select_scatter.default,
    aten.diagonal_scatter.default,
    aten.copy.default,
)


def check_kernels_can_run(node: fx.Node, operands: list[Any], fakes: Fakes) -> None:
    """Raise `Decline` unless kernels can read all of a node's operands and write its results."""
    if reveals_a_size(node):  # even if tracing went on to assume what that size is
        raise Decline("its size depends on the data")
    values = tree_leaves([n.meta.get("val") for n in (node, *node.all_input_nodes)])
    for value in values:
        if reason := fakes.obstacle(value):
            raise Decline(reason)
    if any(isinstance(operand, Opaque) for operand in operands):
        raise Decline("kernels cannot read one of its operands")
    if any(isinstance(leaf, complex) for leaf in tree_leaves((node.args, node.kwargs))):
        raise Decline("no kernels for complex numbers")
    tensors = [value for value in values if isinstance(value, Tensor)]
    for tensor in tensors:
        is_cpu_scalar = tensor.is_cpu and tensor.ndim == 0  # which any device's kernel can be given
        if tensor.device != tensors[0].device and not is_cpu_scalar:
            raise Decline("it moves data between devices")
    if not declares_view(node.target):
        for result in tree_leaves(node.meta["val"]):
            if overlaps(fakes.layout(result)):
                raise Decline("its result's elements overlap in memory")


def check_eager_accepts(node: fx.Node) -> None:
    """Raise `Decline` if eager may reject a node's arguments, so that ATen raises its error."""
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))
    results = [result for result in tree_leaves(node.meta["val"]) if isinstance(result, Tensor)]
    if not results:
        return
    if reason := why_eager_may_reject(node.target, args, kwargs, results[0].dtype):
        raise Decline(reason)


def check_fills_its_storage(node: fx.Node, operands: list[Any], fakes: Fakes) -> None:
    """Raise `Decline` if eager's result could have other elements between or around its own.

    A kernel would not write those, and `as_strided` can read them.
    """
    if node.target not in (*COPY_STORAGE, aten.empty_strided.default):
        return
    result = node.meta["val"]
    layout = fakes.layout(result)
    offset = fakes.sizes.convert(result.storage_offset())
    has_gaps = layout.extent != layout.numel or offset != 0
    # An input's place in its storage may differ from call to call, with no new compilation.
    copies_given_storage = node.target in COPY_STORAGE and isinstance(operands[0].root.data, Buffer)
    if has_gaps or copies_given_storage:
        raise Decline("as_strided may read between its result's elements")
