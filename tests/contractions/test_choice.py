"""Who computes a product: the rule, the option that overrules it, and the calls that ATen keeps."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support import check, fallbacks, kernels, reasons, whole

import minductor
from minductor.codegen.cpu.processor import AVX2, AVX512, NEON
from minductor.codegen.cpu.products.rule import choose_on_cpu
from minductor.lowering.choices import Workload

ZEN = replace(AVX2, suits_mkl=False)
AMX = replace(AVX512, has_matrix_unit=True)
GENERATED = {"contractions": "generated", "target": "interpreter"}


def workload(rows, columns, depth, kind="product", dtype=torch.float32, batch=1, **more):
    more = {"converts_an_operand": False, "node": None, **more}
    return Workload(kind, torch.device("cpu"), dtype, batch, rows, columns, depth, **more)


@pytest.mark.parametrize(
    ("work", "generated_on"),
    [
        (workload(4, 128, 32), []),
        (workload(0, 4096, 4096), []),
        (workload(4, 4, 1_000_000), []),
        (workload(1, 1536, 576), [ZEN, AVX2, AVX512, AMX]),
        (workload(1024, 1024, 1024), [ZEN]),
        (workload(4096, 64, 64), []),
        (workload(49, 49, 64, batch=384), [ZEN, AVX2, AVX512, AMX]),
        (workload(1024, 1024, 1024, dtype=torch.bfloat16), [ZEN, AVX2, AVX512]),
        (workload(1, 1536, 576, converts_an_operand=True), [ZEN, AVX2, AVX512, AMX, NEON]),
        (workload(512, 512, 64, "attention", batch=12), [ZEN, AVX2, AVX512, AMX]),
        (workload(1024, 1024, 64, "attention", is_causal=True), []),
        (workload(8192, 8192, 64, "attention"), []),
        (workload(1, 8192, 64, "attention"), [ZEN, AVX2, AVX512, AMX]),
        (workload(144, 3136, 9, "depthwise", row_of_pixels=56), [ZEN, AVX2, AVX512, AMX]),
        (workload(144, 3136, 9, "depthwise", row_of_pixels=1), []),
        (workload(512, 784, 128, "convolution"), [ZEN, AVX2, AVX512, AMX]),
        (workload(512, 49, 2048, "convolution"), []),
        (workload(144, 3136, 49, "depthwise", row_of_pixels=56), []),
    ],
)
def test_the_rule(work, generated_on):
    processors = [ZEN, AVX2, AVX512, AMX, NEON]
    assert [p for p in processors if choose_on_cpu(work, p).generates] == generated_on


@pytest.mark.parametrize(
    ("work", "generates"),
    [
        (workload(128, 3072, 768, dtype=torch.bfloat16), False),
        (workload(512, 784, 128, "convolution", torch.bfloat16), False),
        (workload(4, 3072, 768, dtype=torch.bfloat16), True),
        (workload(512, 512, 64, "attention", torch.bfloat16, batch=12), True),
        (workload(128, 3072, 768, dtype=torch.float16), True),
    ],
)
def test_the_rule_where_aten_has_16_bit_instructions(work, generates):
    assert choose_on_cpu(work, replace(AVX512, multiplies_bfloat16=True)).generates == generates
    assert not choose_on_cpu(work, AMX).generates


def linear(x, weight):
    return F.linear(x, weight.to(x.dtype)).relu()


def test_the_choice_is_recorded_with_its_reason():
    x, weight = whole(2, 256), whole(512, 256, dtype=torch.int8)
    trace = check(linear, x, weight)
    assert reasons(trace, "generate") == ["ATen would need a converted copy of an operand"]
    assert [kernel.plan.kind for kernel in kernels(trace)] == ["contraction"]

    trace = check(linear, x, weight, left_to_aten=["mm"], contractions="aten", target="interpreter")
    assert reasons(trace, "fallback") == ["the `contractions` option is 'aten'"]

    trace = check(linear, x[:, :8], weight[:8, :8].float(), left_to_aten=["mm"])
    assert reasons(trace, "fallback") == ["it is too small to repay its compile"]


def test_a_bad_option_is_an_error():
    with pytest.raises(minductor.OptionError, match=r"contractions must be one of .* not 'fast'"):
        minductor.Options(contractions="fast")


def test_a_weight_is_read_afresh_on_every_call():
    layer, x = torch.nn.Linear(24, 40).requires_grad_(False), torch.randn(20, 24)
    compiled = torch.compile(layer, backend=minductor, options={"contractions": "generated"})
    changes = [
        lambda: layer.weight.mul_(2),
        lambda: layer.weight.data.add_(1),
        lambda: layer.weight.numpy().fill(3),
        lambda: setattr(layer.weight, "data", torch.randn(40, 24)),
    ]
    with minductor.record() as trace:
        for change in changes:
            compiled(x)
            change()
            torch.testing.assert_close(compiled(x), layer(x))
    assert len(trace.graphs) == 1
    assert not fallbacks(trace)


@pytest.mark.parametrize(
    ("function", "a", "operator"),
    [
        (torch.mm, torch.ones(3, 4, dtype=torch.int64), "mm"),
        (lambda a, b: torch.addmm(a @ b, a, b, alpha=0), torch.full([3, 4], torch.inf), "addmm"),
    ],
)
def test_what_the_lowering_cannot_do_is_left_to_aten(function, a, operator):
    trace = minductor.explain(function, a, a.t(), options=GENERATED)
    torch.testing.assert_close(trace.result, function(a, a.t()), equal_nan=True)
    assert fallbacks(trace) == {operator}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x.double(),
        lambda x: torch.addmm(x.double(), x, x),
        lambda x: torch.addmm(x[:2], x, x),
        lambda x: torch.addmm(x[None], x, x),
        lambda x: torch.addmm(x, x[:1], x),
        lambda x: F.conv1d(x, x[..., None], x[0, :2]),
        lambda x: F.conv1d(x, x[..., None].double()),
    ],
)
def test_operands_that_eager_rejects_are_rejected(function):
    x = torch.randn(4, 4)
    with pytest.raises(RuntimeError):
        function(x)
    with pytest.raises(RuntimeError) as raised:
        torch.compile(function, backend=minductor, options=GENERATED)(x)
    assert "CompileError" not in str(raised.value)


def test_attention_that_is_trained_stays_with_aten():
    q, k, v = (torch.randn(1, 2, 5, 8, requires_grad=True) for _ in range(3))
    flash = "_scaled_dot_product_flash_attention_for_cpu"
    function = lambda *qkv: F.scaled_dot_product_attention(*qkv).tanh()
    check(function, q, k, v, backward=True, left_to_aten=[flash, f"{flash}_backward"], **GENERATED)
