"""The NumPy stand-in computes what Triton's interpreter does, and refuses what Triton refuses."""

import pytest
import torch

from minductor.course.checking import WrongAnswer
from minductor.course.row_kernels import InStandIn, InTriton

pytest.importorskip("triton")

START = """\
x = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:, None]
r = tl.arange(0, RBLOCK)[None, :]
mask = (x < 6) & (r < 13)
v = tl.load(in_x + 13 * x + r, mask, other=1.0)
"""
END = "\ntl.store(out + 13 * x + r, v, mask)"

ACCEPTED = [
    "v = tl.exp(v) + tl.log(tl.abs(v)) + tl.div_rn(v, v + 9)",
    "v = tl.where(v > 0, tl.maximum(v, 0.5), tl.minimum(v, -0.5))",
    "v = tl.sum(v, 1)[:, None] + tl.max(v, axis=0)[None, :] * tl.min(v, 1, keep_dims=True)",
    "v = v + tl.sum(v) + tl.expand_dims(tl.max(v, -1), 1)",
    "v = ((r - 8) // 3 + 10 * ((r - 8) % 3)).to(tl.float32)",
    "v += 100 * (-50 // (x + 3)) + -50 % (x + 3)",
    "v = (v * 3).to(tl.int32) + tl.num_programs(0) + tl.program_id(1) + tl.cdiv(r, 4)",
    "v = tl.zeros_like(v) + tl.zeros([XBLOCK, 1], tl.float32) + tl.full((1, 16), 2, tl.int64)",
    "old = v\nv += 1\nv *= old",
    "wider = x\nwider += r\nv += wider",
    "v = tl.load(in_x + r, r < 3) + tl.load(in_x + 7)",
    "v = tl.load((tl.arange(0, 4) + in_x + 9 - 2)[:, None], mask=mask, other=-1.0)",
    "for i in range(1, 8, 3):\n    v += i",
    "for i in tl.range(0, tl.cdiv(5, 2)):\n    v += i",
    "w = 0.0\nfor i in tl.static_range(2):\n    w += v\nv = w",
    "for i in range(2):\n    w = x\n    v += w\nfor i in range(2):\n    w = r\n    v += w",
]
REFUSED = [
    ("v = tl.arange(0, 13)", "power of 2"),
    ("v = tl.zeros([4, 3], tl.float32)", "power of 2"),
    ("for i in range(2):\n    v += tl.arange(i, i + 16)", "must be constants"),
    ("v = v[0]", "indexed only"),
    ("v = v[:, :1]", "indexed only"),
    ("v[:, :] = 0", "cannot be changed"),
    ("v = tl.load(in_x + r, other=0.0)", "without a `mask`"),
    ("v = tl.load(in_x + r / 2)", "whole numbers"),
    ("v = tl.load(in_x + r, r)", "must be a condition"),
    ("v = tl.amax(v, 1)", "no `tl.amax`"),
    ("tl.store(out + x, v, x < 6)", "must fit its addresses"),
    ("tl.store(out + x, tl.sum(v, 1), x < 6)", "must fit its addresses"),
    ("w = 0.0\nfor i in range(2):\n    w += v\nv = w", "`w` is floats of size [] before"),
    ("w = tl.zeros([4, 16], tl.int32)\nfor i in range(2):\n    w += v\nv = w", "but floats"),
    ("v = tl.load(in_x + r - 1)", "reads element -1 of `in_x`"),
    ("v = tl.load(out + r)", "of `in_x`, which has only 78"),
    ("tl.store(out + 13 * x + r, v)", "writes element 78 of `out`"),
]


def result(kernel):
    x = torch.randn(6, 13, generator=torch.Generator().manual_seed(0))
    out = torch.full((6, 13), torch.nan)
    kernel.run(x, out)
    return out


@pytest.mark.parametrize("lines", ACCEPTED)
def test_it_agrees_with_the_interpreter(lines):
    body = START + lines + END
    torch.testing.assert_close(result(InStandIn(body)), result(InTriton(body)))


@pytest.mark.slow
@pytest.mark.parametrize("lines", ACCEPTED)
def test_triton_compiles_what_it_accepts(lines):
    InTriton(START + lines + END).compile_for_a_gpu()


@pytest.mark.parametrize(("lines", "reason"), REFUSED)
def test_it_refuses_what_triton_refuses(lines, reason):
    body = START + lines + END
    with pytest.raises(WrongAnswer) as refusal:
        result(InStandIn(body))
    assert reason in str(refusal.value)
    real = InTriton(body)
    with pytest.raises(WrongAnswer):
        result(real)
        real.compile_for_a_gpu()
