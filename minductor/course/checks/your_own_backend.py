"""This module checks the exercises on writing a back end of your own.

A *target* turns the plan of each kernel into code that runs. A *hand-off* gives a whole graph to
another program instead.
"""

import functools
import importlib
import importlib.util
import json
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx

from ...codegen import cpu, gpu, interpreter
from ...codegen.target import KernelCode, Target
from ...conformance import check_target
from ...frontend.opaque import make_fallback
from ...ir import evaluate, ops
from ...ir.values import Value
from ...options import Options
from ...scheduler.plan import KernelPlan, map_bodies
from ...trace import explain
from ..authorship import forbid, watched
from ..checking import WrongAnswer, compare, exercise, fail, require, require_close, samples

# The groups of conformance cases that the capstone's target must pass.
CORE = ("pointwise", "views", "reductions", "passes", "masks", "gathers")


class _Misreading(interpreter.InterpreterTarget):
    """A target with a bug: it passes each value through `misread`, and interprets the result."""

    def __init__(self, misread: Callable[[Value], Value]) -> None:
        self.misread = misread

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        steps = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, self.misread)])
        return super().emit(replace(plan, steps=steps), options)


def _from_zero(value: Value) -> Value:
    """Start a maximum from zero, where it should start from minus infinity."""
    is_start = value.op == "constant" and value.number == -torch.inf
    return ops.constant(0, value.dtype) if is_start else value


def _truncating(value: Value) -> Value:
    """Round a division towards zero, as C does, so that `-7 // 2` gives -3 and not -4."""
    if value.op != "floordiv":
        return value
    dividend, divisor = value.args
    was_rounded_away = (value < 0) & ops.ne(ops.mod(dividend, divisor), 0)
    return value + ops.to_dtype(was_rounded_away, value.dtype)


class _Copying(interpreter.InterpreterTarget):
    """A target with a bug: it makes its inputs contiguous, but indexes with their old strides."""

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        run = super().emit(plan, options).objects[plan.name]

        def launch(*tensors: Tensor) -> None:
            arguments = []
            for buffer, tensor in zip(plan.buffers, tensors, strict=True):
                arguments.append(tensor if buffer in plan.writes else tensor.contiguous())
            run(*arguments)

        return KernelCode.calling(launch, plan, "")


@exercise()
def catch_the_bugs(answer: Any) -> str:
    targets = {
        "zero": _Misreading(_from_zero),
        "truncate": _Misreading(_truncating),
        "copy": _Copying(),
    }
    for name, target in targets.items():
        case = answer.get(name) if isinstance(answer, dict) else None
        require(
            isinstance(case, tuple | list)
            and len(case) == 2
            and callable(case[0])
            and isinstance(case[1], Tensor),
            f'The answer should be a dict, with a function and a tensor for "{name}".',
        )
        function, x = case  # type: ignore[misc]
        (right,) = compare(function, [(x,)], options={"target": "interpreter"})
        try:
            require_close(explain(function, x, options={"target": target}).result, right.result)
        except (WrongAnswer, AssertionError):  # the second is a load outside a buffer
            continue
        plans = "\n\n".join(str(graph.stages["schedule"]) for graph in right.graphs)
        fail(f'The "{name}" target gets your case right. This is what it was given:\n{plans}')
    return "All three are caught, and a right target passes the same cases."


def _run_records(records: Any, *inputs: Tensor) -> list[Tensor]:
    """Run the records, as the program on the other side of a hand-off would, with no graph."""
    values: dict[str, Any] = {}
    waiting = list(inputs)

    def meaning(data: Any) -> Any:
        """Replace each `{"node": name}` by its value, and each `{"dtype": name}` by the dtype."""
        if isinstance(data, list):
            return [meaning(item) for item in data]
        if not isinstance(data, dict):
            return data
        if set(data) == {"dtype"} and hasattr(torch, str(data["dtype"])):
            return getattr(torch, data["dtype"])
        require(str(data.get("node")) in values, f"`{data}` is not an earlier node or a dtype.")
        return values[data["node"]]

    for record in records:
        name, args = record["operator"], meaning(record["args"])
        if name == "output":
            return args[0]
        if name == "input":
            require(waiting, 'There are more "input" records than the graph has inputs.')
            values[record["name"]] = waiting.pop(0)
            continue
        kwargs = {key: meaning(data) for key, data in record["kwargs"].items()}
        try:
            if name == "getitem":
                function = operator.getitem
            else:  # "aten.add.Tensor" stands for `torch.ops.aten.add.Tensor`
                function = operator.attrgetter(name)(torch.ops)
            values[record["name"]] = function(*args, **kwargs)
        except Exception as error:
            fail(f"The other side could not run this record.\n{record}\n{error}")
    fail('There is no "output" record.')


def _through_json(records: Any) -> Any:
    """Write the records as JSON and read them back, so that only plain data gets across."""
    keys = {"name", "operator", "args", "kwargs"}
    require(
        isinstance(records, list) and all(isinstance(r, dict) and set(r) == keys for r in records),
        f"The answer should return a list of dicts, each with the keys {sorted(keys)}.",
    )
    for record in records:
        try:
            json.dumps(record)
        except TypeError as error:
            fail(f"A record is not plain data.\n{record}\n{error}")
    return json.loads(json.dumps(records))


@exercise()
def plain_data(answer: Callable[..., Any]) -> str:
    to_records = watched(answer)

    def hand_off(graph: fx.Graph) -> None:
        """Make the graph return the results of one call, which runs the learner's records."""
        engine = functools.partial(_run_records, _through_json(to_records(graph)))
        output = graph.output_node()
        results = output.all_input_nodes
        fallback = make_fallback(engine, fake=lambda *_: [node.meta["val"] for node in results])
        with graph.inserting_before(output):
            call = graph.call_function(fallback, tuple(graph.find_nodes(op="placeholder")))
            for position, node in enumerate(results):
                result = graph.call_function(operator.getitem, (call, position))
                output.replace_input_with(node, result)

    functions: list[Callable[..., Any]] = [
        lambda x, y: torch.tanh(x * 2 - y),
        lambda x, y: torch.cat([x, y.exp()], 1).sum([0, 1]),
        lambda x, y: (torch.add(x, y, alpha=3), torch.div(x, y, rounding_mode="floor")),
        lambda x, y: x.max(1).values + y.sum(1, dtype=torch.float64),
    ]
    options = {"post_grad_passes": [hand_off], "operator_set": "aten", "target": "interpreter"}
    for function in functions:
        compare(function, [samples((2, 3), (2, 3))], options=options)
    return f"{len(functions)} graphs went out as JSON, and came back as the right tensors."


@exercise(seconds=300)
def capstone(answer: Any) -> str:
    require(isinstance(answer, Target), "The answer should be an instance of a `Target`.")
    forbid(interpreter, evaluate.Iterations, cpu.NumbaTarget, gpu.TritonTarget)
    if importlib.util.find_spec("cpp_target"):  # the notebook has put the examples on the path
        forbid(importlib.import_module("cpp_target").CppPrinter)
    answer.emit = watched(answer.emit)
    report = check_target(answer, only=CORE, fail_fast=True, isolate=False)
    passed = [result.status for result in report.results].count("passed")
    progress = f"It passes {passed} of the {len(report.results)} cases"
    for result in report.results:
        require(result.status == "passed", f"{progress}, but not `{result.name}`.\n{result}")
    return f"It passes all {passed} cases of the core. You have written a compiler's back end."
