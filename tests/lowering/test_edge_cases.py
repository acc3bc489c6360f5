"""Programs at the edges of one lowering or rewrite, where tracing checks less than eager does."""

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels
from torch import randn

import minductor
from minductor.extend import Pointwise, Reduction, View


def assign_under_a_narrow_mask(x):
    y = x + 1
    y[x[:, :1] > 0] = 0.0
    return y


REJECTED_BY_EAGER = {
    "short_diagonal": lambda x: x.diagonal_scatter(x[0, :2] + 1),
    "narrow_rows": lambda x: x.index_add(0, torch.arange(2), x[:2, :3] + 1),
    "short_row": lambda x: x.select_scatter(x[0, :3] + 1, 0, 1),
    "narrow_slice": lambda x: x.slice_scatter(x[:2, :3] + 1, 0, 1, 3),
    "missing_row": lambda x: x.select_scatter(x[0] + 1, 0, 900),
    "narrow_mask": assign_under_a_narrow_mask,
    "limit_too_large": lambda x: x.to(torch.uint8).clamp(max=x.size(0)),
    "maximum_of_nothing": lambda x: x[x > 100].max(),
}


@pytest.mark.parametrize("name", REJECTED_BY_EAGER)
def test_what_eager_rejects_raises(name, data_dependent_capture):
    function, x = REJECTED_BY_EAGER[name], randn(300, 8)
    for version in (function, torch.compile(function, backend=minductor, dynamic=True)):
        with pytest.raises((RuntimeError, IndexError)) as caught:
            version(x)
        assert "CompileError" not in str(caught.value)


def test_index_fill_counts_from_the_end(target):
    x = randn(3, 5, requires_grad=True)
    check(
        lambda x, i: x.index_fill(1, i, 2.0), x, torch.tensor([0, -1]), backward=True, target=target
    )


def test_arithmetic_on_integer_arguments_is_pythons(target):
    function = lambda x, n: x + (n * n * 1103515245 + 12345) % 1000003
    check(function, torch.arange(5), 123456789, dynamic=True, target=target)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
@pytest.mark.parametrize("how", ["amax", "prod", "sum"])
def test_a_scatter_of_one_element_for_each_row(how, dtype, target):
    x, source = torch.randint(-9, 9, (2, 6, 5)).to(dtype)
    function = lambda x, i, source: x.scatter_reduce(1, i, source, how)
    check(function, x, torch.randint(5, (6, 1)), source, target=target)


def test_chained_small_pools_do_not_multiply_the_code():
    def pyramid(x):
        for _ in range(7):
            x = F.avg_pool2d(x, 2)
        return x

    assert (
        sum(len(kernel.source) for kernel in kernels(check(pyramid, randn(1, 256, 256)))) < 20_000
    )


def test_pooling_to_nothing():
    function = lambda x: (F.adaptive_avg_pool2d(x, (0, 3)), x + 1)
    check(function, randn(1, 2, 5, 5), left_to_aten={"_adaptive_avg_pool2d"})


def test_a_clone_under_as_strided_stays():
    function = lambda x: x.clone().as_strided((3, 2), (2, 1), 1) * 2
    compiled = torch.compile(function, backend=minductor)
    for x in (randn(8), randn(12)[4:]):
        torch.testing.assert_close(compiled(x), function(x))


@pytest.mark.parametrize("part", [lambda t: t[1], lambda t: t[0, :, :3], lambda t: t[0].t()])
def test_views_of_an_updated_input_that_is_itself_a_view(part, target):
    def function(cache, slots):
        cache[slots] = cache.new_ones(())
        return cache[1:].t() * 2

    whole, slots = randn(3, 6, 5), torch.tensor([1, 4])
    compiled = torch.compile(function, backend=minductor, options={"target": target})
    torch.testing.assert_close(compiled(part(whole.clone()), slots), function(part(whole), slots))


def test_a_value_from_before_an_update_survives_a_folded_choice(target):
    def function(x, flags, y):
        old, on = x[:, :4].clone(), torch.ones(3, 4, dtype=torch.bool)
        flags[:, :4] = on
        x[:, :4] = y
        return torch.where(flags[:, :4], old, x[:, :4]), on

    check(function, randn(3, 5), randn(3, 5) > 0, randn(3, 4), target=target)


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (5, 1)])
def test_a_pooling_window_that_meets_only_padding(size, target):
    function = lambda x: F.max_pool2d(x, 2, 1, padding=1, dilation=2, return_indices=True)
    check(function, randn(2, *size), target=target)


def broken_formula(index):
    raise ValueError("a mistake")


@pytest.mark.parametrize("kind", ["pointwise", "reduction", "view"])
def test_an_error_in_a_formula_names_its_own_operator(kind):
    def lowering(x):
        like = {"device": x.device, "dtype": x.dtype, "ranges": x.size}
        if kind == "view":
            return View.create(x, x.size, broken_formula)
        if kind == "pointwise":
            return Pointwise.create(inner_fn=broken_formula, **like)
        total = Reduction.create(
            inner_fn=lambda i, r: broken_formula(i),
            reduction_ranges=[9],
            reduction_type="sum",
            **like,
        )
        return Pointwise.create(inner_fn=total.load, **like)

    options = {"lowerings": {torch.ops.aten.sin: lowering}}
    with pytest.raises(minductor.CompileError, match=r"a mistake\n +aten\.sin\.default at"):
        minductor.explain(lambda x: x.sin().cos().sum(), randn(8), options=options)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("lists", [[[1, -1, 0, 0], [3, 0, 3, -1], [-1, 2, 2, 2]], [2, 1, -1, 3]])
@pytest.mark.sampled(3)
def test_multilabel_margin_loss_ignores_what_follows_the_end(lists, reduction, target):
    lists = torch.tensor(lists)
    function = lambda x, lists: F.multilabel_margin_loss(x, lists, reduction=reduction)
    x = randn(lists.shape, requires_grad=True)
    check(function, x, lists, backward=True, target=target, left_to_aten={"_assert_async"})
