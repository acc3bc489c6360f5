"""The fused generator."""

import pytest
import torch
import torch.nn.functional as F
from support import LOW_THRESHOLDS, fallbacks, kernels

import minductor

N = 200_000
SIGMAS = 5 / N**0.5  # five standard errors, for a statistic whose variance is 1


def draw(function, *args, seed=0, **options):
    torch.manual_seed(seed)
    trace = minductor.explain(function, *args, options=options)
    assert kernels(trace)
    assert fallbacks(trace) == {"randint"}  # the seed
    return trace.result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_uniform_numbers(dtype, target):
    x = draw(lambda: torch.rand(N, dtype=dtype), target=target).double()
    assert x.min() >= 0
    assert x.max() < 1
    counts = (x * 16).long().bincount()
    assert ((counts - N / 16) ** 2 / (N / 16)).sum() < 50  # chi-squared, with 15 degrees of freedom
    assert abs(torch.corrcoef(torch.stack([x[1:], x[:-1]]))[0, 1]) < SIGMAS


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_normal_numbers(dtype, target):
    x = draw(lambda: torch.randn(N, dtype=dtype), target=target).double()
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs((x**power).mean() - moment) < SIGMAS * variance**0.5


@pytest.mark.parametrize(
    ("fill", "mean", "variance"),
    [
        (lambda x: x.uniform_(-1, 5), 2, 3),
        (lambda x: x.normal_(3, 2), 3, 4),
        (lambda x: x.bernoulli_(0.2), 0.2, 0.16),
    ],
)
def test_distributions_with_parameters(fill, mean, variance):
    x = draw(lambda x: fill(x + 1), torch.zeros(N)).double()
    assert abs(x.mean() - mean) < SIGMAS * variance**0.5
    assert abs(x.var() / variance - 1) < 2 * SIGMAS


def test_two_draws_in_one_graph_are_independent():
    pair = draw(lambda: torch.stack([torch.rand(N), torch.rand(N)]))
    assert abs(torch.corrcoef(pair)[0, 1]) < SIGMAS


def test_a_draw_that_is_used_twice_is_the_same_draw():
    x, y = draw(lambda: (r := torch.rand(6, 7), r.t().flip(0) * 2))
    assert torch.equal(y, x.t().flip(0) * 2)


def test_the_seed_alone_decides_the_numbers():
    noise = lambda: torch.rand(300, 70)
    first = draw(noise)
    assert not torch.equal(first, draw(noise, seed=1))
    assert torch.equal(first, draw(noise, target="interpreter"))
    for threads in (1, 3):
        torch.set_num_threads(threads)
        assert torch.equal(first, draw(noise, **LOW_THRESHOLDS))


def test_each_call_draws_anew():
    compiled = torch.compile(lambda: torch.randn(20), backend=minductor)
    assert not torch.equal(compiled(), compiled())


@pytest.mark.parametrize("p", [0.1, 0.75])
def test_dropout_masks_agree_forward_and_backward(p, target):
    x = torch.ones(N, requires_grad=True)
    y = draw(lambda x: F.dropout(x * 2, p), x, target=target)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y.detach())
    assert abs((y == 0).double().mean() - p) < SIGMAS / 2
    torch.testing.assert_close(y.max(), torch.tensor(2 / (1 - p)))


def test_fallback_random_gives_eagers_numbers():
    def noisy(x):
        return F.dropout(x + torch.randn(9), 0.5) * torch.rand_like(x)

    x = torch.ones(5, 9)
    torch.manual_seed(3)
    expected = noisy(x)
    torch.manual_seed(3)
    trace = minductor.explain(noisy, x, options={"fallback_random": True})
    torch.testing.assert_close(trace.result, expected)


@pytest.mark.parametrize(
    "rare_events",
    [
        lambda: torch.empty(10**8, dtype=torch.bool).bernoulli_(1e-12).sum(),
        lambda: (~torch.empty(10**8, dtype=torch.bool).bernoulli_(1 - 1e-12)).sum(),
        lambda: (F.dropout(torch.ones(10**8), 1e-12) == 0).sum(),
    ],
)
def test_a_tiny_chance_is_not_rounded_up(rare_events):
    """With 24 random bits, each of these would happen about six times."""
    assert draw(rare_events) == 0


@pytest.mark.parametrize(("p", "count"), [(0.0, 0), (1e-12, 0), (1.0, 1000)])
def test_certain_outcomes(p, count, target):
    assert draw(lambda: torch.empty(1000).bernoulli_(p), target=target).sum() == count
