"""Running sums and their like, with the work around them."""

import torch
from torch import rand, randint, randn


def scan_nucleus_cutoff():
    def fn(sorted_logits):
        p = sorted_logits.softmax(-1)
        return (p.cumsum(-1) - p - 0.9).clamp(min=0)

    return fn, (randn(32, 32000),)


def scan_volume_rendering():
    def fn(density, colour):
        alpha = 1 - torch.exp(-density)
        weight = alpha * torch.cumprod(1 - alpha + 1e-10, -1)
        return (weight[..., None] * colour).sum(-2)

    return fn, (rand(4096, 128) * 0.05, rand(4096, 128, 3))


def scan_discounted_returns():
    def fn(rewards, discounts):
        return (rewards * discounts).flip(0).cumsum(0).flip(0) / discounts

    return fn, (randn(512, 2048), 0.999 ** torch.arange(512.0)[:, None])


def scan_position_ids():
    return lambda mask: (mask.cumsum(1) - 1).masked_fill(mask == 0, 1), (randint(2, (64, 4096)),)


def scan_drawdown():
    return lambda price: 1 - price / price.cummax(1).values, (rand(256, 2048) + 1,)


def scan_ranking_loss():
    return lambda scores: (scores.logcumsumexp(1) - scores).sum(1), (randn(256, 2048),)


def scan_one_long_row():
    return lambda x: x.cumsum(0), (randn(1_000_000),)


def scan_short_rows():
    return lambda x: x.exp().cumsum(1), (randn(65536, 8),)
