"""The wrapper's statements, the tags on printed lines, and what a module imports."""

import builtins
import dataclasses
import math
import symtable

import pytest
import torch
import torch.nn.functional as F
from support import LOW_THRESHOLDS, check

import minductor
from minductor.codegen.module import print_module
from minductor.codegen.wrapper_ir import ExternKernelLine, KernelCallLine, PythonLine
from minductor.extend import Target, get_target
from minductor.ir.lines import text_of


def layer(x, w):
    return (x @ w).relu()


@pytest.fixture(scope="module")
def graph():
    return check(layer, torch.randn(4, 8), torch.randn(8, 8), left_to_aten={"mm"}).graphs[0]


def test_the_statements_of_a_small_wrapper(graph):
    statements = graph.stages["code"].wrapper.statements
    kinds = [type(statement).__name__.removesuffix("Line") for statement in statements]
    assert kinds == ["Inputs", "Allocate", "ExternKernel", "Free", "Reuse", "KernelCall", "Return"]
    assert statements[4].dead is statements[1].buffer
    assert statements[5].kernel is graph.kernels[0]


def test_a_tool_can_add_statements(graph):
    wrapper, statements = graph.stages["code"].wrapper, []
    for statement in wrapper.statements:
        statements.append(statement)
        if isinstance(statement, KernelCallLine | ExternKernelLine):
            statements.append(PythonLine(f"seen.append({type(statement).__name__!r})"))
    module, seen = print_module(dataclasses.replace(wrapper, statements=tuple(statements))), []
    call = dataclasses.replace(module, objects={"seen": seen}).load()
    torch.testing.assert_close(call(list(graph.inputs))[0], layer(*graph.inputs))
    assert seen == ["ExternKernelLine", "KernelCallLine"]


# Tags.


def line_with(stage, text):
    (line,) = (line for line in stage.lines if text in line.text)
    return line


@pytest.mark.parametrize("name", ["ir", "schedule", "optimised", "code"])
def test_lines_name_the_nodes_whose_work_they_do(name, target):
    def two_results(x):
        return x.sin(), x.cos()

    stage = check(two_results, torch.randn(64), target=target).graphs[0].stages[name]
    assert text_of(stage.lines) == str(stage).rstrip("\n")
    if name == "code" and target == "interpreter":  # its kernels are objects, and have no lines
        assert line_with(stage, "(in_x, buf0, buf1)").within == {"sin", "cos"}
        return
    working = [line for line in stage.lines if line.nodes]
    for operator in ("sin", "cos"):
        assert [line.nodes for line in working if f"{operator}(" in line.text] == [{operator}]


def test_equal_text_in_two_loops_keeps_its_own_nodes():
    def twice(x):
        return x.exp().sum(1), x.sum(0)

    graph = check(twice, torch.randn(40, 40), target="numba").graphs[0]
    loops = [line for line in graph.stages["ir"].lines if "for r0 in range(40)" in line.text]
    assert [line.within for line in loops] == [{"exp", "sum_1"}, {"sum_2"}]


def test_the_wrappers_lines_are_tagged(graph):
    code = graph.stages["code"]
    assert line_with(code, "= args").nodes == {"x", "w"}
    assert line_with(code, "= empty_cpu(").within == line_with(code, "torch.mm(").nodes == {"mm"}
    assert line_with(code, "# reuse").within == line_with(code, "steps=").within == {"relu"}
    assert line_with(code, "return (buf").nodes == {"output"}


def test_source_that_a_target_has_edited_is_what_runs():
    class Editing(Target):
        def emit(self, plan, options):
            code = get_target("numba").emit(plan, options)
            return dataclasses.replace(code, source=code.source.replace("(2.0)", "(3.0)"))

    trace = minductor.explain(lambda x: x * 2, torch.ones(3), options={"target": Editing()})
    assert trace.result.tolist() == [3, 3, 3]
    assert line_with(trace.graphs[0].stages["code"], "(3.0)").within == {"mul"}


# Imports.


def global_names(table):
    names = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced()}
    names -= {s.get_name() for s in table.get_symbols() if s.is_local() and not s.is_global()}
    return names.union(*map(global_names, table.get_children()))


PROGRAMS = {
    "words in comments": lambda x: x + 1,  # inf, nan, alias(, math. and helpers. are only words
    "non-finite arguments": lambda x: F.pad(x.digamma(), (1, 1), value=math.nan).histc(3, -1, 1),
    "non-finite constants": lambda x: x[:2, :2] @ torch.tensor([[math.inf, 1], [2, -math.inf]]),
    "views": lambda x: ((y := x.exp()).t(), y[1:]),
    "faults": lambda x: x[x[0].long()].bfloat16().amax(1),
    "bits": lambda x: ~x.to(torch.int8) // 3 + (x > 0).any(0),
    "rounded sizes": lambda x: x[: math.floor(x.size(0) * 0.7)] + 1,
    "rows": lambda x: x.softmax(1).atan(),
}


@pytest.mark.parametrize(
    ("options", "dynamic"), [({}, False), (LOW_THRESHOLDS, True)], ids=["default", "dynamic"]
)
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.sampled(3)
def test_a_module_imports_just_what_it_uses(name, options, dynamic, target):
    options = {"target": target, **options}
    trace = minductor.explain(PROGRAMS[name], torch.rand(20, 20), options=options, dynamic=dynamic)
    module = trace.graphs[0].stages["code"]
    table = symtable.symtable(module.source, "generated", "exec")
    imported = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_imported()}
    defined = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned()}
    used = global_names(table) - defined - set(module.objects) - set(vars(builtins))
    assert used == imported


def test_a_number_that_the_wrapper_computes_can_use_math(data_dependent_capture):
    def floored(x, y):
        return x * math.floor(y.item() * 1.5)

    trace = check(floored, torch.ones(3), torch.tensor(3.0), left_to_aten={"_local_scalar_dense"})
    assert "math.floor" in str(trace.graphs[0].stages["code"])
