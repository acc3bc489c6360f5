"""The arrays that a kernel makes on the heap for its own use."""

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
    for address in addresses_for([*range(40), 5000, 1 << 19]):
        assert address != 0 and address % 64 == 0


def test_a_local_that_is_too_large_is_null():
    assert addresses_for([1 << 58]) == [0]
