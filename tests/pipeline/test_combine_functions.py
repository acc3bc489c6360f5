"""Reductions and scans with a user's own combine function, and a tuple of state."""

import math
import re

import pytest
import torch
from combining_programs import LOWERINGS, aten, recurrence
from support import LOW_THRESHOLDS, check, check_calls, kernels, reasons

import minductor
from minductor import extend
from minductor.debug.evaluation import evaluate
from minductor.extend import ops

THRESHOLDS = pytest.mark.parametrize("options", [{}, LOW_THRESHOLDS], ids=["default", "low"])


@pytest.mark.sampled(3)
@THRESHOLDS
@pytest.mark.parametrize(("size", "dim"), [((3, 37), 1), ((9, 20), 0), ((50,), 0), ((3, 1), 1)])
def test_online_softmax(target, size, dim, options):
    x = torch.randn(size) * 30
    x.view(-1)[::3] = -math.inf
    check(torch.softmax, x, dim, lowerings=LOWERINGS, target=target, **options)


@pytest.mark.sampled(3)
@THRESHOLDS
@pytest.mark.parametrize("dims", [(2,), (0,), (0, 2), (0, 1, 2)])
def test_welford(target, dims, options):
    function = lambda x: torch.var_mean(x, dims)
    check(function, torch.randn(4, 3, 19), lowerings=LOWERINGS, target=target, **options)


@pytest.mark.sampled(2)
@THRESHOLDS
@pytest.mark.parametrize("dim", [0, -1])
def test_a_scan_that_does_not_commute(target, dim, options):
    function = lambda decay, x: recurrence(decay.sigmoid(), x, dim).tanh()
    args = torch.randn(5, 70), torch.randn(5, 70)
    trace = check(function, *args, lowerings=LOWERINGS, target=target, **options)
    assert len(kernels(trace)) == 1


def test_dynamic_sizes(target):
    def function(x):
        return torch.var_mean(x.softmax(1).cumsum(1), 1), x.sum(1)

    calls = [(torch.randn(size),) for size in [(3, 20), (2, 50), (4, 3)]]
    check_calls(function, *calls, dynamic=True, lowerings=LOWERINGS, target=target)


def test_no_terms_give_the_identity(target, data_dependent_capture):
    function = lambda x: torch.var_mean(x[x > 0], correction=-1)
    options = {"lowerings": LOWERINGS, "target": target}
    trace = minductor.explain(function, -torch.ones(5), options=options)
    assert kernels(trace) and trace.result == (0, 0)


def test_the_components_share_one_pass():
    trace = check(torch.softmax, torch.randn(8, 100), 1, lowerings=LOWERINGS)
    (kernel,) = kernels(trace)
    assert sum(isinstance(step, extend.Loop) for step in kernel.plan.steps) == 2  # and not 3


@pytest.mark.parametrize("function", [lambda x: torch.var_mean(x, 1), lambda x: x.softmax(1)])
def test_it_uses_vectors_and_threads(function):
    trace = check(function, torch.randn(256, 1000), lowerings=LOWERINGS)
    (kernel,) = kernels(trace)
    assert "max_threads" in kernel.code.launch
    # Only the combine function has a maximum in one, or a division in the other.
    vector_instruction = r"\bv(div|cmp\w*)ps\s.*%[yz]mm|\bf(div|cm\w*)(\s+v\d+)?\.4s"
    assert re.search(vector_instruction, kernel.asm()["asm"])


def test_one_long_row_is_split_between_threads_and_read_once():
    x = torch.randn(1_000_003) + 1000  # the mean of squares would lose every digit of the variance
    trace = check(torch.var_mean, x, lowerings=LOWERINGS, tolerance=1e-4)
    assert reasons(trace, "split")
    first, second = kernels(trace)
    assert len(first.plan.writes) == 3 and "max_threads" in first.code.launch
    assert set(second.plan.reads) == set(first.plan.writes)


def test_an_instruction_in_a_combine_function(target):
    plus = extend.Instruction("plus", lambda a, b: a + b)
    lowering = lambda x, dim: scan_of(x, combine_fn=lambda a, b: [plus(a[0], b[0])])
    check(torch.cumsum, torch.randn(9), 0, lowerings={aten.cumsum: lowering}, target=target)


def test_between_two_products():
    function = lambda q: (q @ q.mT).softmax(-1) @ q
    trace = check(function, torch.randn(2, 40, 8), lowerings=LOWERINGS, contractions="generated")
    assert [kernel.plan.kind for kernel in kernels(trace)] == [
        "contraction",
        "loops",
        "contraction",
    ]


def test_the_explorer_finds_the_values_of_one_iteration():
    x, decay = torch.randn(3, 6), torch.rand(3, 6)
    function = lambda x, decay: (recurrence(decay, x, 1), torch.var_mean(x, 1)[1])
    trace = check(function, x, decay, lowerings=LOWERINGS)
    scan, mean = evaluate(trace.graphs[0]).values()
    for snapshot, expected in ((scan, recurrence(decay, x, 1)[2, 3]), (mean, x[2].mean())):
        values = snapshot.values_at({"i0": 2, "r0": 3})
        assert values[snapshot.operation.store.value] == pytest.approx(expected.item(), rel=1e-4)


def scan_of(x, **changes):
    settings = {
        "device": x.device,
        "dtypes": [x.dtype],
        "inner_fn": lambda index: [x.load(index)],
        "size": x.size,
        "axis": 0,
        "combine_fn": lambda a, b: [a[0] + b[0]],
        "identity": [0],
    }
    return extend.Scan.create(**settings | changes)[0]


MISTAKES = {
    "one identity for each": lambda x: {"identity": [0, 0]},
    "cannot be kept in torch.float16": lambda x: {"dtypes": [torch.float16]},
    "has no axis 1": lambda x: {"axis": 1},
    "combine_fn must return a tuple": lambda x: {"combine_fn": lambda a, b: a[0] + b[0]},
    "inner_fn must return a tuple": lambda x: {"inner_fn": x.load},
    "only its arguments and constants": lambda x: {"combine_fn": lambda a, b: [x.load([0]) + b[0]]},
    r"two identities as \[-inf\], but gave \[nan\]": lambda x: {
        "combine_fn": lambda a, b: [b[0] + ops.log1p(ops.exp(a[0] - b[0]))],
        "identity": [-math.inf],
    },
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_an_error_that_names_it(message):
    lowering = lambda x, dim: scan_of(x, **MISTAKES[message](x))
    with pytest.raises(minductor.CompileError, match=message):
        minductor.explain(
            torch.cumsum, torch.ones(5), 0, options={"lowerings": {aten.cumsum: lowering}}
        )
