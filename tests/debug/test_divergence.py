"""`find_divergence`, on bugs planted in each stage."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import minductor
from minductor.extend import PatternRewrite, Target, View, elementwise, get_target, ops
from minductor.scheduler import legality
from minductor.scheduler.plan import map_bodies

aten = torch.ops.aten
INTERPRETED = {"target": "interpreter"}


def model(x, weight):
    hidden = F.layer_norm(x, (6,))
    hidden = (hidden @ weight).tanh()
    hidden = F.silu(hidden * 2).flip(0)
    return torch.softmax(hidden + 1, dim=-1)


def find(function=model, backward=False, **options):
    x, weight = torch.randn(5, 6, requires_grad=backward), torch.randn(6, 7)
    options = {"target": "interpreter", **options}
    return minductor.find_divergence(function, x, weight, options=options, backward=backward)


def summary(found):
    return found.stage, found.origin.operator.split(".")[1], found.origin.code


class WrongTanh(Target):
    def emit(self, plan, options):
        def change(value):
            return ops.sin(value.args[0]) if value.op == "tanh" else value

        steps = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, change)])
        return get_target("numba").emit(replace(plan, steps=steps), options)


TANH = "hidden = (hidden @ weight).tanh()"
SILU = "hidden = F.silu(hidden * 2).flip(0)"


@pytest.mark.parametrize("backward", [False, True])
def test_a_right_compile_has_none(backward):
    assert find(backward=backward, target="numba") is None


def test_a_decomposition():
    found = find(decompositions={aten.silu: lambda x: x * torch.sigmoid(1.702 * x)})
    assert summary(found) == ("decomposed", "silu", SILU)
    assert not torch.allclose(found.expected, found.actual)
    assert "suspect: a decomposition" in str(found) and SILU in str(found)


def test_a_decomposition_that_another_uses():
    def unbiased(x, dim, *, correction, keepdim):
        mean = x.sum(dim, keepdim) / 6
        return ((x - mean) ** 2).sum(dim, keepdim) / 5, mean

    found = find(decompositions={aten.var_mean.correction: unbiased})
    assert summary(found)[:2] == ("decomposed", "native_layer_norm")
    assert found.difference.endswith("in the decomposition of aten.var_mean.correction")


def test_a_decomposition_in_the_backward_graph():
    bug = {aten.tanh_backward: lambda gradient, y: gradient * (1 - y)}
    found = find(backward=True, decompositions=bug)
    assert (found.kind, *summary(found)) == ("backward", "decomposed", "tanh_backward", TANH)


@pytest.mark.parametrize(
    ("where", "stage"), [("pre_grad_passes", "aten"), ("post_grad_passes", "simplified")]
)
def test_a_pass(where, stage):
    found = find(**{where: [PatternRewrite(lambda x: x.tanh(), lambda x: x.clamp(-1, 1))]})
    assert (found.stage, found.origin.node.endswith(("tanh", "hidden_1"))) == (stage, True)
    assert found.origin.code == TANH


def test_a_pass_that_is_right_in_the_end_is_not_blamed():
    def negate_twice(graph):
        (product,) = graph.find_nodes(op="call_function", target=aten.mul.Tensor)
        (quotient,) = graph.find_nodes(op="call_function", target=aten.div.Tensor)
        product.update_arg(1, -2)
        quotient.update_arg(1, -4)
        edited.append(graph)

    edited = []
    assert find(lambda x, w: x * 2 / 4, post_grad_passes=[negate_twice]) is None
    assert edited


def test_a_lowering_in_the_middle_of_a_kernel():
    found = find(lowerings={aten.tanh: lambda x: elementwise(ops.sin, x)})
    assert summary(found) == ("ir", "tanh", TANH)


@pytest.mark.parametrize(
    ("reindex", "words"),
    [(lambda i: i, "differ"), (lambda i: [5 - i[0], i[1]], "outside the buffer")],
)
def test_a_lowering_with_a_wrong_index(reindex, words):
    bug = {aten.flip: lambda x, dims: View.create(x, x.size, reindex)}
    found = find(lowerings=bug, target="numba")
    assert summary(found) == ("ir", "flip", SILU) and words in found.difference


def test_the_scheduler(monkeypatch):
    def function(x, weight):
        y = x[:, :5].exp()
        return y, y - y.t()

    monkeypatch.setattr(legality, "check_same_elements", lambda first, second: None)
    assert find(function).stage == "schedule"


def test_a_target():
    assert summary(find(target=WrongTanh())) == ("code", "tanh", TANH)


def test_a_write_to_an_input_after_a_graph_break():
    def function(x):
        x += 1
        torch._dynamo.graph_break()
        x[0] = x[1].tanh()

    x = torch.zeros(2, 3)
    found = minductor.find_divergence(function, x, options={"target": WrongTanh()})
    assert summary(found) == ("code", "tanh", "x[0] = x[1].tanh()")
    torch.testing.assert_close(x, torch.tensor([[0.761594] * 3, [1.0] * 3]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_random_numbers_and_running_statistics_are_no_false_alarm(dynamic):
    net = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Dropout())
    twin, x, options = copy.deepcopy(net), torch.randn(9, 4), {"target": "interpreter"}
    found = minductor.find_divergence(net, x, backward=True, dynamic=dynamic, options=options)
    assert found is None
    twin(x)
    torch.testing.assert_close(net.state_dict(), twin.state_dict())


def test_the_tolerance_can_be_set():
    x = torch.full((3,), 1e-9)
    options = {"decompositions": {aten.log1p: lambda x: torch.log(1 + x)}, "target": "interpreter"}
    assert minductor.find_divergence(torch.log1p, x, options=options) is None
    assert minductor.find_divergence(torch.log1p, x, options=options, atol=0).stage == "decomposed"


def test_a_generator_of_the_users_is_no_false_alarm_and_is_drawn_from_once():
    generator = torch.Generator()

    @torch.compiler.allow_in_graph  # or Dynamo would leave the draw out of the graph
    def noisy(x):
        return x + torch.rand(4, generator=generator)

    x = torch.ones(4)
    generator.manual_seed(0)
    noisy(x)
    after_one_draw = generator.get_state()
    generator.manual_seed(0)
    assert minductor.find_divergence(lambda x: noisy(x) * 2, x, options=INTERPRETED) is None
    assert torch.equal(generator.get_state(), after_one_draw)


def test_uninitialised_memory_is_no_false_alarm():
    def function(x, weight):
        return torch.empty_like(x).copy_(x) + 1

    assert find(function, decompositions={aten.empty_like: lambda x, **_: x * 0 + 7}) is None


def test_a_stage_that_fails_raises_unless_an_earlier_one_is_wrong():
    def broken(*args):
        raise ValueError("planted")

    with pytest.raises(minductor.CompileError, match=r"lowering failed.*planted"):
        find(lowerings={aten.flip: broken})
    wrong = PatternRewrite(lambda x: x.tanh(), lambda x: x.sin())
    assert find(lowerings={aten.flip: broken}, post_grad_passes=[wrong]).stage == "simplified"


def test_the_graph_passes_run_once_however_often_the_loops_are_compiled():
    runs = []
    bug = {aten.tanh: lambda x: elementwise(ops.sin, x)}
    assert find(lowerings=bug, post_grad_passes=[runs.append]).stage == "ir"
    assert len(runs) == 1


def test_a_pattern_rewrite_is_checked_with_dynamic_sizes_too():
    def search(replacement):
        rewrite = minductor.extend.PatternRewrite(lambda x: x.sin(), replacement)
        options = {"pre_grad_passes": [rewrite]}
        x = torch.randn(4, 6)
        return minductor.find_divergence(lambda x: x.sin() + 1, x, options=options, dynamic=True)

    assert search(lambda x: -(-x).sin()) is None
    assert search(lambda x: x.cos()).stage == "aten"
