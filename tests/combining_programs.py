"""Lowerings with combine functions of their own, as a user would write them."""

import math

import torch

from minductor import extend
from minductor.extend import ops

aten = torch.ops.aten


def online_softmax(a, b):
    (max_a, sum_a), (max_b, sum_b) = a, b
    largest = ops.maximum(max_a, max_b)

    def rescaled(total, own_max):
        return total * ops.where(ops.eq(own_max, largest), 1, ops.exp(own_max - largest))

    return largest, rescaled(sum_a, max_a) + rescaled(sum_b, max_b)


def lower_softmax(x, dim, half_to_float):
    dim %= x.ndim

    def term(row, r):
        return x.load([*row[:dim], *r, *row[dim:]]), ops.constant(1, x.dtype)

    largest, total = extend.MultiOutputReduction.create(
        device=x.device,
        dtypes=[x.dtype, x.dtype],
        inner_fn=term,
        ranges=[*x.size[:dim], *x.size[dim + 1 :]],
        reduction_ranges=[x.size[dim]],
        combine_fn=online_softmax,
        identity=[-math.inf, 0],
    )

    def element(index):
        row = [*index[:dim], *index[dim + 1 :]]
        return ops.exp(x.load(index) - largest.load(row)) / total.load(row)

    return extend.Pointwise.create(device=x.device, dtype=x.dtype, inner_fn=element, ranges=x.size)


def welford(a, b):
    (mean_a, m2_a, count_a), (mean_b, m2_b, count_b) = a, b
    count, delta = count_a + count_b, mean_b - mean_a
    share = count_b / ops.maximum(count, 1)
    return mean_a + delta * share, m2_a + m2_b + delta * delta * count_a * share, count


def lower_var_mean(x, dim=None, *, correction=1, keepdim=False):
    dims = sorted(d % x.ndim for d in dim or range(x.ndim))

    def term(row, r):
        index = list(row)
        for d, position in zip(dims, r, strict=True):
            index.insert(d, position)
        return x.load(index), ops.constant(0, x.dtype), ops.constant(1, x.dtype)

    size = [length for d, length in enumerate(x.size) if d not in dims]
    mean, m2, count = extend.MultiOutputReduction.create(
        device=x.device,
        dtypes=[x.dtype] * 3,
        inner_fn=term,
        ranges=size,
        reduction_ranges=[x.size[d] for d in dims],
        combine_fn=welford,
        identity=[0, 0, 0],
    )
    variance = lambda row: m2.load(row) / (count.load(row) - correction)
    var = extend.Pointwise.create(device=x.device, dtype=x.dtype, inner_fn=variance, ranges=size)
    return var, mean


@torch.library.custom_op("minductor_tests::recurrence", mutates_args=())
def recurrence(decay: torch.Tensor, x: torch.Tensor, dim: int) -> torch.Tensor:
    """h[t] = decay[t] * h[t - 1] + x[t]"""
    h, every = 0, []
    for a, b in zip(decay.unbind(dim), x.unbind(dim), strict=True):
        h = a * h + b
        every.append(h)
    return torch.stack(every, dim)


recurrence.register_fake(lambda decay, x, dim: x.new_empty(x.shape))


def lower_recurrence(decay, x, dim):
    _, h = extend.Scan.create(
        device=x.device,
        dtypes=[x.dtype, x.dtype],
        inner_fn=lambda index: (decay.load(index), x.load(index)),
        size=x.size,
        axis=dim,
        combine_fn=lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]),  # it does not commute
        identity=[1, 0],
    )
    return h


LOWERINGS = {
    aten._softmax: lower_softmax,
    aten.var_mean.correction: lower_var_mean,
    recurrence: lower_recurrence,
}
