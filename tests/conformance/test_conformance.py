"""The conformance suite: it passes right targets, and says what is wrong with planted bugs."""

import ctypes
import functools
import importlib.util
import linecache
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import sympy
import torch
from support import run_python

import minductor
from minductor.conformance import GROUPS, check_target, programs, scalar_ops
from minductor.conformance.suite import ALL_GROUPS
from minductor.extend import (
    FloorDiv,
    KernelCode,
    Loop,
    LoopBody,
    Max,
    Min,
    ModularIndexing,
    Target,
    get_target,
    ops,
)
from minductor.ir.values import intern
from minductor.scheduler.plan import bodies, map_bodies


class Planted(Target):
    """The interpreter, with a change to each plan or to each launch."""

    def __init__(self, plan=lambda plan: plan, launch=lambda run, *arguments: run(*arguments)):
        self.change, self.launch = plan, launch

    def emit(self, plan, options):
        changed = self.change(plan)
        run = get_target("interpreter").emit(changed, options).objects[plan.name]

        def in_new_order(*arguments):
            given = dict(zip([*plan.buffers, *plan.scalar_parameters], arguments, strict=True))
            run(*(given[name] for name in [*changed.buffers, *changed.scalar_parameters]))

        return KernelCode.calling(functools.partial(self.launch, in_new_order), plan, "planted")


def in_bodies(change):
    return Planted(lambda plan: replace(plan, steps=map_bodies(plan.steps, change)))


def in_values(op, change):
    return in_bodies(lambda b: [ops.rewrite(b, {}, lambda v: change(v) if v.op == op else v)])


def in_stores(change):
    return in_bodies(lambda body: [LoopBody(tuple(map(change, body.stores)))])


def poking(position, offset):
    def launch(run, *tensors):
        run(*tensors)
        tensors[position].as_strided([1], [1], tensors[position].storage_offset() + offset).zero_()

    return Planted(launch=launch)


def truncating(value):
    def spell(x, divisor):
        return FloorDiv(Max(x, 0), divisor) - FloorDiv(Max(-x, 0), divisor)

    return intern(value.op, value.dtype, (), value.index.replace(FloorDiv, spell), None)


def through_float32(value):
    if value.dtype != torch.float64:
        return value
    return ops.constant(ops.constant(value.detail, torch.float32).detail, value.dtype)


def flattening(run, *tensors):
    run(*(tensor.contiguous() for tensor in tensors))


def as_float(run, *arguments):
    run(*(float(int(a)) if isinstance(a, float) else a for a in arguments))


BUGS = {
    "pointwise/chain": (in_values("sub", lambda v: v.args[1] - v.args[0]), "result 0 is wrong in"),
    "pointwise/add": (Planted(launch=lambda *_: None), "perhaps these were never written"),
    "views/transposed": (Planted(launch=flattening), "result 0 is wrong"),
    "views/index_functions": (in_values("index_expr", truncating), "FloorDiv is wrong in 5 of 11"),
    "views/broadcast": (poking(-1, 105), "wrote to buf0[105], outside its 105 elements"),
    "views/sliced": (poking(-1, -1), "wrote to buf0[-1], outside"),
    "views/reshaped": (poking(0, 2), "wrote to in_x[2], though it should only read"),
    "reductions/rows": (in_stores(lambda s: replace(s, mode=None)), "result 0 is wrong in 3 of 3"),
    "reductions/modes": (
        in_values("constant", lambda v: ops.constant(0, v.dtype) if v.detail < -9 else v),
        "result 1 is wrong",
    ),
    "masks/load": (
        in_values("load", lambda v: ops.load(v.detail, Max(v.index, 0))),
        "a masked load is wrong in 3 of 7",
    ),
    "gathers/bad_index": (in_values("check", lambda v: v.args[0]), "did not call raise_fault"),
    "gathers/zero_division": (in_values("check", lambda v: ops.check(*v.args, 1)), "IndexError"),
    "scatters/collisions": (in_stores(lambda s: replace(s, mode=None)), "result 0 is wrong"),
    "scatters/mask": (in_stores(lambda s: replace(s, mask=None)), "store is wrong in 3 of 7"),
    "scatters/bad_place": (in_values("check", lambda v: v.args[0]), "did not call raise_fault"),
    "overwriting/old_value": (
        in_bodies(lambda body: [LoopBody((store,)) for store in body.stores]),
        "result 1 is wrong",
    ),
    "dynamic/host_scalars": (Planted(launch=as_float), "result 0 is wrong"),
    "dynamic/sizes": (
        in_values("index_expr", lambda v: ops.constant(3, v.dtype)),  # right for the first call
        "result 0 is wrong in 14 of 14",
    ),
    "scalar_ops/float32": (
        in_values("maximum", lambda v: ops.where(v.args[0] > v.args[1], *v.args)),
        "maximum is wrong",
    ),
    "scalar_ops/float64": (in_values("neg", lambda v: 0 - v.args[0]), "neg is wrong in 1 of"),
    "scalar_ops/int8": (in_values("mod", lambda v: v.args[0]), "mod is wrong"),
    "dtypes/constants": (in_values("constant", through_float32), "0.10000000149011612"),
    "dtypes/rounding_bfloat16": (
        in_values("to_dtype", lambda v: v.args[0].args[0] if v.args[0].op == v.op else v),
        "result 0 is wrong",
    ),
    "random/distributions": (in_values("xor", lambda v: v.args[1]), "is wrong"),
    "backward/lookup": (in_stores(lambda s: replace(s, mode=None)), "the gradient of table is"),
}


@pytest.mark.parametrize("case", BUGS)
def test_a_planted_bug_is_found_and_shown(case):
    target, evidence = BUGS[case]
    report = check_target(target, only=case)
    (failure,) = report.failures
    assert not report and failure.name == case and "planted" in failure.source
    assert evidence in str(report) and "kernel " in failure.details


@pytest.fixture(scope="module")
def whole_run():
    plans = []
    return check_target(Planted(lambda plan: plans.append(plan) or plan)), plans


def test_the_interpreter_passes_every_case(whole_run):
    report, _ = whole_run
    assert report and {result.status for result in report.results} == {"passed"}, report
    assert tuple(dict.fromkeys(result.group for result in report.results)) == GROUPS
    assert len({result.name for result in report.results}) == len(report.results)


def test_the_cases_hold_all_that_a_plan_can(whole_run):
    _, plans = whole_run
    every_body = [body for plan in plans for body in bodies(plan.steps)]
    values = [value for body in every_body for value in body.values]
    used = {(v.op, v.args[0].dtype) for v in values if v.op in ops.SCALAR_OPS}
    assert used == {(op.name, dtype) for op in ops.SCALAR_OPS.values() for dtype in op.dtypes}
    special = "constant host_scalar index_expr nonnegative load check to_dtype bitcast where"
    assert {v.op for v in values} - set(ops.SCALAR_OPS) == set(special.split())
    assert {v.dtype for v in values if v.op == "host_scalar"} == {torch.bool, torch.float64}
    functions = {f.func for b in every_body for i in b.indices for f in i.atoms(sympy.Function)}
    assert functions == {FloorDiv, ModularIndexing, Min, Max}
    stores = {(s.mode, s.mask is None) for body in every_body for s in body.stores}
    assert len(stores) == 5 * 2
    assert any(isinstance(s, Loop) and isinstance(s.steps[0], Loop) for p in plans for s in p.steps)
    assert any(set(p.reads) & set(p.writes) for p in plans)
    assert any(name != source for p in plans for source, name in p.scalar_parameters.items())


@pytest.mark.slow
def test_the_built_in_targets_pass(target):
    report = check_target(target)
    assert report, report
    assert all("float16" in r.reason for r in report.results if r.status == "skipped")


@pytest.mark.parametrize("name", ["numba", "triton"])
def test_a_launch_of_any_form_is_guarded(name):
    if name == "triton":
        pytest.importorskip("triton")
    assert check_target(name, only=["views/index_functions", "dynamic/size_arithmetic"])


def test_an_exception_is_traced_to_the_targets_line():
    def spell(value):
        return {"exp": "std::exp"}[value.op]

    (failure,) = check_target(in_values("erf", spell), only="scalar_ops/float32").failures
    assert failure.reason == "KeyError: 'erf'"
    assert 'return {"exp": "std::exp"}[value.op]' in failure.details
    assert "buf0[i0] = erf(in_0[i0])" in failure.details and "tanh" not in failure.details


def test_a_targets_own_index_error_is_not_taken_for_a_fault():
    report = check_target(Planted(launch=lambda *_: [][0]), only="gathers/bad_index")
    assert "list index out of range" in report.failures[0].reason


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (None, "emit returned NoneType, not a KernelCode"),
        (KernelCode("def (", "pass"), "SyntaxError"),
        (KernelCode("", "missing()"), "NameError"),
        (KernelCode("import no_such_package", "pass"), "need the no_such_package package"),
    ],
)
def test_code_that_cannot_run_is_a_failure(code, reason):
    target = type("Broken", (Target,), {"emit": lambda *_: code})()
    assert reason in check_target(target, only="pointwise/add").failures[0].reason


class Only(Planted):
    def __init__(self, *dtypes):
        super().__init__()
        self.supports = lambda device, dtype: dtype in dtypes


def test_what_a_target_disclaims_is_skipped_and_never_passed():
    names = ["pointwise/add", "pointwise/two_results", "views/positions", "scalar_ops/int8"]
    report = check_target(Only(torch.float32), only=names)
    assert report and [r.status for r in report.results] == ["passed", *["skipped"] * 3]
    nothing = check_target(Only(), only=names)
    assert not nothing and "Nothing was checked" in str(nothing)


def test_a_fallback_is_not_a_pass(monkeypatch):
    from minductor.lowering.registry import LOWERINGS

    monkeypatch.delitem(LOWERINGS, torch.ops.aten.exp.default)
    (failure,) = check_target("interpreter", only="pointwise/chain").failures
    assert "was not given aten.exp.default" in failure.reason


def test_fail_fast_stops_at_the_first_failure():
    report = check_target(BUGS["pointwise/chain"][0], only="pointwise", fail_fast=True)
    assert [r.status for r in report.results] == ["passed", "failed", "not run", "not run"]
    assert str(report).startswith("pointwise    1 passed, 2 not run, 1 failed: chain\n")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"only": "sums"}, ValueError, "the groups are"),
        ({"only": ["masks/pad"]}, ValueError, "that group has .*masks/padding"),
        ({"only": []}, ValueError, "at least one"),
        ({"seconds": 0}, ValueError, "positive"),
        ({"target": Planted}, minductor.OptionError, "an instance of Target"),
        ({"target": Planted(threading.Lock()), "isolate": True}, TypeError, "isolate=False"),
    ],
)
def test_bad_arguments_are_named(settings, error, message):
    with pytest.raises(error, match=message):
        check_target(**{"target": "interpreter", **settings})


def test_it_leaves_no_mark_and_ignores_the_callers_modes():
    state, inputs = torch.get_rng_state(), [x.clone() for c in programs.PROGRAMS for x in c.inputs]
    with torch.inference_mode(), minductor.record() as trace:
        assert check_target("interpreter", only=["backward/lookup", "overwriting", "random"])
    assert torch.equal(state, torch.get_rng_state()) and not trace.graphs
    after = [x for case in programs.PROGRAMS for x in case.inputs]
    torch.testing.assert_close(after, inputs, rtol=0, atol=0, equal_nan=True)


def test_special_values_are_among_the_operands():
    x = scalar_ops.tensor(scalar_ops.awkward(torch.float32), torch.float32)
    assert x.isnan().any() and x.isinf().sum() == 2 and x[x == 0].signbit().tolist() == [0, 1]


CELL = """
class FromACell(Target):
    def emit(self, plan, options):
        run = get_target("interpreter").emit(plan, options).objects[plan.name]

        def launch(*arguments):
            print("launching", plan.name, torch.float32, ops.__name__)
            if len(plan.writes) == 2:
                {statement}
            if "exp(" in repr(plan):
                raise KeyError("exp")
            run(*arguments)

        return KernelCode.calling(launch, plan, "")
"""


def from_a_cell(statement):
    """A target as a notebook has it, with no file and no module. It fails, and then does worse."""
    code = CELL.format(statement=statement)
    linecache.cache["<cell>"] = (len(code), None, code.splitlines(True), "<cell>")
    names = {"ctypes": ctypes, "torch": torch, "ops": ops, "get_target": get_target}
    namespace = {"__name__": "__main__", "Target": Target, "KernelCode": KernelCode, **names}
    exec(compile(code, "<cell>", "exec"), namespace)
    return namespace["FromACell"]()


@pytest.mark.parametrize(
    ("statement", "seconds", "reason"),
    [
        ("ctypes.string_at(0)", 120, "it crashed the process (Segmentation fault"),
        pytest.param("while True: pass", 30, "stopped after 30 seconds", marks=pytest.mark.slow),
        pytest.param("raise SystemExit(0)", 120, "(exit code 0)", marks=pytest.mark.slow),
    ],
)
def test_in_a_notebook_a_crash_or_a_hang_is_reported(statement, seconds, reason, monkeypatch):
    monkeypatch.setattr("minductor.conformance.in_notebook", lambda: True)
    report = check_target(from_a_cell(statement), only="pointwise", seconds=seconds)
    assert [r.status for r in report.results] == ["passed", "failed", "failed", "not run"]
    raised, fatal = report.failures
    assert 'raise KeyError("exp")' in raised.details
    assert reason in fatal.reason and "launching" in fatal.details and "where(" in fatal.details
    assert "exit code" in reason or 'File "<cell>", line 9 in launch' in fatal.details


IN_A_FILE = """
from minductor.extend import Target, get_target


def interpreter():
    return get_target("interpreter")


class FromAFile(Target):
    def emit(self, plan, options):
        return interpreter().emit(plan, options)
"""


def test_a_target_that_was_loaded_from_a_path_can_be_isolated(tmp_path, monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    path = tmp_path / "not_on_the_path.py"
    path.write_text(IN_A_FILE)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, path.stem, module)
    spec.loader.exec_module(module)
    assert check_target(module.FromAFile(), only="pointwise/add", isolate=True)
    assert path.stem not in cloudpickle.list_registry_pickle_by_value()


def test_importing_ipykernel_does_not_turn_isolation_on():
    pytest.importorskip("ipykernel")
    plans = []  # which would stay empty if a copy of the target did the work
    assert check_target(Planted(lambda plan: plans.append(plan) or plan), only="pointwise/add")
    assert plans


@pytest.mark.slow
def test_only_isolation_needs_cloudpickle():
    printed = run_python("""
        import sys
        for name in ("cloudpickle", "IPython", "matplotlib"):
            sys.modules[name] = None
        from minductor.conformance import check_target
        print(check_target("interpreter", only="pointwise"))
        try:
            check_target("interpreter", isolate=True)
        except ModuleNotFoundError as error:
            print(error)
    """)
    assert "4 passed" in printed and "pip install cloudpickle" in printed


def test_the_manual_defines_every_op_and_group():
    page = (Path(__file__).parents[2] / "book/targets.md").read_text("utf-8")
    assert [name for name in (*ops.SCALAR_OPS, *ALL_GROUPS) if f"`{name}`" not in page] == []
