"""A user's say in fusion, and `why_not`."""

import pytest
import torch
from support import check, kernels, reasons

import minductor
from minductor.extend import FusionPolicy, Refusal


def softmax(x):
    return x.softmax(-1)  # op0 to op3: maximum, exponential, sum, quotient


def transposed(x):
    y = x.exp()
    return y, y + y.t()


def groups(trace):
    return [node.name for node in trace.graphs[0].stages["schedule"].fused]


class Eager(FusionPolicy):
    def worth_fusing(self, first, second, distance):
        return True


def test_a_policy_can_decline_and_give_a_reason():
    class NoSecondReduction(FusionPolicy):
        def worth_fusing(self, first, second, distance):
            if first.has_reduction and second.has_reduction:
                raise Refusal("one reduction is enough")
            return super().worth_fusing(first, second, distance)

    trace = check(softmax, torch.randn(8, 9), fusion_policy=NoSecondReduction())
    assert len(kernels(trace)) == 2
    verdict = trace.why_not("op0", "op2")
    assert (verdict.rule, verdict.reason) == ("policy", "one reduction is enough")


def test_scores_decide_the_order():
    class LastFirst(FusionPolicy):
        def score_fusion(self, first, second):
            return int(first.name[-1]) + int(second.name[-1])

    trace = check(softmax, torch.randn(8, 9), fusion_policy=LastFirst())
    assert next(d for d in trace.graphs[0].decisions if d.action == "fuse").subjects == (
        "op2",
        "op3",
    )


def test_a_forbidden_pair_does_not_meet_by_way_of_others():
    trace = check(softmax, torch.randn(8, 9), fusion_policy=FusionPolicy(forbid=[("op3", "op0")]))
    assert len(kernels(trace)) == 2
    assert trace.why_not("op0", "op3").reason == "the fusion policy forbids it"


def test_nests_that_share_nothing_can_be_forced_together():
    function, inputs = lambda x, y: (x.sin(), y.cos()), (torch.randn(4, 6), torch.randn(24))
    assert check(function, *inputs).why_not("op0", "op1").reason == "op0 and op1 share no memory"
    trace = check(function, *inputs, fusion_policy=FusionPolicy(force=[("op0", "op1")]))
    assert groups(trace) == ["op0_op1"] and reasons(trace, "fuse") == ["forced, sharing 0 bytes"]
    assert trace.why_not("sin", "cos").fused


@pytest.mark.filterwarnings("ignore:cannot force")
@pytest.mark.parametrize("policy", [Eager(), FusionPolicy(force=[("op0", "op1")])])
@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (transposed, "same element"),
        (lambda x: (x.sum(0), x.sum(1)), "same loops"),
        (lambda x: (lambda y: (y, y + y.digamma()))(x.exp()), "no cycle"),
    ],
)
def test_no_policy_waives_legality(policy, function, rule):
    trace = check(
        function,
        torch.randn(8, 8),
        fusion_policy=policy,
        left_to_aten={"digamma"} if rule == "no cycle" else (),
    )
    first, second = kernels(trace)
    assert trace.why_not(first.name, second.name).rule == rule


def test_forcing_what_is_illegal_warns():
    with pytest.warns(UserWarning, match="cannot force op0 and op1 to fuse: op0 writes"):
        check(transposed, torch.randn(8, 8), fusion_policy=FusionPolicy(force=[("op0", "op1")]))


def test_why_not_gives_the_indices_that_differ_for_any_kind_of_name():
    trace = check(transposed, torch.randn(8, 8))
    for names in (("op0", "op1"), ("buf1", "buf0"), ("exp", "add")):
        assert trace.why_not(*names).indices == ("buf0[8*i0 + i1]", "buf0[i0 + 8*i1]")
    with pytest.raises(ValueError, match=r"called 'op7'.*op0, op1"):
        trace.why_not("op0", "op7")


def test_why_not_knows_about_aten_calls_and_the_option():
    trace = check(lambda x: (x @ x).relu(), torch.randn(4, 4), left_to_aten={"mm"})
    assert "op0 is a call to aten.mm.default" in trace.why_not("mm", "relu").reason
    trace = check(softmax, torch.randn(8, 9), fusion=False)
    assert trace.why_not("op0", "op1").reason == "fusion is switched off"


def test_bad_policies_are_named():
    with pytest.raises(minductor.OptionError, match="list of pairs"):
        FusionPolicy(force=("op0", "op1"))
    with pytest.raises(minductor.OptionError, match="an instance of FusionPolicy"):
        minductor.Options(fusion_policy=FusionPolicy)
