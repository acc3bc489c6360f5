"""What is learned about the nodes that a user's pass makes and edits."""

import pytest
import torch
from torch import fx

from minductor.frontend.graph_edits import run_pass


@pytest.fixture
def module():
    module = fx.symbolic_trace(lambda x: torch.exp(torch.sin(x)) + 1)
    for node in module.graph.nodes:
        node.meta = {"stack_trace": f"line of {node.name}", "original_aten": node.name}
    return module


def changes_after(edit, module):
    """For each changed node's name, the line of the node that was there before."""
    nodes = {node.name: node for node in module.graph.nodes}

    def user_pass(graph):
        with graph.inserting_before(nodes["exp"]):
            edit(lambda function, x: graph.call_function(function, (x,)), **nodes)

    changes = run_pass(user_pass, module.graph, module)
    return {node.name: meta.get("stack_trace") for node, meta in changes.items()}


def lines(module):
    return {node.name: node.stack_trace for node in module.graph.nodes}


def test_a_replacement_by_position_is_found(module):
    def edit(call, x, exp, **others):
        exp.args = (call(torch.cos, x),)

    assert changes_after(edit, module) == {"cos": "line of sin", "exp": "line of exp"}
    assert lines(module)["cos"] == "line of sin"


def test_an_announced_replacement_is_found_though_its_user_is_new_too(module):
    def edit(call, x, sin, exp, **others):
        sin.replace_all_uses_with(cos := call(torch.cos, x))
        exp.replace_all_uses_with(call(torch.expm1, cos))
        exp.graph.erase_node(exp)

    with_lines = {"cos": "line of sin", "expm1": "line of exp", "add": "line of add"}
    assert changes_after(edit, module) == with_lines


def test_a_replacement_of_a_replacement_stands_for_the_first_node(module):
    def edit(call, x, sin, exp, **others):
        sin.replace_all_uses_with(cos := call(torch.cos, x))
        cos.replace_all_uses_with(tan := call(torch.tan, x))
        exp.args = (call(torch.neg, tan),)

    assert changes_after(edit, module)["tan"] == "line of sin"


def test_a_node_that_replaces_none_takes_its_users_line(module):
    def edit(call, x, exp, **others):
        exp.args = (call(torch.cos, call(torch.neg, x)),)

    assert changes_after(edit, module)["neg"] is None
    assert lines(module)["neg"] == "line of sin"


def test_a_new_target_or_an_equal_number_of_another_type_is_a_change(module):
    def edit(call, sin, exp, add, **others):
        sin.target, add.args = torch.cos, (exp, 1.0)

    assert changes_after(edit, module) == {"sin": "line of sin", "add": "line of add"}
    assert [node.name for node in module.graph.nodes if "original_aten" not in node.meta] == ["sin"]
