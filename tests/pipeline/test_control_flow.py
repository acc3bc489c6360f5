"""The bodies of branches, loops and regions are compiled, into their caller's module."""

import runpy

import pytest
import torch
import torch.nn.functional as F
from support import check, check_calls, fallbacks, kernels, whole
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.compiler import nested_compile_region

import minductor

QUICK = {"target": "interpreter"}
IS_OLD = torch.__version__ < "2.13"


def grad(*size):
    return torch.randn(size, requires_grad=True)


def branch(x, w):
    return torch.cond(x.sum() > 0, lambda t: F.gelu(t * w), lambda t: t.softmax(-1) + w, (x + 1,))


def loop(x, w):
    start = torch.zeros((), dtype=torch.int64), x
    return torch.while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, (t * w).tanh()), start)[1]


def recurrence(x, w):
    def step(h, row):
        return h * w + row.exp(), h.sin()

    last, every = scan(step, torch.zeros_like(w), x)
    return every + last


def rows(x, w):
    return map_rows(lambda row, w: (row * w).softmax(0), x, w) * 2


@nested_compile_region
def block(x, w):
    return F.layer_norm(x, x.shape[-1:]) * w + x


def blocks(x, w):
    for _ in range(3):
        x = block(x, w)
    return x


def nested(x, w):
    def step(h, row):
        h = torch.cond(row.sum() > 0, lambda t: (t * w).sin(), lambda t: t * row, (h,))
        return h * row, h * 2

    return scan(step, w.cos(), x)


PROGRAMS = [branch, loop, recurrence, rows, blocks, nested]


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.sampled(3)
def test_bodies_become_kernels(function, target):
    x, w = torch.randn(5, 4), torch.randn(4)
    (graph,) = check_calls(function, (x, w), (-x, w), target=target).graphs
    assert graph.subgraphs and all(inner.kernels for inner in graph.subgraphs.values())
    names = [kernel.name for kernel in graph.kernels]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [branch, recurrence, rows, blocks, nested])
@pytest.mark.sampled(6)
def test_gradients(function, dynamic):
    x = torch.rand(5, 4) - 0.3
    calls = [(t.clone().requires_grad_(), grad(t.size(1))) for t in (x, -x, x.repeat(2, 2))]
    calls = calls if dynamic else calls[:2]
    trace = check_calls(function, *calls, dynamic=dynamic, backward=True, **QUICK)
    assert {graph.kind for graph in trace.graphs if graph.subgraphs} == {"forward", "backward"}


def test_the_gradients_of_a_loop():
    # Its backward graph counts its way back, and selects what each iteration saved.
    counting = {"_local_scalar_dense", "select"}
    check(loop, grad(5, 4), grad(4), backward=True, left_to_aten=counting, **QUICK)


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.sampled(3)
def test_dynamic_sizes(function):
    calls = [(torch.randn(n, m), torch.randn(m)) for n, m in ((5, 4), (3, 9), (8, 2))]
    assert len(check_calls(function, *calls, dynamic=True, **QUICK).graphs) == 1


@pytest.mark.skipif(IS_OLD, reason="PyTorch cannot trace a region both in and out of a branch")
def test_a_region_is_compiled_once_wherever_it_is_used():
    def everywhere(x, w):
        x = blocks(x, w)
        return torch.cond(x.sum() > 0, lambda t: block(t, w), lambda t: blocks(t, w), (x,))

    (graph,) = check(everywhere, torch.randn(5, 4), torch.randn(4), **QUICK).graphs
    assert sum(len(inner.stages["schedule"].kernels) > 0 for inner in graph.subgraphs.values()) == 1
    assert graph.stages["code"].source.count("run_region(") == 7


def test_a_region_is_decomposed_under_explain():
    trace = minductor.explain(blocks, grad(5, 4), grad(4), backward=True, options=QUICK)
    assert not fallbacks(trace)
    assert [len(graph.subgraphs) for graph in trace.graphs] == [1, 1]


@pytest.mark.slow
def test_loops_within_a_branch_within_a_loop():
    def function(x, w):
        def body(i, t):
            return i + 1, torch.cond(i == 1, recurrence, loop, (t, w))

        return torch.while_loop(lambda i, t: i < 3, body, (torch.tensor(0), x))

    check(function, torch.randn(5, 4), torch.randn(4), dynamic=True, **QUICK)


@pytest.mark.slow
def test_a_region_on_tensors_of_other_sizes_and_strides():
    def twice(x, y, w):
        return (
            block(x, w),
            block(y, w),
            block(x.t().contiguous().t(), w),
            block(y[0].expand(3, 4), w),
        )

    for dynamic in (False, True):
        check(twice, whole(5, 4), whole(7, 4), whole(4), dynamic=dynamic, **QUICK)


@pytest.mark.parametrize(
    "loss",
    [torch.sum, lambda h: h.sum(0).sin()],
    ids=["one element", "one row"],
)
def test_a_backward_scan_starts_with_other_strides_than_its_steps_give(loss):
    def function(xs, w):
        return loss(scan(lambda h, x: (h * x + w, h + 1), w * 2, xs)[0])

    check(function, grad(5, 3, 4), grad(3, 4), backward=True, **QUICK)


def test_a_carried_value_whose_real_strides_change():
    @torch.library.custom_op("control_flow::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return (x * 2).t().contiguous().t()

    doubled.register_fake(torch.empty_like)  # which predicts other strides

    def function(x, limit):
        body = lambda i, t: (i + 1, doubled(t + x))
        return torch.while_loop(lambda i, t: i < limit, body, (limit * 0, x * 3))[1] + 1

    calls = [(whole(3, 4), torch.tensor(n)) for n in range(4)]
    check_calls(function, *calls, left_to_aten={"doubled"}, **QUICK)


def test_training_a_recurrent_layer_whose_state_is_also_saved():
    def function(xs, h, w):
        def step(h, x):
            h = (h @ w + x).tanh()
            return h, h.clone()

        return scan(step, h, xs)[1]

    args = grad(4, 2, 3), grad(2, 3), grad(3, 3)
    check(function, *args, backward=True, contractions="generated", **QUICK)


def test_a_scan_along_columns():
    def function(x):
        return scan(lambda h, column: (h * 2 + column, h - 1), x[:, 0] * 1, x, dim=1, reverse=True)

    check(function, whole(3, 5), **QUICK)


def test_a_loop_that_never_runs_returns_new_tensors():
    def function(x, i):
        return torch.while_loop(lambda i, t: i < 0, lambda i, t: (i + 1, t * 2), (i, x))

    check(function, whole(3), torch.tensor(0), **QUICK)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="PyTorch rejects an empty scan")
def test_a_scan_of_no_rows():
    check(recurrence, torch.randn(0, 4), torch.randn(4), **QUICK)


def test_a_carried_integer():
    def function(x):
        return torch.while_loop(lambda i, t: i < 4, lambda i, t: (i + 1, t * 2 + i), (-2, x))

    check(function, whole(3), **QUICK)


def test_branches_that_give_different_sizes():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda t: t[:, :2] * 2, lambda t: t.repeat(1, 2), (x,))
        return y.t() + 1

    check_calls(
        function,
        (torch.rand(3, 5),),
        (-torch.rand(3, 5),),
        left_to_aten={"_assert_scalar"},
        **QUICK,
    )


@pytest.mark.skipif(IS_OLD, reason="PyTorch rejects a loop that writes")
def test_a_loop_that_writes_to_a_tensor():
    @torch.no_grad()
    def function(state, x):
        def body(i, t):
            state.add_(t)
            return i + 1, t + 1

        state.mul_(2)
        return torch.while_loop(lambda i, t: i < 3, body, (torch.tensor(0), x))[1] + state

    check(function, whole(5), whole(5), **QUICK)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_region_that_writes_to_parts_of_a_tensor(dynamic):
    @nested_compile_region
    def remember(cache, x):
        cache.add_(x)
        return cache * 2

    @torch.no_grad()
    def function(cache, x):
        return remember(cache[2], remember(cache[0], x))

    check(function, whole(3, 5), whole(5), dynamic=dynamic, **QUICK)


@pytest.mark.skipif(IS_OLD, reason="PyTorch rejects a branch that writes")
def test_a_write_to_a_tensor_that_kernels_cannot_copy_is_left_to_eager():
    @torch.no_grad()
    def function(count, x):
        def counting(t):
            count.add_(1)
            return t * 2

        return torch.cond(x.sum() > 0, counting, torch.sin, (x,))

    count = torch.zeros(2, dtype=torch.complex64)
    check(function, count, torch.rand(3), left_to_aten={"auto_functionalized_v2", "copy_"}, **QUICK)


def with_constants(x):
    up = lambda t: t.sort().values * torch.tensor([1.0, 2, 3])
    down = lambda t: t * torch.tensor([4.0, 5, 6])
    return torch.cond(x.sum() > 0, up, down, (x,)) + torch.tensor([7.0, 8, 9])


def test_the_module_stands_alone(tmp_path):
    x = torch.rand(3)
    (graph,) = check(with_constants, x, left_to_aten={"sort"}).graphs
    assert not graph.stages["code"].objects
    (tmp_path / "saved.py").write_text(graph.stages["code"].source)
    call = runpy.run_path(str(tmp_path / "saved.py"), run_name="__main__")["call"]
    for given in (x, -x):
        torch.testing.assert_close(call([given])[0], with_constants(given))


def test_a_bad_index_in_a_body_raises():
    def function(x, ids):
        return scan(lambda h, i: (h + x[i.view(1)], h * 2), x[:1] * 0, ids)

    compiled = torch.compile(function, backend=minductor, options=QUICK, fullgraph=True)
    x = whole(4)
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([1, 4]))
    torch.testing.assert_close(compiled(x, torch.tensor([1, 3])), function(x, torch.tensor([1, 3])))


# The tools.


@pytest.fixture(scope="module")
def trace():
    return minductor.explain(with_constants, torch.rand(3), options=QUICK)


def test_a_trace_shows_the_bodies(trace):
    (graph,) = trace.graphs
    up, down = graph.subgraphs.values()
    assert fallbacks(trace) == {"sort"} and up.fallbacks == graph.fallbacks and not down.fallbacks
    assert kernels(trace)[:2] == [*up.kernels, *down.kernels]
    assert "up = lambda" in up.kernels[0].plan.origins[-1].code
    assert "  run    cond: true_graph_0, false_graph_0\n" in str(trace)
    assert "subgraph true_graph_0\n  call   aten.sort" in str(trace)


def test_the_profile_has_one_row_for_a_branch(trace):
    assert [row.name for row in trace.profile(rounds=1)].count("cond") == 1


def test_the_explorer_lists_the_bodies(trace):
    pytest.importorskip("anywidget")
    explorer = trace.show()
    titles = [graph["kind"] for graph in explorer._data()["graphs"]]
    assert titles == ["inference", "inference true_graph_0", "inference false_graph_0"]
    last = trace.graphs[0].stages["ir"].operations[-1].name
    request = {"for": "values", "graph": 0, "nest": last, "points": [], "cells": [("", 0)]}
    (element,) = explorer._answer(request)["cells"]
    assert float(element) == pytest.approx(trace.result[0].item(), rel=1e-5)


def test_get_graphs_holds_the_bodies():
    body = minductor.get_graphs(rows, whole(2, 3), whole(3)).forward.body_graph_0
    assert torch.ops.aten.exp.default in [node.target for node in body.graph.nodes]


def test_find_divergence_blames_the_operator_whose_body_is_wrong():
    args = torch.randn(2, 3), torch.randn(3)
    assert minductor.find_divergence(loop, *args, options=QUICK) is None
    planted = {"lowerings": {torch.ops.aten.tanh: lambda x: x}, **QUICK}
    found = minductor.find_divergence(loop, *args, options=planted)
    assert (found.stage, found.origin.operator) == ("ir", "while_loop")
