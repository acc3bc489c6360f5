"""Workloads whose time goes on matrix products. Each returns (fn, args).

product_*:  matrix products, convolution and attention, with the work around them.
decode_*:   one token of a language model with a KV cache. The weights exceed the processor's cache.
finetune_*: forward and backward of a whole model.
"""

import torch
import torch.nn.functional as F
from torch import nn, randn


def frozen(module: nn.Module) -> nn.Module:
    return module.eval().requires_grad_(False)


def product_mlp():
    block = nn.Sequential(nn.LayerNorm(768), nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
    return frozen(block), (randn(197, 768),)


def product_swiglu_few_rows():
    return frozen(nn.Sequential(*(Gated(576, 1536) for _ in range(6)))), (randn(24, 576),)


def product_bfloat16():
    block = nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 512))
    return frozen(block.bfloat16()), (randn(100, 512).bfloat16(),)


def product_square():
    return torch.mm, (randn(1024, 1024), randn(1024, 1024))


def product_small_batches():
    return lambda a, b: (a @ b).tanh(), (randn(384, 49, 32), randn(384, 32, 49))


def product_causal_attention():
    heads = lambda: randn(1, 512, 12, 64).transpose(1, 2)
    return lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), (
        heads(),
        heads(),
        heads(),
    )


def product_softcapped_attention():
    def fn(q, k, v):
        scores = 30 * torch.tanh(q @ k.mT / 240)
        return scores.softmax(-1) @ v

    return fn, tuple(randn(8, 1024, 64) for _ in range(3))


def product_bottleneck():
    def unit(a, b, size):
        return nn.Conv2d(a, b, size, padding=size // 2, bias=False), nn.BatchNorm2d(b), nn.ReLU()

    return frozen(nn.Sequential(*unit(512, 128, 1), *unit(128, 128, 3), *unit(128, 512, 1))), (
        randn(2, 512, 28, 28),
    )


def product_depthwise():
    layers = (
        nn.Conv2d(24, 144, 1),
        nn.ReLU6(),
        nn.Conv2d(144, 144, 3, padding=1, groups=144),
        nn.ReLU6(),
    )
    return frozen(nn.Sequential(*layers, nn.Conv2d(144, 24, 1))), (randn(2, 24, 56, 56),)


class Int8Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        weight = nn.Linear(inputs, outputs).weight.detach()
        self.register_buffer("scale", weight.abs().amax(1) / 127)
        self.register_buffer("weight", (weight / self.scale[:, None]).round().to(torch.int8))

    def forward(self, x):
        return F.linear(x, self.weight.to(x.dtype)) * self.scale


def plain_linear(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs, bias=False)


class Gated(nn.Module):
    def __init__(self, width: int, hidden: int, linear=plain_linear):
        super().__init__()
        self.norm = nn.RMSNorm(width)
        self.gate, self.up, self.down = (
            linear(width, hidden),
            linear(width, hidden),
            linear(hidden, width),
        )

    def forward(self, x):
        h = self.norm(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class CachedAttention(nn.Module):
    def __init__(self, batch: int, width: int, linear, length: int = 256):
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.RMSNorm(width),
            linear(width, 3 * width),
            linear(width, width),
        )
        self.register_buffer("keys", randn(batch, width // 64, length, 64))
        self.register_buffer("values", randn(batch, width // 64, length, 64))

    def forward(self, x, position):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        self.keys[:, :, position], self.values[:, :, position] = k, v
        seen = torch.arange(self.keys.shape[2], device=x.device) <= position[:, None]
        mixed = F.scaled_dot_product_attention(q, self.keys, self.values, seen)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Decoder(nn.Module):
    def __init__(self, batch: int, linear, width: int = 1024, hidden: int = 2816, depth: int = 6):
        super().__init__()
        self.attention = nn.ModuleList(CachedAttention(batch, width, linear) for _ in range(depth))
        self.mlp = nn.ModuleList(Gated(width, hidden, linear) for _ in range(depth))

    def forward(self, x, position):
        for attention, mlp in zip(self.attention, self.mlp, strict=True):
            x = mlp(attention(x, position))
        return x


def decoding(batch: int, dtype=torch.float32, linear=plain_linear, **sizes):
    model = frozen(Decoder(batch, linear, **sizes).to(dtype))
    return model, (randn(batch, 1, sizes.get("width", 1024), dtype=dtype), torch.tensor([200]))


def decode_float32():
    return decoding(1)


def decode_batch_of_four():
    return decoding(4)


def decode_bfloat16():
    return decoding(1, torch.bfloat16)


def decode_int8_weights():
    return decoding(1, linear=Int8Linear)


def finetune_encoder():
    layer = lambda: nn.TransformerEncoderLayer(
        384, 6, 1536, 0.0, "gelu", batch_first=True, norm_first=True
    )
    return nn.Sequential(*(layer() for _ in range(3))), (randn(4, 128, 384),)


def finetune_gated_few_rows():
    return nn.Sequential(*(Gated(576, 1536) for _ in range(4))), (randn(64, 576),)
