"""Keeps the memory for large intermediate buffers from one call to the next.

A *pool* is one block of memory, in which `scheduler/pooling.py` has given each such buffer a place:

    pool = take_pool(500000, empty_cpu)
    buf0 = alloc_from_pool(pool, 0, (1000, 100), (100, 1), torch.float32)
    ...
    keep_pool(pool)

All graphs share the pools, but a call has its own from `take_pool` to `keep_pool`. So calls on
several threads, or one inside another, never meet. A call that raises does not hand its pool back,
and Python frees it like any other tensor. There is no lock, which a `fork` could leave shut.

Inductor's wrappers also have an `alloc_from_pool`, but allocate their pools afresh in each call.
"""

import collections
import contextlib
from collections.abc import Callable

import torch

from .tensors import Shape, reinterpret

MAX_KEPT_BYTES = 128 * 1024 * 1024  # for all the pools that no call is using

Allocator = Callable[[Shape, Shape, torch.dtype], torch.Tensor]


class Pool:
    def __init__(self, size: int, empty: Allocator) -> None:
        self.size, self.empty = size, empty
        self.memory = empty((size,), (1,), torch.uint8)
        self.views: dict[torch.dtype, torch.Tensor] = {}  # of `memory`, which are slow to make


_kept: collections.deque[Pool] = collections.deque()  # its `append` and `pop` are thread-safe


def take_pool(size: int, empty: Allocator) -> Pool:
    """A pool of at least `size` bytes: the one that was last kept if it will do, or else a new one.

    `empty` is the module's `empty_cpu`. A tool that replaces that, to watch what the module
    allocates, is asked for a pool too.
    """
    try:
        pool = _kept.pop()
    except IndexError:  # none is kept
        return Pool(size, empty)
    if pool.size >= size and pool.empty is empty:
        return pool
    del pool  # to free it before the new one is made
    return Pool(size, empty)


def alloc_from_pool(
    pool: Pool, offset: int, size: Shape, stride: Shape, dtype: torch.dtype
) -> torch.Tensor:
    """Like `empty_cpu`, but the tensor's memory is the pool's, from byte number `offset` on."""
    if dtype not in pool.views:
        pool.views[dtype] = pool.memory.view(dtype)
    return reinterpret(pool.views[dtype], size, stride, offset // dtype.itemsize)


def keep_pool(pool: Pool) -> None:
    """Keep a pool for a later call, and free the oldest ones if that makes too much."""
    if pool.size > MAX_KEPT_BYTES:
        return
    _kept.append(pool)
    while len(_kept) > 1 and sum(kept.size for kept in _kept.copy()) > MAX_KEPT_BYTES:
        with contextlib.suppress(IndexError):  # other threads have taken them all meanwhile
            _kept.popleft()
