"""The compiler's work grows in line with its input. Calls are counted, since times are noisy."""

import cProfile
import gc
import pstats
import runpy
import tracemalloc
from pathlib import Path

import psutil
import pytest
import torch
from support import check

import minductor

SCALING = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "scaling.py"))
SMALL = {"chain": 100, "diamonds": 100, "views": 60, "updates": 40, "cat": 40, "transformer": 1}


def calls(name, size):
    graph = SCALING["traced"](SCALING[name], size)
    SCALING["own_stages"](graph)  # so that neither size is charged for filling caches
    profile = cProfile.Profile()
    profile.runcall(SCALING["own_stages"], graph)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("factor", [4, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SMALL)
def test_work_is_about_linear(name, factor):
    assert calls(name, factor * SMALL[name]) < 2 * factor * calls(name, SMALL[name])


@pytest.mark.parametrize("size", [300, pytest.param(5000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["chain", "diamonds", "views"])
def test_a_long_program_is_right(name, size):
    program, (x,) = SCALING[name](size)
    check(program, x.double())


def test_a_cat_of_a_thousand_tensors_is_not_a_thousand_kernels():
    program, args = lambda *xs: torch.cat(xs) * 2, [torch.randn(k % 3, 4) for k in range(1000)]
    check(program, *args, left_to_aten={"cat"})


def test_memory_stays_flat_over_many_calls():
    # A row this long is scratch space on the heap, which Python's own accounting does not see.
    compiled = torch.compile(lambda x, w: (x.softmax(-1) @ w).relu(), backend=minductor)
    args = torch.randn(2, 9000), torch.randn(9000, 3)

    def usage(calls):
        for _ in range(calls):
            compiled(*args)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], psutil.Process().memory_info().rss

    usage(100)
    tracemalloc.start()
    before, after = usage(100), usage(10_000)
    tracemalloc.stop()
    assert after[0] - before[0] < 50_000
    assert after[1] - before[1] < 20_000_000  # one leaked row for each call would be 360 MB
