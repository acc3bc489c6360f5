"""Functions of 1,024 int32s, on which Triton's compiler could be misled by a run of integers."""

import torch
import torch.nn.functional as F
from torch import arange


def around_zero(x):
    """Triton's compiler can see that these count up, as it could not if they were loaded."""
    return arange(-512, len(x) - 512, dtype=x.dtype)


PROGRAMS = {
    "the remainder of a count": lambda x: arange(-512, 512) % 4,
    "a remainder as an index": lambda x: x[around_zero(x) % 8],
    "a quotient as an index": lambda x: x[around_zero(x) // 4],
    "padding round a repeat": lambda x: F.pad(x[:8].repeat(64), (256, 256)),
    "padding round a stretch": lambda x: F.pad(x[:128, None].expand(-1, 4).flatten(), (256, 256)),
    "a roll": lambda x: x.roll(256) + x.roll(-3),
    "a flip that overhangs its block": lambda x: x[:25].repeat(4).flip(0),
    "the sign of an int8 count": lambda x: arange(1024).to(torch.int8) < 0,
    "half of a uint8 count": lambda x: x + (arange(1024).to(torch.uint8).int() >= 512),
    "a quotient of a uint8 count": lambda x: x + arange(1024).to(torch.uint8).int() // 1024,
    "an int8 count as an index": lambda x: x[arange(1024).to(torch.int8).long()],
    "an int16 count that wraps": lambda x: x + (arange(32256, 33280).to(torch.int16) < 0),
    "a sum of remainders": lambda x: (x + around_zero(x) % 4).view(8, -1).sum(1),
    "a scatter by quotients": lambda x: x.index_put((around_zero(x) // 4,), x, accumulate=True),
    "shifts": lambda x: (around_zero(x) >> 2) + (around_zero(x) << 3) + (x >> (x & 63)),
    "clamps": lambda x: x[around_zero(x).clamp(-64, 128)] + around_zero(x).abs() // 4,
    "a choice of counts": lambda x: x[torch.where(arange(1024) < 6, arange(1024), around_zero(x))],
}
