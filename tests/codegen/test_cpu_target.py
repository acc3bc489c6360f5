"""Each rewrite of the Numba target happens where it should, keeps the answer, and has a switch."""

import re

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels, reasons
from torch import randn

import minductor
from minductor.codegen.cpu.processor import host_processor
from minductor.runtime import library_math


def source(function, *args, **settings):
    return "\n".join(kernel.source for kernel in kernels(check(function, *args, **settings)))


def assembly(function, *args, **options):
    return kernels(check(function, *args, **options))[0].asm()["asm"]


on_x86 = pytest.mark.skipif(not host_processor().is_x86, reason="it reads x86 assembly")


@on_x86
@pytest.mark.parametrize(
    ("function", "size"),
    [
        (lambda x: F.gelu(x).tanh().log1p(), (999,)),
        (lambda x: x.softmax(-1), (9, 999)),
        (lambda x: x.softmax(0), (99, 99)),
        (lambda x: x.sum(-1), (99, 32)),
        (lambda x: x.sum(-1), (999, 7)),
        (lambda x: F.pad(x, (2, 3)) + 1, (99, 99)),
    ],
)
def test_arithmetic_is_vectorised(function, size):
    packed_addition = re.compile(r"\bv?addps\b")
    assert packed_addition.search(assembly(function, randn(size)))
    assert not packed_addition.search(assembly(function, randn(size), vectorization=False))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("reduction", "filler", "instruction"),
    [(torch.amax, -torch.inf, "maximum"), (torch.amin, torch.inf, "minimum")],
)
def test_a_masked_extreme_is_vectorised(reduction, filler, instruction, dtype):
    x, mask = randn(9, 999, dtype=dtype), randn(9, 999) > 0
    x[0], mask[1] = torch.nan, True
    (kernel,) = kernels(check(lambda x, m: reduction(x.masked_fill(m, filler), -1), x, mask))
    assert f"@llvm.{instruction}.v" in kernel.asm()["llir"]


@pytest.mark.skipif(not library_math.vector_versions(), reason="this PyTorch exposes no Sleef")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_library_functions_use_their_vector_versions(dtype):
    assert "Sleef_atan2" in assembly(torch.atan2, *randn(2, 999, dtype=dtype))


@pytest.mark.parametrize("dynamic", [False, True])
def test_transposes_go_through_a_tile(dynamic):
    args = lambda a, b: a + b.mT, randn(2, 1024, 131), randn(2, 131, 1024)
    assert "tile0" in source(*args, dynamic=dynamic)
    assert "tile0" not in source(*args, tiling=False)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("size", "dim"), [((300, 1100), 0), ((5, 200, 37), 1), ((333, 10), 1)])
def test_columns_and_short_rows_run_in_lanes(size, dim, dynamic):
    args = lambda x: x.softmax(dim), randn(size)
    assert "acc0[" in source(*args, dynamic=dynamic)
    assert "acc0[" not in source(*args, tiling=False)


@pytest.mark.parametrize("dynamic", [False, True])
def test_masks_are_peeled_away(dynamic):
    args = lambda a, b: F.pad(torch.cat([a, -b], 1), (1, 2)), randn(40, 30), randn(40, 21)
    assert "load_if" not in source(*args, dynamic=dynamic)
    assert "load_if" in source(*args, loop_peeling=False)


def test_peeled_pieces_may_come_in_another_order_than_was_traced():
    function = lambda a, b: F.pad(a, (0, b.size(1))) + F.pad(b, (0, a.size(1)))
    compiled = torch.compile(function, backend="minductor", dynamic=True)
    for m, n in [(20, 30), (30, 20), (2, 50), (9, 9)]:
        args = randn(40, m), randn(40, n)
        torch.testing.assert_close(compiled(*args), function(*args))


def test_short_loops_are_unrolled():
    args = lambda x, b: x + b, randn(500, 3), randn(3)
    assert source(*args).count("for ") == 1
    assert source(*args, unrolling=False).count("for ") == 2


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("size", [(3_000_000,), (1_000_000, 3), (40_000, 200)])
def test_long_sums_do_not_drift(size, threads):
    torch.set_num_threads(threads)
    x = torch.full(size, 0.1)
    total = torch.compile(lambda x: x.sum(0), backend="minductor")(x)
    torch.testing.assert_close(total.double(), x.double().sum(0), rtol=3e-6, atol=0)


def test_a_sum_that_was_traced_short_does_not_drift_when_long():
    compiled = torch.compile(lambda x: x.sum(1), backend="minductor", dynamic=True)
    for length in (30, 4096, 4097, 2_000_000):
        x = torch.full((2, length), 0.1)
        torch.testing.assert_close(compiled(x).double(), x.double().sum(1), rtol=3e-6, atol=0)


def test_short_contiguous_runs_are_summed_last():
    trace = check(lambda x: x.sum((0, 2)), torch.rand(900, 40, 4), tolerance=1e-5)
    assert reasons(trace, "split") == ["its contiguous runs are too short to fill a vector"]


@pytest.mark.parametrize("group", [4, 6])
def test_a_loop_over_a_few_channels_is_merged(group):
    x = randn(2, 16 * group, 40, 41).contiguous(memory_format=torch.channels_last)
    args = lambda x: F.group_norm(x, 16), x
    assert f"// {group}]" in source(*args)
    assert f"// {group}]" not in source(*args, loop_merging=False)


def test_rows_are_added_in_the_order_of_their_indices():
    def add_rows(out, x, source, target):
        return out.index_add(0, target, x[source])

    torch.set_num_threads(2)
    out, x, (source, target) = randn(20, 70), randn(20, 70), torch.randperm(800).view(2, 400) % 20
    expected = out.clone()
    for row, place in zip(source, target, strict=True):
        expected[place] += x[row]
    compiled = torch.compile(add_rows, backend=minductor)
    assert torch.equal(compiled(out, x, source, target), expected)
    for indices in ([source + 1, target], [source, target - 1]):
        with pytest.raises(IndexError):
            compiled(out, x, *indices)
