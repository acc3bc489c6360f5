"""Graph passes: what they remove, and what they must leave."""

import torch
from support import check, reasons

SPECIAL = torch.tensor([0.0, -0.0, 1.5, float("inf"), float("nan")])


def operators(trace):
    graph = trace.graphs[0].stages["simplified"].graph
    return [n.target.overloadpacket.__name__ for n in graph.nodes if n.op == "call_function"]


def test_common_subexpressions_are_computed_once():
    trace = check(lambda x: (x @ x).sin() + (x @ x).sin(), torch.randn(4, 4), left_to_aten={"mm"})
    assert operators(trace) == ["mm", "sin", "add"]
    assert str(trace.graphs[0].stages["decomposed"]).count("aten.mm") == 2


def test_equal_outputs_stay_separate_tensors():
    assert operators(check(lambda x: (x.sin(), x.sin()[1:]), SPECIAL)).count("sin") == 2


def test_arguments_that_only_compare_equal_are_not_merged():
    check(lambda x: 1 / (x * 0.0) - 1 / (x * -0.0), SPECIAL)
    check(lambda x: (x + 1).sum() + ((x + 1.0) / 2).sum(), torch.tensor([2**24, 2]))


def test_random_numbers_are_not_merged():
    compiled = torch.compile(lambda: torch.rand(50) - torch.rand(50), backend="minductor")
    assert compiled().count_nonzero() == 50


def test_constants_fold_and_then_identities_go():
    trace = check(lambda x: (x * (torch.ones(5) * 3 - 2)).neg().neg().exp(), SPECIAL)
    assert operators(trace) == ["exp"]
    assert "x * 1 -> x, and x / 1 -> x" in reasons(trace, "rewrite")


def test_adding_zero_goes_for_integers_alone():
    assert "add" not in operators(check(lambda x: (x + 0) * 2, torch.arange(5)))
    assert "add" in operators(check(lambda x: 1 / (x + 0), SPECIAL))


def test_an_identity_that_promotes_or_broadcasts_stays():
    check(lambda x: (x * 1.0).exp(), torch.arange(5))
    check(lambda x: (x * torch.ones(3, 5)).sum(), SPECIAL)


def test_dead_code_goes():
    def replace_matmul(graph):
        (product,) = graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default)
        product.replace_all_uses_with(product.args[0])

    trace = check(
        lambda x, eye: (x @ eye).exp(),
        torch.randn(3, 3),
        torch.eye(3),
        post_grad_passes=[replace_matmul],
    )
    assert operators(trace) == ["exp"]


def test_passes_can_be_switched_off():
    assert operators(check(lambda x: (x * 1).exp(), SPECIAL, graph_passes=False)) == ["mul", "exp"]
