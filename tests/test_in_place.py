"""An update of part of an input writes that part alone, unless something could tell."""

import pytest
import torch
from support import check, reasons

IN_PLACE = "it can update its input in place"


def assign_rows(cache, slots, rows):
    cache[slots] = rows * 2
    return cache.sum(0)


def assign_window(cache, slots, rows):
    cache[:4, 1:3] = rows[0, :2]
    return cache[:5] + 1


def assign_row(cache, slots, rows):
    before = cache * 2
    cache[3] = rows[0]
    return before


def accumulate(cache, slots, rows):
    return cache.index_add_(0, slots, rows)


def copy_between_rows(cache, slots, rows):
    cache[slots] = cache[slots - 1]


@pytest.fixture
def args():
    return torch.randn(9, 5), torch.tensor([7, 1, 2]), torch.randn(3, 5)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function", [assign_rows, assign_window, assign_row, accumulate, copy_between_rows]
)
def test_no_copy_of_the_whole_is_made(function, args, dynamic, target):
    trace = check(function, *args, dynamic=dynamic, target=target)
    assert IN_PLACE in reasons(trace, "rewrite")
    assert "copy_.default(cache" not in str(trace.graphs[0].stages["simplified"])


def keeps_the_new_value(cache, slots, rows):
    new = cache.index_copy(0, slots, rows)
    cache.copy_(new)
    return new


def reads_the_old_value_later(cache, slots, rows):
    new, top = cache.index_copy(0, slots, rows), cache[:3]
    difference = new[:3] - top
    cache.copy_(new)
    return difference


def writes_its_own_rows(cache, slots, rows):
    cache.copy_(cache.index_copy(0, slots, cache[:3]))


def updates_two_inputs(cache, slots, rows):
    new = cache.index_copy(0, slots, rows)
    cache.copy_(new)
    rows.copy_(new[:3])


@pytest.mark.parametrize(
    "function", [keeps_the_new_value, reads_the_old_value_later, writes_its_own_rows]
)
def test_it_is_not_done_where_it_would_show(function, args, target):
    assert IN_PLACE not in reasons(check(function, *args, target=target), "rewrite")


def test_one_update_may_feed_another(args, target):
    check(updates_two_inputs, *args, target=target)
