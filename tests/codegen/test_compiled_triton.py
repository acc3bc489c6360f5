"""Kernels of integers agree with eager after Triton's compiler, and not just in its interpreter."""

import pytest
import torch
from support import check, kernels
from torch import arange

import minductor
from minductor.codegen.gpu import blocks
from minductor.ir.dtypes import INTEGERS

pytest.importorskip("triton")

from .compiled_triton import running_compiled_code
from .counting_programs import PROGRAMS, around_zero


@pytest.fixture(autouse=True)
def large_blocks(monkeypatch):
    """A small tensor gets the blocks of a large one, in which each thread has most elements."""
    monkeypatch.setattr(blocks, "ENOUGH_PROGRAMS", 1)


def check_compiled(function, *args, **settings):
    with running_compiled_code() as launched:
        trace = check(function, *args, target="triton", tolerance=0, **settings)
    assert launched == [kernel.launcher for kernel in kernels(trace)]
    return trace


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


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.sampled(2)
def test_a_program(name, dynamic):
    x = torch.randint(-1000, 1000, (1024,), dtype=torch.int32)
    check_compiled(PROGRAMS[name], x, dynamic=dynamic)


def test_a_bad_index_raises():
    with pytest.raises(IndexError, match="out of range in kernel"), running_compiled_code():
        compiled = torch.compile(torch.take, backend=minductor, options={"target": "triton"})
        compiled(arange(10), torch.tensor([0, 10]))
