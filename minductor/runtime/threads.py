"""Runs a kernel on several threads, each of which does a share of its numbered steps.

With 10 steps and 3 threads, the threads run the kernel on the steps 0 to 2, 3 to 5 and 6 to 9. Each
gets back the kernel's *faults*, which are bits that say what went wrong.

The threads are PyTorch's own, which come from the OpenMP library. They are already awake from the
last ATen call, whereas a second pool would compete with them for the same cores. Inductor's C++
gets them with `#pragma omp parallel`, from `codegen/cpp.py`. We call the function that this pragma
compiles to.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from ..torch_internals.tensors import NATIVE_LIBRARY
from . import jit

# A kernel as C sees it: (arguments, start, stop) -> faults. ctypes releases the GIL around it.
Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)

# Where PyTorch's OpenMP is. Looking a symbol up in a library also searches the libraries that it
# links to, except on Windows.
OPENMP_LIBRARY = "libiomp5md.dll" if sys.platform == "win32" else NATIVE_LIBRARY

# A Python thread is slow to wake, and repays that only on about this many times as much work as one
# of OpenMP's does.
POOL_START_COST = 32


@dataclass(frozen=True)
class Launcher:
    # (kernel's address, arguments, steps, threads) -> faults
    launch: Callable[[int, bytes, int, int], int]
    start_cost: int = 1

    def threads_for(self, steps: int, max_threads: int) -> int:
        """How many threads to use on work that would repay `max_threads` of OpenMP's."""
        return min(max_threads // self.start_cost, steps, torch.get_num_threads())


# Thread t of n takes steps [steps * t / n, steps * (t + 1) / n). A fixed share means that it meets
# the same part of a tensor in one kernel after another, while that part is still in its cache.
# This is LLVM IR, so that the threads run no Python. It means:
#
#     def share(job):
#         t, n = omp_get_thread_num(), omp_get_num_threads()
#         job.faults |= job.kernel(job.arguments, job.steps * t // n, job.steps * (t + 1) // n)
#
#     def minductor_launch(kernel, arguments, steps, threads):
#         job = Job(kernel, arguments, steps, faults=0)
#         run_on_threads(job, threads)  # calls share(job) on each thread, and waits
#         return job.faults
OPENMP_LAUNCHER = """
%job = type { ptr, ptr, i64, i64 }  ; kernel, arguments, steps, faults
declare i32 @minductor_omp_get_thread_num()
declare i32 @minductor_omp_get_num_threads()

define internal void @share(ptr %shared) {
  %job = load %job, ptr %shared
  %kernel = extractvalue %job %job, 0
  %arguments = extractvalue %job %job, 1
  %steps = extractvalue %job %job, 2
  %t32 = call i32 @minductor_omp_get_thread_num()
  %n32 = call i32 @minductor_omp_get_num_threads()
  %t = zext i32 %t32 to i64
  %n = zext i32 %n32 to i64
  %before = mul i64 %steps, %t
  %after = add i64 %before, %steps
  %start = udiv i64 %before, %n
  %stop = udiv i64 %after, %n
  %faults = call i64 %kernel(ptr %arguments, i64 %start, i64 %stop)
  %all_faults = getelementptr %job, ptr %shared, i32 0, i32 3
  atomicrmw or ptr %all_faults, i64 %faults monotonic
  ret void
}

define i64 @minductor_launch(ptr %kernel, ptr %arguments, i64 %steps, i32 %threads) {
  %job0 = insertvalue %job zeroinitializer, ptr %kernel, 0
  %job1 = insertvalue %job %job0, ptr %arguments, 1
  %job2 = insertvalue %job %job1, i64 %steps, 2
  %shared = alloca %job
  store %job %job2, ptr %shared
  call void @run_on_threads(ptr %shared, i32 %threads)
  %done = load %job, ptr %shared
  %faults = extractvalue %job %done, 3
  ret i64 %faults
}
"""

# OpenMP does not say what the pragma compiles to, so there are two ways to write `run_on_threads`.
# GCC's is in PyTorch for Linux and macOS, and Intel's in PyTorch for Windows.
AS_GCC_DOES = """
declare void @minductor_GOMP_parallel(ptr, ptr, i32, i32)

define internal void @run_on_threads(ptr %shared, i32 %threads) {
  call void @minductor_GOMP_parallel(ptr @share, ptr %shared, i32 %threads, i32 0)
  ret void
}
"""
AS_INTEL_DOES = """
declare i32 @minductor___kmpc_global_thread_num(ptr)
declare void @minductor___kmpc_push_num_threads(ptr, i32, i32)
declare void @minductor___kmpc_fork_call(ptr, i32, ptr, ...)

; Each call says where in the source its pragma stands, for profilers. We have no such place.
@nowhere = internal constant [23 x i8] c";unknown;unknown;0;0;;\\00"
@place = internal global { i32, i32, i32, i32, ptr } { i32 0, i32 2, i32 0, i32 0, ptr @nowhere }

define internal void @task(ptr %id_in_process, ptr %id_in_team, ptr %shared) {
  call void @share(ptr %shared)
  ret void
}

define internal void @run_on_threads(ptr %shared, i32 %threads) {
  %id = call i32 @minductor___kmpc_global_thread_num(ptr @place)
  call void @minductor___kmpc_push_num_threads(ptr @place, i32 %id, i32 %threads)
  call void (ptr, i32, ptr, ...)
    @minductor___kmpc_fork_call(ptr @place, i32 1, ptr @task, ptr %shared)
  ret void
}
"""
# The functions of the library's that each way calls.
WAYS = {
    AS_GCC_DOES: ("GOMP_parallel",),
    AS_INTEL_DOES: ("__kmpc_global_thread_num", "__kmpc_push_num_threads", "__kmpc_fork_call"),
}


def openmp_launcher() -> Launcher | None:
    """A launcher on PyTorch's threads, or None if this build of PyTorch does not expose them."""
    try:
        library = ctypes.CDLL(OPENMP_LIBRARY)
    except OSError:
        return None
    for run_on_threads, functions in WAYS.items():
        names = (*functions, "omp_get_thread_num", "omp_get_num_threads")
        if all(hasattr(library, name) for name in names):
            for name in names:
                jit.provide(f"minductor_{name}", library[name])
            address = jit.load(jit.to_object(OPENMP_LAUNCHER + run_on_threads), "minductor_launch")
            parameters = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int32
            return Launcher(ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(address))
    return None


def pool_launcher() -> Launcher:
    """A launcher on Python threads: slower to start, but it works everywhere."""
    pool = ThreadPoolExecutor(thread_name_prefix="minductor")

    def launch(address: int, arguments: bytes, steps: int, threads: int) -> int:
        def share(t: int) -> int:
            start, stop = steps * t // threads, steps * (t + 1) // threads
            return Entry(address)(arguments, start, stop)

        futures = [pool.submit(share, t) for t in range(1, threads)]
        faults = 0
        try:
            faults = share(0)
        finally:  # even after Ctrl-C, no thread may outlive the tensors that it writes
            for future in futures:
                faults |= future.result()
        return faults

    return Launcher(launch, POOL_START_COST)


_forked = False


@functools.cache
def launcher() -> Launcher:
    """The launcher that this process uses: the one on PyTorch's threads, if it can be had."""
    with jit.lock:
        if _forked:
            return pool_launcher()
        return openmp_launcher() or pool_launcher()


def _after_fork() -> None:
    """Stop using OpenMP, which would wait forever for the threads of the parent process."""
    global _forked
    _forked = True
    launcher.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
