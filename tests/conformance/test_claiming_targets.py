"""Which targets are given contractions, and what the conformance suite asks of those."""

from dataclasses import replace
from unittest import mock

import pytest
import torch
from support import check, whole

from conformance.test_conformance import Planted
from minductor.conformance import GROUPS, check_target, suite
from minductor.extend import Contraction, LoopBody, get_target, ops
from minductor.ir.symbols import ZERO


class Claiming(Planted):
    claims_contractions = True


class Subclass(type(get_target("interpreter"))):
    """Written before there were contractions."""


class Forwarding:
    """Not a `Target`. It passes on every attribute, and so `claims_contractions` too."""

    def __getattr__(self, name):
        return getattr(get_target("interpreter"), name)


UNCLAIMING = {
    "plain": Planted(),
    "subclass": Subclass(),
    "forwarding": Forwarding(),
    "by_device": {"cpu": Planted()},
}


def default_groups(target):
    with mock.patch("minductor.conformance.run_cases", return_value=[]):
        return tuple(dict.fromkeys(result.group for result in check_target(target).results))


@pytest.mark.parametrize("name", UNCLAIMING)
def test_a_target_that_does_not_claim_contractions_never_meets_one(name):
    target = UNCLAIMING[name]
    assert default_groups(target) == GROUPS and "contractions" not in GROUPS
    report = check_target(target, only="contractions")
    assert not report and {result.status for result in report.results} == {"skipped"}
    assert "does not set claims_contractions" in str(report)
    function, a = lambda a: (a @ a).relu(), whole(3, 3)
    check(function, a, target=target, contractions="generated", left_to_aten=["mm"])


def test_a_claim_is_found_wherever_a_compile_finds_it():
    subclass = Subclass()
    subclass.claims_contractions = True
    for target in (
        Claiming(),
        subclass,
        {"cpu": Claiming()},
    ):
        assert default_groups(target) == (*GROUPS, "contractions")
    for built_in in ({"cuda": Planted()}, "interpreter"):
        assert default_groups(built_in) == (*GROUPS, "contractions", "scans")
    names = ["contractions/prologue", "contractions/bad_index", "contractions/backward"]
    report = check_target({"cpu": subclass}, only=names)
    assert {result.status for result in report.results} == {"passed"}, report


@pytest.mark.slow
def test_the_cases_hold_all_that_a_contraction_can():
    plans = []
    report = check_target(Claiming(lambda plan: plans.append(plan) or plan), only="contractions")
    assert {result.status for result in report.results} == {"passed"}, report
    plans = [plan for plan in plans if plan.kind == "contraction"]
    parts = [Contraction.of(plan) for plan in plans]
    assert len({(part.row is None, part.column is None) for part in parts}) == 4
    assert any(part.batch for part in parts)
    assert any(len(part.epilogue.stores) > 1 for part in parts)
    assert {"load", "to_dtype", "mul"} <= {part.right.op for part in parts}
    assert "where" in {part.left.op for part in parts}
    assert {part.accumulator.dtype for part in parts} == {torch.float32, torch.float64}
    assert any(plan.has_checks for plan in plans)
    assert any(plan.sizes for plan in plans)


def without_its_epilogue(plan):
    """Store the bare sum wherever the epilogue would have stored something."""
    parts = Contraction.of(plan)
    total = ops.load(parts.accumulator, ZERO)
    stores = [replace(s, value=ops.to_dtype(total, s.buffer.dtype)) for s in parts.epilogue.stores]
    return replace(plan, steps=(*plan.steps[:2], LoopBody(tuple(stores))))


def test_a_dropped_epilogue_is_found():
    names = ["contractions/product", "contractions/epilogue"]
    report = check_target(Claiming(without_its_epilogue), only=names)
    assert [result.status for result in report.results] == ["passed", "failed"]
    assert "result 0 is wrong" in str(report) and "# contraction" in str(report)


def test_a_product_that_was_not_given_as_a_contraction_is_not_a_pass():
    (case,) = suite.select(["contractions/product"])

    def as_a_plain_sum(a, b):
        return (a[..., None] * b).sum(1)

    with mock.patch.dict(vars(case), function=as_a_plain_sum):
        (failure,) = check_target(Claiming(), only=case.name).failures
    assert failure.reason == "the target was not given a contraction"


@pytest.mark.slow
def test_padding_before_the_prologue_is_found(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("minductor.codegen.gpu.dot_emitter._is_loaded_along", lambda *_: True)
    report = check_target("triton", only=["contractions/prologue", "contractions/infinities"])
    assert len(report.failures) == 2


@pytest.mark.slow
def test_a_claim_survives_isolation():
    pytest.importorskip("cloudpickle")
    assert check_target("interpreter", only="contractions/epilogue", isolate=True)
