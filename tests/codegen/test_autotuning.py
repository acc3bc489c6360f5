"""Autotuning, with a timer that reads no clock."""

import dataclasses
import itertools
import types

import pytest
import torch
import torch.nn.functional as F
from support import fallbacks, kernels, reasons, recording, whole

import minductor
from minductor import progress
from minductor.codegen import autotuning, trials
from minductor.codegen.cpu import NumbaTarget
from minductor.options import parse_options
from minductor.records import Tile
from minductor.runtime import cache


@pytest.fixture(autouse=True)
def timer(monkeypatch, request):
    """It notes each call, and answers with `seconds(way)`. At first, ATen wins."""
    timer = types.SimpleNamespace(calls=[], seconds=lambda way: 2.0 if way.generates else 1.0)

    def time_one_call(contestant, inputs, device):
        timer.calls.append((contestant.way, inputs))
        return timer.seconds(contestant.way)

    monkeypatch.setattr(autotuning, "time_one_call", time_one_call)
    monkeypatch.setattr(trials, "MAX_COPIES", 3)
    # Tests share their kernels, which are slow to compile, but not their times.
    monkeypatch.setattr(autotuning, "_hash_of_compiler", lambda: request.node.name)
    return timer


def tuned(function, *args, dynamic=False, **options):
    """Check against eager, and return the trace. Untiled kernels compile soonest."""
    torch._dynamo.reset()
    options = {"contractions": "autotune", "tiling": False, **options}
    compiled = torch.compile(function, backend=minductor, options=options, dynamic=dynamic)
    with recording() as trace:
        torch.testing.assert_close(compiled(*args), function(*args))
    return trace


def timings(trace):
    return [timing for graph in trace.graphs for timing in graph.timings]


def product(x, w):
    return x @ w


@pytest.fixture
def operands():
    return whole(8, 256), whole(256, 256)


def test_the_modes_ask_for_it_unless_the_option_is_given():
    for mode in ("max-autotune", "max-autotune-no-cudagraphs"):
        assert parse_options(None, mode).contractions == "autotune"
        assert parse_options({"fusion": False}, mode).contractions == "autotune"
        assert parse_options({"contractions": "aten"}, mode).contractions == "aten"
    assert parse_options(None, "reduce-overhead").contractions == "auto"


def test_the_winning_tile_reaches_the_kernel(timer, operands, monkeypatch):
    monkeypatch.setattr(autotuning, "MAX_TILES", 2)
    later_is_faster = itertools.count(8, -2)
    times = {}
    timer.seconds = lambda way: times.setdefault(way, next(later_is_faster))
    with recording() as trace:
        compiled = torch.compile(product, backend=minductor, mode="max-autotune")
        torch.testing.assert_close(compiled(*operands), product(*operands))

    (timing,) = timings(trace)
    _aten, estimated, winner = timing.seconds
    assert timing.winner == winner and winner.tile.is_transposed != estimated.tile.is_transposed
    assert reasons(trace, "generate") == [f"when timed, {winner} was 2.00 times as fast as ATen"]
    shape = f"a tile of {winner.tile.rows} x {winner.tile.columns} sums"
    assert any(shape in reason for reason in reasons(trace, "apply"))
    assert "  timed aten.mm.default(float32[8, 256], float32[256, 256]) for mm\n" in str(trace)
    assert str(trace).endswith(f"wins 4000000.0 us  {winner}")

    def source(tile):
        plan = dataclasses.replace(kernels(trace)[0].plan, tile=tile)
        return NumbaTarget().emit(plan, minductor.Options()).source

    assert source(Tile(False, False, 1000, 1000)) == source(estimated.tile) != source(winner.tile)


def test_the_tiles_that_are_tried_are_unlike():
    best, narrow, swapped = (
        Tile(False, False, 6, 64),
        Tile(False, False, 8, 32),
        Tile(True, True, 4, 4),
    )
    ranked = [best, Tile(False, False, 5, 64), narrow, Tile(False, False, 8, 16), swapped]
    assert autotuning._varied(ranked) == [best, swapped, narrow]
    assert autotuning._varied([swapped, Tile(True, True, 4, 3)]) == [swapped]


def test_equal_workloads_are_timed_once_and_in_turns(timer, operands):
    def twice(x, w):
        return (x @ w) - (x.flip(0) @ w) + (x.flip(1) @ w)

    trace = tuned(twice, *operands)
    assert [len(timing.nodes) for timing in timings(trace)] == [1, 2]  # only x itself is cold
    assert "when timed, ATen was 2.00 times as fast as generated code" in reasons(trace, "fallback")
    assert [way.generates for way, _ in timer.calls] == [False, True, True, False, False, True] * 2
    # A computed operand stays where it is, and a weight moves from copy to copy.
    addresses = [[x.data_ptr() for x in inputs] for _, inputs in timer.calls[6:]]
    assert [len(set(column)) for column in zip(*addresses, strict=True)] == [1, 3]


def test_one_slow_call_does_not_decide_and_rounds_are_limited(timer, operands):
    spike = iter([0.1])
    timer.seconds = lambda way: 2e-6 if way.generates else next(spike, 1e-6)
    assert fallbacks(tuned(product, *operands)) == {"mm"}
    assert len(timer.calls) == 2 * autotuning.MAX_ROUNDS


def test_times_are_remembered_unless_the_entry_is_damaged(timer, operands):
    (first,) = timings(tuned(product, *operands))
    timer.calls.clear()
    (second,) = timings(tuned(product, *operands))
    assert (first.is_remembered, second.is_remembered, timer.calls) == (False, True, [])
    assert second.seconds == first.seconds and str(second).startswith("remembered")

    entry = cache.directory() / first.key
    entry.write_bytes(entry.read_bytes()[:-3])
    (third,) = timings(tuned(product, *operands))
    assert not third.is_remembered and timer.calls


def test_a_tile_is_remembered_and_an_unwritable_cache_is_no_error(monkeypatch, tmp_path):
    seconds = {autotuning.ATEN: 2.0, autotuning.Way(True, Tile(True, False, 6, 64)): 1.0}
    autotuning._remember("0" * 40, seconds)
    assert autotuning._recall("0" * 40) == seconds
    (tmp_path / "file").touch()
    monkeypatch.setenv("MINDUCTOR_CACHE_DIR", str(tmp_path / "file"))
    autotuning._remember("0" * 40, seconds)
    assert autotuning._recall("0" * 40) is None


def test_the_key_covers_what_matters():
    def key(w, alpha=1, **options):
        graph = torch.fx.Graph()
        nodes = [graph.placeholder(name) for name in "bxw"]
        call = graph.call_function(torch.ops.aten.addmm.default, tuple(nodes), {"alpha": alpha})
        for node, value in zip([*nodes, call], [w[0], w, w, w], strict=True):
            node.meta["val"] = value
        return autotuning._key(trials.Trial(call), minductor.Options(**options), w.device)

    w = torch.ones(4, 4)
    assert key(w) == key(torch.zeros(4, 4))
    keys = [key(w), key(w.t()), key(w[:2, :2]), key(w.double()), key(w, 2), key(w, tiling=False)]
    torch.set_num_threads(1)
    keys.append(key(w))
    assert len(set(keys)) == len(keys)


def test_a_trial_has_the_traced_operands_and_leaves_the_rest_alone(timer):
    x, w = whole(8, 512)[:, :256], whole(256, 256, dtype=torch.int8)
    seen = []

    def seconds(way):
        is_tracing = torch._C._len_torch_dispatch_stack() > 0
        has_python = torch._C._dispatch_tls_is_dispatch_key_included("PythonDispatcher")
        seen.append(is_tracing or has_python)
        return 1.0

    timer.seconds = seconds
    state = torch.get_rng_state()
    tuned(lambda x, w: x @ w.float().t(), x, w, dynamic=True)
    assert torch.equal(torch.get_rng_state(), state) and not any(seen)
    for made, given in zip(timer.calls[0][1], (x, w), strict=True):
        assert (made.shape, made.stride(), made.dtype) == (given.shape, given.stride(), given.dtype)
        assert made.data_ptr() != given.data_ptr()


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (F.conv2d, [(1, 32, 32, 32), (16, 32, 1, 1)]),
        pytest.param(F.scaled_dot_product_attention, [(1, 2, 64, 64)] * 3, marks=pytest.mark.slow),
    ],
)
def test_other_operators(function, sizes):
    (timing,) = timings(tuned(lambda *args: function(*args), *(whole(*size) for size in sizes)))
    assert [str(way) for way in timing.seconds] == ["ATen", "generated code"]


def test_what_is_not_timed(timer, operands, data_dependent_capture):
    class Subclass(NumbaTarget):
        claims_contractions = True

        def _choose(self, workload):
            return autotuning.Choice(False, "it said so")

    small = tuned(product, whole(4, 4), whole(4, 4))
    assert reasons(small, "fallback") == ["it is too small to repay its compile"]
    assert reasons(tuned(product, *operands, target=Subclass()), "fallback") == ["it said so"]
    tuned(lambda x, w: x[x[:, 0].nonzero()[:, 0]] @ w, *operands, target="numba")
    assert timer.calls == []


@pytest.mark.parametrize(("factor", "message"), [(1.01, "from eager's"), (None, "TypeError")])
def test_a_bad_candidate_is_an_error(factor, message, operands, monkeypatch):
    def generate(plans, target, kind):
        scale = factor if plans.kernels else 1
        return types.SimpleNamespace(load=lambda: lambda args: [product(*args) * scale])

    monkeypatch.setattr(autotuning, "generate", generate)
    with pytest.raises(minductor.CompileError, match=f"autotuning failed.*{message}.*\n.*aten.mm"):
        minductor.explain(product, *operands, options={"contractions": "autotune"})


def test_progress_names_the_workload(timer, operands):
    shown = []
    token = progress._activities.set(activities := [])

    def seconds(way):
        with progress.doing("a detail"):
            shown.append(activities[-1])
        return 1.0

    timer.seconds = seconds
    try:
        tuned(product, *operands)
    finally:
        progress._activities.reset(token)
    assert set(shown) == {"autotuning workload 1, a product"}
