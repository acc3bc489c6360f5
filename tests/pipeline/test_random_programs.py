"""Random programs of views, arithmetic, reductions and mutation, against eager.

Values are small whole numbers, so every summation order gives exactly the same result.
"""

import copy
import importlib.util
import random
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LOW_THRESHOLDS, fallbacks, kernels, observe, recording, whole

import minductor

LARGEST = 2**16


def candidate(rng, values):
    """One statement that may or may not be valid. `{}` stands for the name of its result."""
    # Mostly build on recent values, so that programs are deep rather than wide.
    a, b = (rng.choice(list(values)[-rng.choice([1, 2, 4, 99]) :]) for _ in range(2))
    x = values[a]
    d, e = (rng.randrange(max(x.ndim, 1)) for _ in range(2))
    n, k, keep = rng.randint(-3, 3), rng.randint(1, 3), rng.random() < 0.7
    factor = rng.choice([f for f in range(1, 13) if x.numel() % f == 0])
    colons = ":, " * d
    views = [
        f"{a}.transpose({d}, {e})",
        f"{a}.reshape({factor}, -1)",
        f"{a}.reshape(-1, {k}, {factor})",
        f"{a}[{colons}{n}::{k}]",
        f"{a}[{colons}:{n}]",
        f"{a}.select({d}, {n})",
        f"{a}.unsqueeze({d})",
        f"{a}.diagonal({n}, {d}, {e})",
    ]
    moves = [
        f"{a}.flip({d})",
        f"{a}.roll({n}, {d})",
        f"{a}.unfold({d}, {k}, {rng.randint(1, 2)}).clone()",
        f"{a}.repeat_interleave({k}, {d})",
        f"{a}.expand_as({b}).contiguous() + 1",
        f"torch.cat([{a}, {b}, -{a}] * {rng.randint(1, 2)}, {d})",
        f"torch.nn.functional.pad({a}, ({n}, {k}), value=7)",
        f"{a}.index_select({d}, {b}.flatten()[:5].long() % {a}.size({d}))",
        f"{a}.scatter_add({d}, {a}.long() % {a}.size({d}), {a})",
    ]
    arithmetic = [
        f"{a} + {b}",
        f"{a} * {b}",
        f"{a} - {n}",
        f"torch.where({a} > {b}, {a}, {k})",
        f"({a} * 3 + {b}) % 7",
        f"torch.maximum({a}, {b}).abs()",
    ]
    reductions = [
        f"{a}.sum({d}, keepdim={keep})",
        f"{a}.sum(({d}, {e}), keepdim={keep})",
        f"{a}.amax({d}, keepdim={keep})",
        f"{a} - {a}.amin({d}, keepdim=True)",
        f"{a}.argmax({d}, keepdim={keep}).to({a}.dtype)",
    ]
    mutations = [
        f"{a}.add_({n})",
        f"{a}.copy_({b}.clone())",
        f"{a}.sub_({b} * 2)",
        f"{a}.clamp_(min={n})",
    ]
    return rng.choice(
        rng.choice([views, views, moves, arithmetic, arithmetic, reductions, mutations])
    )


def grow(rng, calls, length, propose=candidate):
    """The source of a program of x, y and z, each of whose statements is valid in every call."""
    states = [dict(zip("xyz", copy.deepcopy(args), strict=True)) for args in calls]
    lines = []
    while len(lines) < length:
        expression = propose(rng, states[0])
        if all(is_valid(expression, values) for values in states):
            for values in states:
                values[f"v{len(lines)}"] = eval(expression, {"torch": torch}, values)
            lines.append(f"    v{len(lines)} = {expression}")
    results = ", ".join([*rng.sample(list(states[0])[3:], 3), f"v{length - 1} + 1"])
    return "\n".join(["def program(x, y, z):", *lines, f"    return {results}"])


def is_valid(expression, values):
    try:
        trial = eval(expression, {"torch": torch}, copy.deepcopy(values))
    except (RuntimeError, IndexError):
        return False
    return trial.numel() < 3000 and trial.ndim < 5 and trial.abs().sum() < LARGEST


def defined(source):
    namespace = {"torch": torch}
    exec(source, namespace)
    return namespace["program"]


def assert_same(actual, expected, context):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, msg=lambda m: f"{m}\n{context}")


def arguments(shape, dtype):
    x, y, z = (whole(*size, dtype=dtype) for size in (shape, shape[::-1], shape[-1:]))
    return x, y.permute(*reversed(range(len(shape)))), z


def make_program(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [rng.choice([1, 2, 3, 4, 6, 6, 9, 17]) for _ in range(rng.randint(1, 3))]
    args = arguments(shape, rng.choice([torch.float32, torch.float32, torch.float64, torch.int64]))
    return grow(rng, [args], 10), args


def run_program(seed, variants):
    source, args = make_program(seed)
    program = defined(source)
    expected = observe(program, copy.deepcopy(args))
    for dynamic, options in variants:
        torch._dynamo.reset()
        compiled = torch.compile(program, backend=minductor, options=options, dynamic=dynamic)
        with recording() as trace:
            actual = observe(compiled, copy.deepcopy(args))
        context = f"seed {seed}, dynamic={dynamic}, {options}\n{source}"
        assert_same(actual, expected, context)
        assert kernels(trace) or expected["results"][-1].numel() == 0, context
        assert fallbacks(trace) <= {"as_strided", "as_strided_scatter"} or "scatter_add" in source


VARIANTS = [
    (False, {"target": "interpreter", "fusion": False}),
    (False, {"target": "interpreter", "inlining": False}),
    (False, {"fusion": False}),
    (False, LOW_THRESHOLDS),
]
if importlib.util.find_spec("triton"):
    VARIANTS.append((False, {"target": "triton", "split_size": 1, "block_size": 8}))


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_programs_agree_with_eager(seed):
    run_program(seed, VARIANTS)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_many_programs_agree_with_eager(seed):
    run_program(seed, [*VARIANTS, (False, {"inlining": False}), (True, LOW_THRESHOLDS)])


def seeds(quick, every):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.slow) for s in range(quick, every))]


# Dynamic sizes: one program, called with several shapes.


def with_derived_sizes(rng, values):
    """Often a statement whose result has a size such as `s0 // 3`, which may be 0 or 1."""
    a, b = rng.choice(list(values)[-2:]), rng.choice(list(values))
    d, k = rng.randrange(max(values[a].ndim, 1)), rng.randint(2, 7)
    colons = ":, " * d
    parts = [
        f"{a}[{colons}::{k}]",
        f"{a}[{colons}{k}:]",
        f"{a}[{colons}:{a}.size({d}) // {k}]",
        f"{a}[{colons}:{a}.size({d}) % {k}]",
        f"{a}.unfold({d}, {k}, {k}).sum(-1)",
    ]
    part = rng.choice(parts)
    uses = [
        f"{part} + {b}",
        f"{part}.expand_as({a}) * 2",
        f"torch.where({b} > 0, {part}, {a})",
        f"torch.cat([{part}, {a}] * {rng.randint(1, 3)}, {d})",
        f"({part} * 2).sum({d}, keepdim=True)",
        f"{a}.flatten()[{part}.long().flatten() % {a}.numel()]",
        f"{a}.copy_({part} + 1)",
    ]
    return rng.choice([part, *uses, *(candidate(rng, values) for _ in range(4))])


@pytest.mark.parametrize("seed", seeds(quick=7, every=60))
def test_programs_called_with_other_sizes(seed, target):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    first = [rng.randint(2, 9) for _ in range(rng.randint(1, 2))]
    shapes = [first, *([n + rng.randint(0, 2) for n in first] for _ in range(2))]
    calls = [arguments(shape, torch.float32) for shape in shapes]
    source = grow(rng, calls, 5, with_derived_sizes)
    program = defined(source)
    options = {"target": target, **(LOW_THRESHOLDS if seed % 2 else {})}
    compiled = torch.compile(program, backend=minductor, options=options, dynamic=True)
    with recording() as trace:
        for shape, args in zip(shapes, calls, strict=True):
            expected = observe(program, copy.deepcopy(args))
            assert_same(observe(compiled, copy.deepcopy(args)), expected, f"{shape}\n{source}")
    assert kernels(trace) or expected["results"][-1].numel() == 0, source


# Scans, among everything else.


def with_scans(rng, values):
    a, b = rng.choice(list(values)[-2:]), rng.choice(list(values))
    d = rng.randrange(max(values[a].ndim, 1))
    scans = [
        f"{a}.cumsum({d})",
        f"{a}.cumsum({d}) - {b}",
        f"{a}.cumsum({d}).flip({d})",
        f"{a}.flip({d}).cumsum({d}).flip({d})",
        f"{a}.sign().cumprod({d})",
        f"{a}.cummax({d}).values",
        f"{a}.cummin({d}).indices.to({a}.dtype)",
        f"{a}.cumsum_({d})",
        f"{a}.copy_({a}.cumsum({d}).flip({d}))",
    ]
    return rng.choice(scans) if rng.random() < 0.4 else candidate(rng, values)


@pytest.mark.parametrize("seed", seeds(quick=2, every=60))
def test_programs_with_scans(seed, target):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [rng.choice([2, 3, 6, 6, 9, 17]) for _ in range(rng.randint(1, 3))]
    args = arguments(shape, torch.float32)
    source = grow(rng, [args], 7, with_scans)
    program = defined(source)
    options = {"target": target, "inlining": seed % 3 > 0, **(LOW_THRESHOLDS if seed % 2 else {})}
    compiled = torch.compile(program, backend=minductor, options=options, dynamic=seed % 5 == 0)
    with recording() as trace:
        actual = observe(compiled, copy.deepcopy(args))
    assert_same(actual, observe(program, copy.deepcopy(args)), source)
    assert not any(name.startswith("cum") for name in fallbacks(trace)), source


# Overlap: one program that writes to an input, called with windows on one piece of memory.


def with_writes_to_inputs(rng, values):
    a, b = rng.choice("xyz"), rng.choice(list(values))
    writes = [f"{a}.copy_({b} * 2)", f"{a}.sub_({b}.flip(0))", f"{a}[1:].add_({rng.randint(1, 3)})"]
    return rng.choice(writes) if len(values) == 3 or rng.random() < 0.3 else candidate(rng, values)


@pytest.mark.parametrize("seed", seeds(quick=4, every=40))
def test_programs_whose_inputs_overlap_differently(seed, target):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    memory, apart = whole(36), (0, 12, 24)
    placements = [apart, *(rng.sample(range(24), 3) for _ in range(3))]
    if seed % 2:  # so that it is traced while they overlap
        placements.reverse()

    def windows(starts):
        line = memory.clone()
        return [line[start : start + 12].view(3, 4) for start in starts]

    source = grow(rng, [windows(starts) for starts in placements], 5, with_writes_to_inputs)
    program = defined(source)
    compiled = torch.compile(program, backend=minductor, options={"target": target}, dynamic=False)
    with recording() as trace, warnings.catch_warnings():
        for starts in placements:
            expected = observe(program, windows(starts))
            assert_same(observe(compiled, windows(starts)), expected, f"{starts}\n{source}")
            # Only the first call is sure to run generated code.
            warnings.filterwarnings("ignore", "minductor is running a graph in eager")
    assert kernels(trace), source


# Updates in place: a series of writes to parts of the inputs, with reads of every version.


def with_partial_writes(rng, values):
    a, b, c = rng.choice("xy"), rng.choice(list(values)), rng.choice(list(values))
    i, j = rng.randrange(3), rng.randrange(3)
    rows = f"torch.tensor([{i}, 3])"
    return rng.choice(
        [
            f"{a}[{i}].copy_({b}[{j}] + 1)",
            f"{a}.index_copy_(0, {rows}, {b}[:2].clone())",
            f"{a}[{i}].index_add_(0, {rows}, {b}.flatten()[:2].clone())",
            f"{a}.copy_({b}.select_scatter({c}[{j}], 0, {i}))",
            f"{b}.index_copy(0, {rows}, {c}[:2])",
            f"{b}.select_scatter({c}, 0, {i})",
            f"{a}.copy_({b}.clone())",
            f"{b} - {c}",
            f"{b}[{i}]",
            f"torch.ops.minductor_tests.grow_({a}[{i}:], {b}.sum())",
            f"torch.ops.minductor_tests.grow_({b}[..., {i}], {c}.sum())",
        ]
    )


@torch.library.custom_op("minductor_tests::grow_", mutates_args=("x",))
def grow_(x: torch.Tensor, amount: torch.Tensor) -> torch.Tensor:
    return x.add_(amount % 5) * 2


grow_.register_fake(lambda x, amount: x * 2)


@pytest.mark.parametrize("seed", seeds(quick=6, every=150))
def test_programs_that_update_their_inputs_many_times(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    args = whole(4, 4), whole(2, 4, 4)[1], whole(4, 4)
    source = grow(rng, [args], 8, with_partial_writes)
    if seed % 2:  # a version that is returned cannot be updated in place
        source = source.rpartition("return")[0] + "return v7.sum() + v3.sum()"
    program = defined(source)
    compiled = torch.compile(program, backend=minductor, options={"target": "interpreter"})
    with recording() as trace:
        actual = observe(compiled, copy.deepcopy(args))
    assert_same(actual, observe(program, copy.deepcopy(args)), source)
    assert kernels(trace), source


# 16-bit floats: long sums of whole numbers, which are exact until they are rounded at the end.

ACCUMULATIONS = [
    "table.index_add(0, ids, rows)",
    "table.index_add(0, ids, rows, alpha=2)",
    "table.index_put((ids,), rows, accumulate=True)",
    "table.scatter_add(0, ids[:, None].expand_as(rows), rows)",
    "table.scatter_reduce(0, ids[:, None].expand_as(rows), rows, 'sum', include_self=False)",
    "table.t().index_add(1, ids, rows.t())",
    "table[:, 0].index_add(0, ids, rows[:, 0])",
    "table.index_add_(0, ids, rows)",
    "table.index_put_((ids,), rows, accumulate=True)",
    "rows.sum(0)",
    "gradient(lambda t: t[ids], table, rows)",
    "gradient(lambda t: t.index_select(0, ids), table, rows)",
    "gradient(lambda t: t.gather(0, ids[:, None].expand_as(rows)), table, rows)",
    "gradient(lambda t: torch.nn.functional.embedding(ids, t), table, rows)",
]


def gradient(lookup, table, rows):
    return torch.func.vjp(lookup, table)[1](rows)[0]


@pytest.mark.parametrize("seed", seeds(quick=4, every=40))
def test_programs_that_accumulate_in_16_bits(seed, target):
    """Eager rounds once for some of these and at every step for others, so float64 is the judge."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype, count = rng.choice([torch.bfloat16, torch.float16]), rng.randint(600, 900)
    slots, width = rng.randint(1, 2), rng.randint(1, 5)
    table, ids = whole(slots, width), torch.randint(slots, (count,))
    rows = whole(count, width) + 11  # so that totals pass 2048, where float16 stops being exact
    for expression in rng.sample(ACCUMULATIONS, 3):
        program = eval(f"lambda table, ids, rows: {expression}")
        exact = program(table.double(), ids, rows.double())
        args = table.to(dtype), ids, rows.to(dtype)
        trace = minductor.explain(program, *args, options={"target": target})
        assert_same(trace.result, exact.to(dtype), expression)
        assert kernels(trace) and not fallbacks(trace), expression
