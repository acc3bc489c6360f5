"""Kernels run on as many threads as repay their start, whichever library those come from."""

import ctypes.util
import dataclasses
import sys

import pytest
import torch
from support import LOW_THRESHOLDS, check, run_python
from torch import randn

from minductor.runtime import threads


def thread_counts(monkeypatch, launcher):
    """A list that will gain the number of threads of each threaded launch."""
    counts = []

    def launch(address, arguments, steps, count):
        counts.append(count)
        return launcher.launch(address, arguments, steps, count)

    monkeypatch.setattr(threads, "launcher", lambda: dataclasses.replace(launcher, launch=launch))
    return counts


def test_the_threads_are_pytorchs_own():
    assert "OpenMP" in torch.__config__.parallel_info()
    assert threads.launcher().start_cost == 1


@pytest.mark.parametrize("count", [1, 3])
def test_kernels_follow_torchs_thread_count(count, monkeypatch):
    counts = thread_counts(monkeypatch, threads.launcher())
    torch.set_num_threads(count)
    check(torch.exp, randn(500, 500))
    assert counts == [count] * (count > 1)


def test_python_threads_start_only_for_more_work_than_openmps(monkeypatch):
    middling, large = randn(100_000), randn(4_000_000)
    counts = thread_counts(monkeypatch, threads.launcher())
    check(torch.sigmoid, middling)
    assert counts == [2]

    counts = thread_counts(monkeypatch, threads.pool_launcher())
    check(torch.sigmoid, middling)
    assert counts == []
    check(torch.sigmoid, large)
    assert counts == [2]


def test_python_threads_report_a_fault_from_any_share(monkeypatch):
    counts = thread_counts(monkeypatch, threads.pool_launcher())
    compiled = torch.compile(lambda x, i: x[i], backend="minductor", options=LOW_THRESHOLDS)
    with pytest.raises(IndexError):
        compiled(randn(999), torch.arange(1000))
    assert counts == [2]


@pytest.mark.skipif(sys.platform != "linux", reason="it loads a second OpenMP beside GCC's")
@pytest.mark.skipif(not ctypes.util.find_library("omp"), reason="it needs LLVM's libomp")
def test_threads_can_be_started_as_on_windows():
    """LLVM's library is Intel's, opened up, and has the same functions."""
    output = run_python(
        """
        import ctypes.util, threading
        from minductor.runtime import threads

        threads.OPENMP_LIBRARY = ctypes.util.find_library("omp")
        del threads.WAYS[threads.AS_GCC_DOES]
        shares = {}

        @threads.Entry
        def kernel(arguments, start, stop):
            shares[threading.get_ident()] = arguments, start, stop
            return 1 << start

        address = ctypes.cast(kernel, ctypes.c_void_p).value
        print(bin(threads.openmp_launcher().launch(address, b"x", 10, 3)), sorted(shares.values()))
        """
    )
    assert output.strip() == "0b1001001 [(b'x', 0, 3), (b'x', 3, 6), (b'x', 6, 10)]"
