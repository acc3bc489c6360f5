"""Large intermediate buffers live in a pool, which is kept between calls."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sympy import Integer
from torch import randn
from torch.testing import assert_close

import minductor
from minductor.ir.layout import Buffer, Layout
from minductor.ir.symbols import SizeVar, hint
from minductor.runtime import pools
from minductor.runtime.tensors import empty_cpu
from minductor.scheduler.pooling import Allocation, bytes_in_use, plan_pool

ROWS = 256  # with 128 columns, a buffer of 128 KiB


@pytest.fixture(autouse=True)
def no_pools_are_kept():
    pools._kept.clear()


def layers(x, w):
    for _ in range(4):
        x = x @ w
    return x


def module_of(function, *args, dynamic=False, **options):
    """The interpreter compiles nothing and leaves products to ATen, so these tests are quick."""
    options = {"target": "interpreter", **options}
    trace = minductor.explain(function, *args, options=options, dynamic=dynamic)
    assert_close(trace.result, function(*args))
    return trace.graphs[0].stages["code"]


def operands(rows=ROWS):
    return [randn(rows, 128), randn(128, 128) / 12]


@pytest.fixture(scope="module")
def call():
    module = module_of(layers, *operands())
    assert "alloc_from_pool(" in module.source
    return module.load()


def is_right(call):
    args = operands()
    return torch.allclose(call(list(args))[0], layers(*args), atol=1e-4)


def test_a_later_call_allocates_only_its_output():
    call, sizes = module_of(layers, *operands()).load(), []

    def empty(size, stride, dtype):
        sizes.append(size)
        return empty_cpu(size, stride, dtype)

    call.__globals__["empty_cpu"] = empty
    for _ in range(3):
        call(operands())
    assert sizes == [(ROWS * 128 * 4,), (ROWS, 128), (ROWS, 128), (ROWS, 128)]


def test_outputs_are_fresh(call):
    args = operands()
    (first,) = call(list(args))
    call(operands())
    assert_close(first, layers(*args))
    assert first.untyped_storage().nbytes() == first.nbytes


def test_small_buffers_and_buffer_reuse_off_have_no_pool():
    assert "pool" not in module_of(layers, *operands(64)).source.partition("def call")[2]
    assert "take_pool" not in module_of(layers, *operands(), buffer_reuse=False).source


def test_threads_have_pools_of_their_own(call):
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, [call] * 40))


def test_a_pool_serves_inside_and_outside_inference_mode(call):
    for first in (True, False):
        pools._kept.clear()
        for mode in (first, not first):
            with torch.inference_mode(mode), torch.no_grad():
                assert is_right(call)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_forked_child_has_a_copy_of_the_pool(call):
    call(operands())
    (pool,) = pools._kept
    pool.memory.numpy().fill(1)
    if (child := os.fork()) == 0:
        pools.take_pool(1, empty_cpu).memory.numpy().fill(2)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert (pool.memory == 1).all()


hooks = []


@torch.library.custom_op("minductor_tests::run_hooks", mutates_args=())
def run_hooks(x: torch.Tensor) -> torch.Tensor:
    for hook in hooks:
        hook(x)
    return x.clone()


run_hooks.register_fake(torch.empty_like)


def test_an_operator_may_call_again_raise_or_keep_its_operand(call, monkeypatch):
    def function(x, up, w):
        wide = x @ up  # which is in the pool while the operator runs
        return run_hooks(wide @ up.t()) @ w + (wide @ up.t()) @ w

    args = [randn(ROWS, 128), randn(128, 4096) / 64, randn(128, 128) / 12]
    module = module_of(function, *args)
    assert "alloc_from_pool(" in module.source
    outer, expected, kept = module.load(), function(*args), []

    def keep_and_call(x):
        kept.append((x, x.clone()))
        assert is_right(call)

    monkeypatch.setitem(globals(), "hooks", [lambda x: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        outer(list(args))
    monkeypatch.setitem(globals(), "hooks", [keep_and_call])
    assert_close(outer(list(args))[0], expected)
    outer([randn(arg.shape) for arg in args])
    assert all(torch.equal(*pair) for pair in kept)


def test_a_pool_follows_symbolic_sizes():
    options = {"target": "interpreter"}
    compiled = torch.compile(layers, backend=minductor, dynamic=True, options=options)
    for rows, pooled_rows in [(ROWS, ROWS), (3, ROWS), (1001, 1001)]:
        args = operands(rows)
        assert_close(compiled(*args), layers(*args))
        assert [pool.size for pool in pools._kept] == [pooled_rows * 128 * 4]


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(pools, "MAX_KEPT_BYTES", 1000)
    for pool in [pools.take_pool(size, empty_cpu) for size in (320, 384, 448, 1024)]:
        pools.keep_pool(pool)
    assert [pool.size for pool in pools._kept] == [384, 448]


def test_random_plans_never_overlap_at_any_size_and_respect_the_peak():
    s, t = SizeVar.create("s", 0, 10**6, 300), SizeVar.create("t", 0, 10**6, 70)
    sizes = [(s, 256), (s, 1024), (s, t), (s + 1, 77), (Integer(300), 256)]
    generator, pooled = random.Random(0), 0
    for _ in range(40):
        allocations = []
        for start in range(20):
            size = generator.choice(sizes[: generator.randint(1, 5)])
            buffer = Buffer("buffer", torch.float32, torch.device("cpu"), Layout.dense(size))
            tasks = range(start, min(start + generator.randint(1, 4), 20))
            allocations.append(Allocation((buffer,), tasks, generator.random() < 0.9))
        pool = plan_pool(allocations, [0] * 20)
        inside = [each for each in allocations if each.buffer in pool.offsets]
        outside = [each for each in allocations if each not in inside]
        pooled += len(inside)
        assert all(each.is_private for each in inside)
        peak = hint(pool.size) + max(bytes_in_use(outside, 20))
        assert peak <= 1.1 * max(bytes_in_use(allocations, 20))

        values = {s: generator.randint(0, 999), t: generator.randint(0, 999)}
        spans = {}
        for each in inside:
            start = pool.offsets[each.buffer].xreplace(values)
            spans[each] = start, start + 4 * each.buffer.layout.numel.xreplace(values)
            assert start % 64 == 0 and spans[each][1] <= pool.size.xreplace(values)
        for a, b in itertools.combinations(inside, 2):
            if set(a.tasks) & set(b.tasks):
                assert spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]
    assert pooled > 100
