"""Which nodes share memory, write to it, or reach past their operands."""

import torch
from torch import fx

from minductor.frontend import aliasing

aten = torch.ops.aten


def test_a_write_through_views_is_a_write_to_their_base():
    graph = fx.Graph()
    a = graph.call_function(aten.sin.default, (graph.placeholder("x"),))
    b = graph.call_function(aten.t.default, (a,))
    c = graph.call_function(aten.select.int, (b, 0, 1))
    assert [aliasing.base(node) for node in (a, b, c)] == [a, a, a]
    assert aliasing.written_by(graph.call_function(aten.add_.Tensor, (c, 1))) == [a]
    assert aliasing.written_by(graph.call_function(aten.neg.out, (a,), {"out": c})) == [a]
    assert aliasing.written_by(graph.call_function(aten.add.Tensor, (c, 1))) == []


def test_every_form_of_as_strided_is_listed():
    operators = {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    forms = {name.replace("::", ".") for name in operators if "as_strided" in name}
    assert forms == set(map(str, aliasing.AS_STRIDED))


def test_the_operator_decides_whether_storage_is_seen_and_not_a_name():
    graph = fx.Graph()
    x = graph.placeholder("as_strided")  # as a backward graph calls a view that was saved for it
    assert not aliasing.sees_storage(x)
    assert aliasing.sees_storage(graph.call_function(aten.as_strided.default, (x, [1], [1])))
