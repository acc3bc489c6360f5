"""Counts the arithmetic in matrix products, attention and convolution.

Most kernels wait for memory, so bytes a second say how well they do. A product uses each element
many times, and is judged by its *FLOPs*, or floating-point operations. Each term of its sums counts
as two: a multiplication and an addition. As is the custom, an epilogue or a softmax counts as none.

Inductor's count is `estimate_flops`, in `scheduler.py`.
"""

import torch
from sympy import Expr

from ..ir.layout import Buffer, Opaque, ReinterpretView
from ..ir.program import ExternKernel
from ..ir.symbols import ZERO, product
from ..scheduler.dependencies import Node
from ..scheduler.nests import iterations
from .sizes import NOT_MEASURED, Measured, known_value

aten = torch.ops.aten

FLOPS_IN_A_TERM = 2

PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm)
ATTENTIONS = (
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_efficient_attention,
    aten._scaled_dot_product_cudnn_attention,
)


def count_flops(node: Node, measured: Measured = NOT_MEASURED) -> int | None:
    """Count those of a kernel's loop nest or of an ATen call. With no product in it, it has 0.

    The answer is None if it needs a size that depends on data, and that has not been `measured`.
    """
    if isinstance(node, ExternKernel):
        return known_value(FLOPS_IN_A_TERM * _terms_of_call(node), measured)
    terms = ZERO
    for member in node.members:
        operation = member.operation
        if operation.is_contraction:
            terms += iterations(operation.outer + operation.inner)
    return known_value(FLOPS_IN_A_TERM * terms, measured)


def _terms_of_call(call: ExternKernel) -> Expr:
    if any(isinstance(buffer, Opaque) for buffer in call.reads + call.writes):
        return ZERO  # its sizes are not known
    operator = getattr(call.operator, "overloadpacket", None)
    sizes = [x.layout.size for x in call.args if isinstance(x, Buffer | ReinterpretView)]
    if operator in PRODUCTS:
        left, right = sizes[-2:]
        return product(left) * right[-1]
    if operator in ATTENTIONS:  # each pair of a query and a key is in both products
        query, key, value = sizes[:3]
        return product(query[:-1]) * key[-2] * (key[-1] + value[-1])
    if operator is aten.convolution:
        image, weight = sizes[:2]
        is_transposed = call.args[6]  # then the window slides over the input, not the result
        visited = image if is_transposed else call.writes[0].layout.size
        return product(visited) * product(weight[1:])
    return ZERO
