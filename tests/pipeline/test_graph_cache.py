"""A graph that is found on disk is not compiled again, and is never a stale one."""

import contextlib
import copy
import dataclasses
import logging
from unittest import mock

import pytest
import semantics_cases
import torch
import torch.nn.functional as F
from support import observe, run_python
from torch.nn.attention import SDPBackend, sdpa_kernel

import minductor
from minductor import compile_fx  # noqa: F401  (so that every stage is imported)
from minductor.caching import keys, originals
from minductor.codegen import targets
from minductor.frontend import decompositions
from minductor.lowering import registry
from minductor.runtime import cache, jit, launcher
from minductor.scheduler import fusion, policy

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("MINDUCTOR_GRAPH_CACHE")
    # Tests import the stages directly, which would keep the cache from being used.
    contents = {name: originals._contents(name) for name in originals._imported_stages()}
    monkeypatch.setattr(originals, "_originals", contents)


@pytest.fixture
def start(caplog):
    """Compile and check a function as a new process would. Return what became of each graph."""

    def run(function, *calls, backward=False, dynamic=False, **options):
        torch._dynamo.reset()
        caplog.clear()
        compiled = torch.compile(
            function, backend=minductor, options=options, dynamic=dynamic, fullgraph=True
        )
        with caplog.at_level(logging.INFO, logger="minductor"):
            for args in calls:
                expected = observe(function, copy.deepcopy(args), backward)
                actual = observe(compiled, copy.deepcopy(args), backward)
                torch.testing.assert_close(actual, expected, equal_nan=True)
        return events(caplog)

    return run


def events(caplog):
    first_words = [record.getMessage().split()[0] for record in caplog.records]
    return [word for word in first_words if word in ("compiled", "loaded")]


COMPILED, LOADED = ["compiled"], ["loaded"]


def double(x):
    return x * 2


X = (torch.arange(12.0).view(3, 4),)

TRAINING = """
    import sys, torch, minductor
    from minductor.runtime import launcher
    from torch._functorch import aot_autograd

    traces, create = [], aot_autograd.create_aot_state
    aot_autograd.create_aot_state = lambda *args: traces.append(1) or create(*args)
    kernels, launch = set(), launcher.kernel.__call__
    def counting(kernel, *args, **kwargs):
        kernels.add(kernel.function.__name__)
        launch(kernel, *args, **kwargs)
    launcher.kernel.__call__ = counting

    layer, x = torch.nn.Linear(4, 3), torch.randn(5, 4)
    def step(x):
        hidden = layer(x).tanh()
        torch._dynamo.graph_break()
        return hidden.exp().sum()
    loss = torch.compile(step, backend="minductor")(x)
    gradients = [torch.autograd.grad(y, layer.weight) for y in (loss, step(x))]
    torch.testing.assert_close((loss, gradients[0]), (step(x), gradients[1]))
    print(len(traces), "minductor.lowering" in sys.modules, *sorted(kernels))
"""


def test_a_second_process_runs_the_same_kernels_and_neither_traces_nor_lowers():
    first, second = run_python(TRAINING).split(), run_python(TRAINING).split()
    assert first[:2] == ["2", "True"] and second[:2] == ["0", "False"]
    assert len(first[2:]) >= 4 and second[2:] == first[2:]


@pytest.mark.slow
def test_a_stage_that_was_imported_directly_may_have_been_changed():
    program = """
        import torch
        from minductor.lowering import registry
        aten = torch.ops.aten
        registry.LOWERINGS[aten.sin.default] = registry.LOWERINGS[aten.cos.default]
    """
    call = """
        import torch
        print(int(torch.compile(lambda x: x.sin(), backend="minductor")(torch.zeros(1))))
    """
    assert [run_python(text).strip() for text in (program + call, call, program + call)] == list(
        "101"
    )


@pytest.mark.slow
@pytest.mark.parametrize("public", ["extend import ops", "conformance import check_target"])
def test_importing_a_public_module_leaves_the_cache_on(public):
    program = f"""
        from minductor.{public}
        import logging, sys, torch
        logging.basicConfig(stream=sys.stdout)
        logging.getLogger("minductor").setLevel("INFO")
        torch.compile(lambda x: x.sin(), backend="minductor")(torch.zeros(1))
    """
    assert ["loaded a graph" in run_python(program) for _ in range(2)] == [False, True]


def mutate(x):
    return x.mul_(2)[1], x.sin()


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,)) * 2


def checkpointed(x):
    return torch.utils.checkpoint.checkpoint(
        lambda y: F.dropout(y.sin(), 1e-9), x, use_reentrant=False
    )


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


KINDS = {
    "mutation and a view": (mutate, False),
    "a large constant": (lambda x: x.sum() * torch.tensor([0.5] * 1500), False),
    "a side effect": (lambda x: torch.linalg.inv(x[:, :3] + 9 * torch.eye(3)) * 2, True),
    "a size from data": (lambda x: x[x > 3] * 2, False),
    "no elements": (lambda x: x[:0] * 2, False),
    "pooling": (lambda x: F.max_pool1d(x, 2) * 2, True),
    "a branch": (branch, True),
    "a checkpoint": (checkpointed, True),
    "a custom gradient": (lambda x: Halved.apply(x) * x, True),
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_graph_is_found(kind, dynamic, start, data_dependent_capture):
    function, backward = KINDS[kind]
    args = (X[0].clone().requires_grad_(backward),)
    assert set(start(function, args, backward=backward, dynamic=dynamic)) == {"compiled"}
    assert start(function, args, backward=backward, dynamic=dynamic) == LOADED


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in vars(semantics_cases) if n.startswith("case_")])
def test_a_hard_case_is_found(name, caplog, data_dependent_capture):
    def calls():
        torch.manual_seed(0)
        function, args, settings, *_ = (*getattr(semantics_cases, name)(), {})
        return function, [args, *settings.get("more_args", [])], settings

    def outcome(compiled, args, settings):
        try:
            return observe(compiled, args, settings.get("backward", False))
        except (IndexError, RuntimeError) as error:
            assert settings.get("raises") and "in kernel" in str(error)

    outcomes = []
    for _ in range(2):
        torch._dynamo.reset()
        caplog.clear()
        function, arguments, settings = calls()
        compiled = torch.compile(function, backend=minductor, dynamic=settings.get("dynamic"))
        with caplog.at_level(logging.INFO, logger="minductor"):
            outcomes.append([outcome(compiled, args, settings) for args in arguments])
    assert set(events(caplog)) == {"loaded"}
    torch.testing.assert_close(*outcomes, rtol=0, atol=0, equal_nan=True)


def test_a_backward_graph_waits_until_it_is_needed(start):
    args = (torch.ones(3, requires_grad=True),)
    assert start(double, args) == COMPILED
    assert start(double, args, backward=True) == COMPILED * 2
    assert start(double, args, backward=True) == LOADED


@pytest.mark.slow
def test_a_backward_graph_that_is_compiled_with_other_settings_is_not_stored(start):
    args = (torch.ones(3, requires_grad=True),)
    result = torch.compile(double, backend=minductor, dynamic=False, fullgraph=True)(*args)
    with threads(1):
        result.sum().backward()
    assert start(double, args, backward=True) == COMPILED * 2


@pytest.mark.slow
@pytest.mark.parametrize("is_found", [False, True])
def test_compiled_autograd(is_found, start):
    x = torch.ones(3, requires_grad=True)
    function = lambda x: x.sin()
    if is_found:
        start(function, (x,), backward=True)
        assert start(function, (x,), backward=True) == LOADED
    loss = torch.compile(function, backend=minductor, dynamic=False, fullgraph=True)(x).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=minductor)):
        loss.backward()
    torch.testing.assert_close(x.grad, x.detach().cos())


def test_a_graph_that_was_found_still_checks_its_inputs(start):
    def add_into(a, b):
        a.add_(b)

    start(add_into, (torch.ones(3), torch.ones(3)))
    assert start(add_into, (torch.ones(3), torch.ones(3))) == LOADED
    x = torch.ones(4)
    compiled = torch.compile(add_into, backend=minductor, dynamic=False, fullgraph=True)
    with pytest.warns(UserWarning, match="in eager"), pytest.raises(RuntimeError, match="memory"):
        compiled(x[1:], x[:-1])


def test_the_guards_that_tracing_added_come_back(start):
    def function(x):  # differentiating it assumes that the result is more than one element wide
        return F.max_pool2d(x, 2)

    wide, wider, narrow = [(torch.randn(5, n, n, requires_grad=True),) for n in (8, 10, 3)]
    assert set(start(function, wide, dynamic=True)) == {"compiled"}
    assert start(function, wide, wider, dynamic=True, backward=True) == LOADED
    assert start(function, wide, narrow, dynamic=True)[:2] == LOADED + COMPILED


def test_a_tensor_that_the_graph_holds_may_have_new_values(start):
    def with_constant(values):
        constant = torch.compiler.assume_constant_result(lambda: torch.tensor(values))
        return lambda x: x * constant()

    assert start(with_constant([2.0]), X) == COMPILED
    assert start(with_constant([3.0]), X) == LOADED
    assert start(with_constant([1.0, 2.0, 3.0, 4.0]), X) == COMPILED


def test_what_dynamo_knew_of_a_size_is_in_the_key(start):
    def head(x):
        return x[:6] * 2

    def bounded(x):
        return head(x) if len(x) < 9 else None

    assert start(bounded, (torch.ones(8),), dynamic=True) == COMPILED
    assert start(head, (torch.ones(8),), (torch.ones(20),), dynamic=True) == COMPILED


@pytest.mark.parametrize(
    "changed",
    [
        lambda x: x * 3,
        lambda x: x * 2.0,
        lambda x: x + 2,
        lambda x: (x * 2, x * 2),
    ],
)
def test_a_changed_function(changed, start):
    args = (torch.arange(3),)
    assert [start(f, args) for f in (double, changed, double)] == [COMPILED, COMPILED, LOADED]


@pytest.mark.slow
def test_a_changed_branch(start):
    def with_branch(other):
        return lambda x: torch.cond(x.sum() < 0, lambda x: x.sin(), other, (x,)) * 2

    start(with_branch(lambda x: x + 1), X)
    assert "loaded" not in start(with_branch(lambda x: x + 2), X)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "changed",
    [
        torch.randn(3, 5),
        torch.randn(4, 3).t(),
        torch.randn(4, 4)[1:],
        torch.randn(3, 4).double(),
        torch.randn(3, 4).requires_grad_(),
        torch._neg_view(torch.randn(3, 4)),
    ],
    ids=["size", "strides", "offset", "dtype", "requires_grad", "negated"],
)
def test_a_changed_input(changed, start, caplog):
    start(double, (torch.randn(3, 4),))
    torch._dynamo.reset()
    caplog.clear()
    with caplog.at_level(logging.INFO, logger="minductor"):
        actual = torch.compile(double, backend=minductor, fullgraph=True)(changed)
    assert events(caplog) == COMPILED
    torch.testing.assert_close(actual, double(changed))


@pytest.mark.slow
def test_inputs_that_share_memory(start):
    def function(a, b):
        return a.add_(1) * b

    x = torch.arange(5.0)
    assert start(function, (x[:4].clone(), x[1:].clone())) == COMPILED
    assert [start(function, (x[:4], x[1:])) for _ in range(2)] == [COMPILED, LOADED]
    assert start(function, (x[1:], x[:4])) == COMPILED


@pytest.mark.slow
def test_a_guard_on_how_inputs_overlap_could_not_be_restored(caplog):
    for _ in range(2):
        torch._dynamo.reset()
        x = torch.arange(5.0)
        compiled = torch.compile(lambda a, b: a.add_(1) * b, backend=minductor, dynamic=True)
        with caplog.at_level(logging.INFO, logger="minductor"):
            assert compiled(x[:4], x[1:]).tolist() == [2, 6, 12, 16]
    assert events(caplog) == COMPILED * 2


@contextlib.contextmanager
def switched(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


def threads(count):
    return switched(torch.get_num_threads, torch.set_num_threads, count)


@contextlib.contextmanager
def another_processor():
    triple, _, features = jit.host()
    cache._environment.cache_clear()
    with mock.patch.object(jit, "host", lambda: (triple, "another", features)):
        cache._environment()
    yield
    cache._environment.cache_clear()


CHANGES = {
    "threads": lambda: threads(1),
    "default dtype": lambda: switched(
        torch.get_default_dtype, torch.set_default_dtype, torch.float64
    ),
    "determinism": lambda: switched(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True
    ),
    "grad mode": torch.no_grad,
    "inference mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "attention": lambda: sdpa_kernel(SDPBackend.MATH),
    "functorch": lambda: torch._functorch.config.patch(activation_memory_budget=0.5),
    "dynamo": lambda: torch._dynamo.config.patch(do_not_emit_runtime_asserts=True),
    "torch": lambda: mock.patch.object(torch, "__version__", "2.99.0"),
    "minductor": lambda: mock.patch.object(keys, "SOURCE_HASH", "edited"),
    "processor": another_processor,
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_setting_or_version(change, start):
    assert start(double, X) == COMPILED
    with CHANGES[change]():
        assert [start(double, X), start(double, X)] == [COMPILED, LOADED]
    assert start(double, X) == LOADED


def test_the_hash_of_the_source_covers_each_stage(monkeypatch):
    read = originals.Path.read_bytes
    edit = lambda path: read(path) + b"#" * (path.name == "fusion.py")
    before = originals._hash_of_source()
    monkeypatch.setattr(originals.Path, "read_bytes", edit)
    assert originals._hash_of_source() != before


def test_every_option_is_in_the_key():
    def key(options):
        def backend(module, inputs):
            found.append(keys.graph_key(module, inputs, options))
            return module.forward

        found = []
        torch._dynamo.reset()
        torch.compile(double, backend=backend)(*X)
        return found[0]

    changes = [{}, {"target": "triton"}, {"operator_set": "prims"}, {"contractions": "aten"}]
    changes.append({"decompositions": {aten.gelu: None}})
    for option in dataclasses.fields(minductor.Options):
        if option.type in (bool, int):
            changes.append({option.name: not option.default if option.type is bool else 7})
    assert len({key(minductor.Options(**change)) for change in changes}) == len(changes)


def test_a_changed_option(start):
    outcomes = [start(double, X, fusion=fusion) for fusion in (True, False, False)]
    assert outcomes == [COMPILED, COMPILED, LOADED]


@pytest.mark.slow
def test_a_compile_for_each_target_leaves_the_compiler_as_it_was(target):
    function = lambda a: (a @ a.t()).softmax(0)
    minductor.explain(function, *X, options={"target": target, "contractions": "generated"})
    assert originals.changed_module() is None


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "options",
    [
        {"lowerings": {aten.sin: lambda x: x}},
        {"decompositions": {aten.sin: lambda x: x + 0}},
        {"pre_grad_passes": [lambda graph: None]},
        {"post_grad_passes": [lambda graph: None]},
        {"fusion_policy": policy.FusionPolicy()},
        {"target": {"cpu": targets.NumbaTarget()}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_extension_is_never_cached(options, start):
    assert [start(double, X, **options), start(double, X, **options)] == [COMPILED, COMPILED]


PATCHES = {
    "a table": lambda: mock.patch.dict(registry.LOWERINGS, {aten.sin.default: lambda x: x}),
    "a function": lambda: mock.patch.object(fusion, "fuse", mock.Mock(wraps=fusion.fuse)),
    "a method": lambda: mock.patch.object(policy.FusionPolicy, "forbid", lambda *_: False),
    "a constant": lambda: mock.patch.object(decompositions, "ALSO_DECOMPOSED", ()),
    "a target": lambda: mock.patch.dict(targets.BY_DEVICE, cpu=targets.NumbaTarget()),
    "its attribute": lambda: mock.patch.object(
        targets.NAMED["numba"], "claims_contractions", False
    ),
    "the variable": lambda: mock.patch.dict("os.environ", MINDUCTOR_GRAPH_CACHE="0"),
    "pytorch's switch": lambda: torch.compiler.config.patch(force_disable_caches=True),
    "record": minductor.record,
}


@pytest.mark.filterwarnings("ignore:dynamo_pgo force disabled")
@pytest.mark.sampled(2)
@pytest.mark.parametrize("patch", PATCHES)
def test_the_cache_is_neither_read_nor_written(patch, start):
    with PATCHES[patch]():
        assert start(double, X) == COMPILED
    assert start(double, X) == COMPILED
    with PATCHES[patch]():
        assert start(double, X) == COMPILED
    assert start(double, X) == LOADED


def test_a_stage_is_logged_whatever_is_on_disk(start, caplog):
    start(double, X)
    with caplog.at_level(logging.DEBUG, logger="minductor.code"):
        torch._dynamo.reset()
        torch.compile(double, backend=minductor, dynamic=False, fullgraph=True)(*X)
    assert "def call(args)" in caplog.text


def test_python_that_is_traced_behind_the_graph_may_change(start, monkeypatch):
    factor = 2

    @torch.compiler.allow_in_graph
    def hidden(x):
        return x * factor

    monkeypatch.setattr(torch.Tensor, "scaled", lambda x: x * factor, raising=False)
    with torch.library._scoped_library("graph_cache", "DEF") as library:
        library.define("scale(Tensor x) -> Tensor")
        library.impl("scale", lambda x: x * factor, "CompositeImplicitAutograd")
        functions = [lambda x: hidden(x), lambda x: x.scaled()]
        functions.append(lambda x: torch.ops.graph_cache.scale(x))
        for factor in (2, 3):  # noqa: B007
            assert [start(function, X) for function in functions] == [COMPILED] * 3


@pytest.mark.parametrize("damage", ["a flipped bit", "not a pickle", "a broken module"])
def test_a_damaged_entry_costs_one_compile(damage, start):
    start(double, X)
    (path,) = [p for p in cache.directory().iterdir() if b"SavedGraph" in p.read_bytes()]
    if damage == "a flipped bit":
        path.write_bytes(path.read_bytes().replace(b"(2.0)", b"(3.0)"))
    elif damage == "not a pickle":
        cache.write(path.name, b"nonsense")
    else:
        cache.write(path.name, cache.read(path.name).replace(b"def call", b"def fall"))
    assert [start(double, X), start(double, X)] == [COMPILED, LOADED]


def test_a_graph_whose_kernels_have_gone_compiles_them_again(start, monkeypatch):
    monkeypatch.setattr(launcher, "_addresses", {})
    function = lambda x: x * 5 - 1
    start(function, X)
    (kernel,) = [p for p in cache.directory().iterdir() if b"SavedGraph" not in p.read_bytes()]
    kernel.unlink()
    launcher._addresses.clear()
    assert start(function, X) == LOADED and kernel.exists()


def test_a_directory_that_cannot_be_written_costs_a_compile(start, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MINDUCTOR_CACHE_DIR", str(tmp_path / "file"))
    assert [start(double, X), start(double, X)] == [COMPILED, COMPILED]


def test_autocast_stays_off_for_the_aten_calls_of_a_compiled_or_loaded_graph(start):
    def function(x, weight):
        with torch.autocast("cpu", enabled=False):
            return torch.addbmm(x[0, :, :3], x, weight) + 1

    args = torch.randn(2, 4, 9), torch.randn(2, 9, 3)
    with torch.autocast("cpu"):
        assert [start(function, args), start(function, args)] == [COMPILED, LOADED]
