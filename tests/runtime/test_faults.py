"""Bad data raises, loses nothing, and never takes a kernel outside its tensors."""

import pytest
import torch
import torch.nn.functional as F
from support import LOW_THRESHOLDS, check, fallbacks, kernels

import minductor

USES_AN_INDEX = {
    "index": lambda x, i: x[i] * 2,
    "gather": lambda x, i: x.gather(0, i[:, None]).sum(),
    "index_select": lambda x, i: x.index_select(1, i),
    "embedding": lambda x, i: F.embedding(i, x).softmax(-1),
    "take": lambda x, i: x[0].take(i),
    "index_put": lambda x, i: x.index_put((i,), x[0] + 1),
    "scatter_add": lambda x, i: x.scatter_add(0, i[:, None], x),
    "index_add": lambda x, i: x.index_add(0, i, x[:3]),
    "index_copy": lambda x, i: x.index_copy(1, i, x[:, :3]),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:3], i),
}


@pytest.mark.parametrize("name", USES_AN_INDEX)
@pytest.mark.sampled(3)
def test_a_bad_index_raises_and_the_next_call_works(name, target):
    function, x = USES_AN_INDEX[name], torch.randn(5, 5)
    options = {"target": target, **LOW_THRESHOLDS}
    compiled = torch.compile(function, backend=minductor, options=options)
    for last in (5, -6, 2**62, -(2**63), -1, 4):
        index = torch.tensor([0, 2, last])
        try:
            expected = function(x, index)
        except (IndexError, RuntimeError) as eagers:
            with pytest.raises(IndexError, match="out of range in kernel") as ours:
                compiled(x, index)
            assert isinstance(ours.value, type(eagers))
        else:
            torch.testing.assert_close(compiled(x, index), expected)


@pytest.mark.parametrize("function", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division(function, target):
    compiled = torch.compile(function, backend=minductor, options={"target": target})
    a = torch.tensor([7, -7, -(2**63)])
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(a, torch.tensor([2, 0, 1]))
    # The last quotient overflows, which makes the processor's own division kill the process.
    result = compiled(a, torch.tensor([2, 2, -1]))
    assert torch.equal(result[:2], function(a[:2], 2))
    assert result[2] == (-(2**63) if function is torch.floor_divide else 0)


def test_a_call_that_raises_leaves_its_inputs_alone(target):
    def update(cache, slots, rows):
        cache[slots] = rows
        rows += cache[slots]

    cache, rows = torch.zeros(4, 3), torch.ones(2, 3)
    with pytest.raises(IndexError):
        torch.compile(update, backend=minductor, options={"target": target})(
            cache, torch.tensor([1, 4]), rows
        )
    assert cache.eq(0).all()
    assert rows.eq(1).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, small: x.index_add(0, torch.arange(5), small),
        lambda x, small: x.index_copy(0, torch.arange(5), small),
        lambda x, small: x.slice_scatter(small, 0, 0, 5),
        lambda x, small: x.slice_scatter(small, 1, 0, 3),
        lambda x, small: x.select_scatter(small[0], 0, 2),
        lambda x, small: x.diagonal_scatter(small[0]),
    ],
)
def test_a_source_that_is_too_small_is_not_read_past_its_end(function):
    args = torch.randn(5, 900), torch.randn(5, 1)
    with pytest.raises((RuntimeError, IndexError)):
        function(*args)
    with pytest.raises((RuntimeError, IndexError)):
        torch.compile(function, backend=minductor)(*args)


def test_an_empty_intermediate_reaches_aten(target):
    function = lambda x, y: ((x + 1).digamma(), (x * 2).t() @ (x - 1) + y)
    check(function, torch.empty(0, 3), torch.ones(3), target=target, left_to_aten={"digamma", "mm"})


def test_indexing_a_tensor_that_turns_out_empty(target, data_dependent_capture):
    first_positive = lambda x, i: x[x > 0][i] + 1
    compiled = torch.compile(first_positive, backend=minductor, options={"target": target})
    assert compiled(torch.tensor([-1.0, 2.0]), torch.tensor([0])) == 3
    with pytest.raises((IndexError, RuntimeError)):
        compiled(torch.tensor([-1.0, -2.0]), torch.tensor([0]))


def test_run_time_asserts_are_kept(target, data_dependent_capture):
    def head(x, length, width):
        n, m = length.item(), width.item()
        torch._check(n >= 0)
        torch._check(n <= x.size(0))
        torch._check(m == 3)
        return x.narrow(0, 0, n) * m

    compiled = torch.compile(head, backend=minductor, options={"target": target}, fullgraph=True)
    x = torch.arange(5.0)
    assert compiled(x, torch.tensor(2), torch.tensor(3)).tolist() == [0, 3]
    for length, width in [(6, 3), (-1, 3), (2, 4)]:
        with pytest.raises(RuntimeError):
            compiled(x, torch.tensor(length), torch.tensor(width))


def test_gradients_may_arrive_with_any_strides(target):
    x = torch.randn(6, 7, requires_grad=True)
    compiled = torch.compile(torch.sin, backend=minductor, options={"target": target})
    for grad in (
        torch.randn(7, 6).t(),
        torch.randn(()).expand(6, 7),
        torch.randn(12, 14)[::2, ::2],
    ):
        torch.testing.assert_close(torch.autograd.grad(compiled(x), x, grad)[0], grad * x.cos())


def test_saved_tensors_may_come_back_with_other_strides():
    x = torch.randn(6, 7, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.t().contiguous(), torch.t):
        y = torch.compile(torch.sin, backend=minductor)(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


@torch.library.custom_op("minductor_tests::misdescribed", mutates_args=())
def misdescribed(x: torch.Tensor, how: str) -> torch.Tensor:
    return {
        "transposed": x.t().contiguous().t(),
        "broadcast": x[:1].clone().expand_as(x),
        "smaller": x[:1].clone(),
        "narrower": x.half(),
    }[how]


misdescribed.register_fake(lambda x, how: torch.empty_like(x))


@pytest.mark.parametrize("how", ["transposed", "broadcast"])
def test_a_fallback_with_unexpected_strides_is_restrided(how):
    check(lambda x: misdescribed(x, how) + 1, torch.randn(40, 50), left_to_aten={"misdescribed"})


@pytest.mark.parametrize("how", ["smaller", "narrower"])
def test_a_fallback_with_too_little_memory_raises(how):
    with pytest.raises(RuntimeError, match="check that against its fake implementation"):
        minductor.explain(lambda x: misdescribed(x, how) + 1, torch.randn(40, 50))


def test_positions_beyond_32_bits():
    x = torch.ones(1, dtype=torch.uint8).expand(2**31 + 10)
    trace = minductor.explain(lambda x: (x * torch.arange(len(x))).amax(), x)
    assert trace.result == 2**31 + 9
    assert not fallbacks(trace)


@pytest.mark.slow
def test_a_tensor_of_more_than_two_to_the_31_elements():
    x = torch.zeros(2**31 + 1000, dtype=torch.uint8)
    x[-3] = 7
    trace = minductor.explain(lambda x, i: (x + 1, x.argmax(), x[i]), x, torch.tensor([-3]))
    plus_one, position, picked = trace.result
    assert kernels(trace)
    assert not fallbacks(trace)
    assert (plus_one[-4:].tolist(), position, picked) == ([1, 8, 1, 1], len(x) - 3, 7)
