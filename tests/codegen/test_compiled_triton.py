"""Kernels of integers agree with eager after Triton's compiler, and not just in its interpreter."""

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels
from torch import arange

import minductor
from minductor.codegen.gpu import blocks
from minductor.ir.dtypes import INTEGERS

pytest.importorskip("triton")

from .compiled_triton import running_compiled_code


@pytest.fixture(autouse=True)
def large_blocks(monkeypatch):
    """A small tensor gets the blocks of a large one, in which each thread has most elements."""
    monkeypatch.setattr(blocks, "ENOUGH_PROGRAMS", 1)


def check_compiled(function, *args, **settings):
    with running_compiled_code() as launched:
        trace = check(function, *args, target="triton", tolerance=0, **settings)
    assert launched == [kernel.launcher for kernel in kernels(trace)]
    return trace


def around_zero(x):
    """Triton's compiler can see that these count up, as it could not if they were loaded."""
    return arange(-512, len(x) - 512, dtype=x.dtype)


DIVISIONS = {
    "remainder": torch.remainder,
    "fmod": torch.fmod,
    "floor": torch.floor_divide,
    "trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
}


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("divisor", [4, -8])
@pytest.mark.parametrize("name", DIVISIONS)
@pytest.mark.sampled(3)
def test_dividing_a_count_that_starts_below_zero(name, divisor, dtype):
    x = torch.zeros(1024, dtype=dtype)
    check_compiled(lambda x: x + DIVISIONS[name](around_zero(x), divisor), x)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_dividing_the_extremes(dtype):
    least, greatest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    numbers = [least, least + 1, -8, -7, -2, -1, 0, 1, 2, 7, 8, greatest - 1, greatest]
    a, b = torch.cartesian_prod(*[torch.tensor(numbers).to(dtype)] * 2).T
    # Eager cannot be asked for the quotient that overflows: it kills the process.
    is_allowed = (b != 0) & ((a != least) | (b.long() != -1))
    every_way = lambda a, b: [divide(a, b) for divide in DIVISIONS.values()]
    check_compiled(every_way, a[is_allowed], b[is_allowed])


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


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name, dynamic):
    x = torch.randint(-1000, 1000, (1024,), dtype=torch.int32)
    check_compiled(PROGRAMS[name], x, dynamic=dynamic)


def test_a_bad_index_raises():
    with pytest.raises(IndexError, match="out of range in kernel"), running_compiled_code():
        compiled = torch.compile(torch.take, backend=minductor, options={"target": "triton"})
        compiled(arange(10), torch.tensor([0, 10]))
