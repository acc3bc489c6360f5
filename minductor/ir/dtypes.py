"""This module lists the element types, or *dtypes*, that generated code can compute in.

It also says what a Python number becomes in each. Inductor's rules for dtypes are in
`dtype_propagation.py`.
"""

import math

import numpy
import torch

from .values import ReductionType

HALVES = (torch.float16, torch.bfloat16)  # stored and converted, but computed on as float32
FLOATS = (torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
BOOL = (torch.bool,)
SUPPORTED = (*BOOL, *INTEGERS, *HALVES, *FLOATS)


def computation_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which arithmetic on elements of `dtype` is done."""
    return torch.float32 if dtype in HALVES else dtype


def scatter_dtype(
    dtype: torch.dtype, mode: ReductionType | None, device: torch.device
) -> torch.dtype:
    """The dtype in which a scatter combines values. Its result is converted back at the end."""
    if dtype in HALVES and mode in ("sum", "prod"):
        return torch.float32  # in bfloat16, 256 + 1 is 256
    if dtype in (torch.uint8, torch.int8, torch.int16) and mode == "sum" and device.type != "cpu":
        return torch.int32  # a GPU's threads can all add to one at once. Its low bits are the same
    return dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def convert_number(number: float, dtype: torch.dtype) -> float:
    """Round or wrap `number` as storing it in a tensor would. In uint8, -1 becomes 255."""
    if dtype == torch.bool:
        return bool(number)
    if dtype in INTEGERS:
        info = torch.iinfo(dtype)
        return (int(number) - info.min) % 2**info.bits + info.min
    with numpy.errstate(over="ignore"):
        return float(numpy.float32(number) if dtype == torch.float32 else number)


def identity(reduction: ReductionType, dtype: torch.dtype) -> float:
    """The value that a reduction starts from, which is the one that changes no result."""
    if reduction == "sum":
        return 0
    if reduction == "prod":
        return 1
    if dtype == torch.bool:  # the minimum of bools is `all`, and the maximum is `any`
        return reduction == "min"
    if dtype in INTEGERS:
        return torch.iinfo(dtype).min if reduction == "max" else torch.iinfo(dtype).max
    return -math.inf if reduction == "max" else math.inf
