"""Symbolic sizes that are 0 or 1 in some call, or that leave their range on a later one."""

import pytest
import torch
import torch.nn.functional as F
from support import check_calls, fallbacks, kernels, recording, whole

import minductor


def gate(x):
    return x * F.avg_pool2d(x, 7, divisor_override=1)


def test_a_pooled_size_of_one_broadcasts(target):
    calls = [(whole(2, 3, n, n).requires_grad_(),) for n in (7, 8, 13)]
    check_calls(gate, *calls, backward=True, target=target)


def assign(x, y):
    return y.clone().copy_(x[::4])


# With x of 3 or 4 elements, `x[::4]` has one.
STRETCHES_ONE_ELEMENT = {
    "add": lambda x, y: x[::4] + y,
    "add_a_formula": lambda x, y: y + (x[::4] * 2).abs(),
    "where": lambda x, y: torch.where(x[::4] > 0, y, x[1::4]),
    "expand": lambda x, y: (x[::4] + 1).expand(y.size(0)) * 2,
    "copy": assign,
    "index": lambda x, y: y.view(1, -1).expand(6, -1)[x[::4].abs().long(), y.abs().long()],
}


@pytest.mark.parametrize("name", STRETCHES_ONE_ELEMENT)
@pytest.mark.sampled(3)
def test_a_derived_size_of_one_broadcasts(name, target):
    calls = [(whole(n), whole(m)) for n, m in [(3, 50), (4, 60), (40, 10)]]
    check_calls(STRETCHES_ONE_ELEMENT[name], *calls, dynamic=True, target=target)


def test_index_put_broadcasts_what_tracing_does_not_compare(target):
    def function(x, y):
        places = x[::4].abs().long(), y.abs().long()
        return torch.zeros(6, 6).index_put(places, x[1::4], accumulate=True)

    calls = [(whole(n), whole(m)) for n, m in [(3, 50), (40, 10), (4, 60)]]
    check_calls(function, *calls, dynamic=True, target=target, left_to_aten={"index_put"})


def test_a_size_that_no_guard_settles_is_broadcast_at_run_time(target, monkeypatch):
    monkeypatch.setattr("minductor.lowering.sizes.statically_known_true", lambda _: False)
    calls = [(whole(n), whole(m)) for n, m in [(3, 50), (40, 10)]]
    trace = check_calls(lambda x, y: x[::4] + y, *calls, dynamic=True, target=target)
    assert "min(" in str(trace.graphs[0].stages["ir"])


def test_sizes_that_are_guarded_equal_cost_nothing_to_broadcast():
    halves = lambda x: x[::2] + F.avg_pool1d(x[None], 1, 2)[0]
    # Tracing in torch 2.11 guards on the parity of a pooled length, whatever the backend.
    other = 13 if torch.__version__.startswith("2.11.") else 12
    trace = check_calls(halves, (whole(9),), (whole(other),), dynamic=True)
    assert len(trace.graphs) == 1
    assert "min(" not in str(trace.graphs[0].stages["ir"])


# With x of 5 rows or fewer, `x[5:]` has none.
HAS_AN_EMPTY_PIECE = {
    "cat": lambda x: torch.cat([x[5:], x * 2, x[5:]]),
    "cat_of_many": lambda x: torch.cat([x[5:] + 1, x] * 3),
    "sum": lambda x: x[5:].sum(0) + x,
    "pad": lambda x: F.pad(x[5:] * 2, (0, 0, 1, 2), value=3.0),
    "reshape": lambda x: (x[5:] + 1).t().reshape(-1).sum() + x,
}


@pytest.mark.parametrize("name", HAS_AN_EMPTY_PIECE)
@pytest.mark.sampled(3)
def test_a_derived_size_of_zero(name, target):
    calls = [(whole(n, 3),) for n in (5, 6, 9)]
    check_calls(HAS_AN_EMPTY_PIECE[name], *calls, dynamic=True, target=target)


def test_cat_skips_an_empty_vector_of_another_rank(target):
    function = lambda x, y: torch.cat([x[5:], y * 2], 1)
    check_calls(function, (whole(5), whole(3, 4)), dynamic=True, target=target)


# Each has arguments that are valid, and then others that are not.
LEAVES_ITS_RANGE = {
    "select": (lambda x, row, i: x[i] + row, 2, [9, -9]),
    "select_scatter": (lambda x, row, i: x.select_scatter(row, 0, i), 2, [4, 9, -5]),
    "select_scatter_in_place": (lambda x, row, i: x.copy_(x.select_scatter(row, 0, i)), 2, [4]),
    "slice_scatter_stop": (lambda x, row, i: x.slice_scatter(x[:2] + row, 0, 0, i), 2, [3, 4]),
    "slice_scatter_start": (lambda x, row, i: x.slice_scatter(x[:2] + row, 0, i), 2, [3, 9]),
    "slice_scatter_in_place": (
        lambda x, row, i: x.copy_(x.slice_scatter(row[None], 0, i)),
        3,
        [2],
    ),
    "index_add": (lambda x, row, i: x.index_add(0, torch.arange(i), x[:3] + row), 3, [2, 4]),
    "max": (lambda x, row, i: x[i:].max() + row, 2, [4]),
}


@pytest.mark.parametrize("name", LEAVES_ITS_RANGE)
def test_what_eager_rejects_on_a_later_call_raises(name, target):
    function, valid, invalid = LEAVES_ITS_RANGE[name]
    compiled = torch.compile(function, backend=minductor, options={"target": target}, dynamic=True)
    x, row = whole(4, 3), whole(3)
    with recording() as trace:
        torch.testing.assert_close(compiled(x.clone(), row, valid), function(x.clone(), row, valid))
    assert kernels(trace) and not fallbacks(trace)
    for number in invalid:
        for version in (function, compiled):
            given = x.clone()
            with pytest.raises((IndexError, RuntimeError)) as caught:
                version(given, row, number)
            assert "CompileError" not in str(caught.value)
            assert torch.equal(given, x)


def test_an_index_from_data_is_checked_once_it_is_known(target, data_dependent_capture):
    function = lambda x, row, i: x.select_scatter(row, 0, i.item())
    compiled = torch.compile(function, backend=minductor, options={"target": target})
    x, row = whole(4, 3), whole(3)
    with recording() as trace:
        for i in map(torch.tensor, (1, -1)):
            torch.testing.assert_close(compiled(x, row, i), function(x, row, i))
    assert "select_scatter" not in fallbacks(trace)
    with pytest.raises(IndexError, match="out of range"):
        compiled(x, row, torch.tensor(4))


@pytest.mark.parametrize(
    "number", [lambda n: round(2.0**n), lambda n: int(10.0**n), lambda n: 2 ** (n * n)]
)
def test_nothing_is_computed_from_a_guessed_size(number, target, data_dependent_capture):
    calls = [(whole(4), torch.tensor(n)) for n in (4, 0)]
    function = lambda x, n: x * number(n.item())
    check_calls(function, *calls, target=target, left_to_aten={"_local_scalar_dense"})


# Each takes a 4 x 3 tensor and a number from data. Tracing assumes what holds for the first number.
ASSUMES_SOMETHING = {
    "broadcast": (lambda x, n: x[: n.item()] * x, 4, [2]),
    "narrow": (lambda x, n: x.narrow(0, n.item(), 2) + 1, 1, [3, -9]),
    "split": (lambda x, n: (x + 1).split([n.item(), 1])[1] * 2, 3, [900, -1]),
    "view": (lambda x, n: (x + 1).view(n.item(), 2, 3).sum(0), 2, [900]),
    "ones": (lambda x, n: torch.ones(n.item()).sum() + x, 2, [-1]),
}


@pytest.mark.parametrize("name", ASSUMES_SOMETHING)
def test_what_tracing_assumed_about_data_is_checked(name, target, data_dependent_capture):
    (function, valid, invalid), x = ASSUMES_SOMETHING[name], whole(4, 3)
    compiled = torch.compile(function, backend=minductor, options={"target": target})
    with recording() as trace:
        number = torch.tensor(valid)
        torch.testing.assert_close(compiled(x, number), function(x, number))
    (graph,) = trace.graphs
    assert graph.kernels
    call = graph.stages["code"].load()  # with no guard of Dynamo's to catch anything first
    for number in map(torch.tensor, invalid):
        with pytest.raises((IndexError, RuntimeError)):
            function(x, number)
        with pytest.raises((IndexError, RuntimeError)):
            call([number if given.ndim == 0 else x for given in graph.inputs])
