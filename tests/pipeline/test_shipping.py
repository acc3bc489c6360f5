"""PyTorch's `aot_compile`, `save_compiled_function` and `torch.export` work with this backend."""

import copy

import pytest
import torch
from support import kernels, observe, recording, run_python

import minductor
from minductor.runtime import launcher


@pytest.fixture(autouse=True)
def enabled():
    with torch._dynamo.config.patch(enable_aot_compile=True):  # torch 2.11 needs this
        yield


def compiled_ahead(function, *args, **settings):
    compiled = torch.compile(function, backend=minductor, fullgraph=True, **settings)
    return compiled.aot_compile((args, {}))


@pytest.fixture
def reload(tmp_path):
    def save_and_load(compiled):
        compiled.save_compiled_function(str(tmp_path / "saved"))
        with open(tmp_path / "saved", "rb") as file:
            return torch.compiler.load_compiled_function(file)

    return save_and_load


@pytest.fixture
def launches(monkeypatch):
    """The kernels that have been called."""
    called, launch = [], launcher.kernel.__call__

    def counting(kernel, *args, **kwargs):
        called.append(kernel)
        launch(kernel, *args, **kwargs)

    monkeypatch.setattr(launcher.kernel, "__call__", counting)
    return called


def layer(x, weight):
    return torch.softmax(x @ weight, -1) * 2


def test_another_process_trains_with_it_and_never_imports_the_stages(tmp_path):
    x, weight = torch.randn(5, 4), torch.randn(4, 3, requires_grad=True)
    with recording() as trace:
        compiled = compiled_ahead(layer, x, weight)
    assert [graph.kind for graph in trace.graphs if graph.kernels] == ["forward", "backward"]
    compiled.save_compiled_function(str(tmp_path / "saved"))
    program = """
        import sys, torch
        with open(sys.argv[1], "rb") as file:
            loaded = torch.compiler.load_compiled_function(file)
        x, weight = torch.randn(5, 4), torch.randn(4, 3, requires_grad=True)
        results = loaded(x, weight), torch.softmax(x @ weight, -1) * 2
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*[torch.autograd.grad(y[0, 0], weight) for y in results])
        print(len(sys.modules["minductor.runtime.launcher"]._addresses))
        print("minductor.lowering" in sys.modules)
    """
    printed = run_python(program, tmp_path / "saved", MINDUCTOR_CACHE_DIR=str(tmp_path / "empty"))
    kernels_loaded, has_stages = printed.split()
    assert int(kernels_loaded) >= 2 and has_stages == "False"


def mutate(x):
    return x.mul_(2)[1], x.sin()


@torch.compiler.assume_constant_result
def scales():
    return torch.arange(4.0)


def held_tensor(x):
    return x * scales()


def large_constant(x):
    return x.sum() * torch.tensor([0.5] * 1500)


@pytest.mark.parametrize("function", [mutate, held_tensor, large_constant])
def test_a_loaded_function_agrees_with_eager(function, reload, launches):
    x = torch.randn(3, 4)
    compiled = compiled_ahead(function, x)
    for version in (compiled, reload(compiled), reload(reload(compiled))):
        launches.clear()
        torch.testing.assert_close(observe(version, [x.clone()]), observe(function, [x.clone()]))
        assert launches


def test_dynamic_sizes_and_the_guards_on_them(reload):
    loaded = reload(compiled_ahead(layer, torch.randn(5, 4), torch.randn(4, 3), dynamic=True))
    x, weight = torch.randn(9, 6), torch.randn(6, 2)
    torch.testing.assert_close(loaded(x, weight), layer(x, weight))
    with pytest.raises(RuntimeError, match="GuardManager check failed"):
        loaded(x.double(), weight.double())


def test_it_is_loaded_without_autocast_and_called_with_it(reload):
    def function(x, weight):
        with torch.autocast("cpu", enabled=False):
            return torch.addbmm(x[0, :, :3], x, weight) + 1

    x, weight = torch.randn(2, 4, 9), torch.randn(2, 9, 3)
    with torch.autocast("cpu"):
        compiled = compiled_ahead(function, x, weight)
    loaded = reload(compiled)
    loaded.disable_guard_check()  # PyTorch's guards forget autocast when they are loaded
    with torch.autocast("cpu"):
        torch.testing.assert_close(loaded(x, weight), function(x, weight))


def test_an_extension_is_compiled_in(reload):
    options = {"lowerings": {torch.ops.aten.softplus: lambda x, *_: x}}
    x = torch.randn(3)
    function = lambda x: torch.nn.functional.softplus(x) * 2
    torch.testing.assert_close(reload(compiled_ahead(function, x, options=options))(x), x * 2)


def test_what_cannot_be_pickled_runs_but_is_not_saved(tmp_path):
    options = {"lowerings": {torch.ops.aten.sin: minductor.extend.make_fallback(lambda x: x + 1)}}
    compiled = compiled_ahead(lambda x: x.sin(), torch.ones(2), options=options)
    assert compiled(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(minductor.CompileError, match=r"cannot be saved.*lambda"):
        compiled.save_compiled_function(str(tmp_path / "saved"))


def test_a_loaded_function_rejects_inputs_that_its_kernels_cannot_take(reload):
    loaded = reload(compiled_ahead(lambda a, b: a.add_(b), torch.ones(3), torch.ones(3)))
    x = torch.ones(4)
    with pytest.raises(RuntimeError, match="loaded from a file cannot run, because it writes"):
        loaded(x[1:], x[:-1])
    assert x.tolist() == [1] * 4


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)

    def forward(self, x, extras):
        return {"y": self.norm(self.linear(x)).relu() + extras["shift"]}


def test_an_exported_module(launches):
    model, example = Model(), (torch.randn(5, 4), {"shift": torch.randn(3)})
    dynamic = ({0: torch.export.Dim("batch", min=2, max=64)}, {"shift": None})
    module = torch.export.export(copy.deepcopy(model), example, dynamic_shapes=dynamic).module()
    with recording() as trace:
        compiled = minductor(module, example)
    assert kernels(trace) and not launches  # it has been compiled, and has not run
    for batch in (5, 9):
        args = torch.randn(batch, 4), {"shift": torch.randn(3)}
        actual, expected = compiled(*args), model(*args)
        torch.testing.assert_close(actual, expected)
        pairs = [(actual, module), (expected, model)]
        gradients = [torch.autograd.grad(y["y"][0].sum(), m.linear.weight) for y, m in pairs]
        torch.testing.assert_close(*gradients)
    torch.testing.assert_close(dict(module.named_buffers()), dict(model.named_buffers()))
    assert launches
    with pytest.raises(Exception, match=r"(?i)guard failed|expected input"):
        compiled(torch.randn(65, 4), {"shift": torch.randn(3)})


@pytest.mark.slow
def test_the_flat_graph_of_an_exported_program_with_options():
    linear, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    program = torch.export.export(torch.nn.Sequential(linear, torch.nn.GELU()), (x,))
    inputs = [linear.weight, linear.bias, x]
    with recording() as trace:
        compiled = minductor(program.graph_module, inputs, options={"target": "interpreter"})
    torch.testing.assert_close(compiled(*inputs)[0], program.module()(x))
    assert kernels(trace) and all("@kernel" not in kernel.source for kernel in kernels(trace))


@pytest.mark.slow
def test_one_module_can_be_compiled_more_often_than_dynamo_would_allow():
    x = torch.ones(2)
    module = torch.export.export(torch.nn.ReLU(), (x,)).module()
    with torch._dynamo.config.patch(recompile_limit=1), recording() as trace:
        assert [minductor(module, [x])(x - 2).tolist() for _ in range(2)] == [[0, 0]] * 2
    assert len(kernels(trace)) == 2


def test_what_is_not_a_graph_is_refused():
    x = torch.ones(2)
    with pytest.raises(TypeError, match=r"\.module\(\), and not .* ExportedProgram"):
        minductor(torch.export.export(torch.nn.ReLU(), (x,)), [x])
