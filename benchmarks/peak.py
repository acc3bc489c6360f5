"""How much arithmetic a workload's products hold, and the most that this processor could do."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from numba import float32, int64
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from minductor.codegen.cpu.processor import host_processor
from minductor.runtime.intrinsics import fma
from minductor.runtime.launcher import kernel, pointer
from minductor.runtime.vectors import load_vector, store_vector

# Enough sums to hide the latency of a multiply-add, and few enough to stay in 16 registers.
LANES = 4 * host_processor().lanes(torch.float32)
SUMS = 3
ROUNDS = 2_000_000


def count_flops(call: Callable[[], Any]) -> int:
    """Two for each multiply-add in eager's products. Masked parts of an attention count too."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def multiply_and_add(start: int64, stop: int64, data: pointer(float32)):
    for thread in range(start, stop):
        first = SUMS * LANES * thread
        a = load_vector(data, first, LANES)
        b = load_vector(data, first + LANES, LANES)
        c = load_vector(data, first + 2 * LANES, LANES)
        for _ in range(ROUNDS):
            a, b, c = fma(a, a, a), fma(b, b, b), fma(c, c, c)
        store_vector(data, first, a)
        store_vector(data, first + LANES, b)
        store_vector(data, first + 2 * LANES, c)
    return 0


def peak_call() -> tuple[Callable[[], None], int]:
    """A call that does nothing but float32 multiply-adds on every thread, and its flops."""
    threads = torch.get_num_threads()
    data = torch.zeros(threads * SUMS * LANES)
    call = functools.partial(kernel(multiply_and_add), data, steps=threads, max_threads=threads)
    return call, 2 * threads * SUMS * LANES * ROUNDS
