"""Users' plan passes: that they take effect, keep results right, and show in a trace."""

import copy
import pickle
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from codegen.test_rewritten_plans import PROGRAMS
from support import LOW_THRESHOLDS, check, check_calls, kernels, recording, run_python
from torch import randn

import minductor
from minductor.codegen.interpreter import interpret
from minductor.extend import (
    Contraction,
    Instruction,
    Loop,
    LoopBody,
    Min,
    Store,
    loop_var,
    map_loops,
    map_values,
    ops,
    substitute,
)
from minductor.scheduler.plan import bodies, loops_in
from minductor.scheduler.scans import has_scans

from .plan_passes import PASSES, exp_by_halves, in_blocks, outer_loops_swapped, twice


def unchanged(plan):
    return plan


def applied(trace):
    return {d.rule for graph in trace.graphs for d in graph.decisions if d.action == "apply"}


def every_kind_of_kernel(x, places):
    rows, columns = x.softmax(2), x - x.sum((0, 2), keepdim=True)
    return rows, columns, x[0].t().exp() + x[1, 0, :5], x.index_add(0, places, x)


@pytest.mark.parametrize("user_pass", PASSES)
@pytest.mark.sampled(10)
def test_a_pass_keeps_the_results(user_pass, target):
    args = randn(3, 5, 11), torch.tensor([2, 0, 2])
    trace = check(every_kind_of_kernel, *args, target=target, plan_passes=[user_pass])
    assert user_pass.__name__ in applied(trace)


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("first", [0, 3, 6])
def test_passes_one_after_another(first, program, target):
    passes = PASSES[first : first + 4]
    check(*PROGRAMS[program](), target=target, plan_passes=passes, **LOW_THRESHOLDS)


def test_symbolic_sizes_and_gradients():
    calls = [(randn(size, requires_grad=True),) for size in [(8, 5), (2, 3), (13, 20)]]
    function = lambda x: x.softmax(1)
    trace = check_calls(function, *calls, dynamic=True, backward=True, plan_passes=[in_blocks])
    assert [graph.kind for graph in trace.graphs] == ["forward", "backward"]
    assert all("lane_" in kernel.source for kernel in kernels(trace))


def test_a_size_from_data_that_turns_out_to_be_zero(data_dependent_capture):
    function = lambda x: x[x > 0].exp()
    compiled = torch.compile(function, backend=minductor, options={"plan_passes": [in_blocks]})
    with recording() as trace:
        for x in (randn(9), -torch.ones(9)):
            torch.testing.assert_close(compiled(x), function(x))
    assert "lane_" in kernels(trace)[-1].source and kernels(trace)[-1].plan.sizes


@pytest.mark.parametrize(
    "cosine", [lambda v: ops.cos(*v.args), lambda v: replace(v, op="cos")], ids=["ops", "replace"]
)
def test_the_kernel_computes_what_the_pass_says(cosine):
    def for_sines(plan):
        change = lambda value: cosine(value) if value.op == "sin" else value
        return replace(plan, steps=map_values(plan.steps, change))

    x = randn(5)
    options = {"plan_passes": [for_sines]}
    compiled = torch.compile(lambda x: x.sin() + 1, backend=minductor, options=options)
    torch.testing.assert_close(compiled(x), x.cos() + 1)


def test_a_pass_can_put_in_an_instruction():
    fma = Instruction("fma", lambda a, b, c: a * b + c)

    def fuse(value):
        if value.op == "add" and value.args[0].op == "mul":
            return fma(*value.args[0].args, value.args[1])
        return value

    passes = [lambda plan: replace(plan, steps=map_values(plan.steps, fuse)), copy.deepcopy]
    trace = check(lambda a, b: a * b + a, *randn(2, 5), plan_passes=passes, target="interpreter")
    assert "fma(" in str(trace.graphs[0].stages["schedule"])


def test_the_kernels_of_a_subgraph_are_given_to_a_pass():
    function = lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
    x, options = randn(9).abs(), {"plan_passes": [in_blocks], "target": "interpreter"}
    trace = minductor.explain(function, x, options=options)
    torch.testing.assert_close(trace.result, x.sin())
    branches = trace.graphs[0].subgraphs.values()
    assert ["lane_" in str(branch.stages["schedule"]) for branch in branches] == [True, True]


def test_a_loop_or_a_body_with_nothing_in_it(target):
    def padded(plan):
        nothing = LoopBody([])
        return replace(plan, steps=[nothing, Loop(loop_var("k", 3), 0, 3, [nothing]), *plan.steps])

    check(lambda x: x + 1, randn(4), target=target, plan_passes=[padded])


class MarkedLoop(Loop):
    pass


def test_a_subclass_of_loop_stays_one():
    def marking(plan):
        mark = lambda loop: [MarkedLoop(loop.var, loop.start, loop.stop, loop.steps)]
        return replace(plan, steps=map_loops(plan.steps, mark))

    passes = [marking, in_blocks, copy.deepcopy]
    (kernel,) = kernels(check(lambda x: x.sum(1), randn(5, 9), plan_passes=passes))
    assert [type(loop) for loop in loops_in(kernel.plan.steps)] == [Loop, MarkedLoop]


@pytest.mark.sampled(3)
def test_a_scan_is_given_as_plain_loops_and_kept_if_nothing_changes(target):
    function, x = lambda x: x.exp().cumsum(1), randn(5, 40)
    trace = check(function, x, target=target, plan_passes=[unchanged])
    (result,) = trace.graphs[0].stages["planned"].results
    assert not has_scans(result.before) and has_scans(kernels(trace)[0].plan)
    trace = check(function, x, target=target, plan_passes=[exp_by_halves, in_blocks])
    assert not has_scans(kernels(trace)[0].plan)


# Products.


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)


def test_a_product_keeps_its_kind_if_only_its_formulas_change():
    function = lambda a, b: (a.exp() @ b).exp()
    options = {"contractions": "generated", "plan_passes": [exp_by_halves, outer_loops_swapped]}
    trace = check(function, randn(7, 9) / 4, randn(9, 10) / 4, **options)
    assert Contraction.of(kernels(trace)[-1].plan)
    assert {"exp_by_halves", "outer_loops_swapped", "packing"} <= applied(trace)


@pytest.mark.parametrize(
    ("user_pass", "kind"),
    [pytest.param(exp_by_halves, "attention", marks=pytest.mark.slow), (in_blocks, "loops")],
)
def test_attention(user_pass, kind):
    options = {"contractions": "generated", "plan_passes": [user_pass]}
    trace = check(attention, *randn(3, 1, 2, 9, 5), **options)
    assert [kernel.plan.kind for kernel in kernels(trace)] == [kind]
    assert user_pass.__name__ in applied(trace)


@pytest.mark.slow
def test_autotuning_does_not_give_a_pass_its_trials():
    seen = []
    options = {"contractions": "autotune", "plan_passes": [lambda plan: seen.append(plan) or plan]}
    trace = minductor.explain(torch.mm, randn(8, 256), randn(256, 256), options=options)
    assert trace.graphs[0].timings and len(seen) == len(kernels(trace))


# Memory.


WITH_ATEN = {"left_to_aten": {"mm"}, "contractions": "aten"}


def overwrites(trace):
    return any(set(k.plan.reads) & set(k.plan.writes) for k in kernels(trace))


def in_overlapping_blocks(plan):
    """Each block goes one past its end, so some elements are computed twice."""
    (i,) = plan.outer
    block = loop_var("block", 4)
    once = Loop(i, 8 * block, Min(8 * block + 9, i.size), plan.steps)
    return replace(plan, outer=[], steps=[Loop(block, 0, 4, [once])])


def each_half_sums_the_row(plan):
    """The second half of a row would sum what the first has already stored."""
    *summing, dividing = plan.steps
    half = loop_var("half", 2)
    steps = [*summing, replace(dividing, start=4 * half, stop=4 * half + 4)]
    return replace(plan, steps=[Loop(half, 0, 2, steps)])


@pytest.mark.parametrize(
    ("user_pass", "work"),
    [
        (twice, lambda x: x * 2),
        (in_overlapping_blocks, lambda x: x * 2),
        (each_half_sums_the_row, lambda x: x / x.sum(1, keepdim=True)),
    ],
)
def test_an_operand_that_is_read_again_is_not_overwritten(user_pass, work):
    function, x = lambda x: work(x[:4] @ x), torch.rand(8, 8)
    assert overwrites(check(function, x, **WITH_ATEN, target="interpreter"))
    assert not overwrites(check(function, x, **WITH_ATEN, plan_passes=[user_pass]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_operand_that_is_read_once_still_is(dynamic):
    passes = [exp_by_halves] if dynamic else [in_blocks]
    settings = {"dynamic": dynamic, "target": "interpreter", "plan_passes": passes}
    trace = check(
        lambda a, b: (a @ b).softmax(1), randn(6, 3), randn(3, 9), **WITH_ATEN, **settings
    )
    assert overwrites(trace) and applied(trace)


# The trace.


@pytest.fixture(scope="module")
def trace():
    options = {"plan_passes": [unchanged, in_blocks], "target": "interpreter"}
    return minductor.explain(lambda x: x.sin(), randn(10), options=options)


def test_the_trace_has_each_plan_before_and_after(trace):
    (graph,) = trace.graphs
    assert list(graph.stages)[4:7] == ["ir", "planned", "schedule"]
    assert str(graph.stages["planned"]).splitlines() == [
        "# as the scheduler made it",
        "kernel fused_sin_0:",
        "    for i0 in range(10):",
        "        buf0[i0] = sin(in_x[i0])",
        "# the pass unchanged made no change",
        "",
        "# after the pass in_blocks",
        "kernel fused_sin_0:",
        "    for block in range(3):",
        "        for lane in range(min(4, -4*block + 10)):",
        "            buf0[4*block + lane] = sin(in_x[4*block + lane])",
    ]
    first, second = graph.stages["planned"].results
    assert first.before is first.after is second.before is not second.after
    assert [(d.action, d.rule) for d in graph.decisions if d.subjects == ("fused_sin_0",)] == [
        ("skip", "unchanged"),
        ("apply", "in_blocks"),
    ]


def test_the_explorer_links_that_stage_to_the_others(trace):
    pytest.importorskip("anywidget")
    data = trace.show(left="planned", right="schedule")._data()
    listing = data["listings"][data["graphs"][0]["stages"]["planned"]]
    assert len(listing) == 11 and sum("nodes" in line for line in listing) == 2


def test_find_divergence_blames_the_schedule_for_a_wrong_pass():
    def off_by_one(plan):
        (i,) = plan.outer
        ((store,),) = [body.stores for body in substitute(plan.steps, {i: Min(i + 1, 9)})]
        return replace(plan, steps=[LoopBody([Store(store.buffer, i, store.value)])])

    found = minductor.find_divergence(torch.sin, randn(10), options={"plan_passes": [off_by_one]})
    assert found.stage == "schedule"


# Copies.


def pickled(plan):
    return pickle.loads(pickle.dumps(plan))


def awkward(x, rows, columns, scale):
    """Indices from data, masks, a check, locals, a host scalar and a size that is a formula."""
    picked = F.pad(x[rows, columns], (1, 2)) * scale
    return picked.softmax(0), x[::2] + torch.arange(x.shape[1])


AWKWARD = randn(6, 5), torch.tensor([1, -1, 4]), torch.tensor([0, 4, 2]), 3


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy, pickled])
def test_a_copy_prints_and_runs_as_the_plan_does(copier, dynamic):
    trace = check(awkward, *AWKWARD, dynamic=dynamic, plan_passes=[copier], target="interpreter")
    for plan in (kernel.plan for kernel in kernels(trace)):
        copied = copier(plan)
        assert copied is not plan and str(copied) == str(plan)
        assert (copied.outer, copied.sizes) == (plan.outer, plan.sizes)
        assert [var.size for var in copied.outer] == [var.size for var in plan.outer]
        for body, original in zip(bodies(copied.steps), bodies(plan.steps), strict=True):
            assert [v.node for v in body.loads] == [v.node for v in original.loads]
            # Values are still hash-consed: to make one again gives the same object.
            assert all(ops.load(v.detail, v.index) is v for v in body.loads if not v.args)


@pytest.mark.parametrize("copier", [copy.deepcopy, pickled])
def test_plans_that_are_copied_together_share_their_buffers(copier):
    function = lambda x: x.sum(0) + x.amax(1, keepdim=True)
    plans = [k.plan for k in kernels(check(function, randn(3, 4), target="interpreter"))]
    first, *_, last = copier(plans)
    assert first.writes[0] in last.reads and first.writes[0] not in plans[-1].reads


@pytest.mark.parametrize("copier", [copy.deepcopy, pickled])
def test_a_copy_of_a_scan_runs(copier):
    x, sums = randn(3, 9), torch.empty(3, 9)
    (kernel,) = kernels(check(lambda x: x.cumsum(1), x, target="interpreter"))
    copied = copier(kernel.plan)
    interpret(copied, [x, sums], {})
    torch.testing.assert_close(sums, x.cumsum(1))
    assert has_scans(copied)


@pytest.mark.parametrize("copier", [copy.deepcopy, pickled])
def test_a_very_deep_formula(copier):
    def deepen(plan):
        ((store,),) = [body.stores for body in plan.steps]
        value = store.value
        for _ in range(1500):
            value = -(-value)  # noqa: B002
        return replace(plan, steps=[LoopBody([replace(store, value=value)])])

    trace = check(torch.sin, randn(3), plan_passes=[deepen, copier], target="interpreter")
    assert len(kernels(trace)[0].plan.steps[0].values) > 3000


@pytest.mark.slow
def test_a_pass_may_send_its_plans_to_another_process(tmp_path):
    there = """
        import pickle, sys
        from pathlib import Path
        from dataclasses import replace
        from minductor.extend import substitute

        file = Path(sys.argv[1])
        plans = pickle.loads(file.read_bytes())
        print(*plans, sep="\\n")
        for k, plan in enumerate(plans):
            backwards = {i: i.size - 1 - i for i in plan.outer}
            plans[k] = replace(plan, steps=substitute(plan.steps, backwards))
        file.write_bytes(pickle.dumps(plans))
    """
    plans = [k.plan for k in kernels(check(awkward, *AWKWARD, dynamic=True, target="interpreter"))]
    file = tmp_path / "plans.pickle"
    file.write_bytes(pickle.dumps(plans))
    assert run_python(there, file).splitlines() == "\n".join(map(str, plans)).splitlines()

    returned = {plan.name: plan for plan in pickle.loads(file.read_bytes())}
    trace = check(awkward, *AWKWARD, dynamic=True, plan_passes=[lambda plan: returned[plan.name]])
    assert "<lambda>" in applied(trace)
