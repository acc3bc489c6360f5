"""Operator sets, passes, pattern rewrites, lowerings and targets, each given as an option."""

import gc
import operator

import pytest
import torch
import torch.nn.functional as F
from support import check, fallbacks, kernels, reasons

import minductor
from minductor.codegen import targets
from minductor.extend import (
    BAD_INDEX,
    Decline,
    KernelCode,
    PatternRewrite,
    Pointwise,
    Reduction,
    Target,
    View,
    elementwise,
    get_target,
    ops,
    register_target,
    result_type,
)

aten = torch.ops.aten

either_graph = pytest.mark.parametrize("where", ["pre_grad_passes", "post_grad_passes"])


def block(x, weight):
    return F.softmax(F.silu(F.layer_norm(x, (6,)) @ weight), dim=-1)


def block_inputs():
    return torch.randn(5, 6, requires_grad=True), torch.randn(6, 7, requires_grad=True)


def operators(graph):
    return {str(node.target) for node in graph.nodes if node.op == "call_function"}


def simplified(trace):
    return operators(trace.graphs[0].stages["simplified"].graph)


def calls(trace, target):
    graph = trace.graphs[0].stages["simplified"].graph
    return len(graph.find_nodes(op="call_function", target=target))


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [
        ("aten", "aten.silu.default", "aten.sigmoid.default"),
        ("core_aten", "aten._softmax.default", "aten.silu.default"),
        ("minductor", "aten.amax.default", "aten._softmax.default"),
        ("prims", "prims.exp.default", "aten.exp.default"),
    ],
)
def test_both_graphs_in_one_call(name, present, absent):
    x, weight = block_inputs()
    forward, backward = minductor.get_graphs(block, x, weight, options={"operator_set": name})
    assert present in operators(forward.graph) and absent not in operators(forward.graph)
    assert x.grad is None
    result, *saved = forward(x.detach(), weight.detach())
    tangent, expected = torch.randn(5, 7), block(x, weight)
    torch.testing.assert_close(result, expected)
    gradients = torch.autograd.grad(expected, (x, weight), tangent)
    torch.testing.assert_close(tuple(backward(*saved, tangent)), gradients)


def test_inference_has_no_backward_graph_and_a_graph_break_is_an_error():
    assert minductor.get_graphs(torch.sin, torch.ones(2)).backward is None
    with pytest.raises(Exception, match=r"(?i)data-dependent"):
        minductor.get_graphs(lambda x: x + 1 if x.sum() > 0 else x, torch.ones(2))


@pytest.mark.parametrize("name", ["aten", "core_aten", "prims"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_every_operator_set_runs(name, dynamic):
    inputs = block_inputs()
    compiled = torch.compile(
        block, backend=minductor, dynamic=dynamic, options={"operator_set": name}
    )
    with minductor.record() as trace:
        results = [f(*inputs) for f in (compiled, block)]
        gradients = [torch.autograd.grad(y.sin().sum(), inputs) for y in results]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients)
    assert "mm" in fallbacks(trace) and (kernels(trace) or name == "aten")


def test_prims_keeps_whole_what_pytorch_decomposes_by_mutation():
    def function(x):
        return F.pad(x, (1, 2)).diagonal_scatter(torch.tensor([1.0, 2.0])) + 1

    trace = minductor.explain(function, x := torch.randn(2, 3), options={"operator_set": "prims"})
    torch.testing.assert_close(trace.result, function(x))
    assert "prims.add.default" in simplified(trace)


def test_a_pre_grad_pass_is_differentiated():
    def sin_to_tanh(graph):
        for node in graph.find_nodes(op="call_function", target=torch.sin):
            node.target = torch.tanh

    x = torch.randn(9, requires_grad=True)
    trace = minductor.explain(lambda x: torch.sin(x), x, options={"pre_grad_passes": [sin_to_tanh]})
    (gradient,) = torch.autograd.grad(trace.result.sum(), x)
    torch.testing.assert_close(gradient, 1 - x.tanh() ** 2)
    stages = trace.graphs[0].stages
    assert "sin(" in str(stages["captured"]) and "aten.tanh" in str(stages["aten"])


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_functions_and_methods_from_a_post_grad_pass_are_traced_and_fused(dynamic):
    def expand_tanh(graph):
        (node,) = graph.find_nodes(op="call_function", target=aten.tanh.default)
        with graph.inserting_before(node):
            top = graph.call_function(torch.sinh, node.args)
            bottom = graph.call_method("cosh", node.args)
            node.replace_all_uses_with(graph.call_function(operator.truediv, (top, bottom)))

    trace = check(
        lambda x: x.tanh() + 1, torch.randn(4, 5), post_grad_passes=[expand_tanh], dynamic=dynamic
    )
    assert "aten.cosh.default" in simplified(trace) and len(kernels(trace)) == 1
    assert all(origin.code for origin in kernels(trace)[0].plan.origins)
    assert "the pass expand_tanh made it" in reasons(trace, "rewrite")


@either_graph
@pytest.mark.parametrize(
    ("bad_pass", "message"),
    [(lambda graph: 1 / 0, "ZeroDivisionError"), (lambda graph: torch.fx.Graph(), "must edit")],
)
def test_a_bad_pass_is_named(where, bad_pass, message):
    with pytest.raises(minductor.CompileError, match=f"the pass <lambda> failed: .*{message}"):
        minductor.explain(torch.sin, torch.ones(2), options={where: [bad_pass]})


log1p = PatternRewrite(lambda x: torch.log(1 + x), lambda x: torch.log1p(x))


@either_graph
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [lambda x: torch.log(1 + x), lambda x: (x + 1).log(), lambda x: torch.add(x, 1).log()],
)
def test_a_pattern_matches_however_it_is_spelled(where, function, dynamic):
    trace = check(function, torch.rand(3, 4), dynamic=dynamic, **{where: [log1p]})
    assert simplified(trace) == {"aten.log1p.default"}


@either_graph
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 2).log(),
        lambda x: torch.add(x, 1, alpha=2).log(),
        lambda x: (1 - x).log(),
        lambda x: (x + 1).log2(),
    ],
)
def test_a_pattern_does_not_match_what_is_only_like_it(where, function):
    trace = check(lambda x, y: (function(x), (y + 1).log()), *torch.rand(2, 7), **{where: [log1p]})
    assert calls(trace, aten.log1p.default) == 1  # for y alone


@either_graph
def test_a_repeated_parameter_must_be_the_same_tensor(where):
    double = PatternRewrite(lambda x: x + x, lambda x: x * 2)
    trace = check(lambda x, y: (x + y) - (y + y), *torch.randn(2, 5), **{where: [double]})
    assert calls(trace, aten.add.Tensor) == calls(trace, aten.mul.Tensor) == 1


@either_graph
def test_when_is_asked_at_compile_time(where):
    zero = PatternRewrite(
        lambda x: x - x, lambda x: torch.zeros_like(x), when=lambda x: not x.is_floating_point()
    )
    for x, subtractions in (torch.tensor([1, 2]), 0), (torch.tensor([1.0, torch.inf]), 1):
        trace = check(lambda x: x - x, x, **{where: [zero]})
        assert calls(trace, aten.sub.Tensor) == subtractions


# In the second graph the write has moved to the end, so there it is safe to rewrite both.
@pytest.mark.parametrize(("where", "rewrites"), [("pre_grad_passes", 1), ("post_grad_passes", 2)])
def test_a_pattern_does_not_move_a_read_past_a_write(where, rewrites):
    def function(x):
        y = x + 1
        x += 2
        return y.log(), (x + 1).log()

    trace = check(function, torch.rand(5), **{where: [log1p]})
    assert calls(trace, aten.log1p.default) == rewrites


@either_graph
def test_a_replacement_keeps_the_sharing_and_strides_of_the_pattern(where):
    identity = PatternRewrite(lambda x: x.flip([0]).flip([0]), lambda x: x)
    trace = check(lambda x: (x.flip([0]).flip([0]), x + 1), torch.rand(5), **{where: [identity]})
    assert "aten.flip.default" not in simplified(trace)
    sideways = PatternRewrite(lambda x: x.exp(), lambda x: (x.t().contiguous().expm1() + 1).t())
    trace = check(lambda x: x.exp().view(-1) * 2, torch.rand(3, 5), **{where: [sideways]})
    assert calls(trace, aten.expm1.default) == 1


def test_a_pattern_of_a_functional_matches_with_or_without_its_defaults():
    no_relu = PatternRewrite(lambda x: F.relu(x), lambda x: x.clamp(min=0))
    trace = check(
        lambda x: F.relu(x) + F.relu(-x, False), torch.randn(5), pre_grad_passes=[no_relu]
    )
    assert "aten.relu.default" not in simplified(trace)


def test_a_replacement_may_hold_a_constant():
    scale = PatternRewrite(lambda x: x * 2, lambda x: x * torch.tensor([2.0, 2.0, 2.0]))
    trace = check(lambda x: (x * 2).sin() * 2, torch.randn(3), post_grad_passes=[scale])
    graph = trace.graphs[0].stages["simplified"].graph
    products = graph.find_nodes(op="call_function", target=aten.mul.Tensor)
    assert [isinstance(node.args[1], torch.fx.Node) for node in products] == [True, True]


@either_graph
@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda x: x.sum(), r"gives float32\[\], where"),
        (lambda x: x.exp_(), "changed one of its arguments"),
    ],
)
def test_a_replacement_of_another_kind_is_an_error(where, replacement, message):
    rewrite = PatternRewrite(lambda x: x.exp(), replacement)
    with pytest.raises(minductor.CompileError, match=message):
        minductor.explain(lambda x: (x * 2).exp() + x, torch.ones(3), options={where: [rewrite]})


@pytest.mark.parametrize("pattern", [lambda x: x, lambda x, y: x + 1, lambda x: (x + 1, x + 2)])
def test_a_pattern_that_cannot_match_is_an_error(pattern):
    with pytest.raises(ValueError, match="a pattern must"):
        PatternRewrite(pattern, pattern)


@torch.library.custom_op("extension_tests::row_energy", mutates_args=())
def row_energy(x: torch.Tensor) -> torch.Tensor:
    return (x * x).sum(-1)


row_energy.register_fake(lambda x: x.new_empty(x.shape[:-1]))


def lower_row_energy(x):
    if x.dtype != torch.float32:
        raise Decline("only float32 is worth it")
    return Reduction.create(
        device=x.device,
        dtype=x.dtype,
        inner_fn=lambda index, r: x.load([*index, *r]) * x.load([*index, *r]),
        ranges=result_type().size,
        reduction_ranges=x.size[-1:],
        reduction_type="sum",
    )


def test_a_lowering_fuses_or_declines():
    lowerings = {torch.ops.extension_tests.row_energy: lower_row_energy}
    function, x = lambda x: row_energy(x.sin()).sqrt(), torch.randn(4, 9)
    assert len(kernels(check(function, x, lowerings=lowerings))) == 1
    trace = check(function, x.double(), lowerings=lowerings, left_to_aten={"row_energy"})
    assert reasons(trace, "fallback") == ["only float32 is worth it"]


def test_lowerings_need_only_the_public_names(target):
    def flip(x, dims):
        return View.create(x, x.size, lambda index: [x.size[0] - 1 - index[0]])

    def gather(x, dim, index):
        def inner_fn(position):
            where = index.load(position)
            element = x.load([ops.indirect_indexing(where, x.size[0])])
            return ops.check(element, ops.is_index(where, x.size[0]), BAD_INDEX)

        return Pointwise.create(
            device=x.device, dtype=x.dtype, inner_fn=inner_fn, ranges=index.size
        )

    lowerings = {
        aten.flip: flip,
        aten.gather: gather,
        aten.silu: lambda x: elementwise(lambda v: v / (1 + ops.exp(-v)), x),
    }
    function, x = lambda x, i: F.silu(x).flip(0).gather(0, i), torch.randn(6)
    options = {"lowerings": lowerings, "target": target}
    check(function, x, torch.tensor([5, 0, 2]), **options)
    with pytest.raises(IndexError):
        minductor.explain(function, x, torch.tensor([6]), options=options)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("divide", [operator.mod, operator.floordiv, operator.truediv])
def test_pythons_division_of_an_index_is_an_error(divide, dynamic):
    lowering = lambda x, dims: View.create(x, x.size, lambda i: [divide(i[0] + 2, x.size[0])])
    with pytest.raises(minductor.CompileError, match=r"lowering failed: .*use FloorDiv"):
        minductor.explain(
            torch.flip,
            torch.ones(6),
            [0],
            dynamic=dynamic,
            options={"lowerings": {aten.flip: lowering}},
        )


def test_a_check_needs_a_known_fault():
    lowering = lambda x: elementwise(lambda v: ops.check(v, v > 0, 0), x)
    with pytest.raises(minductor.CompileError, match="BAD_INDEX or ZERO_DIVISION"):
        minductor.explain(torch.sin, torch.ones(2), options={"lowerings": {aten.sin: lowering}})


def test_an_extension_that_could_never_be_used_is_pointed_out():
    with pytest.raises(minductor.OptionError, match=r"torch.ops.aten.sin"):
        minductor.Options(lowerings={torch.sin: len})
    with pytest.warns(UserWarning, match="takes aten.softmax apart"):
        check(lambda x: x.softmax(0), torch.ones(9), decompositions={aten.softmax: len})
    trace = check(torch.sin, torch.ones(9), post_grad_passes=[log1p])
    assert reasons(trace, "rewrite") == ["the pass <lambda> -> <lambda> made no change"]


def test_a_custom_operator_is_a_key_as_it_stands():
    check(row_energy, torch.randn(4, 9), lowerings={row_energy: lower_row_energy})


def test_an_operator_that_was_defined_twice_is_still_a_key():
    for _ in range(2):

        @torch.library.custom_op("extension_tests::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x * 2

        twice.register_fake(torch.empty_like)
    gc.collect()
    check(lambda x: twice(x), torch.randn(3), decompositions={twice: lambda x: x + x})
    check(
        lambda x: twice(x), torch.randn(3), lowerings={twice: lambda x: elementwise(ops.add, x, x)}
    )


class Counting(Target):
    """Hands each kernel to the interpreter, and counts the launches."""

    launches = 0

    def emit(self, plan, options):
        run = get_target("interpreter").emit(plan, options).objects[plan.name]

        def launch(*arguments):
            self.launches += 1
            run(*arguments)

        return KernelCode.calling(launch, plan, listing="counted")


@pytest.mark.parametrize("spell", [lambda target: target, lambda target: {"cpu": target}])
def test_a_target_is_chosen_for_one_compile(spell):
    counting = Counting()
    check(lambda x: x.softmax(0), torch.randn(9), target=spell(counting), dynamic=True)
    check(lambda x: x.softmax(0), torch.randn(9))
    assert counting.launches == 1


def test_a_target_is_registered_for_a_device(monkeypatch):
    monkeypatch.setattr(targets, "BY_DEVICE", dict(targets.BY_DEVICE))
    counting = Counting()
    register_target("cpu", counting)
    check(torch.sin, torch.randn(9))
    check(torch.sin, torch.randn(9), target="numba")
    assert counting.launches == 1


def test_bad_targets_are_named():
    with pytest.raises(minductor.OptionError, match="not a type of device"):
        register_target("abacus", Counting())
    with pytest.raises(minductor.OptionError, match="give an instance of Target"):
        minductor.Options(target=Counting)
    with pytest.raises(minductor.CompileError, match="Target must define emit"):
        minductor.explain(torch.sin, torch.ones(2), options={"target": Target()})
