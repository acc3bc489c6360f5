"""The programs in examples/ agree with eager, and use only public names."""

import ast
import importlib
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import check, fallbacks, kernels, observe, run_python

import minductor
from minductor.conformance import check_target

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPTS = ["cpp_target", "hand_off", "python_device"]
PUBLIC = ["minductor", "minductor.extend", "minductor.conformance"]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    if importlib.import_module("toolchain").find_compiler() is None:
        pytest.skip("there is no C++ compiler")
    return importlib.import_module


def private_names(source):
    """The names that it takes from minductor, by import or as attributes, that are not public."""
    used = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            used += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            used += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            used.append(f"{node.value.id.replace('extend', 'minductor.extend')}.{node.attr}")
    public = {f"{m}.{name}" for m in PUBLIC for name in importlib.import_module(m).__all__}
    return {name for name in used if name.startswith("minductor")} - {*public, *PUBLIC}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_it_uses_only_public_names(path):
    assert private_names(path.read_text()) == set()


@pytest.mark.parametrize(
    "source", ["import minductor.ir", "from minductor.ir import ops", "minductor.ir", "extend.x"]
)
def test_a_private_name_would_be_noticed(source):
    assert private_names(source)


def run_script(name, folder=EXAMPLES, **environment):
    command = [sys.executable, folder / f"{name}.py"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_it_runs_as_a_script_or_says_that_it_has_no_compiler(name, example):
    done = run_script(name)
    assert done.returncode == 0 and not done.stderr, done.stderr
    done = run_script(name, CXX="no-such-compiler")
    assert done.returncode == 1 and done.stderr.strip() == example("toolchain").NO_COMPILER


def test_with_no_compiler_the_error_says_what_to_install(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(SystemExit, match="needs a C\\+\\+ compiler"):
        runpy.run_path(str(EXAMPLES / "hand_off.py"), run_name="__main__")
    options = {"target": importlib.import_module("cpp_target").CppTarget()}
    with pytest.raises(minductor.CompileError, match="needs a C\\+\\+ compiler"):
        minductor.explain(torch.sin, torch.ones(977), options=options)


def test_the_compilers_own_message_is_shown(example):
    with pytest.raises(RuntimeError, match="undeclared_name"):
        example("toolchain").build("int x = undeclared_name;")


# The C++ target.


def test_cpp_runs_a_transformer_block_forward_and_backward(example, capsys):
    with minductor.record() as trace:
        example("cpp_target").main()  # which compares with eager
    assert [graph.kind for graph in trace.graphs if graph.kernels] == ["forward", "backward"]
    assert all('extern "C"' in kernel.source for kernel in kernels(trace))
    assert all("mm" in name or "attention" in name for name in fallbacks(trace))


def test_cpp_passes_a_sample_of_the_conformance_suite(example):
    cases = """
        views/index_functions reductions/not_a_number masks/padding gathers/bad_index
        scatters/collisions dynamic/host_scalars dynamic/long_rows scalar_ops/float32
        scalar_ops/int8 scalar_ops/bool dtypes/constants large/long_sum
    """
    report = check_target(example("cpp_target").CppTarget(), only=cases.split())
    assert {result.status for result in report.results} == {"passed"}, report


@pytest.mark.slow
def test_cpp_passes_the_whole_conformance_suite(example):
    report = check_target(example("cpp_target").CppTarget())
    assert all(r.status == "passed" or "float16" in r.name for r in report.results), report
    assert report


def test_cpp_leaves_16_bit_floats_to_aten(example):
    target, x = example("cpp_target").CppTarget(), torch.randn(5)
    check(lambda x: (x + 1).half().sin(), x, target=target, left_to_aten={"_to_copy", "sin"})


# The device. It lasts as long as its process, so each test has its own.


def on_the_toy(only):
    program = f"""
        import gc, sys, torch, weakref
        sys.path.insert(0, {str(EXAMPLES)!r})
        import python_device
        from minductor.conformance import GROUPS, check_target

        python_device.main()
        report = check_target("auto", device="toy", only={only})
        assert all(r.status == "passed" or "float16" in r.name for r in report.results), report

        x = torch.arange(6.0).to("toy")
        view, memory = x.view(2, 3).t(), weakref.ref(x.untyped_storage().memory)
        del x
        gc.collect()
        assert memory() is not None and view.cpu().tolist() == [[0, 3], [1, 4], [2, 5]]
        del view
        gc.collect()
        assert memory() is None
    """
    return run_python(program)


def test_the_device_runs_kernels_that_it_has_no_operators_for(example):
    printed = on_the_toy(["views/transposed", "gathers/bad_index", "backward/lookup"])
    assert "Could not run" in printed
    assert "toy:0, from a C++ kernel" in printed and "cpu, from a Numba kernel" in printed


@pytest.mark.slow
def test_the_device_passes_the_whole_conformance_suite(example):
    assert on_the_toy("GROUPS")


# The hand-off.


def handed_off(example, function, *args, dynamic=False):
    options = {"post_grad_passes": [example("hand_off").hand_off], "target": "interpreter"}
    compiled = torch.compile(function, backend=minductor, options=options, dynamic=dynamic)
    with minductor.record() as trace:
        actual = observe(compiled, [x.clone() for x in args], backward=True)
    expected = observe(function, [x.clone() for x in args], backward=True)
    torch.testing.assert_close(actual, expected, equal_nan=True)
    return trace


def classify(x, weight, bias):
    return torch.softmax(F.gelu(x @ weight + bias), dim=-1)


def shared(x):
    y = x.tanh()
    return y, y.t(), y, x.t(), x


TAKEN = {
    "training": (classify, [torch.randn(n, requires_grad=True) for n in ((4, 8), (8, 6), (6,))]),
    "strides": (lambda x, y: (x - y).exp(), [torch.randn(5, 3).t(), torch.randn(3, 1)]),
    "sharing": (shared, [torch.randn(3, 5)]),
    "reductions": (lambda x: (x.sum((0, -1)), x.permute(2, 0, 1).amax(1)), [torch.randn(2, 3, 4)]),
    "special": (lambda x: (x * -torch.inf).amax(0) / 1e-3, [torch.tensor([[1.0, 0], [-1, 1]])]),
    "scalar": (lambda x: x.sum(0) * 2, [torch.tensor(3.0)]),
    "empty": (lambda x: (x.sum(0), x * 2), [torch.randn(0, 3)]),
}


@pytest.mark.filterwarnings("error:a graph was not handed off")
@pytest.mark.parametrize("name", TAKEN)
def test_the_engine_does_all_the_work(name, example):
    function, args = TAKEN[name]
    trace = handed_off(example, function, *args)
    assert fallbacks(trace) == {"Engine"} and not kernels(trace)
    assert len(trace.graphs) == 1 + (name == "training")


@pytest.mark.parametrize(
    ("function", "x", "dynamic", "reason"),
    [
        (lambda x: x.exp().sin(), torch.randn(3), False, "no kernel for aten.sin.default"),
        (lambda x: x.exp(), torch.randn(3).double(), False, "not one float32 tensor"),
        (lambda x: torch.add(x, x, alpha=2), torch.randn(3), False, "keyword arguments"),
        (lambda x: x.mul_(2), torch.randn(3), False, "no kernel for aten.copy_"),
        (lambda x: x.exp(), torch.randn(3), True, "not one float32 tensor"),
    ],
    ids=["operator", "dtype", "keyword", "mutation", "dynamic"],
)
def test_a_graph_that_the_engine_cannot_take_stays(function, x, dynamic, reason, example):
    with pytest.warns(UserWarning, match=f"not handed off: .*{reason}"):
        trace = handed_off(example, function, x, dynamic=dynamic)
    assert kernels(trace) and not fallbacks(trace)
