"""Matrix products on the Triton target: when they use `tl.dot`, and what that must not lose."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support import check, exercising, kernels, whole

import minductor
from codegen.test_triton import compile_for_fake_gpu, launches, only_kernel  # noqa: F401
from minductor.extend import Contraction, Loop, LoopBody, Target, get_target, ops
from minductor.ir.symbols import loop_var
from minductor.scheduler.plan import bodies

pytest.importorskip("triton")


def product_kernel(function, *args, **settings):
    """With the smallest blocks, which compile fastest and leave the most edges."""
    settings = {"contractions": "generated", "block_size": 16, **settings}
    return only_kernel(function, *args, **settings)


def record(kernel):
    (rewrite,) = [rewrite for rewrite in kernel.rewrites if rewrite.name == "multiplying blocks"]
    assert rewrite.applied == ("tl.dot(" in kernel.source)
    return rewrite


def test_float32_keeps_every_bit_and_a_prologue_adds_nothing_past_the_depth():
    def function(a, b, bias):
        return (a.reciprocal() @ b.reciprocal() + bias).relu()  # 1/0 is infinite

    a, b = 2 ** whole(19, 21), 2 ** whole(21, 35)
    kernel = product_kernel(function, a, b, whole(35))
    assert record(kernel).applied and 'input_precision="ieee"' in kernel.source
    assert "tf32" not in kernel.asm("cuda:90")["ptx"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.float16, "f16")])
def test_16_bit_operands_are_multiplied_as_they_are_and_summed_in_float32(dtype, name):
    a, b = whole(2, 5, 300, dtype=dtype).abs(), whole(2, 300, 7, dtype=dtype).abs()
    kernel = product_kernel(torch.bmm, a, b, tolerance=0)
    assert f".f32.{name}.{name}" in kernel.asm("cuda:90")["ptx"]


def test_operands_of_two_16_bit_dtypes_are_not_narrowed():
    a, b = whole(5, 9, dtype=torch.bfloat16) * 2.0**40, whole(9, 7, dtype=torch.float16) + 2**-6
    kernel = product_kernel(lambda a, b: a.float() @ b.float(), a, b)
    assert "multiplies float32" in record(kernel).reason


def test_float64_with_symbolic_sizes_and_a_broadcast_operand():
    a, b = whole(2, 19, 21, dtype=torch.float64) + 2**-30, whole(2, 1, 5, dtype=torch.float64)
    function = lambda a, b: a @ b.expand(-1, a.size(2), -1)
    assert record(product_kernel(function, a, b, dynamic=True, tolerance=0)).applied


@pytest.mark.parametrize(
    ("rows", "dtype", "options", "reason"),
    [
        (1, torch.float32, {}, "only one row"),
        (3, torch.float64, {}, "cannot compile a float64"),
        pytest.param(3, torch.float32, {"tiling": False}, "`tiling`", marks=pytest.mark.slow),
    ],
)
def test_some_products_are_ordinary_reductions(rows, dtype, options, reason):
    a, b = whole(rows, 9, dtype=dtype), whole(9, 5, dtype=torch.int8)
    rewrite = record(product_kernel(lambda a, b: a @ b.to(dtype), a, b, **options))
    assert not rewrite.applied and reason in rewrite.reason


def test_an_epilogue_finds_a_fault_but_not_in_the_overhang():
    function = lambda a, b, divisors: (a @ b).long() // divisors
    a, b, divisors = whole(3, 7), whole(7, 5), torch.arange(1, 6)
    options = {"target": "triton", "contractions": "generated"}
    compiled = torch.compile(function, backend=minductor, options=options)
    with exercising("triton"), minductor.record() as trace:
        assert torch.equal(compiled(a, b, divisors), function(a, b, divisors))
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            compiled(a, b, divisors - 1)
    (kernel,) = kernels(trace)
    assert record(kernel).applied


class Rewriting(Target):
    """Changes the sum of each contraction, and leaves the plan's `kind` as it was."""

    claims_contractions = True

    def __init__(self, change):
        self.change = change

    def emit(self, plan, options):
        clear, summation, epilogue = plan.steps
        steps = (clear, *self.change(summation), epilogue)
        return get_target("triton").emit(replace(plan, steps=steps), options)


def in_two_loops(loop):
    a, b = loop_var("a", loop.stop // 3), loop_var("b", loop.stop // 7)
    return Loop.over([a, b], (ops.rewrite(loop.steps[0], {loop.var: 3 * a + b}),))


def in_two_halves(loop):
    return replace(loop, stop=10), replace(loop, start=10)


def as_a_sum_of_sums(loop):
    (store,) = bodies([loop])[0].stores
    return [replace(loop, steps=(LoopBody((replace(store, value=store.value + 0),)),))]


@pytest.mark.parametrize(
    "change",
    [in_two_loops, in_two_halves, pytest.param(as_a_sum_of_sums, marks=pytest.mark.slow)],
)
def test_a_rewritten_sum_uses_dot_only_if_it_is_still_a_product(change):
    with exercising("triton"):
        (kernel,) = kernels(check(torch.mm, whole(3, 21), whole(21, 5), target=Rewriting(change)))
    assert record(kernel).applied == (change is in_two_loops)


def test_a_batch_may_be_longer_than_the_grid(monkeypatch):
    monkeypatch.setattr("minductor.runtime.gpu.launcher.MOST_BATCH_PROGRAMS", 2)
    product_kernel(torch.bmm, whole(5, 3, 4), whole(5, 4, 17))


def test_a_gpu_is_given_a_legal_grid_and_wide_indices(launches):  # noqa: F811
    batch = 2**31 + 5
    placements = ((batch, 2, 3), "cuda"), ((batch, 3, 2), "cuda")
    trace, run = compile_for_fake_gpu(torch.bmm, *placements, contractions="generated")
    run()
    (launch,), (kernel,) = launches, trace.kernels
    assert launch["grid"] == (1, 65_535)
    ttir = kernel.asm("cuda:90")["ttir"]
    assert f"arith.constant {batch} : i64" in ttir and "arith.muli" in ttir
    assert not [line for line in ttir.splitlines() if "arith.muli" in line and "i32" in line]


@pytest.mark.slow
def test_a_batch_that_shares_an_operand_is_one_product():
    function = lambda a, b: torch.bmm(a[:, :3], b.expand(4, -1, -1))
    kernel = product_kernel(function, whole(4, 5, 7), whole(7, 6))
    assert Contraction.of(kernel.plan).batch
    assert [var.size for var in record(kernel).plan.outer] == [12, 6]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_full_blocks_compile_for_both_vendors(dtype):
    function = lambda a, b: F.pad(a, (1, 2), value=1.0) @ b.t()
    a, b = whole(70, 37, dtype=dtype), whole(130, 40, dtype=dtype)
    kernel = product_kernel(function, a, b, block_size=4096)
    depth = 16 if dtype == torch.float64 else 32
    assert kernel.constexprs == {"XBLOCK": 64, "YBLOCK": 64, "RBLOCK": depth}
    assert kernel.asm("cuda:80")["cubin"] and kernel.asm("hip:gfx942")["hsaco"]
