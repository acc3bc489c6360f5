"""`Trace.profile`: what it measures, and what it must leave alone."""

import pytest
import torch

import minductor
from minductor.course.traffic import bytes_moved
from minductor.debug import profile as profiling
from minductor.extend import make_fallback
from minductor.first_call import MAX_COPIED_BYTES

INTERPRETED = {"target": "interpreter"}


def layer(x, w):
    return torch.sort((x @ w).relu()).values + 1


def test_there_is_a_row_for_each_kernel_and_call(target):
    trace = minductor.explain(
        layer, torch.randn(4, 8), torch.randn(8, 16), options={"target": target}
    )
    profile = trace.profile(rounds=2)
    first, second = (kernel.name for kernel in trace.graphs[0].kernels)
    assert [(row.step, row.kind, row.name) for row in profile.rows] == [
        (0, "aten", "aten.mm.default"),
        (1, "kernel", first),
        (2, "aten", "aten.sort.default"),
        (3, "kernel", second),
    ]
    assert profile.rows[0].bytes == 4 * (4 * 8 + 8 * 16 + 4 * 16)
    assert sum(row.bytes for row in profile) == bytes_moved(trace.graphs[0])
    assert all(row.seconds > 0 and row.bandwidth == row.bytes / row.seconds for row in profile)
    header, *lines, total = str(profile).splitlines()
    assert "GB/s" in header and first in lines[1] and "total" in total


def test_each_step_gets_the_best_of_its_own_times(monkeypatch):
    """The clock is one that only the two callables move."""
    clock, costs = (
        [0],
        {"sin": iter([0, 7000, 3000, 5000]), "cos": iter([0, 20_000, 90_000, 40_000])},
    )

    def costing(name):
        def call(x):
            clock[0] += next(costs[name])
            return getattr(x, name)()

        return make_fallback(call)

    lowerings = {getattr(torch.ops.aten, name): costing(name) for name in costs}
    trace = minductor.explain(
        lambda x: x.sin().cos(), torch.ones(3), options={"lowerings": lowerings}
    )
    monkeypatch.setattr(profiling.time, "perf_counter_ns", lambda: clock[0])
    assert [row.seconds for row in trace.profile(rounds=3)] == [3e-6, 20e-6]


def test_tensors_and_random_state_are_left_alone():
    def step(cache, x):
        cache[1] += torch.rand_like(x)
        return x.mul_(2) + torch.poisson(cache[0])

    cache, x = torch.ones(4, 6)[1:, ::2], torch.ones(3)
    trace = minductor.explain(step, cache, x, options=INTERPRETED)
    before = [t.clone() for t in (cache, x, trace.result, torch.get_rng_state())]
    assert any(row.kind == "kernel" for row in trace.profile(rounds=2))
    assert all(map(torch.equal, before, (cache, x, trace.result, torch.get_rng_state())))


def test_a_generator_of_the_users_is_left_alone():
    generator = torch.Generator()

    @torch.compiler.allow_in_graph  # or Dynamo would leave the draw out of the graph
    def noisy(x):
        return x + torch.rand(4, generator=generator)

    trace = minductor.explain(lambda x: noisy(x) * 2, torch.ones(4), options=INTERPRETED)
    before = generator.get_state()
    assert trace.profile(rounds=1).rows[0].name == "aten.rand.generator"
    assert torch.equal(generator.get_state(), before)


def test_a_backward_graph_is_measured_too():
    x = torch.randn(4, 16, requires_grad=True)
    trace = minductor.explain(lambda x: x.softmax(1), x, backward=True, options=INTERPRETED)
    assert {row.graph for row in trace.profile(rounds=1)} == {0, 1} and x.grad is None


def test_what_cannot_be_measured_is_an_error():
    with pytest.raises(ValueError, match="nothing to measure"):
        minductor.Trace().profile()
    x = torch.ones(MAX_COPIED_BYTES // 4 + 1)  # the trace has a copy of a smaller one
    trace = minductor.explain(torch.sin, x)
    with pytest.raises(ValueError, match="rounds must be a positive integer"):
        trace.profile(rounds=0)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has been freed"):
        trace.profile()


@pytest.mark.cuda
def test_a_gpu_is_waited_for_and_its_generator_restored(monkeypatch):
    trace = minductor.explain(lambda x: x + torch.rand_like(x), torch.ones(64, device="cuda"))
    state, waits = torch.cuda.get_rng_state(), []
    monkeypatch.setattr(torch.cuda, "synchronize", waits.append)
    rows = trace.profile(rounds=1).rows
    assert len(waits) == 2 * len(rows) and torch.equal(state, torch.cuda.get_rng_state())
