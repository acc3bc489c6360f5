"""Arguments that tracing accepts and eager rejects. Compiled code must raise too."""

import pytest
import torch
import torch.nn.functional as F
from support import check, whole

import minductor

IDS = torch.tensor([0, 2, 1])

# Each takes a 3 x 4 tensor and a number.
TAKES_A_SCALAR = {
    "masked_fill": lambda x, n: x.masked_fill(x > 0, n),
    "masked_fill_": lambda x, n: (x + 1).masked_fill_(x > 0, n),
    "masked_fill_tensor": lambda x, n: x.masked_fill(x > 0, torch.tensor(n)) + 1,
    "fill_": lambda x, n: (x + 1).fill_(n) + x,
    "full": lambda x, n: torch.full((4,), n, dtype=x.dtype) + x,
    "full_like": lambda x, n: torch.full_like(x, n) + x,
    "new_full": lambda x, n: x.new_full((4,), n) + x,
    "pad": lambda x, n: F.pad(x, (1, 1), value=n),
    "scatter": lambda x, n: x.scatter(1, IDS[:, None], n),
    "index_fill": lambda x, n: x.index_fill(1, IDS, n),
    "clamp": lambda x, n: x.clamp(min=n),
    "alpha": lambda x, n: torch.add(x, x, alpha=n),
    "hardtanh": lambda x, n: F.hardtanh(x, n, 1),
}


def assert_both_raise(function, *args, dynamic=False, **options):
    with pytest.raises(RuntimeError) as expected:
        function(*args)
    compiled = torch.compile(function, backend=minductor, options=options, dynamic=dynamic)
    with pytest.raises(RuntimeError) as actual:
        compiled(*args)
    assert not isinstance(actual.value, torch._dynamo.exc.BackendCompilerFailed)
    return str(actual.value), str(expected.value)


@pytest.mark.parametrize(
    ("dtype", "fits", "misfit"), [(torch.int8, -128, -129), (torch.half, -65504.0, -1e9)]
)
@pytest.mark.parametrize("name", TAKES_A_SCALAR)
@pytest.mark.sampled(3)
def test_a_scalar_that_does_not_fit(name, dtype, fits, misfit, target):
    function, x = TAKES_A_SCALAR[name], whole(3, 4, dtype=dtype)
    check(
        function, x, fits, target=target, left_to_aten={"masked_fill"} if "tensor" in name else ()
    )
    actual, expected = assert_both_raise(function, x, misfit, target=target)
    assert actual == expected


@pytest.mark.parametrize("name", ["masked_fill", "full", "pad", "clamp"])
def test_a_size_that_stops_fitting_on_a_later_call(name):
    function, x = TAKES_A_SCALAR[name], whole(3, 4, dtype=torch.int8)
    compiled = torch.compile(function, backend=minductor, dynamic=True)
    torch.testing.assert_close(compiled(x, 100), function(x, 100))
    with pytest.raises(RuntimeError, match="without overflow"):
        compiled(x, 300)


def test_a_scalar_that_eager_lets_wrap_round_is_still_generated(target):
    function = lambda x: (x + 300, x * -200, x == 300, torch.arange(256, dtype=x.dtype))
    check(function, whole(3, 4, dtype=torch.uint8), target=target)


IMPOSSIBLE = {
    "bernoulli_above_one": lambda x: torch.empty_like(x).bernoulli_(1.5),
    "bernoulli_below_zero": lambda x: torch.bernoulli(x, -0.1),
    "uniform_backwards": lambda x: torch.empty_like(x).uniform_(2, 1),
    "uniform_too_wide": lambda x: x.half().uniform_(0, 1e6),
    "uniform_integers": lambda x: x.long().uniform_(),
    "rand_integers": lambda x: torch.rand_like(x, dtype=torch.int32),
    "normal": lambda x: torch.empty_like(x).normal_(0, -1),
    "dropout": lambda x: torch.native_dropout(x, 1.5, True)[0],
}


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_random_parameter(name, target):
    assert_both_raise(IMPOSSIBLE[name], torch.rand(3, 4), target=target)


MIXES_DTYPES = {
    "linear": lambda x, v: F.linear(x, x.repeat(2, 1)[:4], v).relu(),
    "mv": lambda x, v: x @ v,
    "addmv": lambda x, v: torch.addmv(v[:3], x, x[0]),
    "layer_norm": lambda x, v: F.layer_norm(x, [4], x[0], v),
    "group_norm": lambda x, v: F.group_norm(x, 2, x[0], v),
    "batch_norm": lambda x, v: F.batch_norm(x, x[0], x[1], x[2], v),
    "class_weights": lambda x, v: F.cross_entropy(x, IDS, v),
    "binary_cross_entropy": lambda x, v: F.binary_cross_entropy(x[0], v),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize("name", MIXES_DTYPES)
def test_an_operand_of_another_dtype(name, dtype, target):
    function, args = MIXES_DTYPES[name], (torch.rand(3, 4), torch.rand(4).to(dtype))
    if name == "addmv" and torch.__version__.startswith("2.11."):  # its eager converts the addend
        result = minductor.explain(function, *args, options={"target": target}).result
        torch.testing.assert_close(result, function(*args))
    else:
        assert_both_raise(function, *args, target=target)


def test_a_16_bit_norm_with_float32_parameters_is_still_generated(target):
    function = lambda x, v: (F.layer_norm(x, [4], v, v), F.batch_norm(x, v, v, v, v))
    check(function, torch.rand(3, 4).bfloat16(), torch.rand(4) + 1, target=target)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.index_select(1, IDS.short()),
        lambda x: x.index_copy(0, IDS.int(), x),
        lambda x: F.nll_loss(x, IDS.int()),
    ],
)
def test_indices_of_the_wrong_dtype(function):
    assert_both_raise(function, torch.rand(3, 4))


# A loss, a valid target for it, and values that are not allowed in that.
TARGETS = {
    "binary_cross_entropy": (F.binary_cross_entropy, torch.full((3, 4), 0.5), [-0.5, 2.0]),
    "as_its_input": (lambda x, t: F.binary_cross_entropy(t, x), torch.full((3, 4), 0.5), [2.0]),
    "nll_loss": (F.nll_loss, IDS, [-1, 4]),
    "smoothed": (lambda x, t: F.cross_entropy(x, t, label_smoothing=0.1), IDS, [-1, 4]),
    "spatial": (lambda x, t: F.nll_loss(x.t()[None], t[None]), IDS, [-1, 4]),
    "multi_margin": (F.multi_margin_loss, IDS, [-1, 4]),
    "multilabel_margin": (F.multilabel_margin_loss, torch.tensor([[1, -1, 0, 0]] * 3), [-2, 4]),
}


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.sampled(3)
def test_a_loss_target_out_of_range(name, target):
    (loss, valid, invalid), x = TARGETS[name], torch.rand(3, 4, requires_grad=True)
    function = lambda x, t: loss(x, t)
    asserts = {"_assert_async"} if name.startswith(("binary", "as_", "multilabel")) else set()
    check(function, x, valid, backward=True, target=target, left_to_aten=asserts)
    compiled = torch.compile(function, backend=minductor, options={"target": target})
    for number in invalid:
        given = valid.clone()
        given.view(-1)[-1] = number
        for version in (function, compiled):
            with pytest.raises((RuntimeError, IndexError), match=r"range|bounds|between 0 and 1"):
                version(x, given)


def test_a_dimension_that_is_not_there():
    with pytest.raises(IndexError, match="Dimension out of range"):
        minductor.explain(lambda x: x.select_scatter(x[0] + 1, 2, 0), torch.rand(3, 3))
