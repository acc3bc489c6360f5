"""Timing and peak memory, on the CPU or a GPU."""

import itertools
import statistics
import time

import torch
from torch.utils._pytree import tree_leaves

from minductor.runtime import pools


def seconds(call, repeats=1):
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def in_turns(calls, rounds):
    """For each call, its time in every round. Taking turns makes noise fall on all of them."""
    repeats = {name: max(1, int(0.01 / seconds(call, 2))) for name, call in calls.items()}
    times = {name: [] for name in calls}
    for number in range(rounds):
        for name in list(calls)[:: 1 if number % 2 else -1]:
            calls[name]()
            times[name].append(seconds(calls[name], repeats[name]))
    return times


def ratio(times, name, reference="minductor"):
    """How many times as long `name` takes as `reference`: the median over the rounds."""
    return statistics.median(a / b for a, b in zip(times[name], times[reference], strict=True))


def peak_bytes(call, device):
    """The most that PyTorch's allocator holds during a call, beyond what it held before."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    pools._kept.clear()  # so that minductor's pool is allocated in the call, and counts
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def copy_of_as_many_bytes(tensors, device):
    """A plain copy that reads and writes, in all, as many bytes as `tensors` hold."""
    total = sum(t.nbytes for t in tree_leaves(tensors))
    source, target = torch.ones(2, max(total // 8, 1), device=device)
    return lambda: target.copy_(source)


def require_agreement(actual, expected):
    for a, e in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        error = (a.double() - e.double()).norm() / e.double().norm().clamp(min=1e-12)
        if a.dtype != e.dtype or not error <= (1e-2 if e.element_size() == 2 else 2e-4):
            raise AssertionError(f"the result differs from eager's by {error:.1e}")
