"""This module lowers the kinds of convolution that are simple enough for loops to do well.

A convolution slides a small *window* over an image that has many *channels*. Each output channel
has a weight for every input channel and every place in the window:

    out[o, y, x] = the sum over c, dy and dx of weight[o, c, dy, dx] * image[c, y + dy, x + dx]

With a window of 1 x 1, that is the matrix product `weight[o, c] @ image[c, pixel]`. In a
*depthwise* convolution each output channel reads only one input channel, so there is no sum over c,
and it is much like pooling. oneDNN, the library that ATen calls, first copies its operands into
layouts of its own. That costs more than it gains for these two kinds, and it keeps all the others.

Inductor also turns a 1 x 1 convolution into a product, in `kernel/conv.py`.
"""

import math
from collections.abc import Sequence
from typing import Any

from sympy import Expr
from torch import fx

from ..ir import ops
from ..ir.dtypes import computation_dtype
from ..ir.layout import Layout
from ..ir.symbols import ZERO, FloorDiv, Index
from ..ir.tensors import TensorBox, View
from ..ir.values import Value
from .choices import (
    CANDIDATES,
    Candidate,
    Workload,
    is_converted_input,
    layout_in_eager,
    size_hints,
)
from .fakes import Fakes
from .joins import all_of
from .products import check_floats_of_one_dtype, contract, prepare_operand
from .reductions import reduce
from .registry import Decline, aten, pointwise_result, require_size, result_type
from .windows import MAX_UNROLLED_WINDOW

MAX_REREAD_COST = 1  # a window reads each element many times, so anything but a load is stored


def convolution(
    x: TensorBox,
    weight: TensorBox,
    bias: TensorBox | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> TensorBox:
    result = result_type()
    require_size(x, [result.size[0], weight.size[1] * groups, *x.size[2:]])
    if bias is not None:
        require_size(bias, weight.size[:1])
    if groups == 1:
        total = _one_by_one(x, weight, stride)
    else:
        total = _depthwise(x, weight, list(zip(stride, padding, dilation, strict=True)), groups)

    def inner_fn(index: Index) -> Value:
        value = total.load(index)
        if bias is not None:
            value = value + ops.to_dtype(bias.load([index[1]]), total.dtype)
        return ops.to_dtype(value, result.dtype)

    return pointwise_result(inner_fn)


def _one_by_one(x: TensorBox, weight: TensorBox, stride: Sequence[int]) -> TensorBox:
    size = result_type().size
    assert x.eager_layout is not None
    order = x.eager_layout.order  # its channels may be first or last, and the result's are likewise
    if any(step != 1 for step in stride):
        # Copied side by side, the pixels that it uses make one long row.
        def every_few(index: Index) -> Index:
            return [*index[:2], *(i * step for i, step in zip(index[2:], stride, strict=True))]

        used = View.create(x, [*x.size[:2], *size[2:]], every_few)
        image = TensorBox(used.copy(Layout.dense(used.size, order), "a convolution skips pixels"))
    else:
        x.realize_if_costly("a convolution reads it many times", MAX_REREAD_COST)
        prepare_operand(x)
        image = x
    prepare_operand(weight)

    def of_weight(index: Index, channel: Index) -> Value:
        return weight.load([index[1], *channel, *(ZERO for _ in stride)])

    def of_image(index: Index, channel: Index) -> Value:
        return image.load([index[0], *channel, *index[2:]])

    return contract(of_weight, of_image, size, x.size[1:2], [weight, image], order)


def _depthwise(
    x: TensorBox, weight: TensorBox, settings: list[tuple[int, int, int]], groups: int
) -> TensorBox:
    """Sum over the window, term by term. `settings` has each stride, padding and dilation."""
    result, wide = result_type(), computation_dtype(x.dtype)
    outputs_per_input = FloorDiv(weight.size[0], groups)
    require_size(weight, [outputs_per_input * groups, *weight.size[1:]])
    x.realize_if_costly("a convolution reads it many times", MAX_REREAD_COST)
    weight.realize_if_costly("a convolution reads it many times", MAX_REREAD_COST)

    def term(index: Index, place: Index) -> Value:
        item, channel, *pixel = index
        source: list[Expr] = []
        for o, k, (step, pad, spacing) in zip(pixel, place, settings, strict=True):
            source.append(o * step - pad + k * spacing)
        inside = [ops.in_range(i, 0, n) for i, n in zip(source, x.size[2:], strict=True)]
        element = ops.to_dtype(x.load([item, FloorDiv(channel, outputs_per_input), *source]), wide)
        factor = ops.to_dtype(weight.load([channel, ZERO, *place]), wide)
        return ops.masked(all_of(inside), element * factor, 0)

    return reduce("sum", result, wide, weight.size[2:], term, MAX_UNROLLED_WINDOW)


def describe(node: fx.Node, fakes: Fakes) -> Workload:
    arguments: Any = node.args
    x, weight, bias, stride, padding, dilation, transposed, _, groups = arguments
    check_floats_of_one_dtype(x, weight, *([] if bias is None else [bias]))
    outputs, inputs_per_group, *window = size_hints(weight, fakes)
    batch, _, *pixels = size_hints(node, fakes)
    settings = (stride, padding, dilation)
    if any(len(setting) != len(window) for setting in settings) or 0 in size_hints(x, fakes):
        raise Decline("it is empty, or does not give each setting for each dimension")
    numbers = [groups, *stride, *padding, *dilation, *weight.meta["val"].shape[2:]]
    if not all(isinstance(number, int) for number in numbers):
        raise Decline("its window is not the same in every call")
    if min(*stride, *dilation, *window, groups) < 1 or min(padding) < 0:
        raise Decline("eager rejects its stride, padding or dilation")

    is_one_by_one = groups == 1 and math.prod(window) == 1 and not any(padding)
    is_depthwise = groups > 1 and inputs_per_group == 1
    if transposed or not (is_one_by_one or is_depthwise):
        raise Decline("ATen has a tuned library kernel for it")
    result = node.meta["val"]
    return Workload(
        kind="convolution" if is_one_by_one else "depthwise",
        device=result.device,
        dtype=result.dtype,
        batch=batch,
        rows=outputs,
        columns=math.prod(pixels),
        depth=inputs_per_group * math.prod(window),
        converts_an_operand=is_converted_input(weight),
        node=node,
        row_of_pixels=pixels[-1] if layout_in_eager(x, fakes).stride[-1] * stride[-1] == 1 else 1,
    )


CANDIDATES[aten.convolution.default] = Candidate(convolution, describe)
