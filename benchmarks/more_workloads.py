"""Kernels of less friendly shapes: odd sizes, short rows, float64, gathers and scatters."""

import torch
import torch.nn.functional as F
from torch import randint, randn


def kernel_softmax_of_ten(scale=int):
    return lambda x: x.softmax(-1), (randn(scale(100_003), 10),)


def kernel_normalize_points(scale=int):
    return lambda p: p / p.norm(dim=-1, keepdim=True), (randn(scale(400_000), 3),)


def kernel_odd_layer_norm(scale=int):
    return lambda x, w: F.layer_norm(x, (77,), w), (randn(scale(13_001), 77), randn(77))


def kernel_float64_logsumexp(scale=int):
    return lambda x: x.logsumexp(-1), (randn(scale(500), 1001, dtype=torch.float64),)


def kernel_float64_waves(scale=int):
    return lambda x: x.sin() * x.cos() + x.tanh(), (randn(scale(300_000), dtype=torch.float64),)


def kernel_column_softmax(scale=int):
    return lambda x: x.softmax(0), (randn(scale(1000), 1001),)


def kernel_few_columns(scale=int):
    return lambda x: (x.mean(0), x.amax(0)), (randn(scale(300_000), 6),)


def kernel_middle_sum(scale=int):
    return lambda x: x.square().sum(1), (randn(scale(40), 300, 130),)


def kernel_group_norm_channels_last(scale=int):
    x = randn(scale(4), 128, 40, 40).contiguous(memory_format=torch.channels_last)
    return lambda x, w: F.silu(F.group_norm(x, 32, w, w)), (x, randn(128))


def kernel_row_argmax(scale=int):
    return lambda x: x.max(-1), (randn(scale(64), 32_000),)


def kernel_gather(scale=int):
    return lambda x, i: x.gather(1, i) * 2, (
        randn(scale(1000), 1000),
        randint(1000, (scale(1000), 700)),
    )


def kernel_segment_sum(scale=int):
    def fn(x, source, target):
        return torch.zeros_like(x).index_add(0, target, x[source].relu())

    nodes, edges = scale(5000), scale(30_000)
    return fn, (randn(nodes, 64), randint(nodes, (edges,)), randint(nodes, (edges,)))


def kernel_histogram(scale=int):
    def fn(bins, weights):
        return weights.new_zeros(1000).scatter_add(0, bins, weights * weights)

    return fn, (randint(1000, (scale(500_000),)), randn(scale(500_000)))


def kernel_square_transpose(scale=int):
    return lambda x: (x * 2).t().contiguous(), (randn(scale(1024), 1024),)


def kernel_to_channels_last(scale=int):
    return lambda x: x.relu().permute(0, 2, 3, 1).contiguous(), (randn(scale(8), 48, 56, 56),)


def kernel_pixel_shuffle(scale=int):
    return lambda x: F.pixel_shuffle(x, 2).relu(), (randn(scale(2), 64, 96, 96),)


def kernel_upsample(scale=int):
    return lambda x: F.interpolate(x, scale_factor=2) + 1, (randn(scale(4), 32, 48, 48),)


def kernel_upsample_bilinear(scale=int):
    return lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), (
        randn(scale(4), 32, 48, 48),
    )


def kernel_reflect_blur(scale=int):
    return lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1), "reflect"), 3, 1), (
        randn(scale(2), 8, 250, 250),
    )


def kernel_shifted_window(scale=int):
    return lambda x, y: x.roll((-3, -3), (1, 2)) + y, (randn(scale(4), 56, 56, 96), randn(96))


def kernel_roll_rows(scale=int):
    return lambda x: x.roll(1, 1) + x.roll(-1, 1) - 2 * x, (randn(scale(1000), 1001),)


def kernel_interleaved_rotary(scale=int):
    def fn(q, cos, sin):
        a, b = q[..., ::2], q[..., 1::2]
        return torch.stack((a * cos - b * sin, a * sin + b * cos), -1).flatten(-2)

    return fn, (randn(scale(32), 512, 64), randn(512, 32), randn(512, 32))


def kernel_cat_of_six(scale=int):
    return lambda *xs: torch.cat([x.relu() for x in xs], 1), [
        randn(scale(2000), 50 + k) for k in range(6)
    ]


def kernel_quantize(scale=int):
    def fn(x):
        step = x.abs().amax(-1, keepdim=True) / 127
        return (x / step).round().clamp(-127, 127).to(torch.int8), step

    return fn, (randn(scale(1000), 1500),)


def kernel_power_law(scale=int):
    return lambda x: x.pow(2.2) + x.log2(), (torch.rand(scale(500_000)) + 0.1,)


def kernel_angles(scale=int):
    return lambda x, y: torch.atan2(y, x) % 1.5, (randn(scale(300_000)), randn(scale(300_000)))


def kernel_integer_hash(scale=int):
    return lambda i: (i * 31 + 7) % 1009 + i // 17, (randint(10**6, (scale(500_000),)),)


def kernel_cache_update():
    def fn(cache, position, row):
        cache.index_copy_(1, position, row)
        return row * 2

    return fn, (randn(16, 1024, 64), torch.tensor([17]), randn(16, 1, 64))
