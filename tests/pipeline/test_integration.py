"""The backend among the rest of PyTorch: threads, processes, autocast, optimisers, fallbacks."""

import copy
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support import LOW_THRESHOLDS, check, fallbacks, kernels, run_python
from torch import nn, randn
from torch.utils.checkpoint import checkpoint

import minductor
from minductor.runtime import jit


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))


def test_calls_from_several_threads():
    compiled = torch.compile(lambda x: x.softmax(-1), backend=minductor, options=LOW_THRESHOLDS)
    inputs = [randn(64, 300) for _ in range(200)]
    compiled(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, inputs))
    torch.testing.assert_close(results, [x.softmax(-1) for x in inputs])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_forked_data_loader_workers_and_the_thread_count():
    output = run_python(
        """
        import torch
        torch.set_num_threads(3)
        compiled = torch.compile(lambda x: x.exp().sum(1), backend="minductor")
        x = torch.rand(400, 500)
        compiled(x)
        print(torch.get_num_threads())

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, k):
                torch.set_num_threads(3 if k % 2 else 1)  # as compiled in the parent, or anew
                result = compiled(x)
                torch.set_num_threads(1)
                return result

        loader = torch.utils.data.DataLoader(
            Data(), None, num_workers=2, timeout=200, multiprocessing_context="fork"
        )
        results = list(loader)
        torch.set_num_threads(1)  # see `settled_eager` in conftest.py
        print([torch.allclose(result, x.exp().sum(1)) for result in results])
        """
    )
    assert output.split("\n")[:2] == ["3", str([True] * 4)]


def test_autocast():
    model, x = mlp(), randn(5, 8, requires_grad=True)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        check(model, x, backward=True, left_to_aten={"addmm", "mm"}, tolerance=2e-2)


def test_activation_checkpointing():
    model = mlp()
    function = lambda x: checkpoint(model, x, use_reentrant=False)
    trace = check(
        function, randn(5, 8, requires_grad=True), backward=True, left_to_aten={"addmm", "mm"}
    )
    assert "aten.addmm.default" in str(trace.graphs[1].stages["decomposed"])  # recomputed


def test_checkpointed_dropout_recomputes_the_same_mask():
    function = lambda x: checkpoint(lambda x: F.dropout(x, 0.5).square(), x, use_reentrant=False)
    x = torch.ones(999, requires_grad=True)
    y = torch.compile(function, backend=minductor)(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, 2 * y.detach())
    assert 400 < y.count_nonzero() < 600


@pytest.mark.parametrize("foreach", [False, True])
def test_a_compiled_adamw_step(foreach):
    models = [first := mlp(), copy.deepcopy(first)]
    eager, other = (torch.optim.AdamW(m.parameters(), lr=0.01, foreach=foreach) for m in models)
    steps = [eager.step, torch.compile(other.step, backend=minductor)]
    with minductor.record() as trace:
        for _ in range(4):
            x = randn(5, 8)
            for model, step in zip(models, steps, strict=True):
                model.zero_grad()
                model(x).square().mean().backward()
                step()
    torch.testing.assert_close(*(model.state_dict() for model in models))
    assert len(trace.graphs) == 1
    assert kernels(trace)
    assert not fallbacks(trace)


DISTRIBUTED = """
    import copy, sys, torch, minductor, warnings
    warnings.filterwarnings("error", "minductor is running a graph in eager")
    rank = int(sys.argv[1])
    torch.distributed.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)
    torch.manual_seed(0)
    nn = torch.nn

    class Model(nn.Sequential):
        def forward(self, x):  # Dynamo starts no capture in PyTorch's own code
            return super().forward(x) * 2

    model = Model(nn.Linear(300, 900), nn.GELU(), nn.Linear(900, 900), nn.LayerNorm(900))
    alone, batches = copy.deepcopy(model), torch.randn(2, 5, 300)
    shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    with minductor.record() as trace:
        torch.compile(shared, backend=minductor)(batches[rank]).sin().mean().backward()
    alone(batches).sin().mean().backward()
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, alone)))
    print(sum(len(graph.kernels) for graph in trace.graphs if graph.kind == "backward"))
    torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(os.name != "posix", reason="it finds the loopback interface by its Unix name")
@pytest.mark.slow
def test_distributed_data_parallel(tmp_path):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))

    def run(rank):
        return run_python(
            DISTRIBUTED, rank, (tmp_path / "store").as_uri(), GLOO_SOCKET_IFNAME=loopback
        )

    with ThreadPoolExecutor(2) as pool:
        assert all(int(output.split()[-1]) > 0 for output in pool.map(run, range(2)))


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("stage", ["lowering", "machine code"])
def test_a_failed_compile_leaves_the_next_unharmed(failure, stage, monkeypatch):
    def fail(*_):
        raise failure

    scale = (
        1.25 + (failure is ValueError) + 2 * (stage == "lowering")
    )  # a kernel that is not cached
    function, x = lambda x: x.erf() * scale, randn(13)
    options = {"lowerings": {torch.ops.aten.erf: fail}} if stage == "lowering" else {}
    with monkeypatch.context() as patch, pytest.raises((failure, RuntimeError)):
        patch.setattr(jit, "optimise", fail)
        torch.compile(function, backend=minductor, options=options)(x)
    with minductor.record() as trace:
        torch.testing.assert_close(torch.compile(function, backend=minductor)(x), function(x))
    assert kernels(trace)


@torch.library.custom_op("minductor_tests::add_one_", mutates_args=("x",))
def add_one_(x: torch.Tensor) -> None:
    x += 1


def mutating_custom_operator(x):
    y = x * 2
    add_one_(y)
    add_one_(x)
    return x + y


VISIBLE_FALLBACKS = {
    "complex": (lambda x: torch.fft.fft(x * 2).abs() + 1, {"_fft_r2c", "abs"}),
    "sort": (lambda x: (x * 2).sort().values + 1, {"sort"}),
    "linear_algebra": (lambda x: torch.linalg.matrix_exp(x / 9) + 1, {"linalg_matrix_exp"}),
    "special_function": (lambda x: (x * 2).digamma() + 1, {"digamma"}),
    "custom_operator": (mutating_custom_operator, {"add_one_"}),
}


@pytest.mark.parametrize("name", VISIBLE_FALLBACKS)
def test_a_visible_fallback_between_kernels(name):
    function, operators = VISIBLE_FALLBACKS[name]
    check(function, randn(6, 6), left_to_aten=operators)


def test_numbers_that_come_from_data(target, data_dependent_capture):
    def function(x, count, scale, flag):
        n = count.item()
        torch._check(n >= 0)
        return x * scale.item() + flag.item(), torch.arange(n) * 2 + n, x[:n].exp()

    for count in (0, 3, 9):
        args = randn(5), torch.tensor(count), torch.tensor(0.3), torch.tensor(count == 3)
        compiled = torch.compile(
            function, backend=minductor, options={"target": target}, fullgraph=True
        )
        torch.testing.assert_close(compiled(*args), function(*args))
