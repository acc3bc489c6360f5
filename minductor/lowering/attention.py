"""This module lowers `scaled_dot_product_attention` to two contractions with a softmax between.

Each *query* is compared with every *key*, which gives it a row of *scores*. Their softmax says how
much of each key's *value* goes into the result:

    scores[i, j]  = scale * (the sum over d of query[i, d] * key[j, d]) + mask[i, j]
    weights[i, j] = exp(scores[i, j] - the largest score of row i)
    out[i, d]     = (the sum over j of weights[i, j] * value[j, d]) / (the sum of row i's weights)

All this is repeated for each item of a batch, and each *head*. Here these are ordinary loop nests.
`scheduler/attention.py` joins them into one kernel, just as it does when a user writes them out.
Inductor leaves this operator to ATen, and has a template for `flex_attention` in `kernel/flex/`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from torch import fx

from ..ir import ops
from ..ir.symbols import ONE, FloorDiv, Index
from ..ir.tensors import Pointwise, Reduction, TensorBox
from ..ir.values import ReductionType, Value
from .choices import CANDIDATES, Candidate, Workload, layout_in_eager, size_hints
from .fakes import Fakes
from .pointwise import broadcast
from .products import check_floats_of_one_dtype, contract, prepare_operand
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
    batch, heads, _, width = query.size
    _, key_heads, keys, _ = key.size
    require_size(key, [batch, key_heads, keys, width])
    require_size(value, key.size)
    # Neighbouring heads may share their keys and values, which is *grouped-query* attention.
    group = FloorDiv(heads, key_heads) if heads != key_heads else ONE
    require_size(query, [batch, group * key_heads, *query.size[2:]])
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
    scores = _scores(products, factor, attn_mask, is_causal)
    largest = _reduce_rows("max", scores)

    def shift(row: Index) -> Value:
        # If every key is masked, eager gives zeros. To subtract -inf from -inf would give NaN.
        return ops.where(ops.eq(largest.load(row), -math.inf), 0, largest.load(row))

    weights = _stored(scores, lambda index: ops.exp(scores.load(index) - shift(index[:3])))
    total = _reduce_rows("sum", weights)

    def of_weight(index: Index, position: Index) -> Value:
        return weights.load([*index[:3], *position])

    mixed = contract(of_weight, of_value, query.size, [keys], [weights, value])

    def divisor(row: Index) -> Value:
        return ops.where(ops.eq(total.load(row), 0), 1, total.load(row))

    def out(index: Index) -> Value:
        return ops.to_dtype(mixed.load(index) * (1 / divisor(index[:3])), out_type.dtype)

    def logsumexp(row: Index) -> Value:
        return ops.to_dtype(shift(row) + ops.log(divisor(row)), logsumexp_type.dtype)

    return [pointwise_result(out, out_type), pointwise_result(logsumexp, logsumexp_type)]


def _scores(
    products: TensorBox, factor: Value, mask: TensorBox | None, is_causal: bool
) -> TensorBox:
    """Scale the products, and add the mask. A *causal* query sees no key that comes after it."""
    load_mask = None
    if mask is not None:
        trailing = zip(mask.size, products.size[products.ndim - mask.ndim :], strict=True)
        require_size(mask, [n if n == 1 else full for n, full in trailing])
        load_mask = broadcast(mask, products.size, products.dtype)

    def score(index: Index) -> Value:
        _, _, i, j = index
        value = products.load(index) * factor
        if is_causal:
            value = ops.where(ops.nonnegative(i - j), value, -math.inf)
        return value if load_mask is None else value + load_mask(index)

    return _stored(products, score)


def _stored(like: TensorBox, inner_fn: Callable[[Index], Value]) -> TensorBox:
    result = Pointwise.create(
        device=like.device, dtype=like.dtype, inner_fn=inner_fn, ranges=like.size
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
    (batch, heads, queries, width), (_, _, keys, _), _ = sizes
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
        is_causal=bool(settings[1:] and settings[1]),
    )


CANDIDATES[aten._scaled_dot_product_flash_attention_for_cpu.default] = Candidate(
    attention, describe
)
