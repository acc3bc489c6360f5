"""What fuses with a contraction, and what makes an attention."""

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels, whole

from minductor.extend import Contraction, FusionPolicy

GENERATED = {"contractions": "generated", "target": "interpreter"}


def kinds(function, *args, **options):
    trace = check(function, *args, **GENERATED, **options)
    return [kernel.plan.kind for kernel in kernels(trace)]


def test_a_layer_is_one_kernel_that_stores_only_its_result():
    def layer(x, weight, scale, bias):
        return x + F.relu(F.linear(x, weight.to(x.dtype) * scale[:, None], bias))

    args = whole(2, 5, 8), whole(8, 8, dtype=torch.int8), whole(8), whole(8)
    (kernel,) = kernels(check(layer, *args, **GENERATED))
    contraction = Contraction.of(kernel.plan)
    assert (contraction.row.size, contraction.column.size, contraction.batch) == (10, 8, ())
    assert len(kernel.plan.writes) == 1
    assert len(kernel.plan.reads) == 4


def test_work_between_two_products_is_the_epilogue_of_the_first():
    first, second = kernels(check(lambda x: (x @ x).relu() @ x, whole(6, 6), **GENERATED))
    assert first.name == "fused_mm_relu_0"
    assert Contraction.of(second.plan).left.op == "load"


@pytest.mark.parametrize(
    "after",
    [
        lambda y, x: y.sum(1),
        lambda y, x: y + y.t(),
        lambda y, x: y[:, :, None] * x,  # it has as many iterations as the sum has terms
        lambda y, x: y.view(2, 3, 6) + x[:3],  # it would cut up the rows
    ],
)
def test_what_is_not_an_epilogue_gets_a_kernel_of_its_own(after):
    assert kinds(lambda x: after(x @ x, x), whole(6, 6)) == ["contraction", "loops"]


def test_a_product_does_not_write_over_its_own_operand():
    def square_in_place(x):
        x.copy_(x @ x)
        y = x + 1
        return y @ y

    assert kinds(square_in_place, whole(6, 6)).count("contraction") == 2


def test_the_backward_pass_is_generated_too():
    args = [whole(*size).requires_grad_() for size in ((2, 5, 7), (9, 7), (9,))]
    found = kinds(lambda *args: F.linear(*args).relu(), *args, backward=True)
    assert found.count("contraction") == 3


def qkv(width=8):
    return [torch.randn(2, length, width) / 4 for length in (5, 7, 7)]


def attend(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


def test_attention_keeps_one_row_of_scores():
    (kernel,) = kernels(check(attend, *qkv(), **GENERATED))
    assert kernel.plan.kind == "attention"
    assert len(kernel.plan.writes) == 1
    assert max(local.layout.numel for local in kernel.plan.locals) == 7


def test_attention_whose_weights_are_returned_stores_them():
    def attend_and_show(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v, weights

    assert kinds(attend_and_show, *qkv()) == ["attention"]


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
        lambda q, k, v: (q @ k.mT).flip(1).softmax(-1) @ v,
        lambda q, k, v: (q @ k.mT).softmax(-1).flip(1) @ v,
        lambda q, k, v: (weights := (q @ k.mT).softmax(-1)) @ (v * weights.amax(1)[..., None]),
    ],
)
def test_rows_that_need_other_rows_are_not_joined(function):
    assert "attention" not in kinds(function, *qkv())


def test_wide_heads_and_a_policy_keep_the_parts_apart():
    apart = ["contraction", "loops", "contraction"]
    assert kinds(attend, *qkv(width=257)) == apart
    assert kinds(attend, *qkv(), fusion_policy=FusionPolicy(forbid=[("op0", "op1")])) == apart


@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("operand", range(3))
def test_attention_passes_on_what_is_not_finite(operand, special):
    # With fewer keys than a vector holds, eager takes a row of NaN for a row that is masked.
    args = [torch.randn(1, 2, length, 8) for length in (5, 32, 32)]
    args[operand][0, 0, 2, 3] = special
    assert kinds(F.scaled_dot_product_attention, *args) == ["attention"]
