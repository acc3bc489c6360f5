"""The benchmark's kernels use whole vectors on each kind of processor. Nothing here is timed."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from processors import MACHINES, RewritingFor, pretending, processor_of
from support import check, kernels, whole

import minductor
from minductor.codegen.cpu.parallel import threads_worth_starting
from minductor.codegen.cpu.processor import NEON
from minductor.scheduler.plan import loops_in, stores_in

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
WORKLOADS = {
    name.removeprefix("kernel_"): function
    for file in ("workloads.py", "more_workloads.py")
    for name, function in runpy.run_path(str(BENCHMARKS / file)).items()
    if name.startswith("kernel_")
}
NO_VECTORS = {
    "histogram": "two lanes could add to the same bin",
    "integer_hash": "it divides int64s, and does no arithmetic on floats",
    "cache_update": "it only copies",
}
# These load int64 indices, of which a vector holds only half as many as it does floats.
HALF_VECTORS = {"gather", "upsample", "upsample_bilinear"}
# For rows of 77, LLVM finds 8 lanes cheaper than AVX-512's 16, which would leave 13 over.
EIGHT_LANES = {"odd_layer_norm"}
NEED_A_REWRITE = ["stencil", "transpose_add", "gather", "roll_rows", "to_channels_last"]

# An instruction that does arithmetic on a whole vector of floats.
ARM_ARITHMETIC = r"\bf(add|sub|mul|div|max|min|cm|ml[as])\w*(\s+v\d+)?\.(4s|2d)\b"
X86_ARITHMETIC = r"\bv(add|sub|mul|div|max|min|cmp|fn?m(add|sub))\w*p[sd]\s.*"
X86_REGISTERS = {16: "%xmm", 32: "%ymm", 64: "%zmm"}  # by their size in bytes


def arithmetic(workload, processor):
    if not processor.is_x86:
        return ARM_ARITHMETIC
    size = processor.vector_bytes // 2 if workload in HALF_VECTORS else processor.vector_bytes
    return X86_ARITHMETIC + X86_REGISTERS[32 if workload in EIGHT_LANES else size]


def only_copies(kernel):
    return all(store.value.op == "load" for store in stores_in(kernel.plan.steps))


def uses_vectors(workload, machine, **options):
    """Whether the busiest kernel that does arithmetic does it on the widest vectors."""
    function, args = WORKLOADS[workload]()
    target = RewritingFor(machine)
    trace = minductor.explain(function, *args, options={"target": target, **options})
    computing = [kernel for kernel in kernels(trace) if not only_copies(kernel)]
    kernel = max(computing, key=lambda kernel: threads_worth_starting(kernel.plan, 1))
    with pretending(machine):
        return bool(re.search(arithmetic(workload, target.processor), kernel.asm()["asm"]))


def cases():
    for workload in WORKLOADS.keys() - NO_VECTORS.keys():
        for machine in MACHINES:
            is_quick = workload in NEED_A_REWRITE and machine in ("apple-m1", "skylake", "znver4")
            yield pytest.param(workload, machine, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("workload", "machine"), sorted(cases(), key=lambda case: case.values))
def test_a_benchmark_kernel_has_vector_arithmetic(workload, machine):
    assert uses_vectors(workload, machine)


@pytest.mark.parametrize(
    ("workload", "machine", "option"),
    [
        ("stencil", "apple-m1", "loop_peeling"),
        ("transpose_add", "apple-m1", "tiling"),
        ("gather", "apple-m1", "tiling"),
        ("roll_rows", "skylake", "loop_peeling"),
        ("roll_rows", "znver4", "loop_peeling"),
    ],
)
def test_it_has_none_without_its_rewrite(workload, machine, option):
    assert not uses_vectors(workload, machine, **{option: False})


@pytest.mark.parametrize("machine", MACHINES)
def test_no_partial_sum_gets_more_than_128_terms(machine):
    """With narrower vectors there are fewer partial sums, and a block of 4,096 would drift."""
    (kernel,) = kernels(check(torch.sum, whole(1 << 14), target=RewritingFor(machine)))
    block = loops_in(kernel.rewrites[-1].plan.steps)[-1].var.size
    with pretending(machine):
        vectors = re.findall(r"%vec\.phi\d* = phi <(\d+) x float>", kernel.asm()["llir"])
    assert block <= 128 * sum(map(int, vectors))


def test_apple_silicon_is_recognised_though_it_reports_no_features():
    assert processor_of("apple-m1") == NEON


def test_apple_silicon_calls_sleef():
    (kernel,) = kernels(check(torch.atan2, *torch.randn(2, 999)))
    with pretending("apple-m1"):
        assert "_Sleef_atan2f4_u10" in kernel.asm()["asm"]
