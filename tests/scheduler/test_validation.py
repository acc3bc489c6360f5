"""A bad plan pass gets an error that names it and says what is wrong. A good plan never does."""

from dataclasses import replace

import pytest
import sympy
import torch
import torch.nn.functional as F
from codegen.test_rewritten_plans import PROGRAMS
from support import LOW_THRESHOLDS, kernels
from torch import randn

import minductor
from minductor.extend import (
    FloorDiv,
    Loop,
    LoopBody,
    ModularIndexing,
    Store,
    loop_var,
    map_bodies,
    map_loops,
    map_values,
    new_local,
    ops,
    substitute,
)
from minductor.scheduler.addresses import SIZE_CHOICES, DryRun
from minductor.scheduler.plan import stores_in
from minductor.scheduler.plan_passes import run_plan_passes
from minductor.scheduler.validation import validate

from .plan_passes import in_blocks


def plans_of(function, *args, dynamic=False, **options):
    options = {"target": "interpreter", "buffer_reuse": False, **options}
    trace = minductor.explain(function, *args, options=options, dynamic=dynamic)
    return [kernel.plan for kernel in kernels(trace)]


@pytest.fixture(scope="module")
def plans():
    generated = {"contractions": "generated"}
    attention = lambda q, k, v: F.scaled_dot_product_attention(q, k, v)
    return {
        "sum": plans_of(lambda x: x.exp().sum(1), randn(6, 10))[0],
        "large": plans_of(lambda x: x[:, 1:].exp(), randn(701, 304))[0],
        "symbolic": plans_of(lambda x: x.exp(), randn(16), dynamic=True)[0],
        "gather": plans_of(lambda x, i: x[i], randn(9), torch.tensor([1, 2]))[0],
        "scatter": plans_of(*PROGRAMS["scatter"]())[-1],
        "product": plans_of(torch.mm, randn(7, 9), randn(9, 10), **generated)[0],
        "attention": plans_of(attention, *randn(3, 1, 2, 9, 5), **generated)[0],
    }


def with_steps(make):
    return lambda plan: replace(plan, steps=make(plan, *plan.steps))


def each_store(**changes):
    """The pass that sets these fields of the last store, each to a function of it and the plan."""

    def change(plan):
        *others, last = plan.steps
        (store,) = last.stores
        fields = {name: make(store, plan) for name, make in changes.items()}
        return replace(plan, steps=[*others, LoopBody([replace(store, **fields)])])

    return change


def each_value(op, change):
    one = lambda value: change(value) if value.op == op else value
    return lambda plan: replace(plan, steps=map_values(plan.steps, one))


def each_loop(change):
    return lambda plan: replace(plan, steps=map_loops(plan.steps, change))


def with_local(name="extra", dtype=torch.float32, length=lambda plan: None):
    def change(plan):
        return replace(plan, locals=[*plan.locals, new_local(plan, name, dtype, length(plan))])

    return change


def shifted(by):
    return lambda plan: replace(plan, steps=substitute(plan.steps, {plan.outer[0]: by(plan)}))


def without_a_short_last_block(plan):
    plan = in_blocks(plan)
    return replace(plan, steps=[replace(plan.steps[0], stop=4)])


def in_whole_blocks(plan):
    (i,) = plan.outer
    block, lane = loop_var("block", FloorDiv(i.size, 4)), loop_var("lane", 4)
    return replace(plan, outer=[block, lane], steps=substitute(plan.steps, {i: 4 * block + lane}))


def too_short_an_array(plan):
    clear, loop, save = plan.steps
    row = new_local(plan, "row", torch.float32, 9)
    fill = replace(loop, steps=[LoopBody([Store(row, loop.var, ops.constant(0, row.dtype))])])
    return replace(plan, steps=[fill, clear, loop, save], locals=[*plan.locals, row])


def first_four_peeled(plan):
    (i,) = plan.outer
    return replace(
        plan, outer=[], steps=[Loop(i, 0, 4, plan.steps), Loop(i, 4, i.size, plan.steps)]
    )


def scatter_in_parallel(plan):
    (loop,) = plan.steps
    return replace(plan, outer=[*plan.outer, loop.var], steps=loop.steps)


def with_a_longer_table(load):
    (var,) = load.index.free_symbols
    is_lookup = hasattr(var, "value")
    return ops.load(load.detail, ops.indirect_indexing(var.value, 10)) if is_lookup else load


def both_factors_use_the_row(product):
    left, right = product.args
    return left * (left + right)


K = loop_var("k", 3)
ONE = ops.constant(1, torch.float32)

# What a pass does to which plan, and the error that it must get.
MISTAKES = [
    ("sum", lambda plan: None, "must return a KernelPlan, not None"),
    ("sum", lambda plan: 1 // 0, "ZeroDivisionError"),
    ("sum", lambda plan: replace(plan, name="mine"), "name was changed, to 'mine'"),
    ("sum", lambda plan: replace(plan, origins=()), "`origins` were changed"),
    ("sum", lambda plan: replace(plan, steps=plan.steps[0]), "`steps` must be a list or a tuple"),
    ("sum", with_steps(lambda p, *steps: [steps]), "there is a tuple, in place of a Loop or a"),
    ("sum", each_store(value=lambda s, p: 1.0), "there is a float, in place of a Value"),
    ("sum", each_store(buffer=lambda s, p: "y"), "there is a str, in place of a Buffer"),
    ("sum", each_store(mode=lambda s, p: "add"), "the mode 'add'"),
    # Variables.
    ("sum", lambda plan: replace(plan, outer=[]), "loop variable i0, of size 6, which is unbound"),
    ("sum", lambda plan: replace(plan, outer=[loop_var("i0", 7)]), "i0, of size 6, which is unb"),
    ("sum", lambda plan: replace(plan, outer=plan.outer * 2), "i0 is bound twice"),
    ("sum", each_loop(lambda loop: [replace(loop, steps=[loop])]), "r0 is bound twice"),
    ("sum", each_loop(lambda loop: [replace(loop, stop=K)]), "loop over r0 uses .* k, .* unbound"),
    ("sum", each_loop(lambda loop: [replace(loop, var=sympy.Symbol("n"))]), "by `loop_var`"),
    ("sum", shifted(lambda p: sympy.Symbol("n")), "n, which is not one of this kernel's sizes"),
    ("sum", shifted(lambda p: p.outer[0] // 2), "use FloorDiv"),
    ("sum", with_local(length=lambda p: p.outer[0]), "the length of extra uses"),
    ("sum", with_local("acc0"), "two things have the name acc0"),
    ("sum", with_local("i0"), "two things have the name i0"),
    ("sum", with_local("my row"), "'my row' is not a letter followed by"),
    # Buffers.
    ("sum", lambda plan: replace(plan, locals=[]), "acc0 is not declared in `locals`"),
    ("sum", with_steps(lambda p, clear, loop, save: [clear, loop]), "the output buf0 is lost"),
    ("sum", with_steps(lambda p, clear, loop, save: [loop, save]), "sum in acc0 is given no start"),
    ("sum", with_steps(lambda p, clear, loop, save: [save, clear, loop]), "acc0 is loaded before"),
    ("sum", each_store(mode=lambda s, p: "sum"), "the sum in buf0 is given no starting value"),
    (
        "sum",
        with_steps(lambda p, *steps: [*steps, LoopBody([Store(p.reads[0], p.outer[0], ONE)])]),
        "it stores to in_x, which this kernel may only read",
    ),
    # Dtypes.
    ("sum", each_store(value=lambda s, p: s.value > 0), "buf0 is torch.float32, not torch.bool"),
    ("sum", each_store(mask=lambda s, p: s.value), "has a mask of torch.float32"),
    ("sum", each_value("exp", lambda v: v > 0), "must be replaced by a Value of its dtype"),
    ("sum", each_value("exp", lambda v: None), "must be replaced by a Value of its dtype"),
    ("sum", each_value("exp", lambda v: replace(v, op="add")), "`add` cannot make torch.float32"),
    ("sum", each_value("exp", lambda v: replace(v, op="Exp")), "there is no op called 'Exp'"),
    ("sum", with_local(dtype=torch.complex64), "extra cannot be of torch.complex64"),
    # Addresses.
    ("sum", shifted(lambda p: p.outer[0] + 1), r"in_x\[10\*i0 \+ r0 \+ 10\] is out of bounds"),
    ("sum", shifted(lambda p: p.outer[0] - 1), "it is element -10 of 60 when i0 = 0, r0 = 0"),
    ("sum", without_a_short_last_block, "of 60 when block = 1, lane = [23]"),
    ("sum", too_short_an_array, r"row\[r0\] is out of bounds: it is element 9 of 9"),
    ("sum", each_loop(lambda loop: [replace(loop, stop=11)]), r"size 10, but .* range\(0, 11\)"),
    ("sum", shifted(lambda p: ModularIndexing(3, 1, p.outer[0])), "divides by zero"),
    ("large", without_a_short_last_block, "is out of bounds: .* when i0 = 700, block = 75"),
    ("sum", in_whole_blocks, "part of the output buf0 is lost: nothing stores to element 4"),
    ("symbolic", in_whole_blocks, r"nothing stores to element 16 when s\d+ = 17"),
    ("symbolic", without_a_short_last_block, r"of 17 when s\d+ = 17"),
    ("symbolic", first_four_peeled, r"size 2, but runs over range\(0, 4\)"),
    ("symbolic", with_local(length=lambda p: p.sizes[0] - 3), "extra has the length -1"),
    ("gather", each_value("load", with_a_longer_table), r"in_x\[<data>\] .* element 9 of 9"),
    # Outer loops.
    ("sum", lambda p: replace(p, outer=[*p.outer, K]), "iterations of k can store to one element"),
    ("scatter", scatter_in_parallel, "iterations of r0 can store to one element"),
    # Products.
    ("sum", lambda plan: replace(plan, kind="contraction"), "kind can stay 'loops'"),
    ("product", lambda p: replace(in_blocks(p), kind=p.kind), "'contraction', since its loops"),
    ("product", each_value("mul", lambda v: v + 1), "no longer adds up products.* kind='loops'"),
    ("product", each_value("mul", both_factors_use_the_row), "a factor uses other loops or"),
    ("attention", each_value("mul", lambda v: v.args[1] * v.args[1]), "loads from other buffers"),
    ("attention", lambda p: replace(in_blocks(p), kind=p.kind), "'attention', since its loops"),
    ("attention", each_value("mul", lambda v: v + 1), "no longer adds up products"),
]


@pytest.mark.parametrize(("plan", "mistake", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_named(plan, mistake, message, plans):
    def my_pass(plan):
        return mistake(plan)

    with pytest.raises(minductor.CompileError, match=message) as caught:
        run_plan_passes([plans[plan]], [my_pass], [])
    assert str(caught.value).startswith(f"in kernel {plans[plan].name}, the pass my_pass failed")


def test_the_error_has_the_users_line_and_the_next_compile_works():
    function, x = lambda x: x.exp(), randn(10)
    bad = {"plan_passes": [shifted(lambda plan: plan.outer[0] + 10**9), in_blocks]}
    with pytest.raises(minductor.CompileError, match=r"<lambda> failed.*\n.*: x.exp\(\)"):
        minductor.explain(function, x, options=bad)
    good = minductor.explain(function, x, options={"plan_passes": [in_blocks]})
    torch.testing.assert_close(good.result, x.exp())


def test_a_mask_can_keep_an_index_in_bounds(plans):
    def masking_the_last_block(plan):
        (i,) = plan.outer
        wide = loop_var("wide", 4 * FloorDiv(i.size + 3, 4))
        inside = ops.in_range(wide, 0, i.size)

        def masked(body):
            mask = lambda s: replace(s, value=ops.masked(inside, s.value, 0), mask=inside)
            return [LoopBody([mask(store) for store in body.stores])]

        return replace(
            plan, outer=[wide], steps=map_bodies(substitute(plan.steps, {i: wide}), masked)
        )

    (plan,), _ = run_plan_passes([plans["symbolic"]], [masking_the_last_block], [])
    assert stores_in(plan.steps)[0].mask is not None


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.sampled(4)
def test_the_schedulers_own_plans_are_valid(program, dynamic):
    for plan in plans_of(*PROGRAMS[program](), dynamic=dynamic, **LOW_THRESHOLDS):
        validate(plan, plan)
        DryRun(plan, SIZE_CHOICES[0])  # which `validate` excuses, if the first plan fails it too
