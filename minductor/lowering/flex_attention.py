"""This module lowers `flex_attention`, in which two functions of the user's change each score.

    scores[i, j] = score_mod(scale * dot(query[i], key[j]), b, h, i, j)   if mask_mod(b, h, i, j)
                   -inf                                                   otherwise

These *mods* become part of the formula for a score. The rest is as in `attention.py`, and so it
becomes one kernel. ATen has no such kernel: PyTorch's own version holds all the scores at once.

A first reading can skip this file. Inductor fills in a template, in `kernel/flex/`, which also
skips the blocks of scores that the mask hides.
"""

import math
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import fx

from ..frontend.flex_attention import Mod
from ..ir import ops
from ..ir.dtypes import FLOATS, HALVES
from ..ir.program import Scalar
from ..ir.symbols import ZERO, FloorDiv, Index
from ..ir.tensors import TensorBox
from ..ir.values import Value
from ..torch_internals.flex import FLEX_ATTENTION, FLEX_ATTENTION_BACKWARD
from .attention import Softmax, heads_in_a_group, stored, workload_of
from .choices import CANDIDATES, Candidate, Workload, size_hints
from .fakes import Fakes
from .pointwise import scalar
from .products import contract, prepare_operand
from .registry import Decline, pointwise_result, require_le, require_size, result_type
from .scalar_graphs import ScalarGraph, check_supported


def flex_attention(
    query: TensorBox,
    key: TensorBox,
    value: TensorBox,
    score_mod: Mod,
    block_mask: tuple[Any, ...],
    scale: Scalar,
    kernel_options: dict[str, Any],
    score_mod_captured: tuple[Any, ...] = (),
    mask_mod_captured: tuple[Any, ...] = (),
) -> list[TensorBox]:
    """Return the result, and for each row the logarithm of its sum and its largest score."""
    out_type, logsumexp_type, largest_type = result_type()
    batch, _, _, width = query.size
    key_batch, key_heads, keys, _ = key.size
    is_shared = key_batch == 1  # then the whole batch has the same keys and values
    require_size(key, [key_batch if is_shared else batch, key_heads, keys, width])
    require_size(value, [*key.size[:3], out_type.size[3]])
    group = heads_in_a_group(query, key)
    require_le(1, keys, "attention needs at least one key")
    for operand in (query, key, value):
        prepare_operand(operand)
    change = ScalarGraph(score_mod.traced, score_mod_captured)
    is_seen = ScalarGraph(block_mask[-1].traced, mask_mod_captured)

    def of_query(index: Index, position: Index) -> Value:
        b, h, i, _ = index
        return query.load([b, h, i, *position])

    def of_key(index: Index, position: Index) -> Value:
        b, h, _, j = index
        return key.load([ZERO if is_shared else b, FloorDiv(h, group), j, *position])

    def of_value(index: Index, position: Index) -> Value:
        b, h, _, d = index
        element = value.load([ZERO if is_shared else b, FloorDiv(h, group), *position, d])
        return ops.to_dtype(element, query.dtype)

    products = contract(of_query, of_key, [*query.size[:3], keys], [width], [query, key])
    dtype = torch.promote_types(products.dtype, score_mod.dtype)

    def score(index: Index) -> Value:
        positions = [ops.index_expr(position) for position in index]
        scaled = products.load(index) * scalar(scale, products.dtype)
        try:
            changed, seen = change(scaled, *positions), is_seen(*positions)
        except Decline as reason:
            raise Decline(f"its score_mod or mask_mod cannot be inlined: {reason}") from None
        return ops.where(seen, ops.to_dtype(changed, dtype), -math.inf)

    softmax = Softmax(stored(products, score, dtype))
    out = softmax.mix(of_value, value, out_type)

    # PyTorch expects these two in units of log(2), which suit its kernels for the GPU.
    def logsumexp(row: Index) -> Value:
        top = softmax.largest.load(row)
        exact = ops.where(ops.eq(ops.fabs(top), math.inf), top, softmax.logsumexp(row))
        return ops.to_dtype(exact / math.log(2), logsumexp_type.dtype)

    def largest(row: Index) -> Value:
        return ops.to_dtype(softmax.largest.load(row) / math.log(2), largest_type.dtype)

    return [
        out,
        pointwise_result(logsumexp, logsumexp_type),
        pointwise_result(largest, largest_type),
    ]


def describe(node: fx.Node, fakes: Fakes) -> Workload:
    args: Any = node.args
    query, key, value, score_mod, block_mask = args[:5]
    if any(x.meta["val"].dtype not in (*FLOATS, *HALVES) for x in (query, key, value)):
        raise Decline("contractions are generated for floats alone")
    if block_mask[-1].dtype != torch.bool:
        raise Decline("eager rejects a mask_mod that does not give a bool")
    for mod in (score_mod, block_mask[-1]):
        check_supported(mod.traced, fakes)
    sizes = [size_hints(operand, fakes) for operand in (query, key, value)]
    if any(0 in size for size in sizes):
        raise Decline("an operand is empty")

    # The scheduler makes one kernel only if it finds both products.
    if any(size[-1] == 1 for size in sizes):
        raise Decline("its heads are 1 wide, so it is not two matrix products")
    score, *_ = score_mod.traced.graph.nodes
    if not score.users:
        raise Decline("its score_mod ignores the score, so it has no first product")
    if not any(user.args[1] == 0 for user in node.users):
        raise Decline("its result is not used, so it has no second product")
    return replace(workload_of(node, fakes), has_library_kernel=False)


CANDIDATES[FLEX_ATTENTION] = Candidate(flex_attention, describe)


def _decline_backward(*_: Any) -> NoReturn:
    raise Decline("no kernel is generated for the gradients of an attention")


CANDIDATES[FLEX_ATTENTION_BACKWARD] = Candidate(_decline_backward, _decline_backward)
