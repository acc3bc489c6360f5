"""What the benchmark times. Each returns (fn, args); the prefix of its name is its group.

kernel_*: memory-bound code that a fusing compiler exists for.
train_*:  forward and backward (arguments or parameters that require grad get gradients).
tiny_*:   so small that the cost of a call is all there is.
model_*:  pretrained models from the Hugging Face hub, inference.

`scale` is a function that changes a first dimension, so that the tensors can outgrow a GPU's cache.
The default, `int`, leaves it as it is.
"""

import torch
import torch.nn.functional as F
from torch import nn, randn


def kernel_bias_gelu(scale=int):
    return lambda x, b: F.gelu(x + b), (randn(scale(1024), 1024), randn(1024))


def kernel_swiglu(scale=int):
    def fn(x):
        gate, up = x.chunk(2, -1)
        return F.silu(gate) * up

    return fn, (randn(scale(512), 2816),)


def kernel_masked_softmax(scale=int):
    mask = torch.ones(256, 256, dtype=torch.bool).triu(1)
    return lambda s, m: (s * 0.125).masked_fill(m, float("-inf")).softmax(-1), (
        randn(scale(12), 256, 256),
        mask,
    )


def kernel_residual_layer_norm(scale=int):
    args = randn(scale(1024), 768), randn(scale(1024), 768), randn(768), randn(768)
    return lambda x, r, w, b: F.layer_norm(x + r, (768,), w, b), args


def kernel_rms_norm_bfloat16(scale=int):
    def fn(x, w):
        h = x.float()
        return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * w).to(x.dtype)

    return fn, (randn(scale(1024), 2048).bfloat16(), randn(2048).bfloat16())


def kernel_rotary_embedding(scale=int):
    def fn(q, cos, sin):
        a, b = q.chunk(2, -1)
        return q * cos + torch.cat((-b, a), -1) * sin

    return fn, (randn(scale(4), 512, 8, 64).transpose(1, 2), randn(512, 64), randn(512, 64))


def kernel_cross_entropy(scale=int):
    return F.cross_entropy, (randn(scale(256), 8192), torch.randint(8192, (scale(256),)))


def kernel_column_statistics(scale=int):
    return lambda x: (x - x.mean(0)) / (x.std(0) + 1e-5), (randn(scale(4096), 384),)


def kernel_transpose_add(scale=int):
    return lambda a, b: (a + b.t()).relu(), (randn(scale(1000), 1200), randn(1200, scale(1000)))


def kernel_full_reduction(scale=int):
    return lambda a, b: (a - b).square().mean(), (
        randn(scale(2_000_000)),
        randn(scale(2_000_000)),
    )


def kernel_batch_norm_relu_pool(scale=int):
    def fn(x, mean, var, w, b):
        return F.max_pool2d(F.batch_norm(x, mean, var, w, b).relu(), 3, 2, 1)

    return fn, (randn(scale(4), 64, 56, 56), randn(64), torch.rand(64) + 0.5, randn(64), randn(64))


def kernel_stencil(scale=int):
    def fn(u):
        p = F.pad(u, (1, 1, 1, 1))
        return u + 0.1 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u)

    return fn, (randn(scale(1024), 1024),)


def kernel_nearest_centroid():
    return lambda x, c: (x[:, None] - c).square().sum(-1).argmin(1), (
        randn(4096, 32),
        randn(64, 32),
    )


def kernel_embedding_norm(scale=int):
    def fn(ids, table, positions):
        return F.layer_norm(F.embedding(ids, table) + positions, (768,))

    return fn, (torch.randint(8000, (scale(8), 128)), randn(8000, 768), randn(128, 768))


def kernel_adam_update(scale=int):
    def fn(p, g, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 1e-3 * m / (v.sqrt() + 1e-8), m, v

    return fn, (
        randn(scale(1 << 19)),
        randn(scale(1 << 19)),
        randn(scale(1 << 19)),
        torch.rand(scale(1 << 19)) + 0.1,
    )


def kernel_black_scholes(scale=int):
    def fn(s, k, t):
        d1 = (torch.log(s / k) + 0.065 * t) / (0.3 * t.sqrt())
        d2 = d1 - 0.3 * t.sqrt()
        cdf = lambda d: 0.5 * (1 + torch.erf(d * 0.7071067811865476))
        return s * cdf(d1) - k * torch.exp(-0.02 * t) * cdf(d2)

    return fn, tuple(torch.rand(scale(1 << 19)) + 0.5 for _ in range(3))


def train_layer_norm_gelu(scale=int):
    args = [t.requires_grad_() for t in (randn(scale(1024), 768), randn(768), randn(768))]
    return lambda x, w, b: F.gelu(F.layer_norm(x, (768,), w, b), approximate="tanh"), args


def train_cross_entropy(scale=int):
    return F.cross_entropy, (
        randn(scale(256), 8192, requires_grad=True),
        torch.randint(8192, (scale(256),)),
    )


def train_transformer_block(scale=int):
    block = nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True)
    return block, (randn(scale(8), 128, 128, requires_grad=True),)


def train_conv_block(scale=int):
    block = nn.Sequential(
        nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.SiLU(), nn.AvgPool2d(2)
    )
    return block, (randn(scale(16), 16, 32, 32),)


def tiny_pointwise():
    return lambda x, y: (x * y + 1).relu(), (randn(64), randn(64))


def tiny_lstm_cell():
    def fn(x, c, w):
        i, f, g, o = (x @ w).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c

    return fn, (randn(4, 32), randn(4, 32), randn(32, 128))


def pretrained(name: str, make_input, causal: bool = False):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    model = kind.from_pretrained(name, dtype=torch.float32).eval().requires_grad_(False)
    extra = {"use_cache": False} if causal else {}
    return lambda x: model(x, **extra)[0], (make_input(),)


def model_distilgpt2():
    return pretrained("distilbert/distilgpt2", lambda: torch.randint(50000, (1, 128)), causal=True)


def model_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return pretrained(name, lambda: torch.randint(49000, (1, 32)), causal=True)


def model_minilm():
    return pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", lambda: torch.randint(30000, (8, 64))
    )


def model_resnet50():
    return pretrained("microsoft/resnet-50", lambda: randn(2, 3, 224, 224))


def model_vit():
    return pretrained("google/vit-base-patch16-224", lambda: randn(1, 3, 224, 224))
