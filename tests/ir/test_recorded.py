"""What lowering records for tools: which node made each value, and what each index once was."""

import itertools

import pytest
import sympy
import torch
import torch.nn.functional as F
from support import check

import minductor
from minductor.compile_fx import compile_graph
from minductor.debug.evaluation import loop_nests
from minductor.graph_trace import GraphTrace
from minductor.ir.symbols import index_text


def nests_of(function, *args, **settings):
    (graph,) = check(function, *args, target="interpreter", **settings).graphs
    return graph, loop_nests(graph)


def test_a_value_belongs_to_a_node_of_its_own_graph():
    """Both graphs compute `float32(i0) * 0.5`, with no load that could tell the two apart."""

    def first(x):
        return torch.arange(8).float() * 0.5 + x

    def second(x):
        return x * 2 * torch.arange(8).float().mul(0.5)

    x = torch.randn(8)
    kept = [nests_of(function, x) for function in (first, second)]
    for graph, (nest,) in kept:
        nodes = {node.name: node for node in graph.stages["simplified"].graph.nodes}
        (halved,) = [
            value for value in nest.body.values if value.op == "mul" and value.args[1].detail == 0.5
        ]
        assert nodes[halved.node].args[1] == 0.5
    one, other = ({v for v in nest.body.values if v.op != "constant"} for _, (nest,) in kept)
    assert one.isdisjoint(other)


def test_the_index_before_simplification_is_recorded():
    _, (nest,) = nests_of(lambda x: (x + 1).view(3, 8) * 2, torch.randn(4, 6))
    (load,) = nest.body.loads
    assert index_text(load.index) == "8*i0 + i1"
    assert index_text(nest.unsimplified[load]) == "6*((8*i0 + i1) // 6) + (8*i0 + i1) % 6"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1).view(3, 8).t().flip(0).reshape(2, 12) * 2,
        lambda x: F.pad((x * 2).view(2, 12), (1, 2)).view(5, 6) + 1,
        lambda x: (x + 1).view(2, 12).roll(5, 1).view(3, 8).sum(1),
        lambda x: torch.cat([(x + 1).view(8, 3), (x * 2).view(8, 3)], 1).view(-1) + 1,
    ],
)
def test_an_index_has_the_same_values_before_and_after(function):
    _, nests = nests_of(function, torch.randn(4, 6))
    changed = 0
    for nest in nests:
        loops = nest.outer + nest.inner
        for access in [*nest.body.loads, nest.store]:
            before = nest.unsimplified[access]
            changed += before != access.index
            for point in itertools.product(*(range(var.size) for var in loops)):
                at = dict(zip(loops, map(sympy.Integer, point), strict=True))
                assert before.xreplace(at) == access.index.xreplace(at)
    assert changed


def test_showing_a_trace_does_not_lower_it_again(tmp_path):
    pytest.importorskip("anywidget")
    calls = []

    def lower_sin(x):
        calls.append(x)
        return minductor.extend.elementwise(minductor.extend.ops.sin, x)

    options = {"target": "interpreter", "lowerings": {torch.ops.aten.sin: lower_sin}}
    trace = minductor.explain(lambda x: x.sin().view(3, 8) * 2, torch.randn(4, 6), options=options)
    trace.save(tmp_path / "page.html")
    assert len(calls) == 1 and "(8*i0 + i1) // 6" in (tmp_path / "page.html").read_text("utf-8")


def test_a_compile_that_nobody_watches_records_no_indices():
    graph, (watched,) = nests_of(lambda x: (x + 1).view(3, 8) * 2, torch.randn(4, 6))
    unwatched = GraphTrace("inference")
    compile_graph(graph.stages["decomposed"], graph.stages["ir"].options, unwatched)
    assert watched.unsimplified and not loop_nests(unwatched)[0].unsimplified
