"""`compare_with_inductor` shows what Inductor really makes, and disturbs nothing."""

import copy
import html.parser
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch._inductor import config, cpp_builder, cpu_vec_isa, lowering
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.graph import GraphLowering
from torch._inductor.utils import run_and_get_code

import minductor
from minductor.comparison import inductor_probe

aten = torch.ops.aten


def compare(function, *args, options=None, **settings):
    options = {"target": "interpreter", **(options or {})}
    return minductor.compare_with_inductor(function, *args, options=options, **settings)


def biased_softmax(x, bias):
    return torch.softmax(x + bias, dim=-1)


def operands(requires_grad=False):
    return torch.randn(16, 64, requires_grad=requires_grad), torch.randn(64)


@pytest.fixture(autouse=True)
def private_inductor_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))


def test_both_sides_can_be_read():
    x, bias = operands()
    comparison = compare(biased_softmax, x, kwargs={"bias": bias}, options={"target": "numba"})
    torch.testing.assert_close(comparison.trace.result, biased_softmax(x, bias))
    (graph,) = comparison.graphs
    ours, theirs = graph.minductor, graph.inductor
    assert graph.kind == "inference" and not ours.note
    for side in (ours, theirs):
        assert "aten.amax" in side.graph
        assert [name for group in side.groups for name in group.operations] == [
            f"op{number}" for number in range(4)
        ]
        assert {name for group in side.groups for name in group.operators} == {"add", "_softmax"}
        assert side.kernels and all(source in side.code for source in side.kernels.values())
    assert "for r0 in range(64)" in ours.ir and "@kernel" in ours.code
    assert "ops.exp(" in theirs.ir and "reduction_ranges=[64]" in theirs.ir
    assert all(n.startswith("cpp_") and 'extern "C"' in s for n, s in theirs.kernels.items())


def test_calls_are_groups_and_each_compiler_has_its_own_settings():
    def layer(x, weight):
        return ((x @ weight).sin() * 2).sort()[0]

    options = {"pre_grad_passes": [minductor.extend.PatternRewrite(lambda x: x.sin(), torch.cos)]}
    with config.patch(post_grad_custom_post_pass=lambda graph: _retarget(graph, aten.tan.default)):
        (graph,) = compare(layer, torch.randn(4, 8), torch.randn(8, 8), options=options).graphs
    for side, operator in ((graph.minductor, "cos"), (graph.inductor, "tan")):
        assert [group.is_call for group in side.groups] == [True, False, True]
        assert [group.operators for group in side.groups[::2]] == [("mm",), ("sort",)]
        assert f"{operator}(" in side.ir and "sin(" not in side.ir
    assert "(extern_kernels.mm, arg0_1, arg1_1)" in graph.inductor.ir


def _retarget(graph, operator):
    (node,) = graph.find_nodes(op="call_function", target=aten.sin.default)
    node.target = operator


@pytest.mark.parametrize("dynamic", [False, True])
def test_graph_breaks_and_backward_graphs_are_paired(dynamic):
    def broken(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.tanh()

    x = torch.randn(5, 40, requires_grad=True)
    graphs = compare(broken, x, backward=True, dynamic=dynamic).graphs
    # With symbolic sizes, a backward graph is compiled straight after its forward graph.
    order = ["sin", "cos", "tanh", "mul"] if dynamic else ["sin", "tanh", "mul", "cos"]
    for graph, operator in zip(graphs, order, strict=True):
        assert graph.kind == ("forward" if operator in ("sin", "tanh") else "backward")
        for side in (graph.minductor, graph.inductor):
            assert f"aten.{operator}." in side.graph and side.code
            assert ("[5, 40]" in side.graph) != dynamic
    assert x.grad is None


def test_everything_happens_once():
    calls = []

    def step(norm, x):
        calls.append(1)
        return norm(x.add_(1)) + torch.rand(4)

    norm, x = torch.nn.BatchNorm1d(4), torch.randn(8, 4)
    eager_norm, eager_x = copy.deepcopy((norm, x))
    torch.manual_seed(1)
    expected, after = step(eager_norm, eager_x), torch.get_rng_state()
    torch.manual_seed(1)
    comparison = compare(step, norm, x, options={"fallback_random": True})
    assert comparison.graphs[0].inductor.kernels
    torch.testing.assert_close((comparison.trace.result, x), (expected, eager_x))
    torch.testing.assert_close(norm.state_dict(), eager_norm.state_dict())
    assert len(calls) == 2 and torch.equal(torch.get_rng_state(), after)


def test_it_works_however_often_it_is_called():
    x = torch.randn(3)
    for _ in range(torch._dynamo.config.recompile_limit + 2):
        assert "ops.sin(" in compare(torch.sin, x).graphs[0].inductor.ir


def test_it_neither_reads_nor_fills_inductors_caches():
    def product(x):  # it needs no kernel, and so no C++
        return x @ x

    def hits_when_really_compiled():
        torch._dynamo.reset()
        counters.clear()
        torch.testing.assert_close(torch.compile(product)(x), product(x))
        return counters["inductor"]["fxgraph_cache_hit"]

    x = torch.randn(8, 8)
    cold = compare(product, x).graphs[0].inductor
    assert [hits_when_really_compiled(), hits_when_really_compiled()] == [0, 1]
    assert compare(product, x).graphs[0].inductor.ir == cold.ir != ""


def state():
    return (
        config.get_config_copy(),
        torch._functorch.config.get_config_copy(),
        GraphLowering.compile_to_module,
        cpp_builder.is_gcc,
        cpu_vec_isa.valid_vec_isa_list,
        cpu_vec_isa.valid_vec_isa_list.cache_info(),
        list(map(id, cpu_vec_isa.supported_vec_isa_list)),
    )


def test_it_builds_nothing_and_leaves_nothing_behind(tmp_path):
    before = state()
    assert compare(biased_softmax, *operands()).graphs[0].inductor.kernels
    assert state() == before
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".cpp", ".so", ".py")]


def test_it_needs_no_cpp_compiler(monkeypatch):
    def none():
        raise torch._inductor.exc.InvalidCxxCompiler

    monkeypatch.setattr(cpp_builder, "get_cpp_compiler", none)
    monkeypatch.setattr(inductor_probe, "has_compiler", inductor_probe.has_compiler.__wrapped__)
    cpp_builder.is_gcc.cache_clear()
    cpp_builder.is_msvc_cl.cache_clear()
    comparison = compare(lambda x, i: x[i].sum(), torch.randn(90), torch.arange(64))
    assert comparison.graphs[0].inductor.kernels
    assert "No C++ compiler" in str(comparison) and "No C++ compiler" in comparison._repr_html_()


@pytest.mark.parametrize("stage", ["lowering", "code generation"])
def test_when_inductor_fails_the_rest_is_shown(stage, monkeypatch):
    def broken(*args):
        raise ValueError("planted")

    if stage == "lowering":
        monkeypatch.setitem(lowering.lowerings, aten.exp.default, broken)
    else:
        monkeypatch.setattr(CppScheduling, "codegen_node", broken)
    before, (x, bias) = state(), operands()
    comparison = compare(biased_softmax, x, bias)
    (graph,) = comparison.graphs
    assert "planted" in graph.inductor.note and "planted" in str(comparison)
    assert bool(graph.inductor.ir) == (stage != "lowering") and not graph.inductor.code
    torch.testing.assert_close(comparison.trace.result, biased_softmax(x, bias))
    assert state() == before


def test_bad_input_is_refused():
    with pytest.raises(TypeError, match="a function or a module"):
        compare(torch.ones(2))
    with pytest.raises(minductor.OptionError, match="unknown option"):
        compare(torch.sin, torch.ones(2), options={"max_autotuning": True})
    with pytest.raises(minductor.CompileError, match="nothing was compiled"):
        compare(lambda: 1)
    with pytest.raises(ValueError, match="the parts are"):
        compare(torch.sin, torch.ones(2)).show("schedule")


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_it_displays_what_was_asked_for_and_escapes_it():
    def commented(x):
        return x.sin()  # </pre><b>bold & more</b>

    comparison = compare(commented, torch.ones(40), options={"target": "numba"})
    page = Page(comparison._repr_html_())
    assert page.tags == {"div", "details", "summary", "pre"}
    assert "</pre><b>bold & more</b>" in page.text
    assert comparison.graphs[0].inductor.code in page.text
    for text in (str(comparison.show("ir")), Page(comparison.show("ir")._repr_html_()).text):
        assert "ops.sin(" in text and 'extern "C"' not in text
    assert all(part in str(comparison) for part in ("ops.sin(", "loops op0: sin", 'extern "C"'))


@pytest.mark.slow
def test_importing_minductor_does_not_import_inductors_compiler():
    program = "import minductor, sys; sys.exit('torch._inductor.lowering' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_the_kernels_are_those_that_inductor_really_builds():
    def block(x, weight):
        return torch.softmax(F.gelu(F.layer_norm(x, [64]) @ weight), dim=-1).square()

    x, weight = (torch.randn(64, 64, requires_grad=True) for _ in range(2))
    graphs = compare(block, x, weight, backward=True).graphs
    _, modules = run_and_get_code(lambda: torch.compile(block)(x, weight).backward(x.detach()))
    for graph, module in zip(graphs, modules, strict=True):
        kernels = graph.inductor.kernels
        assert len(kernels) == module.count("async_compile.cpp_pybinding(") > 0
        assert all(source in module for source in kernels.values())
