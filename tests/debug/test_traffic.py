"""The bytes that a task is charged for are those of the elements that it touches."""

import pytest
import torch
import torch.nn.functional as F

import minductor
from minductor.course.traffic import bytes_moved
from minductor.extend import Decline

aten = torch.ops.aten
IDS = 3 * 8  # bytes, for three int64s
ROW = 16 * 4


def write_a_row(table, ids):
    table[5].fill_(1.0)


def write_rows(table, ids):
    table[ids] = table[:3].sin()


def trace_of(function, **options):
    table, ids = torch.ones(1000, 16), torch.tensor([7, 500, 9])
    return minductor.explain(function, table, ids, options={"target": "interpreter", **options})


CASES = {
    "an embedding": (lambda table, ids: F.embedding(ids, table) + 1, IDS + 6 * ROW),
    "two lookups": (lambda table, ids: table[ids] + table[ids + 1], IDS + 9 * ROW),
    "more ids than rows": (lambda table, ids: table[:2][ids % 2], IDS + 5 * ROW),
    "a gather": (lambda table, ids: table.gather(0, ids[:, None]), IDS + 2 * 3 * 4),
    "a slice": (lambda table, ids: table[10:12] * 2, 4 * ROW),
    "a column": (lambda table, ids: table[:, 3] * 2, 2 * 1000 * 4),
    "slices that overlap": (lambda table, ids: table[1:5] - table[:4], 9 * ROW),
    "slices far apart": (lambda table, ids: table[:2] - table[-2:], 6 * ROW),
    "several passes": (lambda table, ids: table[::100].softmax(1), 20 * ROW),
    "a slice for ATen": (lambda table, ids: table[:4].digamma(), 8 * ROW),
    "an expansion for ATen": (lambda table, ids: table[0].expand(5, 16).digamma(), 6 * ROW),
    "a view by ATen": (lambda table, ids: table.view(torch.int16), 0),
    "only a size for ATen": (lambda table, ids: torch.randint_like(table, 5), 1000 * ROW),
    "a row in place": (write_a_row, ROW),
    "rows in place": (write_rows, 2 * IDS + 12 * ROW + 2),  # a flag says if the ids are in range
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_elements_that_are_touched_count(name):
    function, expected = CASES[name]
    trace = trace_of(function)
    assert bytes_moved(trace.graphs[0]) == expected, trace.graphs[0].stages["schedule"]


def test_a_lookup_by_aten_counts_the_rows_that_it_returns():
    def decline(*args):
        raise Decline("the test wants ATen")

    lowerings = {aten.embedding: decline}
    trace = trace_of(lambda table, ids: F.embedding(ids, table), lowerings=lowerings)
    (row,) = trace.profile(rounds=1)
    assert (row.kind, row.bytes, row.is_lower_bound) == ("aten", IDS + 6 * ROW, False)


def test_a_part_that_is_not_worked_out_is_left_out_and_marked():
    trace = trace_of(lambda table, ids: F.embedding_bag(ids[None], table))
    (row,) = [row for row in trace.profile(rounds=1) if "embedding_bag" in row.name]
    assert row.is_lower_bound and row.bytes < 10 * ROW
