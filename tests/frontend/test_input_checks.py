"""Inputs that pass Dynamo's guards, but that kernels must not be given."""

import numpy as np
import pytest
import torch
from support import kernels, observe, whole
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.autograd import forward_ad

import minductor


@pytest.fixture
def compile_(target):
    with minductor.record() as trace:
        yield lambda f, **how: torch.compile(
            f, backend=minductor, options={"target": target}, fullgraph=True, **how
        )
    assert kernels(trace)


def in_eager(reason):
    return pytest.warns(UserWarning, match=f"running a graph in eager, because .*{reason}")


def double_into(target, source):
    target.copy_(source * 2)
    return source + 1


def windows(first, second, length=40):
    line = torch.arange(100.0)
    return line[first : first + length], line[second : second + length]


def assert_agrees(compiled, function, make):
    torch.testing.assert_close(observe(compiled, make()), observe(function, make()))


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_that_overlap_only_on_a_later_call(dynamic, compile_):
    compiled = compile_(double_into, dynamic=dynamic)
    assert_agrees(compiled, double_into, lambda: (torch.arange(40.0), torch.ones(40)))
    with in_eager("shares memory"):
        assert_agrees(compiled, double_into, lambda: windows(1, 0))
    with in_eager("shares memory"):
        assert_agrees(compiled, double_into, lambda: windows(0, 39))
    assert_agrees(compiled, double_into, lambda: windows(0, 40))  # which touch, and no more


def test_inputs_that_overlap_differently_on_a_later_call(compile_):
    compiled = compile_(double_into, dynamic=False)
    for _ in range(2):
        assert_agrees(compiled, double_into, lambda: windows(1, 0))
    for make in (lambda: windows(3, 0), lambda: windows(6, 5), lambda: windows(0, 50)):
        with in_eager("shares memory"):
            assert_agrees(compiled, double_into, make)
    with in_eager("shares memory"):
        assert_agrees(compiled, double_into, lambda: (torch.arange(40.0), torch.ones(40)))


def test_a_view_of_an_input_that_overlaps_another(compile_):
    function = lambda target, source: (double_into(target, source), source[:3], target[5])
    assert_agrees(compile_(function), function, lambda: windows(1, 20))


def test_two_storages_in_the_same_memory(compile_):
    def make():
        array = np.arange(41.0)
        return torch.from_numpy(array[1:]), torch.from_numpy(array[:-1])

    with in_eager("shares memory"):
        assert_agrees(compile_(double_into), double_into, make)


def test_interleaved_inputs_that_were_traced_so_run_compiled(compile_):
    compiled = compile_(double_into)
    for _ in range(2):
        assert_agrees(compiled, double_into, lambda: torch.arange(24.0).view(3, 8).chunk(2, 1))


def test_inputs_that_are_only_read_may_overlap(compile_):
    function = lambda total, a, b: total.add_(a * b)
    compiled = compile_(function)
    assert_agrees(compiled, function, lambda: (torch.ones(40), *windows(0, 50)))
    assert_agrees(compiled, function, lambda: (torch.ones(40), *windows(0, 1)))


def test_overlap_with_an_input_that_a_training_graph_writes(compile_):
    def step(x, state, seen):
        state.add_(1)
        return x * (seen + 0)

    compiled, x = compile_(step), whole(40).requires_grad_()
    assert_agrees(compiled, step, lambda: (x, torch.ones(40), torch.ones(40)))
    with in_eager("shares memory"):
        assert_agrees(compiled, step, lambda: (x, *windows(0, 1)))


@pytest.mark.parametrize("part", [slice(None), slice(1, None)])
def test_a_zero_tensor(part, compile_):
    x = torch.randn(5, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert zeros._is_zerotensor()
    compiled, x = compile_(lambda x, g: x - 0.1 * g), x.detach()[part]
    torch.testing.assert_close(compiled(x, x), 0.9 * x)
    with in_eager("no memory"):
        assert torch.equal(compiled(x, zeros[part]), x)


def test_a_zero_tensor_as_a_gradient(compile_):
    x = torch.randn(5, requires_grad=True)
    (gradient,) = torch.autograd.grad(compile_(lambda x: x.sin())(x).sgn().sum(), x)
    assert torch.equal(gradient, torch.zeros(5))


def test_fake_tensors(compile_):
    compiled, real = compile_(lambda x: (x @ x).sin() + 1), torch.randn(8, 8)
    compiled(real)
    with FakeTensorMode(allow_non_fake_inputs=True):
        fake = torch.randn(8, 8)
        for x in (fake, real):
            with in_eager("FakeTensorMode"):
                assert isinstance(compiled(x), FakeTensor)
    with in_eager("no memory"):
        assert isinstance(compiled(fake), FakeTensor)
    torch.testing.assert_close(compiled(real), (real @ real).sin() + 1)


def test_a_fake_gradient_is_an_error(compile_):
    x = torch.randn(8, requires_grad=True)
    y = compile_(lambda x: x.sin())(x)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(RuntimeError, match="fake"):
        torch.autograd.grad(y, x, torch.ones(8))


def test_an_input_whose_memory_was_freed_is_an_error(compile_):
    compiled, x = compile_(lambda x: x + 1), torch.ones(8)
    compiled(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has been freed"):
        compiled(x)


def test_forward_mode_tangents_are_carried(compile_):
    compiled, x = compile_(lambda x: (x * x).sum(0)), whole(3, 4)
    compiled(x)
    with forward_ad.dual_level():
        torch.testing.assert_close(compiled(x), (x * x).sum(0))  # with no tangent, it is compiled
        with in_eager("tangent"):
            result = compiled(forward_ad.make_dual(x, torch.ones(3, 4)))
        torch.testing.assert_close(forward_ad.unpack_dual(result).tangent, 2 * x.sum(0))


def test_a_tangent_on_a_gradient_is_an_error(compile_):
    x = torch.randn(4, requires_grad=True)
    y = compile_(lambda x: x.sin())(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="tangents"):
        torch.autograd.grad(y, x, forward_ad.make_dual(torch.ones(4), torch.ones(4)))
