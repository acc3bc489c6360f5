"""What a user calls: the backend, its options, `explain`, `record` and logging."""

import collections
import copy
import logging
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels

import minductor
from minductor.extend import get_target

aten = torch.ops.aten


def bias_gelu(x, bias):
    return F.gelu(x + bias)


@pytest.fixture
def args():
    return torch.randn(4, 33), torch.randn(33)


@pytest.mark.parametrize(
    "backend", [minductor, minductor.backend, "minductor"], ids=["module", "function", "name"]
)
def test_ways_to_name_the_backend(backend, args):
    with minductor.record() as trace:
        torch.testing.assert_close(
            torch.compile(bias_gelu, backend=backend)(*args), bias_gelu(*args)
        )
    assert len(kernels(trace)) == 1


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_standard_modes_are_accepted(mode, args):
    compiled = torch.compile(bias_gelu, backend=minductor, mode=mode)
    torch.testing.assert_close(compiled(*args), bias_gelu(*args))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fuson": False}, "unknown option 'fuson'; the options are 'target', .*'fusion'"),
        ({"target": "cuda"}, "unknown target 'cuda'.*'numba'"),
        ({"fusion": "no"}, "fusion must be True or False"),
        ({"block_size": 0}, "block_size must be a positive integer"),
        ({"lowerings": [len]}, "lowerings must map operators to functions"),
        ({"post_grad_passes": len}, "passes must be a list of functions"),
    ],
)
def test_bad_options_are_named(options, message, args):
    with pytest.raises(minductor.OptionError, match=message):
        minductor.explain(bias_gelu, *args, options=options)
    with pytest.raises(Exception, match=message):
        torch.compile(bias_gelu, backend=minductor, options=options)(*args)


def test_an_unknown_mode_lists_the_modes(args):
    with pytest.raises(Exception, match=r"unknown mode 'fast'.*'max-autotune'"):
        torch.compile(bias_gelu, backend=minductor, mode="fast")(*args)


def test_explain_shows_every_stage(args):
    trace = minductor.explain(bias_gelu, *args)
    torch.testing.assert_close(trace.result, bias_gelu(*args))
    (graph,) = trace.graphs
    marks = {
        "captured": "gelu(add)",
        "aten": "aten.gelu.default(add)",
        "decomposed": "aten.erf.default",
        "simplified": "aten.erf.default",
        "ir": "in_x[33*i0 + i1] + in_bias[i1]",
        "schedule": f"kernel {graph.kernels[0].name}:",
        "optimised": "# skipped ",
        "code": graph.kernels[0].source,
    }
    assert graph.kind == "inference"
    assert list(graph.stages) == list(marks)
    for name, mark in marks.items():
        assert mark in str(graph.stages[name])
    assert "return F.gelu(x + bias)" in graph.kernels[0].source


def test_explain_takes_keywords_and_reports_fallbacks():
    trace = minductor.explain(lambda x, *, k: x.median() * k, torch.ones(3), kwargs={"k": 2})
    assert trace.result.item() == 2
    (fallback,) = trace.graphs[0].fallbacks
    assert (fallback.operator, fallback.reason) == ("aten.median.default", "it has no lowering")
    assert "median" in fallback.origin.code


def test_explain_backward_leaves_gradients_alone():
    layer = torch.nn.LayerNorm(8)
    trace = minductor.explain(layer, torch.randn(5, 8), backward=True)
    assert [graph.kind for graph in trace.graphs] == ["forward", "backward"]
    assert "native_layer_norm_backward" in str(trace.graphs[1].stages["aten"])
    assert layer.weight.grad is None


def test_explain_gives_a_graph_for_each_side_of_a_break():
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    for _ in range(2):
        trace = minductor.explain(broken, torch.randn(3))
        assert [kernel.name for kernel in kernels(trace)] == ["fused_sin_0", "fused_cos_0"]


def test_explain_outlasts_dynamos_limits_and_spares_other_compiles():
    class Model(torch.nn.Module):
        def forward(self, x):
            return x + 1

    model, x = Model(), torch.ones(2)
    compiled = torch.compile(model, backend=minductor)
    compiled(x)
    with torch._dynamo.config.patch(recompile_limit=2, accumulated_recompile_limit=3):
        for subject in [model, compiled] * 3:
            assert len(minductor.explain(subject, x).graphs) == 1
    with minductor.record() as trace:
        compiled(x)
    assert trace.graphs == []


def test_explain_raises_if_nothing_was_compiled():
    with pytest.raises(minductor.CompileError, match="nothing was compiled"):
        minductor.explain(lambda n: n + 1, 3)


def test_record_sees_a_backward_graph_compiled_after_it_ends():
    with minductor.record() as trace:
        y = torch.compile(torch.sin, backend=minductor)(torch.randn(3, requires_grad=True))
    y.sum().backward()
    torch.compile(torch.cos, backend=minductor)(torch.randn(3))
    assert [graph.kind for graph in trace.graphs] == ["forward", "backward"]


def test_logging(caplog, args):
    with caplog.at_level(logging.DEBUG, logger="minductor"):
        torch.compile(bias_gelu, backend=minductor)(*args)
    messages = collections.defaultdict(str)
    for record in caplog.records:
        messages[record.name] += record.getMessage()
    assert "inference graph" in messages["minductor"]
    assert "def call(args):" in messages["minductor.code"]
    assert "realize" in messages["minductor.decisions"]


def test_generated_code_runs_as_a_script(tmp_path):
    def function(x, w):
        return (x @ w).softmax(-1).sum(-1) + torch.tensor([1.0, float("inf")])[0]

    trace = minductor.explain(function, torch.randn(3, 5), torch.randn(5, 9), dynamic=True)
    script = tmp_path / "generated.py"
    script.write_text(str(trace.graphs[0].stages["code"]))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout.replace("0", "").strip() == "tensor([2., 2., 2.])"


def test_a_compiled_model_can_be_copied_and_pickled():
    compiled = torch.compile(torch.nn.LayerNorm(8), backend=minductor)
    x = torch.randn(3, 8)
    expected = compiled(x)
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        twin.bias.data += 1
        torch.testing.assert_close(twin(x), expected + 1)
    torch.testing.assert_close(compiled(x), expected)


@pytest.mark.sampled(3)
def test_one_dynamic_compile_serves_many_sizes(target):
    block = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
    compiled = torch.compile(block, backend=minductor, dynamic=True, options={"target": target})
    with minductor.record() as trace:
        for batch, length in [(3, 7), (2, 33), (9, 2), (5, 5), (4, 130)]:
            x = torch.randn(batch, length, 16, requires_grad=True)
            actual, expected = compiled(x), block(x)
            torch.testing.assert_close(actual, expected)
            gradients = (torch.autograd.grad(y.sin().sum(), x) for y in (actual, expected))
            torch.testing.assert_close(*gradients)
    assert [graph.kind for graph in trace.graphs] == ["forward", "backward"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_backward_can_run_again_if_the_graph_is_retained(dynamic):
    def function(x):
        return (x @ x).softmax(-1).square().sum()

    x = torch.randn(5, 5, requires_grad=True)
    compiled = torch.compile(function, backend=minductor, dynamic=dynamic)
    (expected,) = torch.autograd.grad(function(x), x)
    torch.autograd.grad(compiled(x), x)
    loss = compiled(x)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(loss, x, retain_graph=True)[0], expected)


def test_an_input_can_still_be_resized(target):
    x = torch.zeros(3)
    assert kernels(minductor.explain(torch.cos, x, options={"target": target}))
    assert x.resize_(1000).numel() == 1000


def test_extensions_last_for_one_compile():
    x = torch.randn(9)

    def sin_to_cos(graph):
        for node in graph.find_nodes(op="call_function", target=aten.sin.default):
            node.target = aten.cos.default

    for options in (
        {"decompositions": {aten.sin: torch.cos}},
        {"post_grad_passes": [sin_to_cos]},
        {"lowerings": {aten.sin: minductor.lowering.registry.LOWERINGS[aten.cos.default]}},
    ):
        torch.testing.assert_close(minductor.explain(torch.sin, x, options=options).result, x.cos())
        check(torch.sin, x)


def test_removing_a_decomposition_leaves_the_operator_to_aten(args):
    check(bias_gelu, *args, decompositions={aten.gelu: None}, left_to_aten={"gelu"})


def test_a_target_can_be_given_as_an_object(args):
    trace = check(bias_gelu, *args, target=get_target("interpreter"))
    assert "@kernel" not in kernels(trace)[0].source


@pytest.mark.parametrize(
    ("lowering", "message"),
    [(lambda x: 1 / 0, "ZeroDivisionError"), (lambda x: None, "must return a TensorBox")],
)
def test_a_bug_names_its_stage_operator_and_line(lowering, message, args):
    pattern = (
        rf"lowering failed: .*{message}.*\n  aten.erf.default at .*: return F.gelu\(x \+ bias\)"
    )
    with pytest.raises(minductor.CompileError, match=pattern):
        minductor.explain(bias_gelu, *args, options={"lowerings": {aten.erf: lowering}})
