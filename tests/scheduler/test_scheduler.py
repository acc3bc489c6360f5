"""What fuses, what must not, and how buffers share memory."""

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels, reasons
from torch import randn

ONE_KERNEL = {
    "softmax": (lambda x: x.softmax(-1), [(6, 5, 40)]),
    "column_softmax": (lambda x: x.softmax(0), [(40, 70)]),
    "residual_layer_norm": (
        lambda x, r, w, b: F.layer_norm(x + r, w.shape, w, b),
        [(3, 7, 48), (3, 7, 48), (48,), (48,)],
    ),
    "bias_gelu": (lambda x, b: F.gelu(x + b), [(9, 33), (33,)]),
    "horizontal": (lambda x: (x.sin(), x.cos()), [(9, 33)]),
    "two_statistics": (lambda x: (x.sum(1), x.amax(1)), [(9, 33)]),
    "group_norm": (lambda x: F.group_norm(x, 2), [(3, 6, 5, 7)]),
    "transposed_consumer": (lambda x: (y := x.exp(), y.t().contiguous()), [(9, 33)]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ONE_KERNEL)
@pytest.mark.sampled(3)
def test_one_kernel(name, dynamic, target):
    function, sizes = ONE_KERNEL[name]
    trace = check(function, *map(randn, sizes), dynamic=dynamic, target=target)
    assert len(kernels(trace)) == 1


def test_softmax_keeps_nothing_but_its_result_in_memory():
    (kernel,) = kernels(check(lambda x: x.softmax(-1), randn(8, 40)))
    assert [len(kernel.plan.reads), len(kernel.plan.writes)] == [1, 1]
    assert kernel.source.count("exp(") == 1


def test_inlining_and_fusion_can_be_switched_off():
    softmax, x = lambda x: x.softmax(-1), randn(8, 40)
    assert len(kernels(check(softmax, x, fusion=False))) == 4
    assert len(kernels(check(softmax, x, fusion=False, inlining=False))) == 5
    assert len(kernels(check(softmax, x, inlining=False))) == 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (y := x.exp(), y + y.t()), "writes buf0["),
        (lambda x: (x.sum(0), x.sum(1)), "they reduce along different dimensions"),
        (lambda x: (y := x.exp(), y.digamma() + y), "it would make a cycle"),
        (lambda x: (y := x.exp(), y[1:] * 2), "their loops differ"),
    ],
)
def test_a_refusal_has_its_reason(function, reason):
    aten = {"digamma"} if "cycle" in reason else set()
    trace = check(function, randn(12, 12), left_to_aten=aten)
    assert len(kernels(trace)) == 2
    assert any(reason in given for given in reasons(trace, "refuse"))


def test_contiguous_loops_merge_and_follow_memory():
    (kernel,) = kernels(check(lambda x: x.permute(2, 0, 1).exp(), randn(3, 4, 5)))
    assert [var.size for var in kernel.plan.outer] == [60]


def test_a_reshape_leaves_no_division():
    (kernel,) = kernels(check(lambda x, b: (x + b).view(-1) * 2, randn(40, 24), randn(24)))
    assert "//" not in kernel.source
    assert "%" not in kernel.source


@pytest.mark.parametrize("size", [(200_003,), (70_001, 3)])
def test_a_long_reduction_is_split(size, target):
    trace = check(lambda x: (x.sum(0), x.amax(0)), torch.rand(size), target=target, tolerance=1e-5)
    assert len(reasons(trace, "split")) == 2
    assert len(kernels(trace)) <= 3


def chain(x, w):
    for _ in range(4):
        x = (x @ w).tanh()
    return x


def test_dead_buffers_are_reused():
    args = randn(6, 6), randn(6, 6)
    reusing = str(check(chain, *args, left_to_aten={"mm"}).graphs[0].stages["code"])
    assert reusing.count("= empty_cpu(") == 2
    fresh = str(
        check(chain, *args, left_to_aten={"mm"}, buffer_reuse=False).graphs[0].stages["code"]
    )
    assert fresh.count("= empty_cpu(") == 8


@pytest.mark.parametrize(
    ("after", "overwrites"),
    [
        (lambda y: y.softmax(-1), True),
        (lambda y: y.softmax(0), True),
        (lambda y: y + y.t(), False),
        (lambda y: y.flip(1) + 1, False),
        (lambda y: y * y[0], False),
    ],
)
def test_a_kernel_overwrites_an_operand_only_element_for_element(after, overwrites, target):
    trace = check(lambda x: after(x @ x / 9), randn(20, 20), left_to_aten={"mm"}, target=target)
    plan = kernels(trace)[-1].plan
    assert (plan.reads == plan.writes) == overwrites


def test_an_update_in_place_needs_no_buffer():
    trace = check(lambda p, g: p.mul_(0.5).add_(g).sum(), randn(40), randn(40))
    (kernel,) = kernels(trace)
    assert sorted(buffer.layout.numel for buffer in kernel.plan.writes) == [1, 40]
