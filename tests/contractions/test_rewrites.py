"""The CPU's rewrites of a product: each plan is right, and the last uses the whole processor."""

import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels, recording, whole

import minductor
from minductor.codegen.cpu.processor import AVX2, AVX512, NEON, host_processor
from minductor.extend import Loop

from .targets import Configured, Rewritten

NAMES = ["blocking", "packing", "register tiling", "explicit vectors"]
SMALL_BLOCKS = {"processor": NEON, "block_rows": 16, "block_columns": 16, "block_depth": 8}


def layer(x, weight):
    return F.linear(x, weight).relu()


@pytest.mark.parametrize(
    ("switches", "count"),
    [({"packing": False}, 1), ({"register_tiling": False}, 2), ({"vectorization": False}, 3)],
)
@pytest.mark.parametrize("target", [Configured, Rewritten])
def test_the_rewrites_can_be_switched_on_in_turn(target, switches, count):
    trace = check(
        layer,
        whole(19, 13),
        whole(21, 13),
        target=target(**SMALL_BLOCKS, **switches),
        contractions="generated",
    )
    if target is Configured:
        (kernel,) = kernels(trace)
        assert [rewrite.name for rewrite in kernel.rewrites if rewrite.applied] == NAMES[:count]


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("target", [Rewritten, pytest.param(Configured, marks=pytest.mark.slow)])
def test_an_operand_may_be_a_constant(target, rows):
    def sums(x):
        return x @ x.new_ones(40, 3), x.new_full((3, rows), 2) @ x

    check(sums, whole(rows, 40), target=target(), contractions="generated")


def test_without_tiling_a_product_is_an_ordinary_sum():
    trace = check(layer, whole(19, 13), whole(21, 13), contractions="generated", tiling=False)
    assert not {rewrite.name for rewrite in kernels(trace)[0].rewrites} & set(NAMES)


@pytest.mark.parametrize("function", [layer, lambda x, y: (x @ y.t()).softmax(-1) @ y])
def test_a_product_that_a_target_has_rewritten_is_an_ordinary_plan(function):
    class Twice(Configured):
        def optimise(self, plan, options):
            return super().optimise(replace(plan, steps=in_halves(plan.steps)), options)

    def in_halves(steps):
        result = []
        for step in steps:
            if isinstance(step, Loop):
                middle = int(step.stop) // 2
                result += [replace(step, stop=middle), replace(step, start=middle)]
            else:
                result.append(step)
        return tuple(result)

    trace = check(function, whole(5, 6), whole(7, 6), target=Twice(), contractions="generated")
    (kernel,) = kernels(trace)
    assert kernel.plan.kind != "loops"
    assert not {rewrite.name for rewrite in kernel.rewrites} & set(NAMES)


def test_the_lines_that_multiply_belong_to_the_product():
    trace = check(layer, whole(19, 13), whole(21, 13), contractions="generated")
    lines = [line for line in kernels(trace)[0].lines if "fma(" in line.text]
    assert lines
    assert all("mm" in line.nodes and "relu" not in line.nodes for line in lines)


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize("target", [Rewritten, Configured])
def test_few_rows_read_the_right_operand_in_place_whatever_its_width(target, depth):
    chosen = target(processor=NEON, threads=2, block_columns=4, block_depth=64)
    options = {"target": chosen, "contractions": "generated"}
    compiled = torch.compile(lambda x, y: (x @ y).relu(), backend=minductor, options=options)
    with recording() as trace:
        for columns in (259, 256, 131, 3):  # the first is compiled for, and the rest are symbolic
            x, y = whole(2, depth + 1), whole(depth + 1, columns)
            assert torch.equal(compiled(x, y), (x @ y).relu())
    if target is Configured:
        reasons = [kernel.rewrites[1].reason for kernel in kernels(trace)]
        assert ["is not packed" in reason for reason in reasons] == [True, True]


def code_for(processor, rows, depth=768, columns=768):
    return code_of(processor, torch.empty(rows, depth), torch.empty(columns, depth))


def code_of(processor, *args):
    """The kernel of a layer, which is printed but not compiled."""
    plans = []

    class Collecting(Configured):
        def emit(self, plan, options):
            plans.append(plan)
            return minductor.extend.KernelCode.calling(lambda *_: None, plan, "")

    minductor.explain(layer, *args, options={"target": Collecting(), "contractions": "generated"})
    return Configured(processor=processor, threads=2).emit(plans[0], minductor.Options())


def reasons_for(processor, rows):
    return {rewrite.name: rewrite.reason for rewrite in code_for(processor, rows).rewrites}


@pytest.mark.parametrize(("rows", "prefetches"), [(1, True), (16, True), (64, True), (576, False)])
def test_a_weight_that_is_used_by_few_rows_is_prefetched(rows, prefetches):
    assert ("prefetch(in_weight" in code_for(AVX2, rows).source) == prefetches


def test_a_weight_that_is_stored_by_rows_is_prefetched():
    code = code_of(AVX2, torch.empty(64, 768), torch.empty(768, 768).t())
    assert "prefetch(in_weight" in code.source


@pytest.mark.parametrize(("depth", "prefetches"), [(64, True), (768, False)])
def test_a_large_result_of_short_sums_is_prefetched(depth, prefetches):
    assert ("prefetch(buf" in code_for(AVX2, 1024, depth).source) == prefetches


@pytest.mark.parametrize("depth", [512, 100_000])
def test_a_packed_copy_does_not_grow_with_the_depth_for_ever(depth):
    x, weight = torch.empty(depth, 1024).t(), torch.empty(depth, 1024).t()  # as in a gradient
    plan = code_of(AVX2, x, weight).rewrites[-1].plan
    assert max(local.layout.numel for local in plan.locals) * 4 <= 2 << 20


@pytest.mark.parametrize(
    ("processor", "rows", "tile"),
    [
        (AVX2, 576, "6 x 16 sums, with vectors along its rows, takes 12 of 16 registers"),
        (AVX512, 576, "6 x 64 sums, with vectors along its rows, takes 24 of 32 registers"),
        (NEON, 576, "6 x 16 sums, with vectors along its rows, takes 24 of 32 registers"),
        (AVX2, 1, "4 x 1 sums, with vectors along the depth"),
    ],
)
def test_the_tile_suits_the_processor(processor, rows, tile):
    assert tile in reasons_for(processor, rows)["register tiling"]


def test_blocks_leave_room_for_a_symbolic_size_to_grow():
    x = whole(4, 64)
    torch._dynamo.mark_dynamic(x, 0)
    trace = minductor.explain(layer, x, whole(256, 64), options={"contractions": "generated"})
    blocking = kernels(trace)[0].rewrites[0].reason
    assert min(map(int, re.search(r"(\d+) x (\d+)", blocking).groups())) >= 32


def test_with_few_rows_the_weight_is_read_where_it_is():
    found = reasons_for(AVX2, 32)
    assert "the operands swap places" in found["blocking"]
    assert "the left one is read where it is" in found["packing"]


@pytest.mark.skipif(host_processor().vector_bytes < 32, reason="it reads x86 assembly")
def test_the_sums_of_a_tile_stay_in_registers():
    trace = check(layer, whole(96, 64), whole(256, 64), contractions="generated")
    assembly = kernels(trace)[0].asm()["asm"]
    hottest = max(assembly.split(".LBB"), key=lambda block: block.count("vfmadd"))
    register = "%zmm" if host_processor().vector_bytes == 64 else "%ymm"
    multiplies = [line for line in hottest.splitlines() if "vfmadd" in line]
    assert len(multiplies) >= host_processor().registers // 2
    assert all(register in line for line in multiplies)
    assert not [line for line in hottest.splitlines() if "(%rsp)" in line and register in line]


@pytest.mark.parametrize("rows", [1, 24])
def test_a_long_sum_is_as_accurate_as_eagers(rows):
    x, weight = torch.rand(rows, 50_000), torch.rand(32, 50_000)
    exact = layer(x.double(), weight.double())
    ours = torch.compile(layer, backend=minductor, options={"contractions": "generated"})(x, weight)
    error = lambda result: ((result - exact) / exact).square().mean().sqrt()
    assert error(ours) <= error(layer(x, weight))


@pytest.mark.slow
@pytest.mark.parametrize("depth", [0, 1, 40])
def test_a_size_from_data_may_be_empty(depth, data_dependent_capture):
    def gram(x):
        chosen = x[x[:, 0] > 0]
        return chosen.t() @ chosen, chosen @ x.t()

    x = whole(40, 20)
    x[:, 0] = torch.arange(40) < depth
    check(gram, x, contractions="generated", left_to_aten=["index", "_assert_scalar"])
