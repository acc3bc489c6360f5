"""Runs a kernel on several threads, each of which does a share of its numbered steps.

A *launcher* is a function `(kernel's address, arguments, steps, threads)`. It returns the kernel's
*faults*, which are bits that say what went wrong. With 10 steps and 3 threads, the threads run the
kernel on the steps 0 to 2, 3 to 5 and 6 to 9.

The threads are PyTorch's own, which come from the OpenMP library. They are already awake from the
last ATen call, whereas a second pool would compete with them for the same cores. Inductor's C++
gets them with `#pragma omp parallel`, from `codegen/cpp.py`. We call the function that this pragma
compiles to.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from llvmlite import binding as llvm

from ..torch_internals.tensors import NATIVE_LIBRARY
from . import jit

# A kernel as C sees it: (arguments, start, stop) -> faults. ctypes releases the GIL around it.
Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)
Launcher = Callable[[int, bytes, int, int], int]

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
#         GOMP_parallel(share, job, threads)  # calls share(job) on each thread, and waits
#         return job.faults
OPENMP_LAUNCHER = """
%job = type { ptr, ptr, i64, i64 }  ; kernel, arguments, steps, faults
declare void @minductor_GOMP_parallel(ptr, ptr, i32, i32)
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
  call void @minductor_GOMP_parallel(ptr @share, ptr %shared, i32 %threads, i32 0)
  %done = load %job, ptr %shared
  %faults = extractvalue %job %done, 3
  ret i64 %faults
}
"""


def openmp_launcher() -> Launcher | None:
    """A launcher on PyTorch's threads, or None if this build of PyTorch does not expose them."""
    # Looking a symbol up in a library also searches the libraries that it links to.
    library = ctypes.CDLL(NATIVE_LIBRARY)
    for name in ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"):
        if not hasattr(library, name):
            return None
        llvm.add_symbol(f"minductor_{name}", ctypes.cast(library[name], ctypes.c_void_p).value)
    address = jit.load(jit.to_object(OPENMP_LAUNCHER), "minductor_launch")
    parameters = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int32
    return ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(address)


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

    return launch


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
