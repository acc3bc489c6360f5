"""Results share memory, count writes and have strides as eager's do."""

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels, recording, tensors, whole

import minductor


def two_equal_products(x):
    z = torch.complex(x, x * 2)
    return z @ z[0], z @ z[0]


def two_equal_dequantized(x):
    return (x * 2).dequantize(), (x * 2).dequantize(), x + 1


def clone_before_unsafe_split(x):
    return *x.clone().unsafe_split(1), *x.clone().unsafe_split_with_sizes([1, 1]), x + 1


def clone_before_unsafe_view(x):
    z = torch.complex(x, x * 2)
    return z, torch.ops.aten._unsafe_view(z.clone(), [-1])


def clone_before_dequantize(x):
    return x.clone().dequantize(), x + 1


def clone_through_a_loop(x):
    start = (torch.tensor(0), x.clone())
    return torch.while_loop(lambda i, t: i < 0, lambda i, t: (i + 1, t * 2), start)[1], x + 1


def shares(result, x):
    found = [*tensors(result), x]
    return [torch._C._is_alias_of(a, b) for a in found for b in found]


@pytest.mark.parametrize(
    "function",
    [
        two_equal_products,
        two_equal_dequantized,
        clone_before_unsafe_split,
        clone_before_unsafe_view,
        clone_before_dequantize,
        clone_through_a_loop,
    ],
)
def test_results_that_are_apart_in_eager_stay_apart(function, target):
    x = whole(2, 3, 3)
    trace = minductor.explain(function, x, options={"target": target})
    torch.testing.assert_close(trace.result, function(x))
    assert shares(trace.result, x) == shares(function(x), x)
    assert kernels(trace)


VIEWS = {
    "whole_and_flat": lambda y: (y, y.view(-1)),
    "two_parts": lambda y: (y[:2], y[1:].t()),
    "same_layout": lambda y: (y, y.view(3, 4)),
    "detached": lambda y: (y.detach(), y),
    "other_dtype": lambda y: (y, y[1:].view(torch.int32)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_results_that_share_memory_share_a_count_of_writes(name, target):
    function = lambda x: VIEWS[name](x + 1)
    check(function, whole(3, 4), target=target, left_to_aten={"view"} if "dtype" in name else ())
    first, second = minductor.explain(function, whole(3, 4), options={"target": target}).result
    assert first is not second
    before = first._version
    second.mul_(2)
    assert first._version > before


@pytest.mark.parametrize("changed", ["input", "result"])
def test_autograd_notices_a_write_to_the_base_of_a_saved_view(changed, target):
    def function(x, weight):
        hidden = x * 2
        return hidden.t() @ weight.t(), hidden

    x, weight = whole(3, 4).requires_grad_(), whole(5, 3).requires_grad_()
    options = {"target": target}
    for version in (function, torch.compile(function, backend=minductor, options=options)):
        product, hidden = version(x, weight)
        with torch.no_grad():
            (weight if changed == "input" else hidden).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()


STRIDED = {
    "batch_norm": lambda x, c: F.batch_norm(x, c, c),
    "batch_norm_training": lambda x, c: F.batch_norm(x, c.clone(), c.clone(), c, c, training=True),
    "logsigmoid": lambda x, c: F.logsigmoid(x),
    "channel_shuffle": lambda x, c: F.channel_shuffle(x, 2),
    "xlogy": lambda x, c: torch.xlogy(x, x.contiguous()),
    "max_pool_backward": lambda x, c: torch.func.grad(lambda t: F.max_pool2d(t, 2).sum())(x),
}


@pytest.mark.parametrize("order", [(0, 1, 3, 2), (0, 3, 1, 2), (3, 2, 1, 0)])
@pytest.mark.parametrize("name", STRIDED)
@pytest.mark.sampled(3)
def test_a_decomposed_result_has_eagers_strides(name, order, target):
    x = torch.rand(4, 4, 6, 4).permute(order)
    args = x, torch.rand(x.size(1)) + 1
    trace = minductor.explain(STRIDED[name], *args, options={"target": target})
    torch.testing.assert_close(trace.result, STRIDED[name](*args), check_stride=True)
    assert kernels(trace)


OVERLAPPING = {
    "two_views": lambda line: (line[2:8], line[4:10]),
    "base_and_view": lambda line: (line, line[4:10]),
    "view_and_base": lambda line: (line[2:8], line),
    "one_storage": lambda line: (line[2:8].detach(), line[4:10].detach()),
}


@pytest.mark.parametrize("name", OVERLAPPING)
def test_an_updated_input_that_overlaps_another_is_returned_as_it_is(name):
    function = lambda x, y: (x.add_(1), y * 2)
    compiled = torch.compile(function, backend=minductor)
    ours, eagers = (OVERLAPPING[name](torch.arange(12.0)) for _ in range(2))
    with recording() as trace:
        result = compiled(*ours)
    torch.testing.assert_close((result, ours), (function(*eagers), eagers))
    assert result[0].is_set_to(ours[0]) and kernels(trace)


def in_a_branch(x):
    x[0] = 1.0
    window = lambda t: t.as_strided((2, 2), (4, 1), 9) + 1
    return torch.cond(x.sum() > 0, window, lambda t: t[:2, :2] * 2, (x,)) * 2


def beyond_a_functional_update(x):
    return x.select_scatter(x[1] * 2, 0, 0).as_strided((2, 2), (4, 1), 9) * 2


@pytest.mark.parametrize("function", [in_a_branch, beyond_a_functional_update])
def test_an_updated_input_keeps_its_place_in_its_storage(function, target):
    compiled = torch.compile(function, backend=minductor, options={"target": target})
    with recording() as trace:
        for start in (0, 2, 1):  # no guard tells these apart
            ours, eagers = (torch.arange(36.0).view(9, 4)[start : start + 4] for _ in range(2))
            torch.testing.assert_close((compiled(ours), ours), (function(eagers), eagers))
    assert kernels(trace)
