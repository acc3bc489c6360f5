"""Recognises the arguments that tracing accepts, but that eager may reject.

`x.masked_fill(mask, 300)` raises if `x` is int8. Its decomposition would wrap 300 round to 44. A
call like that is neither decomposed nor lowered, so ATen runs it, and raises or not as in eager.
Inductor has no counterpart.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..ir.dtypes import HALVES

aten = torch.ops.aten

# Eager computes with these scalars in a wider type, or lets them wrap round, as in `x + 300`.
UNCHECKED_SCALARS = ("self", "other", "start", "end", "step")

# These check their `value` even if it is a tensor.
FILLS = (aten.masked_fill, aten.index_fill)

CLASS_LOSSES = (aten.nll_loss_forward, aten.nll_loss2d_forward)
# These do not promote: their operands must have one dtype already.
ONE_DTYPE = (
    *CLASS_LOSSES,
    aten.binary_cross_entropy,
    aten.mv,
    aten.addmv,
    aten.linalg_cross,
    aten.heaviside,
    aten.grid_sampler_2d,
    aten._softmax_backward_data,
    aten._log_softmax_backward_data,
)
# Nor do these, except that a 16-bit input may have float32 parameters.
NORMS = (
    aten.native_layer_norm,
    aten.native_group_norm,
    aten.native_batch_norm,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
)
# Other operators take int32 indices too.
INT64_INDICES = (*CLASS_LOSSES, aten.index_copy, aten.index_copy_, aten.index_fill)


def why_eager_may_reject(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: torch.dtype | None = None
) -> str | None:
    """A reason to leave a call on fake tensors to ATen. `dtype` is its result's, if known."""
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    parameters = operator._schema.arguments
    named = dict(zip((p.name for p in parameters), args, strict=False)) | dict(kwargs)
    index_names = ["target"] if operator.overloadpacket in CLASS_LOSSES else ["index", "indices"]
    indices = _dtypes([named.pop(name, None) for name in index_names])
    operands = _dtypes(named)

    if not _indices_fit(operator.overloadpacket, indices):
        return "eager may reject the dtype of its indices"
    if not _operands_agree(operator.overloadpacket, operands):
        return "eager may reject its mixture of dtypes"
    dtype = dtype or named.get("dtype") or next(iter(operands), None)
    for parameter in parameters:
        is_scalar = str(parameter.type) in ("number", "Optional[number]")
        is_scalar |= parameter.name == "value" and operator.overloadpacket in FILLS
        is_checked = is_scalar and parameter.name not in UNCHECKED_SCALARS
        if is_checked and dtype is not None and not _fits(named.get(parameter.name), dtype):
            return f"a scalar may be out of range for {dtype}"
    return None


def _dtypes(arguments: Any) -> list[torch.dtype]:
    return [leaf.dtype for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]


def _indices_fit(operator: Any, dtypes: list[torch.dtype]) -> bool:
    if operator in INT64_INDICES:
        return all(dtype == torch.int64 for dtype in dtypes)
    return not any(dtype in (torch.int8, torch.int16) for dtype in dtypes)


def _operands_agree(operator: Any, dtypes: list[torch.dtype]) -> bool:
    if operator in NORMS and dtypes[0] in HALVES and set(dtypes[1:]) == {torch.float32}:
        return True
    return len(set(dtypes)) <= 1 or operator not in (*ONE_DTYPE, *NORMS)


def _fits(number: Any, dtype: torch.dtype) -> bool:
    if dtype == torch.bool or dtype.is_complex:
        return True
    if isinstance(number, Tensor) and number.dtype == dtype:
        return True
    if isinstance(number, Tensor | torch.SymInt | torch.SymFloat):  # it is not known until run time
        return dtype in (torch.int64, torch.bfloat16, torch.float32, torch.float64)
    if not isinstance(number, int | float):  # it was left out, or is a symbolic bool
        return True
    if dtype.is_floating_point:
        return not math.isfinite(number) or abs(number) <= torch.finfo(dtype).max
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max
