"""The debugging tools, on generated products, convolutions and attention."""

import tracemalloc
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import minductor
from minductor.codegen.interpreter import InterpreterTarget
from minductor.debug.evaluation import evaluate
from minductor.debug.traffic import bytes_moved
from minductor.extend import ops
from minductor.ir import evaluate as evaluating
from minductor.lowering import attention, products
from minductor.scheduler.plan import map_bodies

aten = torch.ops.aten

GENERATED = {"contractions": "generated"}
INTERPRETED = {"target": "interpreter", **GENERATED}


def linear(x, weight, bias):
    y = F.linear(x, weight, bias)
    return y.relu()


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def by_hand(q, k, v):
    scores = q @ k.transpose(-1, -2)
    weights = (scores * 0.5).softmax(-1)
    return weights @ v


def layer(rows=5, depth=6, columns=7):
    return torch.randn(rows, depth), torch.randn(columns, depth), torch.randn(columns)


def heads(size=(1, 2, 5, 4)):
    return torch.randn(size), torch.randn(size), torch.randn(size)


class Changing(InterpreterTarget):
    """Like the CPU target, it generates products by its own rule. It changes kernels of a kind."""

    claims_contractions = True

    def __init__(self, kind, change):
        self.kind, self.change = kind, change

    def _choose(self, workload):
        return replace(super()._choose(workload), generates=True)

    def emit(self, plan, options):
        if plan.kind == self.kind:
            steps = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, self.change)])
            plan = replace(plan, steps=steps)
        return super().emit(plan, options)


def scaling(name, factor):
    def change(value):
        return value * factor if value.op == "load" and value.buffer.name == name else value

    return change


def test_a_large_product_is_interpreted_in_little_memory():
    args = layer(128, 256, 512)  # an array of all its terms would take 67 MB
    trace = minductor.explain(linear, *args, options=INTERPRETED)
    torch.testing.assert_close(trace.result, linear(*args), atol=1e-4, rtol=1e-4)
    tracemalloc.start()
    try:
        trace.profile(rounds=1)
        snapshots = evaluate(trace.graphs[0])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 30e6
    torch.testing.assert_close(torch.tensor(snapshots["op1"].result), trace.result.flatten())


def test_batches_of_uneven_sizes_keep_locals_and_faults(monkeypatch):
    monkeypatch.setattr(evaluating, "BATCH_ITERATIONS", 16)
    args = heads()
    trace = minductor.explain(causal, *args, options=INTERPRETED)
    torch.testing.assert_close(trace.result, causal(*args))
    first_is_bad = torch.tensor([9] + [0] * 40)
    with pytest.raises(IndexError):
        minductor.explain(lambda x, i: x[i], torch.ones(3), first_is_bad, options=INTERPRETED)


def test_a_products_rounding_is_not_blamed_however_it_is_magnified():
    def magnified(x, weight, bias):
        return (F.linear(x, weight, bias) * 30).sin()

    args, options = layer(16, 256, 32), {"target": Changing("contraction", lambda value: value)}
    assert minductor.find_divergence(magnified, *args, options=options) is None
    assert minductor.find_divergence(magnified, *args, options=options, atol=1e-4) is not None


@pytest.mark.parametrize(("factor", "is_blamed"), [(1, False), (1.001, True)])
def test_a_pass_may_change_the_order_of_a_products_terms(factor, is_blamed):
    def magnified(x, weight):
        return (F.linear(x, weight) * 30).sin()

    def reversing(graph):
        (node,) = graph.find_nodes(op="call_function", target=aten.mm.default)
        with graph.inserting_before(node):
            left = graph.call_function(aten.flip.default, (node.args[0], [1]))
            left = graph.call_function(aten.mul.Tensor, (left, factor))
            right = graph.call_function(aten.flip.default, (node.args[1], [0]))
            node.replace_all_uses_with(graph.call_function(aten.mm.default, (left, right)))
        graph.erase_node(node)

    args, options = layer(16, 256, 32)[:2], {"post_grad_passes": [reversing]}
    found = minductor.find_divergence(magnified, *args, options=options)
    assert (found and found.stage) == ("simplified" if is_blamed else None)
    strict = minductor.find_divergence(magnified, *args, options=options, atol=1e-4)
    assert strict.stage == "simplified"


def test_a_wrong_lowering_of_a_product(monkeypatch):
    right = products.contract

    def one_term_short(left, other, size, depth, operands):
        return right(left, other, size, [depth[0] - 1], operands)

    monkeypatch.setattr(products, "contract", one_term_short)
    options = {"target": Changing("contraction", lambda value: value)}
    found = minductor.find_divergence(linear, *layer(), options=options)
    assert (found.stage, found.origin.code) == ("ir", "y = F.linear(x, weight, bias)")


def test_a_wrong_lowering_of_attention(monkeypatch):
    right = attention._scores
    monkeypatch.setattr(attention, "_scores", lambda *args: right(*args[:3], is_causal=False))
    found = minductor.find_divergence(causal, *heads(), options=INTERPRETED)
    assert found.stage == "ir" and "attention" in found.origin.operator


def test_a_slightly_wrong_kernel_for_a_product():
    options = {"target": Changing("contraction", scaling("in_weight", 1.001))}
    found = minductor.find_divergence(linear, *layer(), options=options)
    assert (found.stage, found.origin.code) == ("code", "y = F.linear(x, weight, bias)")
    assert found.difference.endswith("in the contraction kernel fused_addmm_relu_0")


def test_a_wrong_kernel_for_attention():
    options = {"target": Changing("attention", scaling("in_k", 1.01))}
    found = minductor.find_divergence(by_hand, *heads(), options=options)
    assert found.stage == "code"
    assert found.difference.endswith("in the attention kernel fused_bmm_mul_softmax_0")


def test_a_lowering_that_the_target_would_not_use_is_not_blamed(monkeypatch):
    monkeypatch.setattr(products, "contract", None)
    options = {"target": InterpreterTarget(), **GENERATED}  # it does not claim contractions
    assert minductor.find_divergence(linear, *layer(), options=options) is None


def test_generated_and_library_products_have_the_same_flops():
    def three(x, w, q, k, v, image, window):
        return (x @ w.t()).relu(), causal(q, k, v), F.conv2d(image, window), image.sin()

    args = *layer()[:2], *heads(), torch.randn(1, 3, 4, 4), torch.randn(6, 3, 1, 1)
    for contractions in ("generated", "aten"):
        options = {"target": "interpreter", "contractions": contractions}
        profile = minductor.explain(three, *args, options=options).profile(rounds=1)
        terms = [row.flops // 2 for row in profile if row.flops]
        assert sorted(terms) == [5 * 6 * 7, 6 * 3 * 16, 2 * (2 * 5 * 5 * 4)]
        assert str(profile).splitlines()[0].endswith("GFLOP/s")


def test_an_attention_in_why_not_and_the_explorer():
    def then_a_sum(q, k, v):
        return by_hand(q, k, v).sum(-1)

    trace = minductor.explain(then_a_sum, *heads((1, 2, 5, 20)), options=INTERPRETED)
    assert trace.why_not("bmm", "bmm_1").fused
    assert trace.why_not("bmm_1", "sum_2").rule == "epilogue only"

    pytest.importorskip("anywidget")
    pytest.importorskip("pygraphviz")
    (graph,) = trace.show()._data()["graphs"]
    moved = [decision["bytes"] for decision in graph["fusion"]["decisions"]]
    scores = 2 * 5 * 5 * 4  # bytes. Each of the last two fusions saves writing and reading so many
    total = bytes_moved(trace.graphs[0])
    assert moved[-3:] == [total + 4 * scores, total + 2 * scores, total]
    assert "nests" in graph["values"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear", "bfloat16", "causal", "by hand", "convolution"])
def test_real_kernels_at_a_models_size_have_no_divergence(name):
    function, *args = {
        "linear": (linear, *layer(128, 768, 3072)),
        "bfloat16": (linear, *(x.bfloat16() for x in layer(128, 768, 768))),
        "causal": (causal, *heads((1, 4, 512, 64))),
        "by hand": (by_hand, *heads((1, 4, 512, 64))),
        "convolution": (F.conv2d, torch.randn(1, 128, 28, 28), torch.randn(256, 128, 1, 1)),
    }[name]
    assert minductor.find_divergence(function, *args, options=GENERATED) is None
