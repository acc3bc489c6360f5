"""The arrays that a kernel makes on the heap for its own use."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from numba import float32, int64

from minductor.runtime.intrinsics import allocate, is_null, release
from minductor.runtime.launcher import kernel, pointer
from minductor.runtime.scalars import Scalar, inline, llvm_type


@inline
def address_of(array: Scalar) -> Scalar:
    return array.new(array.builder.ptrtoint(array.value, llvm_type(int64)), int64)


@kernel
def allocate_each(start: int64, stop: int64, lengths: pointer(int64), addresses: pointer(int64)):
    for i in range(start, stop):
        array = allocate(float32, lengths[i])
        addresses[i] = address_of(array)
        if not is_null(array):
            for k in range(lengths[i]):
                array[k] = -1
        release(array)
    return 0


def addresses_for(lengths):
    addresses = torch.empty(len(lengths), dtype=torch.int64)
    allocate_each(torch.tensor(lengths), addresses, steps=len(lengths))
    return addresses.tolist()


def test_a_local_is_aligned_to_a_cache_line():
    for address in addresses_for([*range(40), 8192, 8193, 1 << 20, (1 << 20) + 1]):
        assert address != 0 and address % 64 == 0


def test_a_local_that_is_too_large_is_null():
    assert addresses_for([1 << 58]) == [0]


@kernel
def fill_two(start: int64, stop: int64, wrong: pointer(int64), length: int64, seed: int64):
    for i in range(start, stop):
        a, b = allocate(int64, length), allocate(int64, length)
        for k in range(length):
            a[k], b[k] = seed + i, -seed - i
        release(allocate(int64, length))
        for k in range(length):
            wrong[i] += (a[k] != seed + i) + (b[k] != -seed - i)
        release(a)
        release(b)
    return 0


def test_locals_that_are_in_use_at_once_never_overlap():
    def count_wrong(seed):
        wrong = torch.zeros(200, dtype=torch.int64)
        fill_two(wrong, 5000, seed * 1000, steps=200, max_threads=2)
        return wrong.sum().item()

    with ThreadPoolExecutor(8) as threads:  # which want more blocks than a shelf has places
        assert list(threads.map(count_wrong, range(16))) == [0] * 16


def test_a_local_keeps_its_pages_between_calls():
    resource = pytest.importorskip("resource")
    wrong, length = torch.zeros(1, dtype=torch.int64), 1 << 19  # two arrays of 1,024 pages
    fill_two(wrong, length, 1, steps=1)
    fill_two(wrong, length, 1, steps=1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(5):
        fill_two(wrong, length, 1, steps=1)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 1500
