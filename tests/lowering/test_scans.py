"""The built-in scans agree with eager on every target, and fuse with the work on both sides."""

import math

import pytest
import torch
from combining_programs import LOWERINGS
from support import LOW_THRESHOLDS, check, check_calls, kernels, reasons, whole

import minductor
from minductor.conformance import check_target

SCANS = {
    "cumsum": torch.cumsum,
    "cumprod": lambda x, dim: (x * 0.1 + 1).cumprod(dim),
    "cummax": lambda x, dim: tuple(x.cummax(dim)),
    "cummin": lambda x, dim: tuple(x.cummin(dim)),
    "logcumsumexp": torch.logcumsumexp,
}


def every_scan(x, dim):
    return [scan(x, dim) for scan in SCANS.values()]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("options", [{}, LOW_THRESHOLDS], ids=["default", "low"])
@pytest.mark.parametrize(
    ("size", "dim"), [((70,), 0), ((2, 67), 1), ((21, 3), 0), ((20, 3), -1), ((2, 5, 3), 1)]
)
def test_each_scan_along_each_kind_of_row(target, size, dim, options):
    trace = check(every_scan, whole(*size), dim, target=target, **options)
    assert len(kernels(trace)) == 1


@pytest.mark.parametrize("size", [(), (1,), (3, 1)])
def test_a_row_of_one_term(size):
    check(every_scan, torch.randn(size), -1)


def test_empty_tensors():
    function = lambda x, y: (every_scan(x, 0), every_scan(x, 1), y + 1)
    check(function, torch.empty(0, 3), torch.ones(2))


@pytest.mark.parametrize("options", [{}, {"block_size": 4}], ids=["one block", "several"])
def test_nan_infinities_and_ties(target, options):
    inf, nan = math.inf, math.nan
    rows = [
        [-inf, -inf, 1, 1, -inf, 0, 2, 2],
        [1, inf, 2, inf, -inf, 3, 3, 1],
        [1, 2, nan, 3, nan, inf, -inf, 0],
        [-0.0, 0.0, -0.0, 500, -500, 500, 1, 1],
    ]
    check(every_scan, torch.tensor(rows), 1, target=target, **options)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float64]
)
def test_integers_wrap_and_promote_as_in_eager(target, dtype):
    def function(x):
        narrow = x.cumsum(1, dtype=torch.int8), x.cumprod(1, dtype=torch.int16)
        return x.cumsum(1), x.cumprod(1), *narrow, *x.cummax(1), *x.cummin(0)

    check(function, torch.randint(0, 100, (3, 9)).to(dtype), target=target, block_size=4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_totals_do_not_stall(target, dtype):
    function = lambda x: (x.cumsum(0), (x > 0).cumsum(0, dtype=dtype) * 2)
    check(function, torch.ones(3000, dtype=dtype), target=target, tolerance=0)


def test_a_long_float32_total_is_as_accurate_as_eagers():
    check(torch.cumsum, torch.rand(2_000_000), 0, tolerance=2e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_distribution_never_falls_and_is_flat_where_a_term_is_zero(dtype):
    p = torch.rand(100_000, dtype=dtype) * (torch.rand(100_000) < 0.5)
    steps = minductor.explain(torch.cumsum, p, 0).result.diff()
    assert (steps >= 0).all() and (steps[p[1:] == 0] == 0).all()


def test_a_long_logcumsumexp_neither_drifts_nor_overflows():
    x = torch.linspace(-200, 200, 100_000)
    result = minductor.explain(torch.logcumsumexp, x, 0).result
    torch.testing.assert_close(result, x.double().logcumsumexp(0).float())


@pytest.mark.sampled(2)
def test_dynamic_sizes(target):
    function = lambda x: every_scan(x[:, 2:], 1)
    calls = [(whole(rows, length),) for rows, length in [(3, 9), (2, 70), (5, 4)]]
    trace = check_calls(function, *calls, dynamic=True, target=target)
    assert len(trace.graphs) == 1


@pytest.mark.parametrize("name", ["cumsum", "logcumsumexp"])
def test_gradients(name):
    x = torch.randn(4, 30, requires_grad=True)
    trace = check(SCANS[name], x, 1, backward=True)
    assert [len(graph.kernels) for graph in trace.graphs] == [1, 1]


def nucleus(x):
    p = x.softmax(-1)
    return (p.cumsum(-1) - p - 0.9).clamp(min=0)


def in_place(x):
    x.cumsum_(1)
    return x * 2


ONE_KERNEL = {
    "after a softmax": nucleus,
    "before a sum": lambda x: x.exp().cumsum(1).sqrt().sum(1),
    "over its own total": lambda x: (y := x.exp()).cumsum(1) / y.sum(1, keepdim=True),
    "of a scan": lambda x: (x.cumsum(1).tanh() + x).cumsum(1).cummax(1).values,
    "from the end": lambda x: x.flip(0).cumsum(0).flip(0) * x,
    "of a stored tensor, from the end": lambda x: (y := x.exp(), y.flip(1).cumsum(1)),
    "of a constant": lambda x: torch.ones_like(x).cumsum(1) * x,
    "of a padded row": lambda x: torch.nn.functional.pad(x, (2, 1), value=1.0).cumsum(1) * 2,
    "of a lookup": lambda x: x[:, (x[0] > 0).long()].exp().cumsum(1) + 1,
    "in place": in_place,
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_a_scan_fuses_on_both_sides(target, name):
    trace = check(ONE_KERNEL[name], torch.randn(5, 70), target=target)
    assert len(kernels(trace)) == 1


APART = {
    "shifted": (lambda x: x.cumsum(1).roll(1, 1) + x, "but"),
    "over its last": (lambda x: (y := x.exp().cumsum(1)) / y[:, -1:], "but"),
    "both ways": (lambda x: x.cumsum(1).flip(1).cumsum(1), "but"),
    "across": (lambda x: x.cumsum(1).cumsum(0), "different dimensions"),
    "cut up": (
        lambda x: x.cumsum(1).view(6, 2, 3).transpose(1, 2).clone().relu() + x[0, :2],
        "cut",
    ),
}


@pytest.mark.parametrize("name", APART)
def test_a_reader_of_other_elements_stays_apart(name):
    function, reason = APART[name]
    trace = check(function, torch.randn(6, 6))
    assert len(kernels(trace)) == 2
    assert any(reason in refusal for refusal in reasons(trace, "refuse"))


class Passing(minductor.extend.Target):
    """Knows only plain loops, and has another target run them."""

    def __init__(self, target):
        self.target = minductor.extend.get_target(target)

    def emit(self, plan, options):
        assert "scan(" not in repr(plan) and "reduce(" not in repr(plan)
        return self.target.emit(plan, options)


def with_own_softmax(x):
    return x.softmax(1).cumsum(1), x + 1


def test_a_target_is_given_no_scan_unless_it_claims_them():
    options = {"target": Passing("interpreter"), "lowerings": LOWERINGS}
    check(with_own_softmax, torch.randn(3, 9), left_to_aten={"_softmax", "cumsum"}, **options)


@pytest.mark.sampled(3)
def test_a_target_that_claims_them_is_given_plain_loops(target):
    mine = Passing(target)
    mine.claims_scans = True
    check(with_own_softmax, torch.randn(3, 40), target=mine, lowerings=LOWERINGS)
    assert check_target(mine, only="scans")


def test_a_scan_in_the_body_of_a_loop():
    function = lambda x: torch.while_loop(lambda t: t.sum() < 500, lambda t: (t.cumsum(0),), (x,))
    check(function, torch.ones(6))


def test_find_divergence_looks_inside_a_scan():
    def wrong(x, dim):
        return minductor.extend.Scan.create(
            device=x.device,
            dtypes=[x.dtype],
            inner_fn=lambda index: [x.load(index)],
            size=x.size,
            axis=dim,
            combine_fn=lambda a, b: [a[0] * b[0]],
            identity=[1],
        )[0]

    x, lowerings = torch.randn(3, 9), {torch.ops.aten.cumsum: wrong}
    assert minductor.find_divergence(nucleus, x) is None
    found = minductor.find_divergence(nucleus, x, options={"lowerings": lowerings})
    assert (found.stage, found.origin.operator) == ("ir", "aten.cumsum.default")


def test_a_division_in_an_index_does_not_cut_up_the_row():
    check(lambda x: x.t().flatten().cumsum(0), whole(6, 8))


def test_an_unused_position_is_not_stored():
    trace = check(lambda x: x.cummax(0).values, whole(9))
    (kernel,) = kernels(trace)
    assert [buffer.dtype for buffer in kernel.plan.writes] == [torch.float32]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumsum(0, dtype=torch.bool),
        lambda x: x.long().logcumsumexp(0),
        lambda x: x.cumsum(2),
    ],
)
def test_what_eager_rejects_is_an_error(function):
    with pytest.raises((RuntimeError, IndexError)):
        function(torch.ones(3))
    with pytest.raises((RuntimeError, IndexError)):
        torch.compile(function, backend=minductor)(torch.ones(3))
