"""This module lowers random operators, by making each element a hash of a seed and its position.

To *lower* an operator is to give the formula for one element of its result. `torch.rand(n)` becomes

    seed = aten.randint(...)
    for i in range(n):
        result[i] = (the top 24 bits of splitmix64(seed, i)) / 2**24

There is no state to pass from one element to the next, so the numbers are the same in any loop
order and on any number of threads, and the formula can be fused with its neighbours. Each call
draws its seed from PyTorch's generator, which is what `torch.manual_seed` resets. Inductor does the
same with the Philox hash, in `fx_passes/replace_random.py`.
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

INT64 = torch.iinfo(torch.int64)
# With a float32's 24 bits, no chance could be below one in 17 million. 2**62 still fits an int64.
BERNOULLI_BITS = 62


def _top_bits(x: Value, count: int) -> Value:
    """Shift right until `count` bits are left. The mask clears the copies of the sign bit."""
    return ops.rshift(x, INT64.bits - count) & (2**count - 1)


def splitmix64(seed: Value, counter: Value) -> Value:
    """Output number `counter` of the SplitMix64 generator (Steele, Lea and Flood, 2014).

    The multipliers and the shifts are those that define it.
    """
    x = seed + counter * 0x9E3779B97F4A7C15
    x = (x ^ _top_bits(x, 34)) * 0xBF58476D1CE4E5B9
    x = (x ^ _top_bits(x, 37)) * 0x94D049BB133111EB
    return x ^ _top_bits(x, 33)


def _noise(generator: object = None) -> Callable[[Index], Value]:
    """Draw a seed, and return a function that gives 64 random bits for each element."""
    site, result = current_site(), result_type()
    if site.program.options.fallback_random or generator is not None:
        raise Decline("it must use eager's generator")
    seed = Buffer(site.program.new_name("seed"), torch.int64, result.device, Layout((), ()))
    site.program.operations.append(
        ExternKernel(
            site.program.new_name("op"),
            aten.randint.low,
            (INT64.min, INT64.max, []),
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


def _uniform_stream(dtype: torch.dtype, generator: object = None) -> Callable[[Index], Value]:
    """Give numbers in [0, 1), with no more bits than `dtype` holds, so that none rounds up to 1."""
    _require(dtype.is_floating_point)
    noise = _noise(generator)
    bits = 1 - round(math.log2(torch.finfo(dtype).eps))  # 24 for float32

    def uniform(index: Index) -> Value:
        whole = _top_bits(noise(index), bits)
        whole = ops.to_dtype(
            whole, torch.int32 if bits < torch.iinfo(torch.int32).bits else torch.int64
        )
        return ops.to_dtype(whole, computation_dtype(dtype)) * 2.0**-bits

    return uniform


def _require(is_possible: bool) -> None:
    """Leave the call to PyTorch's own kernel, and its error message, unless this holds."""
    if not is_possible:
        raise Decline("eager may reject its parameters")


def _are_numbers(*parameters: object) -> bool:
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
def uniform(
    x: TensorBox, low: Any = 0.0, high: Any = 1.0, *, generator: object = None
) -> TensorBox:
    """Stretch [0, 1) to [low, high). A number that rounds up to `high` becomes `low`."""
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
def normal(x: Any, mean: Any = 0.0, std: Any = 1.0, *, generator: object = None) -> TensorBox:
    """Make a normal number of two uniform ones, by the Box-Muller transform."""
    _require(_are_numbers(std) and std >= 0)
    dtype = result_type().dtype
    wide = computation_dtype(dtype)
    first, second = _uniform_stream(wide, generator), _uniform_stream(wide)

    def inner_fn(index: Index) -> Value:
        value = ops.sqrt(-2 * ops.log(1 - first(index))) * ops.cos(2 * math.pi * second(index))
        return ops.to_dtype(value * scalar(std, wide) + scalar(mean, wide), dtype)

    return pointwise_result(inner_fn)


@register_lowering(aten.bernoulli.p)
def bernoulli(x: TensorBox, p: Any, *, generator: object = None) -> TensorBox:
    """Give 1 with the chance `p`, by comparing a random integer with a threshold."""
    _require(_are_numbers(p) and 0 <= p <= 1)
    noise = _noise(generator)
    threshold = math.ceil(p * 2**BERNOULLI_BITS)

    def inner_fn(index: Index) -> Value:
        return ops.to_dtype(_top_bits(noise(index), BERNOULLI_BITS) < threshold, x.dtype)

    return pointwise_result(inner_fn)
