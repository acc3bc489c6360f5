"""Tests that need a GPU."""

import pytest
import torch
from lowering.test_operators import GENERATED, OPERATORS, Configuration, compare, samples
from pipeline.test_models import GPT, train
from pipeline.test_semantics import CASES, run_case
from support import check, fallbacks, kernels, whole

import minductor
from minductor.conformance import check_target

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name, data_dependent_capture, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.device("cuda"):
        run_case(name, {})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", GENERATED.split())
def test_operator(name, dtype):
    op = OPERATORS[name]
    how = Configuration(dtype, samples=3, backward=op.supports_autograd, device="cuda")
    assert any([compare(op, sample, how) for sample in samples(op, how)])  # noqa: C419


def test_generated_products_pass_the_conformance_suite():
    report = check_target("triton", only="contractions", device="cuda")
    assert {result.status for result in report.results} == {"passed"}, report


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("batch", "side"), [(3, 150), (70_000, 3)])  # more than a grid can hold
def test_a_product_uses_dot_only_when_it_is_asked_to(dtype, batch, side):
    function = lambda a, b: (a @ (b.mT + 1)).relu()
    with torch.device("cuda"):
        a, b = whole(batch, side, 9, dtype=dtype), whole(batch, side, 9, dtype=dtype)
    check(function, a, b, left_to_aten=["bmm"])
    (kernel,) = kernels(check(function, a, b, contractions="generated"))
    assert "tl.dot(" in kernel.source


def test_cpu_scalars_mix_with_cuda_tensors():
    check(lambda x, step: x / (step + 1).exp(), torch.randn(999, device="cuda"), torch.tensor(0.5))


def test_kernels_run_on_the_current_stream():
    compiled = torch.compile(lambda x: x + 1, backend=minductor)
    compiled(x := torch.zeros(1 << 20, device="cuda"))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # a kernel on any other stream would overtake the next line
        x += 1
        assert compiled(x).eq(2).all()


def test_a_bad_index_leaves_the_gpu_usable():
    compiled = torch.compile(lambda x, i: x[i] + 1, backend=minductor)
    x = torch.arange(5.0, device="cuda")
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([5], device="cuda"))
    assert compiled(x, torch.tensor([4], device="cuda")) == 5


def test_a_small_gpt_trains_as_in_eager():
    with torch.device("cuda"):
        batches, losses = (torch.randint(37, (20, 8, 1)) + 3 * torch.arange(17)) % 37, []
        with minductor.record() as trace:
            for wrap in (
                lambda model: model,
                lambda model: torch.compile(model, backend=minductor),
            ):
                torch.manual_seed(0)
                losses.append(train(wrap(GPT()), batches))
    torch.testing.assert_close(*losses, rtol=1e-3, atol=1e-3)
    assert all("@triton_kernel" in kernel.source for kernel in kernels(trace))
    assert fallbacks(trace) <= {"mm", "addmm", "bmm"}
