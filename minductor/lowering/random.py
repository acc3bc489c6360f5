"""Random numbers that fuse: each element is a hash of a seed and of its own position.

There is no state to pass from one element to the next, so the numbers are the same in any loop
order and on any number of threads. Each call draws its seed from PyTorch's generator, which is
what `torch.manual_seed` resets. Inductor does the same with the Philox hash.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..ir import ops
from ..ir.dtypes import computation_dtype
from ..ir.layout import Buffer, Layout
from ..ir.program import ExternKernel, current_site
from ..ir.simplify import flatten
from ..ir.symbols import ZERO, Index
from ..ir.tensors import TensorBox
from ..ir.values import Value
from .pointwise import scalar
from .registry import Decline, aten, pointwise_result, register_lowering, result_type


def _top_bits(x: Value, count: int) -> Value:
    return ops.rshift(x, 64 - count) & (2**count - 1)


def splitmix64(seed: Value, counter: Value) -> Value:
    """Output number `counter` of the SplitMix64 generator (Steele, Lea and Flood, 2014)."""
    x = seed + counter * 0x9E3779B97F4A7C15
    x = (x ^ _top_bits(x, 34)) * 0xBF58476D1CE4E5B9
    x = (x ^ _top_bits(x, 37)) * 0x94D049BB133111EB
    return x ^ _top_bits(x, 33)


def _noise(generator: Any = None) -> Callable[[Index], Value]:
    """64 random bits for each element of the result."""
    site, result = current_site(), result_type()
    if site.program.options.fallback_random or generator is not None:
        raise Decline("it must use eager's generator")
    seed = Buffer(site.program.new_name("seed"), torch.int64, result.device, Layout((), ()))
    site.program.operations.append(
        ExternKernel(
            site.program.new_name("op"),
            aten.randint.low,
            (-(2**63), 2**63 - 1, []),
            {"device": result.device},
            {"": seed},
            site.origins[-1:],
            "it draws the seed for a fused generator",
            has_effect=True,
        )
    )

    def noise(index: Index) -> Value:
        return splitmix64(ops.load(seed, ZERO), ops.index_expr(flatten(index, result.size)))

    return noise


def _uniform_stream(dtype: torch.dtype, generator: Any = None) -> Callable[[Index], Value]:
    """Numbers in [0, 1), with no more bits than `dtype` holds, so that none rounds up to 1."""
    _require(dtype.is_floating_point)
    noise = _noise(generator)
    bits = 1 - round(math.log2(torch.finfo(dtype).eps))

    def uniform(index: Index) -> Value:
        whole = _top_bits(noise(index), bits)
        whole = ops.to_dtype(whole, torch.int32 if bits < 32 else torch.int64)
        return ops.to_dtype(whole, computation_dtype(dtype)) * 2.0**-bits

    return uniform


def _require(is_possible: bool) -> None:
    if not is_possible:
        raise Decline("eager may reject its parameters")


def _are_numbers(*parameters: Any) -> bool:
    """Whether they are known now, and so can be checked."""
    return all(isinstance(parameter, int | float) for parameter in parameters)


@register_lowering(aten.rand.default, aten.rand_like.default)
def rand(*_: Any, **placement: Any) -> TensorBox:
    dtype = result_type().dtype
    uniform = _uniform_stream(dtype)
    return pointwise_result(lambda index: ops.to_dtype(uniform(index), dtype))


@register_lowering(aten.randn.default, aten.randn_like.default)
def randn(*_: Any, **placement: Any) -> TensorBox:
    return normal(None)


@register_lowering(aten.uniform.default)
def uniform(x: TensorBox, low: Any = 0.0, high: Any = 1.0, *, generator: Any = None) -> TensorBox:
    _require(_are_numbers(low, high) and x.dtype.is_floating_point)
    largest = torch.finfo(x.dtype).max
    _require(-largest <= low <= high <= largest and high - low <= largest)
    stream, wide = _uniform_stream(x.dtype, generator), computation_dtype(x.dtype)

    def inner_fn(index: Index) -> Value:
        start, stop = scalar(low, wide), scalar(high, wide)
        value = ops.to_dtype(start + (stop - start) * stream(index), x.dtype)
        rounded_up = ops.to_dtype(value, wide) >= ops.to_dtype(scalar(high, x.dtype), wide)
        return ops.where(rounded_up, scalar(low, x.dtype), value)

    return pointwise_result(inner_fn)


@register_lowering(aten.normal_functional)
def normal(x: Any, mean: Any = 0.0, std: Any = 1.0, *, generator: Any = None) -> TensorBox:
    """The Box-Muller transform."""
    _require(_are_numbers(std) and std >= 0)
    dtype = result_type().dtype
    wide = computation_dtype(dtype)
    first, second = _uniform_stream(wide, generator), _uniform_stream(wide)

    def inner_fn(index: Index) -> Value:
        value = ops.sqrt(-2 * ops.log(1 - first(index))) * ops.cos(2 * math.pi * second(index))
        return ops.to_dtype(value * scalar(std, wide) + scalar(mean, wide), dtype)

    return pointwise_result(inner_fn)


@register_lowering(aten.bernoulli.p)
def bernoulli(x: TensorBox, p: Any, *, generator: Any = None) -> TensorBox:
    """It uses 62 bits. With a float32's 24, no chance could be below one in 17 million."""
    _require(_are_numbers(p) and 0 <= p <= 1)
    noise, threshold = _noise(generator), math.ceil(p * 2**62)

    def inner_fn(index: Index) -> Value:
        return ops.to_dtype(_top_bits(noise(index), 62) < threshold, x.dtype)

    return pointwise_result(inner_fn)
