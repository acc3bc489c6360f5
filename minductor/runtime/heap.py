"""Gives kernels the memory for local arrays that are too large for the stack.

A kernel gets such an array with `allocate` and gives it back with `release`, once on each thread in
each call. The C library's `free` may return a large block to the operating system, and the next
call would then pay a *page fault* for every page of it. So some blocks are kept, in a table:

    32 KiB    block   block   -       ...       Each row is a *shelf*, with blocks of one size.
    64 KiB    -       block   -       ...       An array of 40 KiB gets a block of 64, and leaves
    ...                                         the rest of it untouched.

A thread takes a block, or puts one back, with an *atomic* instruction, which no other thread can
come in the middle of. So there is no lock. `pools.py` does this job for the buffers between
kernels. Inductor's C++ kernels, from `codegen/cpp.py`, make their local buffers in each call.
"""

import functools

from llvmlite import binding as llvm

from . import jit

ALLOCATE, RELEASE = "minductor_allocate", "minductor_release"

# This is LLVM IR, since a kernel cannot call Python. There are 8 shelves, for 32 KiB to 4 MiB, with
# 15 places on each. So at most 120 MiB is kept, and only as much as was once in use. It means:
#
#     def minductor_allocate(size):
#         shelf = the number of the first shelf whose blocks would be large enough
#         if shelf < 8:
#             for k in range(15):
#                 if block := atomically take what is at place(shelf, k):
#                     return block
#             size = 32768 << shelf
#         start = malloc(size + 80)
#         block = (start + 79) // 64 * 64       # on a cache line, with room for a note before it
#         block[-2], block[-1] = start, shelf
#         return block
#
#     def minductor_release(block):
#         start, shelf = block[-2], block[-1]
#         if shelf < 8:
#             for k in range(15):
#                 if atomically put block at place(shelf, k), if that is empty:
#                     return
#         free(start)
#
#     def place(shelf, k):
#         # Each thread starts at a place of its own, so that it tends to get the block that is
#         # still in its cache. Threads are told apart by where their stacks are.
#         return table[shelf][(address of the stack // 2**20 + k) % 15]
HEAP = """
@table = internal global [8 x [15 x ptr]] zeroinitializer
declare ptr @malloc(i64)
declare void @free(ptr)
declare i64 @llvm.ctlz.i64(i64, i1)  ; counts the zero bits on the left
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.uadd.sat.i64(i64, i64)  ; adds, and never wraps round
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)  ; `&` for an address

define ptr @minductor_allocate(i64 %size) {
entry:
  %at_least = call i64 @llvm.umax.i64(i64 %size, i64 32768)
  %last_byte = sub i64 %at_least, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last_byte, i1 false)
  %shelf = sub i64 49, %zeros  ; 32767 has 49
  %has_shelf = icmp ult i64 %shelf, 8
  br i1 %has_shelf, label %look, label %make
look:
  %k = phi i64 [0, %entry], [%next_k, %next]
  %place = call ptr @place(i64 %shelf, i64 %k)
  %kept = atomicrmw xchg ptr %place, ptr null acquire
  %is_empty = icmp eq ptr %kept, null
  br i1 %is_empty, label %next, label %found
next:
  %next_k = add i64 %k, 1
  %has_more = icmp ult i64 %next_k, 15
  br i1 %has_more, label %look, label %make
found:
  ret ptr %kept
make:
  %shelf_size = shl i64 32768, %shelf
  %block_size = select i1 %has_shelf, i64 %shelf_size, i64 %at_least
  %padded = call i64 @llvm.uadd.sat.i64(i64 %block_size, i64 80)
  %start = call ptr @malloc(i64 %padded)
  %has_failed = icmp eq ptr %start, null
  br i1 %has_failed, label %failed, label %align
failed:
  ret ptr null
align:
  %beyond = getelementptr i8, ptr %start, i64 79
  %block = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  %start_note = getelementptr i64, ptr %block, i64 -2
  %shelf_note = getelementptr i64, ptr %block, i64 -1
  store ptr %start, ptr %start_note
  store i64 %shelf, ptr %shelf_note
  ret ptr %block
}

define void @minductor_release(ptr %block) {
entry:
  %is_null = icmp eq ptr %block, null
  br i1 %is_null, label %done, label %read_note
read_note:
  %start_note = getelementptr i64, ptr %block, i64 -2
  %shelf_note = getelementptr i64, ptr %block, i64 -1
  %start = load ptr, ptr %start_note
  %shelf = load i64, ptr %shelf_note
  %has_shelf = icmp ult i64 %shelf, 8
  br i1 %has_shelf, label %look, label %discard
look:
  %k = phi i64 [0, %read_note], [%next_k, %next]
  %place = call ptr @place(i64 %shelf, i64 %k)
  %outcome = cmpxchg ptr %place, ptr null, ptr %block release monotonic
  %is_kept = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_kept, label %done, label %next
next:
  %next_k = add i64 %k, 1
  %has_more = icmp ult i64 %next_k, 15
  br i1 %has_more, label %look, label %discard
discard:
  call void @free(ptr %start)
  br label %done
done:
  ret void
}

define internal ptr @place(i64 %shelf, i64 %k) {
  %on_stack = alloca i8
  %address = ptrtoint ptr %on_stack to i64
  %thread = lshr i64 %address, 20
  %moved = add i64 %thread, %k
  %column = urem i64 %moved, 15
  %place = getelementptr [15 x ptr], ptr @table, i64 %shelf, i64 %column
  ret ptr %place
}
"""


@functools.cache
def load() -> None:
    """Compile both functions, so that kernels can be linked to them. Call it under `jit.lock`."""
    llvm.add_symbol(ALLOCATE, jit.load(jit.to_object(HEAP), ALLOCATE))
    llvm.add_symbol(RELEASE, jit.address_of(RELEASE))


def is_used_by(code: bytes) -> bool:
    """Whether an object file calls either function. It lists the names of all that it calls."""
    return ALLOCATE.encode() in code or RELEASE.encode() in code
