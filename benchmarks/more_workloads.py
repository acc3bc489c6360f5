"""Kernels of less friendly shapes: odd sizes, short rows, float64, gathers and scatters."""

import torch
import torch.nn.functional as F
from torch import randint, randn


def kernel_softmax_of_ten(scale=1):
    return lambda x: x.softmax(-1), (randn(100_003 * scale, 10),)


def kernel_normalize_points(scale=1):
    return lambda p: p / p.norm(dim=-1, keepdim=True), (randn(400_000 * scale, 3),)


def kernel_odd_layer_norm(scale=1):
    return lambda x, w: F.layer_norm(x, (77,), w), (randn(13_001 * scale, 77), randn(77))


def kernel_float64_logsumexp(scale=1):
    return lambda x: x.logsumexp(-1), (randn(500 * scale, 1001, dtype=torch.float64),)


def kernel_float64_waves(scale=1):
    return lambda x: x.sin() * x.cos() + x.tanh(), (randn(300_000 * scale, dtype=torch.float64),)


def kernel_column_softmax(scale=1):
    return lambda x: x.softmax(0), (randn(1000 * scale, 1001),)


def kernel_few_columns(scale=1):
    return lambda x: (x.mean(0), x.amax(0)), (randn(300_000 * scale, 6),)


def kernel_middle_sum(scale=1):
    return lambda x: x.square().sum(1), (randn(40 * scale, 300, 130),)


def kernel_group_norm_channels_last(scale=1):
    x = randn(4 * scale, 128, 40, 40).contiguous(memory_format=torch.channels_last)
    return lambda x, w: F.silu(F.group_norm(x, 32, w, w)), (x, randn(128))


def kernel_row_argmax(scale=1):
    return lambda x: x.max(-1), (randn(64 * scale, 32_000),)


def kernel_gather(scale=1):
    return lambda x, i: x.gather(1, i) * 2, (
        randn(1000 * scale, 1000),
        randint(1000, (1000 * scale, 700)),
    )


def kernel_segment_sum(scale=1):
    def fn(x, source, target):
        return torch.zeros_like(x).index_add(0, target, x[source].relu())

    nodes, edges = 5000 * scale, 30_000 * scale
    return fn, (randn(nodes, 64), randint(nodes, (edges,)), randint(nodes, (edges,)))


def kernel_histogram(scale=1):
    def fn(bins, weights):
        return weights.new_zeros(1000).scatter_add(0, bins, weights * weights)

    return fn, (randint(1000, (500_000 * scale,)), randn(500_000 * scale))


def kernel_square_transpose(scale=1):
    return lambda x: (x * 2).t().contiguous(), (randn(1024 * scale, 1024),)


def kernel_to_channels_last(scale=1):
    return lambda x: x.relu().permute(0, 2, 3, 1).contiguous(), (randn(8 * scale, 48, 56, 56),)


def kernel_pixel_shuffle(scale=1):
    return lambda x: F.pixel_shuffle(x, 2).relu(), (randn(2 * scale, 64, 96, 96),)


def kernel_upsample(scale=1):
    return lambda x: F.interpolate(x, scale_factor=2) + 1, (randn(4 * scale, 32, 48, 48),)


def kernel_upsample_bilinear(scale=1):
    return lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), (
        randn(4 * scale, 32, 48, 48),
    )


def kernel_reflect_blur(scale=1):
    return lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1), "reflect"), 3, 1), (
        randn(2 * scale, 8, 250, 250),
    )


def kernel_shifted_window(scale=1):
    return lambda x, y: x.roll((-3, -3), (1, 2)) + y, (randn(4 * scale, 56, 56, 96), randn(96))


def kernel_roll_rows(scale=1):
    return lambda x: x.roll(1, 1) + x.roll(-1, 1) - 2 * x, (randn(1000 * scale, 1001),)


def kernel_interleaved_rotary(scale=1):
    def fn(q, cos, sin):
        a, b = q[..., ::2], q[..., 1::2]
        return torch.stack((a * cos - b * sin, a * sin + b * cos), -1).flatten(-2)

    return fn, (randn(32 * scale, 512, 64), randn(512, 32), randn(512, 32))


def kernel_cat_of_six(scale=1):
    return lambda *xs: torch.cat([x.relu() for x in xs], 1), [
        randn(2000 * scale, 50 + k) for k in range(6)
    ]


def kernel_quantize(scale=1):
    def fn(x):
        step = x.abs().amax(-1, keepdim=True) / 127
        return (x / step).round().clamp(-127, 127).to(torch.int8), step

    return fn, (randn(1000 * scale, 1500),)


def kernel_power_law(scale=1):
    return lambda x: x.pow(2.2) + x.log2(), (torch.rand(500_000 * scale) + 0.1,)


def kernel_angles(scale=1):
    return lambda x, y: torch.atan2(y, x) % 1.5, (randn(300_000 * scale), randn(300_000 * scale))


def kernel_integer_hash(scale=1):
    return lambda i: (i * 31 + 7) % 1009 + i // 17, (randint(10**6, (500_000 * scale,)),)


def kernel_cache_update():
    def fn(cache, position, row):
        cache.index_copy_(1, position, row)
        return row * 2

    return fn, (randn(16, 1024, 64), torch.tensor([17]), randn(16, 1, 64))
