"""Recognises the arguments that tracing accepts, but that PyTorch without a compiler may reject.

In *eager*, which is PyTorch run one operator at a time, `x.masked_fill(mask, 300)` raises if `x` is
int8. Tracing runs no kernel and so notices nothing, and compiled code would wrap 300 round to 44.
We therefore leave a call like that to ATen's own kernel, which raises or not just as in eager.
Three things are looked at: the dtype of indices, a mixture of dtypes, and the range of a scalar.

Inductor has no counterpart.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..ir.dtypes import HALVES
from ..torch_internals.operators import OpOverload, OpOverloadPacket, arguments_by_name, schema_of
from ..torch_internals.pytrees import tree_leaves

aten = torch.ops.aten

# The types of a parameter that takes a Python number.
SCALAR_TYPES = (torch.NumberType.get(), torch.OptionalType(torch.NumberType.get()))

# Eager computes with parameters of these names in a wider type, or wraps them, as in `x + 300`.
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
BATCH_NORMS = (
    aten.native_batch_norm,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
)
# These do not promote either, except that a 16-bit input may have float32 parameters.
NORMS = (aten.native_layer_norm, aten.native_group_norm, *BATCH_NORMS)

# These take only int64 indices. Other operators take int32 too.
INT64_INDICES = (*CLASS_LOSSES, aten.index_copy, aten.index_copy_, aten.index_fill)


def why_eager_may_reject(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: torch.dtype | None = None
) -> str | None:
    """Return a reason to leave a call to ATen, or None. `dtype` is its result's, if known."""
    if not isinstance(operator, OpOverload):
        return None
    packet = operator.overloadpacket  # `aten.add`, for `aten.add.Tensor`
    given = arguments_by_name(operator, args, kwargs)

    index_names = ["target"] if packet in CLASS_LOSSES else ["index", "indices"]
    indices = [given.pop(name, None) for name in index_names]
    if not _indices_fit(packet, _dtypes(indices)):
        return "eager may reject the dtype of its indices"

    operand_dtypes = _dtypes(given)
    if not _operands_agree(packet, operand_dtypes):
        return "eager may reject its mixture of dtypes"

    dtype = dtype or given.get("dtype")
    if dtype is None and operand_dtypes:
        dtype = operand_dtypes[0]
    if dtype is not None:
        for name in _checked_scalars(operator):
            if not _fits(given.get(name), dtype):
                return f"a scalar may be out of range for {dtype}"
    return None


def _dtypes(arguments: object) -> list[torch.dtype]:
    """The dtype of each tensor among the arguments, in order."""
    return [leaf.dtype for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]


def _indices_fit(packet: OpOverloadPacket, dtypes: list[torch.dtype]) -> bool:
    if packet in INT64_INDICES:
        return all(dtype == torch.int64 for dtype in dtypes)
    return not any(dtype in (torch.int8, torch.int16) for dtype in dtypes)


def _operands_agree(packet: OpOverloadPacket, dtypes: list[torch.dtype]) -> bool:
    if packet in NORMS:
        input_dtype, *parameter_dtypes = dtypes
        if input_dtype in HALVES and set(parameter_dtypes) == {torch.float32}:
            return True
    if packet in NORMS or packet in ONE_DTYPE:
        return len(set(dtypes)) <= 1
    return True


def _checked_scalars(operator: OpOverload) -> list[str]:
    """The names of the parameters whose values eager requires to fit in the result's dtype."""
    names = []
    for parameter in schema_of(operator).arguments:
        is_scalar = parameter.type in SCALAR_TYPES
        is_fill_value = parameter.name == "value" and operator.overloadpacket in FILLS
        if (is_scalar or is_fill_value) and parameter.name not in UNCHECKED_SCALARS:
            names.append(parameter.name)
    return names


def _fits(number: object, dtype: torch.dtype) -> bool:
    """Whether `number` is sure to be within the range of `dtype`."""
    if dtype == torch.bool or dtype.is_complex:
        return True
    if isinstance(number, Tensor) and number.dtype == dtype:
        return True
    if isinstance(number, Tensor | torch.SymInt | torch.SymFloat):
        # It is not known until run time, so trust only the dtypes with the widest ranges.
        return dtype in (torch.int64, torch.bfloat16, torch.float32, torch.float64)
    if not isinstance(number, int | float):  # it was left out, or is a symbolic bool
        return True
    if dtype.is_floating_point:
        return not math.isfinite(number) or abs(number) <= torch.finfo(dtype).max
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max
