"""The examples in the scheduler's docstrings are true, and a schedule records how it was made."""

import pytest
import torch
from support import check
from sympy import Integer
from torch import randn

from minductor.extend import FusionPolicy, LoopNest
from minductor.ir.symbols import FloorDiv, loop_vars
from minductor.scheduler.accesses import counts_as_one
from minductor.scheduler.legality import _cut_to_match, align
from minductor.scheduler.passes import split_into_sections
from minductor.scheduler.splitting import split_if_long


def graph_of(function, *args, **options):
    return check(function, *args, target="interpreter", **options).graphs[0]


def schedule_of(function, *args, **options):
    return graph_of(function, *args, **options).stages["schedule"]


def sizes(nest):
    return [var.size for var in nest.outer], [var.size for var in nest.inner]


def indices(nest):
    return [str(dep).partition("[")[2].rstrip("]") for dep in nest.accesses]


def test_two_loops_count_as_one_only_without_gaps():
    slow, fast = loop_vars("i", map(Integer, (8, 5)))
    assert counts_as_one(5 * slow + fast, slow, fast)
    assert counts_as_one(10 * slow + 2 * fast, slow, fast)
    assert not counts_as_one(8 * slow + fast, slow, fast)
    assert counts_as_one(FloorDiv(5 * slow + fast, 4), slow, fast)
    assert not counts_as_one(FloorDiv(8 * slow + fast, 4), slow, fast)


@pytest.mark.parametrize(
    ("function", "size", "loops", "read_and_write"),
    [
        (lambda x: x[:, :5].t() * 2, (8, 9), [8, 5], ["9*i0 + i1", "5*i0 + i1"]),
        (lambda x: x.repeat(3) + 1, (4,), [3, 4], ["i1", "4*i0 + i1"]),
        (lambda x: x + 1, (8, 5), [40], ["i0", "i0"]),
    ],
    ids=["reorder", "split", "merge"],
)
def test_simplify_and_reorder(function, size, loops, read_and_write):
    (nest,) = schedule_of(function, randn(size)).unfused
    assert sizes(nest) == (loops, [])
    assert indices(nest) == read_and_write


@pytest.mark.parametrize(
    ("size", "dims", "first", "second"),
    [
        ((160_000,), 0, ([8], [20_000]), ([], [8])),
        ((64_000, 3), 0, ([8, 48], [500]), ([3], [128])),
        ((1000, 50, 4), (0, 2), ([200], [1000]), ([50], [4])),
    ],
    ids=["chunks", "narrow matrix", "short runs"],
)
def test_the_halves_of_a_split_reduction(size, dims, first, second):
    graph = graph_of(lambda x: x.sum(dims), torch.ones(size))
    (operation,) = graph.stages["ir"].operations
    halves = split_if_long(LoopNest.of(operation), workers=2, split_size=131_072, log=[])
    assert [sizes(half) for half in halves] == [first, second]
    assert all(half.holds("op0") and half.holds(half.name) for half in halves)
    assert not halves[0].holds("op0b")


def test_loops_are_cut_to_match():
    def cut(first, second):
        loops = loop_vars("a", map(Integer, first)), loop_vars("b", map(Integer, second))
        pieces = _cut_to_match(*loops)
        return pieces and [piece.size for piece in pieces]

    assert cut((6, 4), (2, 12)) == [2, 3, 4]
    assert cut((6, 4), (4, 6)) is None


def test_a_pointwise_nest_takes_the_loops_of_a_reduction():
    before = schedule_of(lambda x: (y := x.exp(), y.view(6, 50).sum(1)), randn(300)).unfused
    assert [sizes(nest) for nest in before] == [([300], []), ([6], [50])]
    pointwise, reduction = align(*before)
    assert sizes(pointwise) == sizes(reduction) == ([6], [50])
    assert indices(pointwise) == ["50*i0 + r0", "50*i0 + r0"]


def test_the_sections_of_softmax():
    (nest,) = schedule_of(lambda x: x.softmax(-1), randn(8, 50)).fused
    sections = split_into_sections(nest.members)
    assert [len(section.bodies) for section in sections] == [0, 1, 0, 2, 0, 1, 0]
    assert [k for k, section in enumerate(sections) if section.is_pass] == [1, 3, 5]


def test_one_buffer_is_overwritten_and_then_handed_on():
    function = lambda x, w: (x @ w).tanh() @ w @ w
    plan = schedule_of(function, randn(8, 8), randn(8, 8), left_to_aten={"mm"}).memory
    (a,), (b,), (c,), (d,) = plan.allocate
    assert plan.reuses == {b: a, d: b}
    assert c in plan.free[3]
    assert not any(a in freed or b in freed for freed in plan.free)


def test_a_schedule_records_the_dependencies_before_fusion():
    schedule = schedule_of(lambda x: x.softmax(-1), randn(8, 50))
    assert len(schedule.fused) == 1
    assert schedule.edges == ((0, 1), (1, 2), (1, 3), (2, 3))


def test_a_schedule_records_what_each_fusion_made():
    policy = FusionPolicy(forbid=[("op0", "op4")])  # so that there are refusals between the fusions
    graph = graph_of(lambda x: x.softmax(-1), randn(8, 50), inlining=False, fusion_policy=policy)
    schedule = graph.stages["schedule"]
    nests = [fusion.nest() for fusion in schedule.fusions]
    pairs = [decision.subjects for decision in graph.decisions if decision.action == "fuse"]
    assert len(pairs) == 3
    assert [nest.name for nest in nests] == [f"{first}_{second}" for first, second in pairs]
    # A summary that was merged, fusion by fusion, is the same as one that is made afresh.
    afresh = {nest.name: nest.summary for nest in nests}
    for nest in schedule.fused:
        if len(nest.members) > 1:
            assert nest.summary == afresh[nest.name]
