"""A check is left out where it cannot fail, and nowhere else."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import check, kernels
from torch import arange

import minductor


def has_checks(trace):
    return any(kernel.plan.has_checks for kernel in kernels(trace))


ALWAYS_SAFE = {
    "a constant divisor": lambda x, i: i // 17 + i % -3 + i.fmod(5),
    "a size as divisor": lambda x, i: i // x.size(3),
    "a positive divisor": lambda x, i: 100 // i.clamp(min=1),
    "reflect": lambda x, i: F.pad(x, (2, 1, 0, 2), mode="reflect"),
    "replicate": lambda x, i: F.pad(x, (2, 20, 1, 3), mode="replicate"),
    "bicubic": lambda x, i: F.interpolate(x, size=(5, 11), mode="bicubic"),
    "a clamped index": lambda x, i: x[..., i.clamp(0, x.size(3) - 1)],
    "a remainder as index": lambda x, i: x[..., i % 2],
    "a count as index": lambda x, i: x.index_add(3, arange(x.size(3)) // 2, x),
}
SAFE_FOR_STATIC_SIZES = {
    "nearest": lambda x, i: F.interpolate(x, scale_factor=2.0),
    "nearest-exact": lambda x, i: F.interpolate(x, size=(13, 5), mode="nearest-exact"),
    "bilinear": lambda x, i: F.interpolate(x, size=(13, 11), mode="bilinear"),
    "corners": lambda x, i: F.interpolate(x, size=(9, 20), mode="bilinear", align_corners=True),
    "the widest reflection": lambda x, i: F.pad(x, (8, 8, 6, 6), mode="reflect"),
    "a byte as index": lambda x, i: x.flatten()[i.to(torch.uint8).long()],
}
SAFE = ALWAYS_SAFE | SAFE_FOR_STATIC_SIZES


@pytest.mark.parametrize(
    ("name", "dynamic"), [(name, False) for name in SAFE] + [(name, True) for name in ALWAYS_SAFE]
)
@pytest.mark.sampled(3)
def test_a_check_that_cannot_fail_is_left_out(name, dynamic, target):
    x, i = torch.rand(2, 3, 7, 9), torch.tensor([-(2**63), -40, -1, 0, 3, 300, 2**63 - 1, 5])
    assert not has_checks(check(SAFE[name], x, i, dynamic=dynamic, target=target))


def stored(i):
    """The same numbers, by a formula too costly to compute again for each use."""
    return i + sum((i + k) % 1 for k in range(3))


def overwritten(x, i):
    places = stored(arange(8)).index_copy(0, torch.tensor([3]), i[:1])
    return x[places]


# `x` has 8 elements. Each is out of range, or divides by zero, in a way that is easy to overlook.
UNSAFE = {
    "one too high": lambda x, i: x[i.clamp(0, len(x))],
    "one too low": lambda x, i: x[(-i).clamp(-len(x) - 1, 0)],
    "negative where that is not allowed": lambda x, i: x.gather(0, (-i).clamp(-1, 3)),
    "the lowest integer has no absolute value": lambda x, i: x[i.abs().clamp(max=3)],
    "a sum that overflows": lambda x, i: x[(i.clamp(min=0) + 1).clamp(max=3)],
    "a narrow sum that overflows": lambda x, i: x[(arange(8).char() + 125).clamp(max=3).long()],
    "a cast that wraps": lambda x, i: x[(arange(8) + 125).char().clamp(max=3).long()],
    "a float that rounds up": lambda x, i: x[((arange(8) + 1).float() - 1e-8).long()],
    "a clamped NaN": lambda x, i: x[(x / x).clamp(0, 3).long()],
    "the other side of a choice": lambda x, i: x[torch.where(i < 8, 0, i).clamp(0, 9)],
    "a stored index": lambda x, i: x.expand(5, -1)[:, stored(arange(8) + 1)],
    "a stored index that is overwritten": overwritten,
    "one of five pieces": lambda x, i: x[torch.cat([i, *[arange(k) for k in range(2, 6)]])],
    "a remainder by too much": lambda x, i: x[arange(20) % (len(x) + 1)],
    "a constant divisor of zero": lambda x, i: i // 0,
    "a divisor that passes zero": lambda x, i: 5 // (arange(len(x)) - 2),
    "a divisor that wraps to zero": lambda x, i: 5 // (arange(1, 300).to(torch.uint8)),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", UNSAFE)
def test_a_check_that_can_fail_is_kept(name, dynamic):
    function, args = UNSAFE[name], (arange(8.0), torch.tensor([2**63 - 1, -(2**63), 2]))
    with pytest.raises((IndexError, RuntimeError)):
        function(*args)
    options = {"target": "interpreter"}
    with pytest.raises((IndexError, RuntimeError), match="in kernel"):
        torch.compile(function, backend=minductor, options=options, dynamic=dynamic)(*args)


def test_a_size_that_was_large_enough_when_traced_proves_nothing():
    function = lambda x: x[arange(6)]
    compiled = torch.compile(function, backend=minductor, dynamic=True)
    assert compiled(arange(9)).tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(IndexError, match="in kernel"):
        compiled(arange(5))


def test_each_graph_has_its_own_facts_about_a_size():
    def clamped(x, i):
        return x[i.clamp(0, len(x) - 1)]

    def clamped_if_long(x, i):
        return clamped(x, i) if len(x) > 6 else x

    for function in (clamped_if_long, clamped):
        assert not has_checks(check(function, arange(9), arange(5), dynamic=True))


def test_a_long_chain_of_stored_indices():
    def chain(x):
        i = arange(len(x))
        for k in range(40):
            i = stored((len(x) - k - i).abs())
        return x[i % 2]

    assert not has_checks(check(chain, torch.rand(9), dynamic=True, target="interpreter"))


STEPS = [
    lambda i, k: i + k,
    lambda i, k: k - i,
    lambda i, k: i * k,
    lambda i, k: i.abs(),
    lambda i, k: i // (k or 1),
    lambda i, k: i % (k or 1),
    lambda i, k: i.clamp(min=k),
    lambda i, k: i.clamp(max=k),
    lambda i, k: torch.where(i < k, i + 5, i - 5),
    lambda i, k: (i * 40).to(torch.int8).long(),
    lambda i, k: (i * (k / 7)).long(),
]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(-9, 9)), min_size=1, max_size=4))
def test_an_index_just_past_either_end_always_raises(steps):
    def places():
        i = arange(-3, 9)
        for step, k in steps:
            i = step(i, k)
        return i

    least, greatest = int(places().min()), int(places().max())
    for length, first in [(greatest - least + 9, least + 1), (greatest - least + 1, least - 1)]:
        torch._dynamo.reset()
        function = lambda x: x.gather(0, places() - first)  # noqa: B023
        with pytest.raises(IndexError, match="in kernel"):
            torch.compile(function, backend=minductor, options={"target": "interpreter"})(
                arange(length)
            )
