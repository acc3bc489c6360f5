"""Python callables in a compiled graph."""

import pytest
import torch
from support import check, kernels, reasons

import minductor
from minductor.extend import PatternRewrite, make_fallback

aten = torch.ops.aten


class Sine:
    """Stateful, and with no name."""

    def __init__(self):
        self.seen = []

    def __call__(self, x):
        self.seen.append(x)
        return x.sin()


def sines(graph):
    return graph.find_nodes(op="call_function", target=aten.sin.default)


def retarget(function):
    def change(graph):
        for node in sines(graph):
            node.target = function

    return {"post_grad_passes": [change]}


def insert(function):
    def change(graph):
        for node in sines(graph):
            with graph.inserting_after(node):
                new = graph.call_function(make_fallback(function), node.args)
            node.replace_all_uses_with(new)
            graph.erase_node(node)

    return {"post_grad_passes": [change]}


def by_pattern(function):
    return {"post_grad_passes": [PatternRewrite(lambda x: x.sin(), make_fallback(function))]}


def as_lowering(function):
    return {"lowerings": {aten.sin: make_fallback(function)}}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("route", [retarget, insert, by_pattern, as_lowering])
def test_it_runs_at_run_time_each_time_and_in_order(route, dynamic):
    def function(x):
        return (x + 1).sin() * (x + 2).sin() - (x + 1).sin() * 3

    sine = Sine()
    compiled = torch.compile(function, backend=minductor, options=route(sine), dynamic=dynamic)
    inputs = torch.randn(2, 4, 5).unbind()
    with minductor.record() as trace:
        for x in inputs:
            torch.testing.assert_close(compiled(x.clone()), function(x))
    # What it kept was not reused for later results.
    torch.testing.assert_close(sine.seen, [x + k for x in inputs for k in (1, 2, 1)])
    assert kernels(trace) and set(reasons(trace, "fallback")) == {"it is an opaque callable"}


def test_it_can_be_a_check_that_nothing_uses():
    def finite(x):
        if not x.isfinite().all():
            raise FloatingPointError("not finite")

    def guard_logs(graph):
        for node in graph.find_nodes(op="call_function", target=aten.log.default):
            with graph.inserting_after(node):
                graph.call_function(finite, (node,))

    compiled = torch.compile(
        lambda x: x.copy_(x.log() + 1),
        backend=minductor,
        options={"post_grad_passes": [guard_logs]},
    )
    x = torch.zeros(3)
    with pytest.raises(FloatingPointError):
        compiled(x)
    assert not x.any()
    torch.testing.assert_close(compiled(torch.ones(3)), torch.ones(3))


def test_it_runs_in_forward_and_backward_graphs():
    sine, x = Sine(), torch.randn(5, requires_grad=True)
    check(lambda x: x.sin() * x.cos(), x, backward=True, left_to_aten={"Sine"}, **retarget(sine))
    assert len(sine.seen) >= 2


def test_one_callable_may_feed_another():
    check(lambda x: x.sin().sin() + 1, torch.randn(5), left_to_aten={"Sine"}, **insert(Sine()))


def test_make_fallback_takes_what_fx_cannot():
    sine = type("Unhashable", (Sine,), {"__hash__": None})()
    check(lambda x: x.sin() + 1, torch.randn(5), left_to_aten={"Unhashable"}, **insert(sine))
    assert len(sine.seen) == 1


def test_a_module_with_parameters_is_a_callable_too():
    layer, x = torch.nn.Linear(4, 4), torch.randn(4, 4)
    result = minductor.explain(lambda x: x.sin() @ x, x, options=retarget(layer)).result
    torch.testing.assert_close(result, layer(x).detach() @ x)


def test_fake_describes_results_that_replace_no_node():
    def sin_from_halves(fake):
        def change(graph):
            (node,) = sines(graph)
            halves = make_fallback(lambda x: ((x / 2).sin(), 2 * (x / 2).cos()), fake=fake)
            with graph.inserting_before(node):
                pair = torch.fx.Proxy(graph.call_function(halves, node.args))
                node.replace_all_uses_with((pair[0] * pair[1]).node)

        return {"post_grad_passes": [change]}

    x = torch.randn(7)
    described = sin_from_halves(lambda x: (torch.empty_like(x), torch.empty_like(x)))
    check(lambda x: x.sin() + 1, x, left_to_aten={"<lambda>"}, **described)
    with pytest.raises(minductor.CompileError, match="fake="):
        minductor.explain(lambda x: x.sin() + 1, x, options=sin_from_halves(None))


@pytest.mark.parametrize("function", [lambda x: x.sin(), lambda x: x.sin() + 1])
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: x[:1], r"but got torch.float32 of size \(1,\)"),
        (lambda x: x.double(), "but got torch.float64"),
        (lambda x: x.to("meta"), "on meta"),
        (lambda x: x.to_sparse(), "but got a torch.sparse_coo"),
        (lambda x: None, "but got a NoneType"),
        (lambda x: x.sin_(), "changed one of its arguments"),
    ],
)
def test_a_result_that_kernels_could_not_read_is_an_error(function, wrong, message):
    with pytest.raises(RuntimeError, match=message):
        minductor.explain(function, torch.ones(64), options=retarget(wrong))


def test_a_result_with_other_strides_or_shared_memory_is_copied():
    def sideways(x):
        return x.t().contiguous().sin().t()

    check(lambda x: x.sin() + 1, torch.randn(3, 5), left_to_aten={"sideways"}, **retarget(sideways))
    x = torch.ones(3)
    trace = minductor.explain(lambda x: (x.sin(), x.add_(1))[0], x, options=retarget(lambda x: x))
    assert trace.result.tolist() == [1, 1, 1] and x.tolist() == [2, 2, 2]


@pytest.mark.parametrize("operator", [aten.sin, aten.view])
def test_make_fallback_of_an_operator_leaves_it_to_aten(operator):
    trace = check(
        lambda x: x.sin().view(6) + 1,
        torch.randn(2, 3),
        lowerings={operator: make_fallback(operator)},
        left_to_aten={operator.__name__},
    )
    assert reasons(trace, "fallback") == ["make_fallback asked for it"]


def test_make_fallback_of_another_operator_calls_that_one():
    x = torch.randn(5)
    torch.testing.assert_close(
        minductor.explain(torch.sin, x, options=as_lowering(aten.cos)).result, x.cos()
    )


def test_it_is_refused_where_it_would_run_at_compile_time():
    rewrite = PatternRewrite(lambda x: x.sin(), make_fallback(Sine()))
    with pytest.raises(minductor.CompileError, match="belongs in post_grad_passes"):
        minductor.explain(lambda x: x.sin(), torch.ones(2), options={"pre_grad_passes": [rewrite]})
