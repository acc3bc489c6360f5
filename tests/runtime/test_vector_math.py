"""The error of each vector function, in units in the last place. book/numerics.md quotes these."""

import math

import mpmath
import numpy as np
import pytest
import torch
from support import kernels

import minductor

MAX_ULPS = {
    "exp": 1.5,
    "expm1": 2.5,
    "log": 1.5,
    "log1p": 2,
    "tanh": 3,
    "erf": 6,
    "sin": 1,
    "cos": 1,
}
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0]


def run(name, x):
    trace = minductor.explain(lambda x: getattr(torch, name)(x), x)
    assert f"{name}(" in kernels(trace)[0].source
    return trace.result


def worst_error(actual, exact):
    """`exact` is in a wider type. Where it rounds to NaN or an infinity, so must `actual`."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite])
        spacing = np.spacing(
            np.minimum(
                abs(rounded), np.nextafter(np.finfo(actual.dtype).max, 0, dtype=actual.dtype)
            )
        )
        return np.max(abs(actual - exact)[finite] / spacing[finite], initial=0)


@pytest.mark.parametrize("name", MAX_ULPS)
def test_float32_over_the_whole_range(name):
    x = torch.arange(-(2**31), 2**31, 1021).int().view(torch.float32)
    exact = getattr(torch, name)(x.double()).numpy()
    assert worst_error(run(name, x).numpy(), exact) <= MAX_ULPS[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", MAX_ULPS)
def test_every_seventh_float32(name):
    compiled = torch.compile(lambda x: getattr(torch, name)(x), backend=minductor, dynamic=True)
    for start in range(-(2**31), 2**31, 2**25):
        x = torch.arange(start, start + 2**25, 7).int().view(torch.float32)
        exact = getattr(torch, name)(x.double()).numpy()
        assert worst_error(compiled(x).numpy(), exact) <= MAX_ULPS[name]


@pytest.mark.parametrize("name", MAX_ULPS)
def test_float64_over_the_whole_range(name):
    any_bits = torch.randint(-(2**63), 2**63 - 1, (1500,)).view(torch.float64)
    scales = torch.tensor([1e-3, 1, 4, 30, 500], dtype=torch.float64)
    x = torch.cat([any_bits, (torch.randn(600, 5, dtype=torch.float64) * scales).flatten()])
    actual, eager = run(name, x), getattr(torch, name)(x)
    ordinary = eager.isfinite() & (eager != 0) & x.isfinite()
    torch.testing.assert_close(
        actual[~ordinary], eager[~ordinary], rtol=0, atol=5e-324, equal_nan=True
    )
    with mpmath.workprec(100):
        pairs = zip(x[ordinary].tolist(), actual[ordinary].tolist(), strict=True)
        errors = [abs(getattr(mpmath, name)(a) - y) / math.ulp(y) for a, y in pairs]
    assert max(errors) <= MAX_ULPS[name]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", MAX_ULPS)
def test_special_values(name, dtype):
    info = torch.finfo(dtype)
    x = torch.tensor([*SPECIAL, info.max, info.min, info.tiny, info.tiny * info.eps], dtype=dtype)
    # On ARM, eager's float32 `erf` of a tiny number is 0, so its float64 one is the judge.
    actual, expected = run(name, x), getattr(torch, name)(x.double()).to(dtype)
    torch.testing.assert_close(
        actual, expected, rtol=4 * info.eps, atol=info.tiny * info.eps, equal_nan=True
    )
    assert torch.equal(actual.signbit()[expected == 0], expected.signbit()[expected == 0])


def test_float32_fmod_is_exact_over_the_whole_range():
    any_bits = torch.randint(-(2**31), 2**31, (2, 500_000)).int().view(torch.float32)
    divisors = torch.randn(100_000)
    multiples = divisors * torch.randint(-99, 99, (100_000,))  # where a rest is nearly nothing
    info = torch.finfo(torch.float32)
    edges = torch.tensor([*SPECIAL, info.max, info.tiny, info.tiny * info.eps, 3.0])
    pairs = [any_bits, torch.stack([multiples, divisors]), torch.cartesian_prod(edges, edges).T]
    a, b = torch.cat(pairs, 1)
    trace = minductor.explain(torch.fmod, a, b)
    assert "fmod(" in kernels(trace)[0].source
    with np.errstate(all="ignore"):  # eager's vector version gives up on very large quotients
        exact = torch.from_numpy(np.fmod(a.numpy(), b.numpy()))
    torch.testing.assert_close(trace.result, exact, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(trace.result.signbit()[exact == 0], exact.signbit()[exact == 0])
