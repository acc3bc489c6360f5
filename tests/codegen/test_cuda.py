"""Tests that need a GPU, with the quickest and most telling first.

`pytest -m cuda --rehearse` runs those that take `device` without one, in Triton's interpreter.
Nothing that this file imports may need more than minductor's own dependencies and pytest.
"""

import contextlib
import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from combining_programs import LOWERINGS, recurrence
from lowering.test_operators import GENERATED, OPERATORS, Configuration, compare, samples
from pipeline.test_semantics import CASES, run_case
from small_gpt import GPT, train
from support import check, fallbacks, kernels, recording, whole
from torch.nn.attention import SDPBackend, sdpa_kernel

import minductor
from minductor.conformance import check_target, suite

from .counting_programs import PROGRAMS

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def without_tf32():
    """By default cuDNN rounds a convolution's float32 operands to 10 bits."""
    # Importing the operator database has made it an error to assign to these flags.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def test_the_default_target_is_triton(device):
    x = torch.randn(70, 300, device=device)
    (kernel,) = kernels(check(lambda x: (x * 2).softmax(-1), x))
    assert "@triton_kernel" in kernel.source


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_run_of_integers_does_not_mislead_the_compiler(name, device):
    with torch.device(device):
        check(PROGRAMS[name], torch.randint(-1000, 1000, (1024,), dtype=torch.int32), tolerance=0)


def test_rows_that_are_longer_than_a_block(device):
    """Each pass reads what other threads wrote in the last, which is a race without a barrier."""
    check(lambda x: (x.sin() * 2).softmax(-1), torch.randn(300, 5000, device=device))


@pytest.mark.parametrize(("size", "dim"), [((3, 50), 1), ((2, 1100), 1), ((40, 5), 0)])
def test_scans_and_combine_functions(size, dim, device):
    def function(x):
        built_in = x.cumsum(dim), x.cummax(dim), x.logcumsumexp(dim)
        return built_in, x.softmax(dim), recurrence(x.sigmoid() / 2, x, dim)

    check(function, whole(*size).to(device), lowerings=LOWERINGS)


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_attention_whose_other_results_are_not_read(backend, device):
    """It also returns a seed, an offset and a logsumexp, which may be on the CPU or undefined."""

    def function(q, k, v):
        mixed = F.scaled_dot_product_attention(q, k, v)
        # These have the sizes and dtypes of the unread results, and so could take their memory.
        return mixed.argmax(-1), mixed.argmax(), mixed.float().amax(-1)

    operands = [torch.randn(2, 4, 128, 64, dtype=torch.float16, device=device) for _ in range(3)]
    with sdpa_kernel(getattr(SDPBackend, backend)):
        try:
            expected = function(*operands)
        except RuntimeError:
            pytest.skip("eager has no such attention on this device")
        with recording() as trace:
            actual = torch.compile(function, backend=minductor, fullgraph=True)(*operands)
    torch.testing.assert_close(actual, expected)
    (attention,) = fallbacks(trace)
    assert "attention" in attention and kernels(trace)


SCATTERS = {
    "index_add": lambda x, rows, source: x.index_add(0, rows, source),
    "scatter_add": lambda x, rows, source: x.scatter_add(
        0, rows[:, None].expand_as(source), source
    ),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16, torch.int8], ids=str)
@pytest.mark.parametrize("name", SCATTERS)
def test_a_narrow_scatter_loses_no_update(name, dtype, device):
    # Each row gets 20 terms, so every partial sum is exact in each dtype. With an odd width, one
    # 32-bit word holds elements of two rows.
    with torch.device(device):
        x, source = whole(100, 33, dtype=dtype), whole(2000, 33, dtype=dtype)
        rows = torch.randperm(2000) % 100
    check(SCATTERS[name], x, rows, source, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", SCATTERS)
def test_a_16_bit_scatter_rounds_once(name, dtype, device):
    """A total of 16 bits would stop growing at 2,048 or at 256, as eager's does on a GPU."""
    with torch.device(device):
        x, source = torch.zeros(2, 3, dtype=dtype), torch.ones(3072, 3, dtype=dtype)
        rows = torch.ones(3072, dtype=torch.int64)
    totals = torch.compile(SCATTERS[name], backend=minductor, fullgraph=True)(x, rows, source)
    assert totals.tolist() == [[0] * 3, [3072] * 3]


@contextlib.contextmanager
def forbidding_waits(device):
    """Within the block, it is an error for the host to wait for the device."""
    if device == "cpu":  # nothing waits here, but reading a number is what would wait on a GPU
        with mock.patch.object(torch.Tensor, "item", side_effect=RuntimeError("it would wait")):
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


CANNOT_FAULT = {
    "constant_divisor": lambda x: x.long() // 17,
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "reflect": lambda x: F.pad(x, (1, 2, 3, 4), "reflect"),
}


@pytest.mark.parametrize("name", CANNOT_FAULT)
def test_a_kernel_that_cannot_fault_is_not_waited_for(name, device):
    function = CANNOT_FAULT[name]
    x = 50 * whole(2, 3, 20, 30).to(device)
    compiled = torch.compile(function, backend=minductor, fullgraph=True)
    with recording() as trace:
        compiled(x)  # compiling may wait
    with forbidding_waits(device):
        result = compiled(x)
    torch.testing.assert_close(result, function(x))
    assert kernels(trace) and not fallbacks(trace)


def test_a_bad_index_leaves_the_gpu_usable(device):
    compiled = torch.compile(lambda x, i: x[i] + 1, backend=minductor)
    x = torch.arange(5.0, device=device)
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([5], device=device))
    assert compiled(x, torch.tensor([4], device=device)) == 5


def test_cpu_scalars_mix_with_cuda_tensors(device):
    check(lambda x, step: x / (step + 1).exp(), torch.randn(999, device=device), torch.tensor(0.5))


def test_kernels_run_on_the_current_stream():
    compiled = torch.compile(lambda x: x + 1, backend=minductor)
    compiled(x := torch.zeros(1 << 20, device="cuda"))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # a kernel on any other stream would overtake the next line
        x += 1
        assert compiled(x).eq(2).all()


def test_a_small_gpt_trains_as_in_eager(device):
    steps = 20 if device == "cuda" else 2  # a step takes the interpreter several seconds
    with torch.device(device):
        model = GPT()
        batches = (torch.randint(37, (steps, 8, 1)) + 3 * torch.arange(17)) % 37
    expected = train(copy.deepcopy(model), batches)
    with recording() as trace:
        losses = train(torch.compile(model, backend=minductor, fullgraph=True), batches)
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=1e-3)
    assert [graph.kind for graph in trace.graphs] == ["forward", "backward"]
    assert all("@triton_kernel" in kernel.source for kernel in kernels(trace))
    assert fallbacks(trace) <= {"mm", "addmm", "bmm"}


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name, device, data_dependent_capture):
    with torch.device(device):
        run_case(name, {})


@pytest.mark.parametrize(
    "name", [c.name for c in suite.select([*suite.GROUPS, "contractions", "scans"])]
)
def test_conformance(name, device):
    report = check_target("triton", only=name, device=device)
    assert [result.status for result in report.results] == ["passed"], report


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str
)
@pytest.mark.parametrize(("batch", "side"), [(3, 150), (70_000, 3)])  # more than a grid can hold
def test_a_product_uses_dot_only_when_it_is_asked_to(dtype, batch, side, device):
    if device == "cpu" and batch == 70_000:
        pytest.skip("the interpreter would take many minutes over so many programs")
    function = lambda a, b: (a @ (b.mT + 1)).relu()
    with torch.device(device):
        a, b = whole(batch, side, 9, dtype=dtype), whole(batch, side, 9, dtype=dtype)
    check(function, a, b, left_to_aten=["bmm"])
    (kernel,) = kernels(check(function, a, b, contractions="generated"))
    assert "tl.dot(" in kernel.source


@pytest.mark.filterwarnings("ignore", "error:minductor is running a graph in eager")
@pytest.mark.parametrize("name", GENERATED.split())
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_operator(name, dtype, device):
    op = copy.copy(OPERATORS[name])
    plain = op.op
    op.op = lambda *args, **kwargs: plain(*args, **kwargs) * 2  # a view alone needs no kernel
    how = Configuration(dtype, samples=3, backward=op.supports_autograd, device=device)
    traces = [compare(op, sample, how) for sample in samples(op, how)]
    assert any(kernels(trace) for trace in traces if trace is not None)
