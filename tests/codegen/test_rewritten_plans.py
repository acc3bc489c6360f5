"""A target may rewrite a plan and hand it to a built-in one, which must do as the new plan says."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support import LOW_THRESHOLDS, check, kernels, recording
from torch import randn

import minductor
from minductor.codegen.cpu import NumbaTarget
from minductor.codegen.gpu.blocks import Style, in_blocks
from minductor.codegen.gpu.usual import is_usual
from minductor.codegen.rewriting import substitute
from minductor.extend import (
    FloorDiv,
    Loop,
    LoopBody,
    Max,
    Min,
    ModularIndexing,
    Store,
    Target,
    get_target,
    ops,
)
from minductor.ir.layout import Layout
from minductor.ir.symbols import ZERO, ceil_div, loop_var
from minductor.scheduler.independence import is_independent
from minductor.scheduler.plan import bodies, loops_in, map_bodies

both_thresholds = pytest.mark.parametrize("options", [{}, LOW_THRESHOLDS], ids=["default", "low"])


class Rewriting(Target):
    def __init__(self, rewrite, target):
        self.rewrite, self.target, self.changed = rewrite, get_target(target), False

    def emit(self, plan, options):
        rewritten = self.rewrite(plan)
        self.changed |= rewritten != plan
        return self.target.emit(rewritten, options)


def check_rewritten(rewrite, target, function, *args, **settings):
    rewriting = Rewriting(rewrite, target)
    check(function, *args, target=rewriting, **settings)
    assert rewriting.changed


def each_loop(change):
    """The rewrite that replaces each of a plan's top-level loops by `change(plan, loop)`."""

    def rewrite(plan):
        steps = []
        for step in plan.steps:
            steps += change(plan, step) if isinstance(step, Loop) else [step]
        return replace(plan, steps=tuple(steps))

    rewrite.__name__ = change.__name__
    return rewrite


def cut_at(loop, middle):
    return [replace(loop, stop=middle), replace(loop, start=middle)]


# Each of these rewrites leaves the result as it was.


@each_loop
def halves(plan, loop):
    return cut_at(loop, FloorDiv(loop.stop, 2))


@each_loop
def with_empty_loops(plan, loop):
    return [replace(loop, stop=0), *cut_at(loop, 1), replace(loop, start=loop.stop, stop=1)]


@each_loop
def cut_by_the_outer_loop(plan, loop):
    return cut_at(loop, Min(sum(plan.outer) + 1, loop.stop))


@each_loop
def in_strips(plan, loop):
    """Nested loops, of which the inner one has both its limits from the outer."""
    strip = loop_var("strip", ceil_div(loop.stop, 5))
    inside = replace(loop, start=5 * strip, stop=Min(5 * strip + 5, loop.stop))
    return Loop.over([strip], (inside,))


@each_loop
def siblings(plan, loop):
    """One loop that holds two others."""
    strip = loop_var("strip", ceil_div(loop.stop, 20))
    start, middle, stop = (Min(20 * strip + k, loop.stop) for k in (0, 9, 20))
    return Loop.over([strip], cut_at(replace(loop, start=start, stop=stop), middle))


@each_loop
def two_bodies(plan, loop):
    """One body does the even iterations, and another the odd ones."""

    def by_parity(body):
        is_odd = ops.index_expr(ModularIndexing(loop.var, 1, 2)) > 0
        for mask in (is_odd, ~is_odd):
            stores = [
                replace(s, mask=mask if s.mask is None else mask & s.mask) for s in body.stores
            ]
            yield LoopBody(tuple(stores))

    return map_bodies([loop], by_parity)


@each_loop
def unrolled_by_two(plan, loop):
    pair = loop_var("pair", FloorDiv(loop.stop, 2))
    even, odd = (substitute(loop.steps, {loop.var: 2 * pair + k}) for k in (0, 1))
    return [*Loop.over([pair], even + odd), replace(loop, start=2 * pair.size)]


def through_variables(plan):
    """One body puts each value in a variable, and the next stores it."""
    made = []

    def in_two(body):
        first, second = [], []
        for store in body.stores:
            held = replace(store.buffer, name=f"held{len(made)}", layout=Layout((), ()))
            made.append(held)
            first.append(Store(held, ZERO, store.value))
            second.append(replace(store, value=ops.load(held, ZERO)))
        return [LoopBody(tuple(first)), LoopBody(tuple(second))]

    steps = map_bodies(plan.steps, in_two)
    return replace(plan, steps=steps, locals=(*plan.locals, *made))


def all_serial(plan):
    return replace(plan, outer=(), steps=Loop.over(plan.outer, plan.steps))


def last_outer_in_halves(plan):
    steps = Loop.over(plan.outer[-1:], plan.steps)
    return halves(replace(plan, outer=plan.outer[:-1], steps=steps))


def optimised_already(plan):
    return NumbaTarget().optimise(plan, minductor.Options(block_size=7))


OF_INNER_LOOPS = [
    halves,
    with_empty_loops,
    cut_by_the_outer_loop,
    in_strips,
    siblings,
    two_bodies,
    unrolled_by_two,
]
OF_ANY_PLAN = [through_variables, all_serial, last_outer_in_halves, optimised_already]


def scatter(x, places, values):
    return x.index_add(0, places, values)


REDUCTIONS = {
    "rows": lambda: (lambda x: x.softmax(1), randn(3, 41)),
    "columns": lambda: (lambda x: x.softmax(0), randn(23, 18)),
    "short rows": lambda: (lambda x: (x.sum(1), x.amin(1), (x > 1).any(1)), randn(18, 5)),
    "two inner loops": lambda: (lambda x: x - x.sum((0, 2), keepdim=True), randn(7, 3, 17)),
    "padded": lambda: (lambda x: F.pad(x, (3, 2), value=1.0).sum(1), randn(3, 30)),
    "in place": lambda: (lambda x: x.sub_(x.mean(1, keepdim=True)), randn(3, 21)),
    "scatter": lambda: (scatter, randn(4, 3), torch.randint(4, (11,)), randn(11, 3)),
    "half precision": lambda: (lambda x: (x.softmax(1), x.amax(1)), randn(3, 21).half()),
}
POINTWISE = {
    "transposed": lambda: (lambda a, b: a + b.t(), randn(9, 20), randn(20, 9)),
    "gather": lambda: (lambda x, i: F.pad(x[i], (1, 2)), randn(5, 9), torch.randint(5, (4,))),
}
PROGRAMS = REDUCTIONS | POINTWISE
QUICK = {
    (halves, "columns"),
    (cut_by_the_outer_loop, "short rows"),
    (siblings, "rows"),
    (two_bodies, "rows"),
    (through_variables, "rows"),
    (optimised_already, "rows"),
}


def cases():
    for rewrite in OF_INNER_LOOPS + OF_ANY_PLAN:
        for program in PROGRAMS if rewrite in OF_ANY_PLAN else REDUCTIONS:
            is_quick = (rewrite, program) in QUICK
            marks = [] if is_quick else [pytest.mark.slow]
            yield pytest.param(rewrite, program, marks=marks, id=f"{rewrite.__name__}-{program}")


@both_thresholds
@pytest.mark.parametrize(("rewrite", "program"), list(cases()))
@pytest.mark.sampled(3)
def test_a_rewritten_plan_gives_the_same_answer(rewrite, program, options, target):
    check_rewritten(rewrite, target, *PROGRAMS[program](), **options)


@both_thresholds
@pytest.mark.parametrize(
    "rewrite",
    [halves, *(pytest.param(r, marks=pytest.mark.slow) for r in OF_INNER_LOOPS[1:] + OF_ANY_PLAN)],
)
def test_limits_that_are_symbolic(rewrite, options, target):
    function = lambda x: x.softmax(1)
    options = {"target": Rewriting(rewrite, target), **options}
    compiled = torch.compile(function, backend=minductor, dynamic=True, options=options)
    with recording() as trace:
        for size in [(3, 21), (2, 2), (5, 50)]:
            x = randn(size)
            torch.testing.assert_close(compiled(x), function(x))
    assert len(trace.graphs) == 1 and options["target"].changed


@pytest.mark.parametrize(
    "rewrite",
    [
        halves,
        two_bodies,
        *(pytest.param(r, marks=pytest.mark.slow) for r in (siblings, through_variables)),
    ],
)
@pytest.mark.parametrize("value", [1.0, 0.1])
def test_a_long_sum_counts_each_term_once_and_does_not_drift(rewrite, value, target):
    x = torch.full((8192,), value)
    options = {"target": Rewriting(rewrite, target)}
    total = torch.compile(lambda x: x.sum(), backend=minductor, options=options)(x)
    torch.testing.assert_close(total.double(), x.double().sum(), rtol=3e-7, atol=0)
    assert options["target"].changed


@pytest.mark.parametrize("rewrite", [halves, siblings, through_variables])
def test_a_very_long_sum_of_columns_does_not_drift(rewrite):
    x = torch.full((400_000, 3), 0.1)
    options = {"target": Rewriting(rewrite, "numba")}
    total = torch.compile(lambda x: x.sum(0), backend=minductor, options=options)(x)
    torch.testing.assert_close(total.double(), x.double().sum(0), rtol=3e-7, atol=0)


# These rewrites change what a row's sum computes. Each comes with the same thing in eager.


@each_loop
def only_the_middle(plan, loop):
    return [replace(loop, start=3, stop=Max(loop.stop - 4, 3))]


@each_loop
def below_the_diagonal(plan, loop):
    return [replace(loop, stop=Min(plan.outer[0], loop.stop))]


@each_loop
def twice_over(plan, loop):
    return [loop, loop]


@each_loop
def two_stores_in_one_body(plan, loop):
    return [replace(loop, steps=(LoopBody(loop.steps[0].stores * 2),))]


@each_loop
def starting_from_five(plan, loop):
    (total,) = plan.accumulators
    return [LoopBody((Store(total, ZERO, ops.constant(5, total.dtype)),)), loop]


def sum_of_running_sums(plan):
    """The second store must see the running sum as it was before the first."""
    (clear, loop, save), (total,) = plan.steps, plan.accumulators
    running = replace(total, name="running")
    (add,) = loop.steps[0].stores
    body = LoopBody((replace(add, buffer=running), replace(add, value=ops.load(running, ZERO))))
    clear = LoopBody((*clear.stores, replace(clear.stores[0], buffer=running)))
    return replace(plan, steps=(clear, replace(loop, steps=(body,)), save), locals=(total, running))


def under_a_mask(plan):
    (clear, loop, save), (total,) = plan.steps, plan.accumulators
    late = ops.masked(ops.in_range(plan.outer[0], 2, 99), ops.load(total, ZERO), 0).args[1]
    return replace(plan, steps=(clear, loop, LoopBody((replace(save.stores[0], value=late),))))


MEANINGS = {
    only_the_middle: lambda x: x[:, 3:-4].sum(1),
    below_the_diagonal: lambda x: x.tril(-1).sum(1),
    twice_over: lambda x: 2 * x.sum(1),
    two_stores_in_one_body: lambda x: 2 * x.sum(1),
    starting_from_five: lambda x: 5 + x.sum(1),
    sum_of_running_sums: lambda x: (x.cumsum(1) - x).sum(1),
    under_a_mask: lambda x: x.sum(1) * (torch.arange(len(x)) >= 2),
}


@both_thresholds
@pytest.mark.parametrize("size", [(17, 12), pytest.param((4, 40), marks=pytest.mark.slow)])
@pytest.mark.parametrize("rewrite", MEANINGS)
@pytest.mark.sampled(3)
def test_a_plan_that_computes_something_else(rewrite, size, options, target):
    x = torch.randint(-9, 9, size).float()
    options = {"target": Rewriting(rewrite, target), **options}
    compiled = torch.compile(lambda x: x.sum(1), backend=minductor, options=options)
    assert torch.equal(compiled(x), MEANINGS[rewrite](x))


def test_a_load_is_not_tiled_ahead_of_the_store_that_it_reads(target):
    def read_back(plan):
        """Write the first result in a body of its own, and load it in the next."""
        first, second = plan.steps[0].stores
        stored = ops.load(first.buffer, first.index)
        rest = ops.rewrite(LoopBody((second,)), {}, lambda v: stored if v is first.value else v)
        return replace(plan, steps=(LoopBody((first,)), rest))

    def function(a, b, c):
        transposed = a.t().exp()
        return transposed, b + c + transposed

    args = randn(20, 24), randn(24, 20), randn(24, 20)
    for order in (1, -1):
        rewrite = lambda plan, order=order: read_back(replace(plan, outer=plan.outer[::order]))
        check_rewritten(rewrite, target, function, *args, **LOW_THRESHOLDS)


def test_an_iteration_outside_the_limits_raises_nothing(target):
    x, places = torch.arange(5.0), torch.randint(5, (6, 6))
    bad = places + 100 * torch.ones(6, 6, dtype=torch.int64).triu()
    options = {"target": Rewriting(below_the_diagonal, target)}
    compiled = torch.compile(lambda x, i: x[i].sum(1), backend=minductor, options=options)
    assert torch.equal(compiled(x, bad), x[places].tril(-1).sum(1))
    with pytest.raises(IndexError):
        compiled(x, bad.t().contiguous())


def plans_of(function, *args, **settings):
    return [k.plan for k in kernels(check(function, *args, target="interpreter", **settings))]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_schedulers_own_plans_take_the_fast_paths(program, dynamic):
    for plan in plans_of(*PROGRAMS[program](), dynamic=dynamic):
        assert is_usual(plan) and all(map(is_independent, loops_in(plan.steps)))


def test_a_row_that_is_updated_through_unknown_strides_is_usual():
    x = randn(6, 9, 11)[:, :7, :5]
    function = lambda x: x.sub_(x.amax((1, 2), keepdim=True))
    (kernel,) = kernels(minductor.explain(function, x, dynamic=True))
    assert len(loops_in(kernel.plan.steps)) == 4 and is_usual(kernel.plan)


@pytest.mark.parametrize("rewrite", [halves, two_bodies, siblings])
def test_triton_still_takes_a_rewritten_sum_a_block_at_a_time(rewrite):
    (plan,) = plans_of(lambda x: x.sum(1), randn(3, 41))
    blocked = in_blocks(rewrite(plan), minductor.Options())
    assert blocked.style is Style.LOOPED and blocked.blocks[1] == 64
    assert len(bodies(blocked.plan.steps)) > len(bodies(plan.steps))
