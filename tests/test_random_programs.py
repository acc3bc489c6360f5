"""Random programs of views, arithmetic, reductions and mutation, against eager.

Values are small whole numbers, so every summation order gives exactly the same result.
"""

import copy
import importlib.util
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LOW_THRESHOLDS, fallbacks, kernels, observe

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


def make_program(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [rng.choice([1, 2, 3, 4, 6, 6, 9, 17]) for _ in range(rng.randint(1, 3))]
    dtype = rng.choice([torch.float32, torch.float32, torch.float64, torch.int64])
    args = [torch.randint(-5, 6, size).to(dtype) for size in (shape, shape[::-1], shape[-1:])]
    args[1] = args[1].permute(*reversed(range(len(shape))))
    values = dict(zip("xyz", copy.deepcopy(args), strict=True))
    lines = []
    while len(lines) < 10:
        expression = candidate(rng, values)
        try:
            trial = eval(expression, {"torch": torch}, copy.deepcopy(values))
        except (RuntimeError, IndexError):
            continue
        if trial.numel() < 3000 and trial.ndim < 5 and trial.abs().sum() < LARGEST:
            values[f"v{len(lines)}"] = eval(expression, {"torch": torch}, values)
            lines.append(f"    v{len(lines)} = {expression}")
    results = ", ".join([*rng.sample(list(values)[3:], 3), "v9 + 1"])
    return "\n".join(["def program(x, y, z):", *lines, f"    return {results}"]), args


def run_program(seed, variants):
    source, args = make_program(seed)
    namespace = {"torch": torch}
    exec(source, namespace)
    program = namespace["program"]
    expected = observe(program, copy.deepcopy(args))
    for dynamic, options in variants:
        torch._dynamo.reset()
        compiled = torch.compile(program, backend=minductor, options=options, dynamic=dynamic)
        with minductor.record() as trace:
            actual = observe(compiled, copy.deepcopy(args))
        context = f"seed {seed}, dynamic={dynamic}, {options}\n{source}"
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=0, msg=lambda m, where=context: f"{m}\n{where}"
        )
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
