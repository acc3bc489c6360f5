"""A saved module checks its inputs, and its kernels have names in `torch.profiler`."""

import runpy
from unittest import mock

import pytest
import torch
from support import check, kernels, whole
from torch._subclasses import FakeTensorMode

import minductor
from minductor.extend import KernelCode, Target
from minductor.runtime import guards


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def save(graph):
        path = tmp_path_factory.mktemp("saved") / "minductor_generated.py"
        path.write_text(graph.stages["code"].source)
        return runpy.run_path(str(path), run_name=path.stem)["call"]

    return save


def layer(x, w):
    return (x @ w).relu() + x


@pytest.fixture(scope="module")
def static(save):
    return save(check(layer, whole(3, 4), whole(4, 4), left_to_aten={"mm"}).graphs[0])


def freed(x):
    x.untyped_storage().resize_(0)
    return x


def fake(x):
    return FakeTensorMode().from_tensor(x)


WRONG = {
    "size": (lambda x: x[:2], r"of size \(3, 4\) on cpu, but is .* of size \(2, 4\)"),
    "dimensions": (torch.flatten, r"but is .* of size \(12,\)"),
    "strides": (lambda x: x.t().contiguous().t(), r"strides \(4, 1\), but has \(1, 3\)"),
    "dtype": (torch.Tensor.double, "torch.float32 tensor .* but is a torch.float64"),
    "device": (lambda x: x.to("meta"), "on cpu, but is .* on meta"),
    "sparse": (torch.Tensor.to_sparse, "but is a torch.sparse_coo tensor"),
    "array": (torch.Tensor.numpy, "but is a ndarray"),
    "negated": (torch._neg_view, "memory holds its values"),
    "freed": (freed, "memory holds its values"),
    "fake": (fake, "memory holds its values"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_tensor_is_an_error(static, name):
    spoil, message = WRONG[name]
    args = [spoil(whole(3, 4)), whole(4, 4)]
    with pytest.raises(RuntimeError, match=f"^in_x must .*{message}"):
        static(args)
    assert len(args) == 2


def test_the_inputs_are_counted(static):
    with pytest.raises(RuntimeError, match=r"expected 2 inputs, \['in_x', 'in_w'\], but got 1"):
        static([whole(3, 4)])
    with pytest.raises(TypeError, match="in one list"):
        static(whole(2, 4))


def test_gradients_and_autocast_are_off_as_they_were_for_the_graph(static):
    x, w = torch.randn(5, 4)[2:], torch.randn(4, 4, requires_grad=True)
    with torch.autocast("cpu"):
        (actual,) = static([x, w])
    torch.testing.assert_close(actual, layer(x, w))


def test_symbolic_sizes_must_agree_and_keep_to_the_guards(save):
    def function(x, y):
        if x.size(0) % 3 == 0 and x.size(0) < 20 and y.size(0) > x.size(0):
            return x * 2 + y[: x.size(0)]
        return x

    call = save(check(function, whole(6), whole(7), dynamic=True).graphs[0])
    x, y = whole(9), whole(30)
    torch.testing.assert_close(call([9, x, 30, y])[0], function(x, y))
    with pytest.raises(RuntimeError, match=r"in_y must .* size \(31,\)"):
        call([9, x, 31, y])
    with pytest.raises(RuntimeError, match=r"must be int, but is 9\.0"):
        call([9.0, x, 30, y])
    for rows, others, condition in (
        (8, 30, "% 3"),
        (21, 30, "<= 19"),
        (9, 8, " [<>] "),
        (0, 5, ">= 2"),
    ):
        with pytest.raises(
            RuntimeError, match=f"compiled for sizes with .*{condition}.* is {rows}"
        ):
            call([rows, whole(rows), others, whole(others)])


def test_an_input_that_is_written_must_overlap_no_other(save):
    call = save(check(lambda x, y: x.add_(y), whole(4), whole(4)).graphs[0])
    memory = torch.arange(8.0)
    with pytest.raises(RuntimeError, match="in_x is written to, so it must not overlap in_y"):
        call([memory[1:5], memory[:4]])
    call([memory[4:], memory[:4]])
    assert memory.tolist() == [0, 1, 2, 3, 4, 6, 8, 10]


def test_a_backward_module_takes_a_gradient_with_any_strides(save):
    x = whole(3, 4).requires_grad_()
    call = save(check(lambda x: x * 2, x, backward=True).graphs[1])
    gradient = whole(4, 3).t()
    torch.testing.assert_close(call([gradient])[0], gradient * 2)
    with pytest.raises(RuntimeError, match="in_tangents_1 must be"):
        call([gradient.t()])


def test_torch_compile_does_not_pay_for_the_checks(save):
    with mock.patch.object(guards, "check_tensor") as check_tensor:
        graph = check(torch.sin, whole(3)).graphs[0]
        check_tensor.assert_not_called()
        save(graph)([whole(3)])
        check_tensor.assert_called_once()


# The profiler.


def profiled_kernels(function, *args):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*args)
    return [event.name for event in profile.events() if event.name.startswith("fused_")]


def test_each_launch_is_one_event_of_a_profiler_that_starts_later(target):
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    compiled = torch.compile(function, backend=minductor, options={"target": target})
    with minductor.record() as trace:
        compiled(torch.ones(3))
    sin, _cos, predicate = (kernel.name for kernel in kernels(trace))
    assert profiled_kernels(compiled, torch.ones(3)) == [predicate, sin]


def test_a_launch_of_a_users_own_is_named_too():
    class Inline(Target):
        def emit(self, plan, options):
            (x,), (y,) = plan.reads, plan.writes
            return KernelCode("", f"if True:\n        {y.name}.copy_({x.name}.sin())")

    compiled = torch.compile(lambda x: x.sin(), backend=minductor, options={"target": Inline()})
    x = whole(3)
    torch.testing.assert_close(compiled(x), x.sin())
    assert profiled_kernels(compiled, x) == ["fused_sin_0"]
