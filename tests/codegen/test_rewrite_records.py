"""Each target records its own rewrites, and makes them from a configuration."""

import functools
import itertools
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels
from torch import randn

import minductor
from minductor import Options
from minductor.codegen.cpu import NumbaTarget
from minductor.codegen.cpu.config import CpuConfig
from minductor.codegen.gpu import TritonTarget
from minductor.codegen.gpu.blocks import Style, in_blocks
from minductor.codegen.gpu.config import GpuConfig
from minductor.codegen.transposes import TransposeLimits
from minductor.scheduler.plan import Loop

CPU_REWRITES = [
    "loop merging",
    "cascading",
    "tiling in lanes",
    "tiling of transposes",
    "staging of gathers",
    "sharing between threads",
    "unrolling",
    "peeling",
    "transposing in registers",
    "flattening",
]
MERGING, CASCADING, LANES, TRANSPOSES, STAGING, SHARING, UNROLLING, PEELING = CPU_REWRITES[:-2]
SQUARES, FLATTENING = CPU_REWRITES[-2:]


def add_transposed(a, b):
    return a + b.t()


def scatter_max(x, places, values):
    return x.scatter_reduce(0, places, values, "amax")


def add_rows(x, source, target):
    return x.index_add(0, target, x[source])


def many_pieces(*xs):
    return sum(F.pad(x, (k, 40 - k)).exp() for k, x in enumerate(xs))


PROGRAMS = {
    "pointwise": lambda: (torch.sin, randn(100)),
    "bias": lambda: (torch.add, randn(100, 50), randn(50)),
    "two long rows": lambda: (torch.add, randn(2, 8192), randn(8192)),
    "groups": lambda: (torch.mul, randn(16, 16, 4), randn(16, 1)),
    "large scales": lambda: (torch.mul, randn(2, 16, 4), randn(16, 1)),
    "colours": lambda: (torch.mul, randn(500, 3), randn(3)),
    "whole sum": lambda: (torch.sum, randn(8192)),
    "rows": lambda: (lambda x: x.sum(1), randn(30, 100)),
    "short rows": lambda: (lambda x: x.sum(1), randn(64, 10)),
    "columns": lambda: (lambda x: x.sum(0), randn(100, 32)),
    "long columns": lambda: (lambda x: x.sum(0), randn(200, 32)),
    "softmax": lambda: (lambda x: x.softmax(1), randn(30, 100)),
    "long softmax": lambda: (lambda x: x.softmax(1), randn(8, 5000)),
    "transpose": lambda: (add_transposed, randn(512, 512), randn(512, 512)),
    "small transpose": lambda: (add_transposed, randn(90, 90), randn(90, 90)),
    "padded": lambda: (lambda x: F.pad(x, (1, 2)), randn(40, 30)),
    "much padded": lambda: (many_pieces, *randn(8, 20, 50)),
    "add rows": lambda: (add_rows, randn(50, 64), *torch.randint(50, (2, 90))),
    "short lookups": lambda: (F.embedding, torch.randint(50, (90,)), randn(50, 3)),
    "scatter": lambda: (scatter_max, randn(4), torch.randint(4, (11,)), randn(11)),
}


@functools.cache
def plan_of(program, dynamic=False):
    """The last kernel's plan. To emit a plan compiles nothing, so these tests are quick."""
    options = {"target": "interpreter"}
    return kernels(minductor.explain(*PROGRAMS[program](), options=options, dynamic=dynamic))[
        -1
    ].plan


def rewrites_of(target, plan, **options):
    """The records by name, once it is checked that each was applied just if the plan changed."""
    rewrites = target.emit(plan, Options(**options)).rewrites
    before = plan
    for rewrite in rewrites:
        assert rewrite.applied == (rewrite.plan != before), rewrite
        assert rewrite.reason
        before = rewrite.plan
    return {rewrite.name: rewrite for rewrite in rewrites}


def applied(rewrites):
    return [name for name, rewrite in rewrites.items() if rewrite.applied]


def in_halves(plan):
    """A plan of none of the usual shapes: each pass over a row is cut in two."""
    steps = []
    for step in plan.steps:
        if isinstance(step, Loop):
            steps += [replace(step, stop=10), replace(step, start=10)]
        else:
            steps.append(step)
    return replace(plan, steps=tuple(steps))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_rewrite_is_recorded_as_applied_just_when_the_plan_changed(program, dynamic):
    plan = plan_of(program, dynamic)
    for block_size, tiling in itertools.product([3, 4096], [False, True]):
        options = {"block_size": block_size, "tiling": tiling}
        rewrites = rewrites_of(NumbaTarget(), plan, **options)
        assert list(rewrites) == CPU_REWRITES
        # Plans are compared as text, since each run makes locals of its own.
        assert repr(rewrites[PEELING].plan) == repr(
            NumbaTarget().optimise(plan, Options(**options))
        )
        rewrites = rewrites_of(TritonTarget(), plan, **options)
        assert list(rewrites) == ["blocking", "spilling"]
        assert repr(rewrites["spilling"].plan) == repr(in_blocks(plan, Options(**options)).plan)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("pointwise", []),
        ("rows", []),
        ("bias", [SHARING]),
        ("groups", [MERGING, SHARING]),
        ("colours", [SHARING, UNROLLING]),
        ("whole sum", [CASCADING]),
        ("short rows", [LANES]),
        ("long columns", [CASCADING, LANES]),
        ("transpose", [TRANSPOSES, SQUARES]),
        ("padded", [SHARING, PEELING]),
        ("add rows", [LANES]),
        ("short lookups", [SHARING]),
    ],
)
def test_which_rewrites_the_cpu_target_makes(program, expected):
    assert applied(rewrites_of(NumbaTarget(), plan_of(program))) == expected


@pytest.mark.parametrize(
    ("program", "name", "is_applied", "words"),
    [
        ("groups", MERGING, True, "the loop over i2 has only 4 iterations"),
        ("bias", MERGING, False, "the loop over i1 has 50 iterations"),
        ("colours", MERGING, False, "3 iterations, and such a loop is better unrolled"),
        ("large scales", MERGING, False, "would need a division by 4"),
        (
            "whole sum",
            CASCADING,
            True,
            "8192 terms, and moves to a float64 total after at most 4096",
        ),
        ("rows", CASCADING, False, "100 terms, and a block may have 4096"),
        ("columns", CASCADING, False, "100 terms, and a block may have 128"),
        ("columns", LANES, True, "in tiles of 16 lanes"),
        ("short rows", LANES, True, "has only 10 iterations"),
        ("rows", LANES, False, "has 100 iterations"),
        ("transpose", TRANSPOSES, True, "i1 sweeps across 512 rows of in_b"),
        ("small transpose", TRANSPOSES, False, "more than 32768 bytes"),
        ("bias", SHARING, True, "threads share i0 (100 steps), and each step loops over i1"),
        ("two long rows", SHARING, True, "i1 is cut in blocks of 4096"),
        ("whole sum", SHARING, False, "no outer loop"),
        ("colours", UNROLLING, True, "the loop over i1 has 3 iterations"),
        ("rows", UNROLLING, False, "has 100 iterations"),
        ("padded", PEELING, True, "at 2 points along i1, so its loop becomes 3 pieces"),
        ("much padded", PEELING, False, "and the limit is 600"),
        ("rows", FLATTENING, False, "1 level of inner loops"),
    ],
)
def test_a_reason_has_the_kernels_own_numbers(program, name, is_applied, words):
    rewrite = rewrites_of(NumbaTarget(), plan_of(program))[name]
    assert rewrite.applied == is_applied and words in rewrite.reason


def test_a_symbolic_size_is_not_given_as_exact():
    rewrites = rewrites_of(NumbaTarget(), plan_of("rows", dynamic=True))
    assert "about 100 terms" in rewrites[CASCADING].reason


@pytest.mark.parametrize(
    ("option", "program", "name"),
    [
        ("loop_merging", "groups", MERGING),
        ("tiling", "columns", LANES),
        ("tiling", "transpose", TRANSPOSES),
        ("unrolling", "colours", UNROLLING),
        ("loop_peeling", "padded", PEELING),
    ],
)
def test_a_rewrite_that_is_switched_off_says_so(option, program, name):
    rewrite = rewrites_of(NumbaTarget(), plan_of(program), **{option: False})[name]
    assert not rewrite.applied and rewrite.reason == f"the `{option}` option is off"


def test_a_sum_of_another_shape_is_recorded_as_widened():
    rewrite = rewrites_of(NumbaTarget(), in_halves(plan_of("rows")))[CASCADING]
    assert rewrite.applied and "kept in float64" in rewrite.reason


@pytest.mark.parametrize(("depth", "is_applied"), [(19, False), (20, True)])
def test_only_a_nest_too_deep_for_python_is_flattened(depth, is_applied):
    x = randn([2] * depth)
    function = lambda x: x + x.permute(*reversed(range(depth)))
    (kernel,) = kernels(minductor.explain(function, x, options={"target": "interpreter"}))
    nest = replace(kernel.plan, outer=(), steps=Loop.over(kernel.plan.outer, kernel.plan.steps))
    rewrite = rewrites_of(NumbaTarget(), nest, unrolling=False)[FLATTENING]
    assert rewrite.applied == is_applied and f"{depth} levels" in rewrite.reason


@pytest.mark.parametrize(
    ("program", "words", "spills"),
    [
        ("bias", "pointwise; x has 5000 values, in blocks of 128", False),
        ("transpose", "tiled; x has 512 values, in blocks of 32; y has 512", False),
        ("softmax", "persistent; x has 30 values, in blocks of 8; r has 100", False),
        ("long softmax", "longer than a block, so it is looped", True),
        ("columns", "memory runs along x", False),
        ("scatter", "a max of torch.float32, cannot be an atomic addition, so it is serial", False),
    ],
)
def test_the_triton_target_records_its_blocks(program, words, spills):
    rewrites = rewrites_of(TritonTarget(), plan_of(program))
    assert words in rewrites["blocking"].reason
    assert rewrites["spilling"].applied == spills


@pytest.mark.parametrize(("program", "spills"), [("rows", False), ("softmax", True)])
def test_the_triton_target_records_a_plan_of_another_shape(program, spills):
    rewrites = rewrites_of(TritonTarget(), in_halves(plan_of(program)))
    assert list(rewrites) == ["blocking", "spilling", "keeping loops as written"]
    assert rewrites["spilling"].applied == spills


def test_a_trace_has_the_records():
    (kernel,) = kernels(check(*PROGRAMS["colours"]()))
    assert [rewrite.name for rewrite in kernel.rewrites] == CPU_REWRITES


def test_a_subclass_may_add_to_optimise_or_replace_it():
    class Adding(NumbaTarget):
        def optimise(self, plan, options):
            return in_halves(super().optimise(plan, options))

    class Replacing(NumbaTarget):
        def optimise(self, plan, options):
            return plan

    plan = plan_of("bias")
    assert applied(rewrites_of(Adding(), plan)) == [SHARING, "a subclass's rewrite"]
    assert "range(10, 50)" in Adding().emit(plan, Options()).source
    assert list(rewrites_of(Replacing(), plan)) == [SQUARES, FLATTENING]


@pytest.mark.parametrize(
    ("block_size", "scalar_sum", "stride", "cpu_side", "elements", "gpu_side"),
    [(3, 2, 3, 3, 4, 4), (100, 3, 16, 64, 128, 32), (4096, 128, 16, 64, 1024, 32)],
)
def test_block_size_scales_the_configurations(
    block_size, scalar_sum, stride, cpu_side, elements, gpu_side
):
    options = Options(block_size=block_size)
    cpu, gpu = CpuConfig.of(options, threads=2), GpuConfig.of(options)
    assert cpu.max_lanes == cpu.thread_block == block_size
    has_short_vectors = cpu.processor.vector_bytes == 16
    assert cpu.vector_sum_block == (max(block_size // 4, 1) if has_short_vectors else block_size)
    assert (cpu.scalar_sum_block, cpu.tile_side) == (scalar_sum, cpu_side)
    assert cpu.transposes == gpu.transposes == TransposeLimits(stride, 8 * block_size)
    assert (gpu.block_elements, gpu.tile_side) == (elements, gpu_side)


def configured(target_class, **fields):
    class Configured(target_class):
        def _configure(self, plan, options):
            return replace(super()._configure(plan, options), **fields)

    return Configured()


@pytest.mark.parametrize(
    ("field", "value", "program"),
    [
        ("vector_sum_block", 1000, "whole sum"),
        ("scalar_sum_block", 50, "long columns"),
        ("max_lanes", 9, "short rows"),
        ("tile_side", 48, "transpose"),
        ("transposes", TransposeLimits(16, 1 << 20), "transpose"),
        ("thread_block", 1000, "two long rows"),
    ],
)
def test_each_size_of_a_cpu_configuration_steers_one_thing(field, value, program):
    def is_changed(name):
        plan, target = plan_of(name), configured(NumbaTarget, **{field: value})
        return target.emit(plan, Options()).source != NumbaTarget().emit(plan, Options()).source

    names = ["whole sum", "long columns", "short rows", "transpose", "two long rows"]
    expected = ["long columns", "short rows"] if field == "max_lanes" else [program]
    assert [name for name in names if is_changed(name)] == expected


def test_another_configuration_gives_the_same_answer():
    trace = check(*PROGRAMS["transpose"](), target=configured(NumbaTarget, tile_side=48))
    assert "scratch(float32, 2304)" in kernels(trace)[0].source


def test_the_sizes_of_a_gpu_configuration_are_separate():
    def blocking(program, **fields):
        return rewrites_of(configured(TritonTarget, **fields), plan_of(program))["blocking"].reason

    assert in_blocks(plan_of("rows"), Options()).style is Style.PERSISTENT
    assert "looped" in blocking("rows", block_elements=64)
    assert blocking("rows", tile_side=16) == blocking("rows")
    assert "in blocks of 16" in blocking("transpose", tile_side=16)
    assert blocking("transpose", block_elements=64) == blocking("transpose")
