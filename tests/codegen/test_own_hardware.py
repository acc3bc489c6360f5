"""A target may supply its own allocator and its own instructions."""

import copy
import gc
import math
import weakref
from dataclasses import replace

import pytest
import torch
from support import check, check_calls, exercising, kernels

import minductor
from minductor.conformance import check_target
from minductor.debug.evaluation import evaluate
from minductor.extend import Instruction, Target, elementwise, get_target, ops
from minductor.scheduler.plan import bodies, map_bodies

aten = torch.ops.aten


class Passing(Target):
    """Passes each plan on as it is, and notes the ops in it."""

    def __init__(self, to="interpreter"):
        self.to, self.ops = get_target(to), set()

    def emit(self, plan, options):
        self.ops.update(value.op for body in bodies(plan.steps) for value in body.values)
        return self.to.emit(plan, options)


# Allocators.


class Arena(Passing):
    """Cuts its buffers from one block, and never reuses a part."""

    def __init__(self):
        super().__init__()
        self.block, self.used, self.storages = bytearray(1 << 22), 0, []

    def allocate_buffer(self, size, stride, dtype, device):
        count = max(math.prod(size), 1)
        memory = torch.frombuffer(self.block, dtype=dtype, count=count, offset=self.used)
        self.used += 64 * math.ceil(memory.nbytes / 64)
        self.storages.append(weakref.ref(memory.untyped_storage()))
        return memory.as_strided(size, stride).detach()

    def holds(self, tensor):
        start = torch.frombuffer(self.block, dtype=torch.uint8).data_ptr()
        return start <= tensor.untyped_storage().data_ptr() < start + self.used


def perceptron(x, w):
    hidden = (x @ w).relu()
    return (hidden @ w.t()).t().sin(), hidden[:0] * 2


def test_every_buffer_comes_from_the_allocator_and_goes_back():
    x, w = torch.randn(200, 8), torch.randn(8, 100) / 4
    usual = minductor.explain(perceptron, x, w, options={"target": Passing()})
    assert "take_pool" in usual.graphs[0].stages["code"].source

    arena = Arena()
    results = torch.compile(perceptron, backend=minductor, options={"target": {"cpu": arena}})(x, w)
    torch.testing.assert_close(results, perceptron(x, w))
    assert all(map(arena.holds, results)) and results[0].stride() == (1, 8)
    assert arena.used > 200 * 100 * 4  # the hidden layer is there too, and not in a pool
    del results
    gc.collect()
    assert arena.storages and all(storage() is None for storage in arena.storages)


def test_it_allocates_for_symbolic_sizes_and_for_gradients():
    arena = Arena()
    calls = [(torch.randn(n, 3, requires_grad=True),) for n in (4, 9)]
    trace = check_calls(lambda x: x.softmax(0), *calls, dynamic=True, backward=True, target=arena)
    for graph in trace.graphs:
        source = graph.stages["code"].source
        assert "allocate_cpu(" in source and "empty_cpu" not in source


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (None, "must return a tensor"),
        (torch.empty(2, 2), "was asked for"),
        (torch.empty(3, 2).t(), "was asked for"),
        (torch.empty(2, 3, dtype=torch.int8), "was asked for"),
        (torch.empty(2, 3, device="meta"), "was asked for"),
        (torch.empty(3, 3)[1:], "a storage of its own"),
    ],
    ids=["nothing", "size", "strides", "dtype", "device", "offset"],
)
def test_no_kernel_sees_a_wrong_allocation(wrong, message):
    target = Passing()
    target.allocate_buffer = lambda *_: wrong
    with pytest.raises((TypeError, RuntimeError), match=f"allocate_buffer .*{message}"):
        minductor.explain(torch.sin, torch.ones(2, 3), options={"target": target})


def test_the_conformance_suite_uses_the_allocator():
    arena = Arena()
    assert check_target(arena, only="pointwise/add") and arena.used


# Instructions.

FMA = Instruction("fma", lambda a, b, c: a * b + c, [torch.float32])
LERP = Instruction("lerp", lambda a, b, t: FMA(t, b - a, a))
LOWERINGS = {aten.lerp.Tensor: lambda *operands: elementwise(LERP, *operands)}


def blend(a, b, t):
    return torch.nn.functional.pad(torch.lerp(a, b, t), (1, 1)).sum(0)


def having(*instructions, to="interpreter"):
    target = Passing(to)
    target.native_instructions = instructions
    return target


@pytest.mark.parametrize(
    ("native", "dtype", "seen"),
    [
        ((), torch.float32, {"mul"}),
        ((FMA,), torch.float32, {"fma"}),
        ((FMA,), torch.float64, {"mul"}),
        ((FMA, copy.deepcopy(LERP)), torch.float32, {"lerp"}),
        ((Instruction("lerp", lambda a, b, t: a),), torch.float32, {"mul"}),
    ],
    ids=["none", "the inner one", "another dtype", "the outer one", "only its name"],
)
def test_a_target_meets_only_the_instructions_that_it_has(native, dtype, seen):
    target = having(*native)
    check(blend, *torch.randn(3, 4, 5, dtype=dtype), lowerings=LOWERINGS, target={"cpu": target})
    assert target.ops & {"mul", "fma", "lerp"} == seen


@pytest.mark.parametrize("name", ["numba", "triton"])
def test_a_built_in_target_can_be_passed_a_plan_with_an_instruction(name):
    target = having(LERP, to=name)
    with exercising(name):
        check(blend, *torch.randn(3, 4, 5), lowerings=LOWERINGS, target=target)
    assert "lerp" in target.ops


def test_an_object_with_only_the_three_methods_gets_neither_feature():
    class Duck:
        passing = Passing()
        supports, workers, emit = passing.supports, passing.workers, passing.emit

    check(blend, *torch.randn(3, 4, 5), lowerings=LOWERINGS, target=Duck())
    assert "mul" in Duck.passing.ops and "lerp" not in Duck.passing.ops


def test_the_explorer_evaluates_an_instruction():
    args = torch.randn(3, 4)
    options = {"lowerings": LOWERINGS, "target": "interpreter"}
    trace = minductor.explain(lambda a, b, t: torch.lerp(a, b, t), *args, options=options)
    assert "lerp(" in repr(trace.graphs[0].stages["ir"])
    assert "lerp(" not in repr(kernels(trace)[0].plan)
    (snapshot,) = evaluate(trace.graphs[0]).values()
    torch.testing.assert_close(torch.from_numpy(snapshot.result), torch.lerp(*args))


class Hardware(Passing):
    """Its `FMA` is really `behaviour`."""

    native_instructions = (FMA,)

    def __init__(self, behaviour):
        super().__init__()
        self.behaviour = behaviour

    def emit(self, plan, options):
        change = lambda value: self.behaviour(*value.args) if value.op == "fma" else value
        steps = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, change)])
        return super().emit(replace(plan, steps=steps), options)


def fused(*operands):
    a, b, c = (ops.to_dtype(x, torch.float64) for x in operands)
    return ops.to_dtype(a * b + c, torch.float32)


def test_the_tools_find_a_wrong_instruction():
    assert check_target(Hardware(fused), only="instructions")
    drops_nan = Hardware(lambda a, b, c: ops.where(ops.ne(c, c), 0, a * b + c))
    (failure,) = check_target(drops_nan, only="instructions").failures
    assert failure.reason.startswith("fma is wrong") and "nan" in failure.details

    options = {"lowerings": LOWERINGS, "target": Hardware(lambda a, b, c: a * b - c)}
    found = minductor.find_divergence(blend, *torch.randn(3, 4, 5), options=options)
    assert (found.stage, found.origin.operator) == ("code", "aten.lerp.Tensor")


def test_only_a_target_with_instructions_has_that_group(monkeypatch):
    assert check_target(Passing(), only="instructions").results[0].status == "skipped"
    monkeypatch.setattr("minductor.conformance.suite.GROUPS", ("random/hash",))
    assert [r.group for r in check_target(Passing()).results] == ["random"]
    assert [r.group for r in check_target(having(FMA)).results] == ["random", "instructions"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Instruction("exp", lambda x: x), "already an op"),
        (lambda: Instruction("load", lambda x: x), "already an op"),
        (lambda: Instruction("a b", lambda x: x), "an identifier"),
        (lambda: Instruction("f", lambda x: x, [torch.float16]), "do not compute in"),
        (lambda: Instruction("f", lambda x: 1.0), "must return a Value"),
        (lambda: Instruction("f", lambda x: ops.exp(x), [torch.int32]), "does not take"),
        (lambda: Instruction("f", lambda x: ops.check(x, x > 0, 1)), "only do arithmetic"),
        (lambda: FMA(ops.constant(1, torch.float32), 2), "takes 3 operands"),
    ],
)
def test_a_mistake_in_an_instruction_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
