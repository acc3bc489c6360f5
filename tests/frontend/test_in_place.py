"""An update of part of an input writes that part alone, unless something could tell."""

import pytest
import torch
import torch.nn.functional as F
from support import check, kernels, reasons, recording

import minductor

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
@pytest.mark.sampled(3)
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


def copies_whole(trace, size):
    """Whether the graph makes any buffer as large as a tensor of this size."""
    tasks = trace.graphs[0].stages["schedule"].tasks
    made = [b for task in tasks for b in task.writes if not b.storage.name.startswith("in_")]
    return any(buffer.layout.size == size for buffer in made)


def attend(cache, position, row):
    cache.index_copy_(2, position, row)
    return F.scaled_dot_product_attention(row + 1, cache, cache)


def attend_to_a_prefix(cache, position, row):
    cache[:, :, 5:6] = row
    return F.scaled_dot_product_attention(row, cache[:, :, :6], cache[:, :, :6])


def attend_in_two_layers(cache, position, row):
    for layer in cache[:1], cache[1:]:
        layer[:, :, position] = row[:1]
        row = F.scaled_dot_product_attention(row[:1], layer, layer)
    return row


@pytest.mark.parametrize("function", [attend, attend_to_a_prefix, attend_in_two_layers])
def test_a_cache_that_attention_reads_is_not_copied(function, target):
    cache, row = torch.randn(2, 2, 30, 8), torch.randn(2, 2, 1, 8)
    attention = {"_scaled_dot_product_flash_attention_for_cpu"}
    trace = check(function, cache, torch.tensor([3]), row, left_to_aten=attention, target=target)
    assert not copies_whole(trace, (2, 2, 30, 8)) and not copies_whole(trace, (1, 2, 30, 8))


@pytest.mark.parametrize("function", [attend, attend_to_a_prefix])
def test_a_cache_may_be_one_layer_of_a_larger_tensor(function, target):
    caches, position, row = torch.randn(3, 2, 2, 30, 8), torch.tensor([3]), torch.randn(2, 2, 1, 8)
    expected = caches.clone()
    for layer in (1, 2):
        trace = minductor.explain(
            function, caches[layer], position, row, options={"target": target}
        )
        torch.testing.assert_close(trace.result, function(expected[layer], position, row))
        assert not copies_whole(trace, (2, 2, 30, 8))
    torch.testing.assert_close(caches, expected)


def needs_the_version_in_between(cache, slots, rows):
    cache[slots] = rows
    middle = cache.clone()
    cache[0] = rows[0]
    return middle, cache + 1


def reads_the_first_version_last(cache, slots, rows):
    first = cache.index_copy(0, slots, rows)
    second = first.index_add(0, slots, rows)
    result = second - first
    cache.copy_(second)
    return result


def puts_back_an_older_row(cache, slots, rows):
    older = cache[0].index_copy(0, slots[1:], rows[0, :2])
    cache.copy_(cache.select_scatter(rows[1], 0, 0).select_scatter(older, 0, 0))


@pytest.mark.parametrize(
    "function", [needs_the_version_in_between, reads_the_first_version_last, puts_back_an_older_row]
)
def test_a_series_of_updates_keeps_the_versions_that_are_needed(function, args, target):
    check(function, *args, target=target)


ADDRESSES = []  # of the tensors that these operators were given to write to


@torch.library.custom_op("minductor_tests::add_into", mutates_args=("total",))
def add_into(term: torch.Tensor, total: torch.Tensor) -> None:
    ADDRESSES.append(total.untyped_storage().data_ptr())
    total.add_(100)  # which would show in `term`, if that were the same memory
    total.add_(term)


@torch.library.custom_op("minductor_tests::scale_all", mutates_args=("xs", "count"))
def scale_all(
    xs: list[torch.Tensor], count: torch.Tensor | None, *, by: float
) -> tuple[torch.Tensor, torch.Tensor]:
    ADDRESSES.append(xs[0].untyped_storage().data_ptr())
    for x in xs:
        x.mul_(by)
    return xs[0].sum(), xs[-1].sum()


scale_all.register_fake(lambda xs, count, *, by: (xs[0].new_empty(()), xs[0].new_empty(())))


def into_the_whole(x, row):
    add_into(row * 2, x)
    return x + 1


def into_views(x, row):
    before = x * 2
    add_into(row[:1], x[:, 1])
    add_into(row, x[2:])
    x[0] = row
    add_into(row[0], x.t()[1:, ::2])
    return before + x


def into_a_list(x, row):
    first, last = scale_all([x[0], row, x[2]], None, by=3.0)
    return first - last + x


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [into_the_whole, into_views, into_a_list])
@pytest.mark.sampled(3)
def test_a_custom_operator_writes_to_the_callers_memory(function, dynamic, target):
    options = {"target": target}
    compiled = torch.compile(function, backend=minductor, options=options, dynamic=dynamic)
    with recording() as trace:
        for layer in (1, 2, 0):  # no guard tells these apart
            ours, row = torch.arange(48.0).view(3, 4, 4), torch.arange(4.0)
            eagers = ours.clone()
            expected = function(eagers[layer], row.clone())
            ADDRESSES.clear()
            torch.testing.assert_close(compiled(ours[layer], row), expected)
            torch.testing.assert_close(ours, eagers)
            assert set(ADDRESSES) == {ours.data_ptr()}
    assert kernels(trace)


def test_a_custom_operator_writes_to_an_intermediate(target):
    def function(x):
        first, second = torch.zeros_like(x), torch.zeros_like(x)
        add_into(x + 1, first)
        add_into(first, second)
        return first, second * 2

    check(function, torch.randn(3, 4), left_to_aten={"add_into"}, target=target)


def reads_what_it_writes(x):
    add_into(x.clone(), x)
    return x + 1


def keeps_the_old_value(x):
    y = x * 2
    old = y.clone()
    add_into(x[0], y)
    return old + y


@pytest.mark.parametrize("function", [reads_what_it_writes, keeps_the_old_value])
def test_a_custom_operator_changes_nothing_that_is_still_needed(function, target):
    check(function, torch.randn(3, 4), left_to_aten={"add_into"}, target=target)


def test_a_custom_operator_with_updates_in_place_switched_off(target):
    options = {"target": target, "buffer_reuse": False}
    compiled = torch.compile(into_views, backend=minductor, options=options)
    ours, eagers, row = torch.arange(48.0), torch.arange(48.0), torch.arange(4.0)
    expected = into_views(eagers.view(3, 4, 4)[1], row)
    ADDRESSES.clear()
    torch.testing.assert_close(compiled(ours.view(3, 4, 4)[1], row), expected)
    torch.testing.assert_close(ours, eagers)
    assert ADDRESSES and ours.data_ptr() not in ADDRESSES
