"""This module lowers `scaled_dot_product_attention` to two contractions with a softmax between.

Each *query* is compared with every *key*, which gives it a row of *scores*. Their softmax says how
much of each key's *value* goes into the result:

    scores[i, j]  = scale * (the sum over d of query[i, d] * key[j, d]) + mask[i, j]
    weights[i, j] = exp(scores[i, j] - the largest score of row i)
    out[i, d]     = (the sum over j of weights[i, j] * value[j, d]) / (the sum of row i's weights)

All this is repeated for each item of a batch, and each *head*. Here these are ordinary loop nests.
`scheduler/attention.py` joins them into one kernel, just as it does when a user writes them out.
Inductor leaves this operator to ATen, in `lowering.py`.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from sympy import Expr
from torch import fx

from ..ir import ops
from ..ir.layout import TensorType
from ..ir.symbols import ONE, FloorDiv, Index
from ..ir.tensors import Pointwise, Reduction, TensorBox
from ..ir.values import ReductionType, Value
from .choices import CANDIDATES, Candidate, Workload, layout_in_eager, size_hints
from .fakes import Fakes
from .pointwise import broadcast
from .products import (
    Factor,
    check_floats_of_one_dtype,
    contract,
    prepare_operand,
    require_broadcasts,
)
from .registry import Decline, aten, pointwise_result, require_le, require_size, result_type


def attention(
    query: TensorBox,
    key: TensorBox,
    value: TensorBox,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: TensorBox | None = None,
    scale: float | None = None,
) -> list[TensorBox]:
    """Return the result, and the logarithm of each row's sum, which only training would use."""
    out_type, logsumexp_type = result_type()
    batch, _, _, width = query.size
    _, key_heads, keys, _ = key.size
    require_size(key, [batch, key_heads, keys, width])
    require_size(value, key.size)
    group = heads_in_a_group(query, key)
    require_le(1, keys, "attention needs at least one key")
    for operand in (query, key, value):
        prepare_operand(operand)

    def of_query(index: Index, position: Index) -> Value:
        b, h, i, _ = index
        return query.load([b, h, i, *position])

    def of_key(index: Index, position: Index) -> Value:
        b, h, _, j = index
        return key.load([b, FloorDiv(h, group), j, *position])

    def of_value(index: Index, position: Index) -> Value:
        b, h, _, d = index
        return value.load([b, FloorDiv(h, group), *position, d])

    products = contract(of_query, of_key, [*query.size[:3], keys], [width], [query, key])
    if scale is None:
        factor = 1 / ops.sqrt(ops.index_expr(width, products.dtype))
    else:
        factor = ops.constant(scale, products.dtype)
    softmax = Softmax(_scores(products, factor, attn_mask, is_causal))
    out = softmax.mix(of_value, value, out_type)

    def logsumexp(row: Index) -> Value:
        return ops.to_dtype(softmax.logsumexp(row), logsumexp_type.dtype)

    return [out, pointwise_result(logsumexp, logsumexp_type)]


def heads_in_a_group(query: TensorBox, key: TensorBox) -> Expr:
    """How many neighbouring heads share their keys and values, in *grouped-query* attention."""
    batch, heads, *rest = query.size
    key_heads = key.size[1]
    group = FloorDiv(heads, key_heads) if heads != key_heads else ONE
    require_size(query, [batch, group * key_heads, *rest])
    return group


class Softmax:
    """The loops that turn each row of scores into weights, not yet divided by their total."""

    def __init__(self, scores: TensorBox) -> None:
        def weight(index: Index) -> Value:
            return ops.exp(scores.load(index) - self.shift(index[:3]))

        self.largest = _reduce_rows("max", scores)
        self.weights = stored(scores, weight)
        self.total = _reduce_rows("sum", self.weights)

    def shift(self, row: Index) -> Value:
        # If every key is masked, eager gives zeros. To subtract -inf from -inf would give NaN.
        largest = self.largest.load(row)
        return ops.where(ops.eq(largest, -math.inf), 0, largest)

    def divisor(self, row: Index) -> Value:
        total = self.total.load(row)
        return ops.where(ops.eq(total, 0), 1, total)

    def logsumexp(self, row: Index) -> Value:
        return self.shift(row) + ops.log(self.divisor(row))

    def mix(self, of_value: Factor, value: TensorBox, result: TensorType) -> TensorBox:
        """Add up the values, each in proportion to its key's weight."""

        def of_weight(index: Index, position: Index) -> Value:
            return self.weights.load([*index[:3], *position])

        keys = self.weights.size[3]
        mixed = contract(of_weight, of_value, result.size, [keys], [self.weights, value])

        def out(index: Index) -> Value:
            return ops.to_dtype(mixed.load(index) * (1 / self.divisor(index[:3])), result.dtype)

        return pointwise_result(out, result)


def _scores(
    products: TensorBox, factor: Value, mask: TensorBox | None, is_causal: bool
) -> TensorBox:
    """Scale the products, and add the mask. A *causal* query sees no key that comes after it."""
    load_mask = None
    if mask is not None:
        require_broadcasts(mask, products.size)
        load_mask = broadcast(mask, products.size, products.dtype)

    def score(index: Index) -> Value:
        _, _, i, j = index
        value = products.load(index) * factor
        if is_causal:
            value = ops.where(ops.nonnegative(i - j), value, -math.inf)
        return value if load_mask is None else value + load_mask(index)

    return stored(products, score)


def stored(
    like: TensorBox, inner_fn: Callable[[Index], Value], dtype: torch.dtype | None = None
) -> TensorBox:
    result = Pointwise.create(
        device=like.device, dtype=dtype or like.dtype, inner_fn=inner_fn, ranges=like.size
    )
    result.origins = result.origins[-1:]
    result.realize("attention reads it twice")
    return result


def _reduce_rows(how: ReductionType, x: TensorBox) -> TensorBox:
    result = Reduction.create(
        device=x.device,
        dtype=x.dtype,
        inner_fn=lambda row, position: x.load([*row, *position]),
        ranges=x.size[:-1],
        reduction_ranges=x.size[-1:],
        reduction_type=how,
    )
    result.origins = result.origins[-1:]
    result.realize("a Reduction cannot be inlined")
    return result


def describe(node: fx.Node, fakes: Fakes) -> Workload:
    query, key, value, *settings = node.args
    check_floats_of_one_dtype(query, key, value)
    dropout = settings[0] if settings else 0
    if dropout != 0 or not isinstance(node.kwargs.get("scale"), float | int | None):
        raise Decline("it has dropout, or a scale that is not a constant")
    for user in node.users:
        if user.target is not operator.getitem or (user.args[1] == 1 and user.users):
            raise Decline("its backward pass is ATen's, so its forward pass is too")
    mask: Any = node.kwargs.get("attn_mask")
    if mask is not None:
        check_floats_of_one_dtype(query, mask)
        if mask.meta["val"].ndim not in (2, 4):
            raise Decline("eager rejects a mask that has neither 2 dimensions nor 4")
    sizes = [size_hints(operand, fakes) for operand in (query, key, value)]
    if any(len(size) != 4 or 0 in size for size in sizes):
        raise Decline("an operand is empty, or does not have 4 dimensions")
    if any(layout_in_eager(operand, fakes).stride[-1] != 1 for operand in (query, key, value)):
        raise Decline("eager assumes that the last dimension of each operand is contiguous")
    return replace(workload_of(node, fakes), is_causal=bool(settings[1:] and settings[1]))


def workload_of(node: fx.Node, fakes: Fakes) -> Workload:
    """Describe any attention whose first operands are its query and its key."""
    batch, heads, queries, width = size_hints(node.args[0], fakes)
    _, _, keys, _ = size_hints(node.args[1], fakes)
    result = node.meta["val"][0]
    return Workload(
        kind="attention",
        device=result.device,
        dtype=result.dtype,
        batch=batch * heads,
        rows=queries,
        columns=keys,
        depth=width,
        converts_an_operand=False,
        node=node,
    )


CANDIDATES[aten._scaled_dot_product_flash_attention_for_cpu.default] = Candidate(
    attention, describe
)
