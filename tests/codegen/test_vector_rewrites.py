"""The rewrites that clear the way for vectors keep the answer, at every edge and for any size."""

import re

import pytest
import torch
import torch.nn.functional as F
from processors import RewritingFor
from support import check, check_calls, kernels
from torch import randint, randn

import minductor

ARM = RewritingFor("apple-m1")


def source(trace):
    return "\n".join(kernel.source for kernel in kernels(trace))


def add_transposed(a, b):
    return a + b.mT


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int16, torch.bool]
)
def test_squares_are_transposed_in_registers(dtype):
    a, b = randint(2, (2, 133, 141)).to(dtype), randint(-50, 50, (2, 141, 133)).relu().to(dtype)
    assert "transpose(in_b" in source(check(add_transposed, a, b))


def test_one_transposing_kernel_serves_any_size():
    sizes = [(200, 300), (2, 3), (7, 9), (8, 16), (64, 65), (71, 128)]
    trace = check_calls(
        add_transposed, *[(randn(m, n), randn(n, m)) for m, n in sizes], dynamic=True
    )
    assert len(kernels(trace)) == 1 and "transpose(in_b" in source(trace)


def test_a_transposed_store_is_made_a_transposed_load():
    trace = check(lambda x: x.relu().permute(0, 2, 3, 1).contiguous(), randn(2, 21, 20, 27))
    assert "transpose(in_x" in source(trace)


@pytest.mark.parametrize("view", [lambda b: b.flip(1), lambda b: b.roll(3, 0)])
def test_a_transposed_load_that_jumps_is_copied_an_element_at_a_time(view):
    text = source(check(lambda a, b: a + view(b).t(), randn(130, 140), randn(140, 130)))
    assert "tile0" in text and "transpose(" not in text


@pytest.mark.parametrize(
    ("size", "shift"), [((9, 50), 1), ((9, 50), -49), ((9, 50), 123), ((10_000,), 4097)]
)
def test_a_roll_is_cut_where_it_wraps(size, shift):
    args = lambda x: x.roll(shift, -1) - x.roll(-7, -1), randn(size)
    remainder_of_last_loop = re.compile(rf"\(i{len(size) - 1}( \+ \d+)?\) %")
    assert remainder_of_last_loop.search(source(check(*args, loop_peeling=False)))
    (kernel,) = kernels(check(*args))
    assert any(r.applied and "indices change" in r.reason for r in kernel.rewrites)
    assert not remainder_of_last_loop.search(kernel.source)


@pytest.mark.parametrize("rows", [(), (3,)])
def test_one_rolling_kernel_serves_any_size(rows):
    def function(x, y):
        return x.roll(5, -1) - x.roll(-y.size(0), -1)

    calls = [
        (randn(*rows, n), randn(k)) for n, k in [(50, 7), (2, 9), (5, 5), (9000, 4100), (6, 2)]
    ]
    trace = check_calls(function, *calls, dynamic=True)
    (kernel,) = kernels(trace)
    assert any(r.applied and "indices change" in r.reason for r in kernel.rewrites)


def stencil(u):
    p = F.pad(u, (1, 1, 2, 1))
    return p[3:, 1:-1] + p[:-3, 1:-1] - p[2:-1, 2:] * p[2:-1, :-2]


@pytest.mark.parametrize("dynamic", [False, True])
def test_without_masked_loads_the_masks_of_outer_loops_go_too(dynamic):
    calls = [(randn(40, 30),), *[(randn(m, n),) for m, n in [(2, 3), (3, 2), (4, 70)] if dynamic]]
    trace = check_calls(stencil, *calls, target=ARM, dynamic=dynamic)
    (kernel,) = kernels(trace)
    assert any("along i0" in rewrite.reason for rewrite in kernel.rewrites)
    assert dynamic or "load_if" not in kernel.source
    assert "load_if" in source(check(stencil, randn(40, 30), target=RewritingFor("skylake")))


def test_without_masked_loads_one_long_loop_is_peeled_in_blocks():
    args = lambda a, b: F.pad(torch.cat([a, -b]), (3, 5000)) * 2, randn(5000), randn(4100)
    assert "load_if" not in source(check(*args, target=ARM))


@pytest.mark.parametrize("dynamic", [False, True])
def test_gathers_are_staged_where_there_is_no_instruction_for_them(dynamic):
    def function(x, ids, order):
        return x.gather(1, ids.gather(1, order)) * 2 + x.gather(1, order)

    args = function, randn(5, 90), randint(90, (5, 150)), randint(90, (5, 131))
    text = source(check(*args, target=ARM, dynamic=dynamic))
    assert "staged1" in text and "staged2" not in text
    assert "staged" not in source(check(*args, target=RewritingFor("skylake")))


def test_a_staged_gather_still_checks_its_indices():
    compiled = torch.compile(lambda x, i: x[i] * 2, backend=minductor, options={"target": ARM})
    with minductor.record() as trace, pytest.raises(IndexError):
        compiled(randn(99), torch.arange(100))
    assert "staged0" in source(trace)
