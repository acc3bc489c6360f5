"""This module finds the transposed loads of a kernel, which the CPU and GPU targets then tile.

A load's *stride* along a loop is how far its index moves at each iteration. The scheduler orders
the loops so that most accesses have a stride of 1 along the last. In `a + b.t()` they cannot all:

    for i0 in range(512):
        for i1 in range(512):
            out[512*i0 + i1] = a[512*i0 + i1] + b[i0 + 512*i1]

The load of `b` is *transposed*: its stride is 1 along `i0`, and 512 along the last loop. Inductor
looks for the same thing in `TilingSelect`, in `codegen/cpp.py`.
"""

from dataclasses import dataclass

from ..ir.symbols import LoopVar
from ..ir.values import Value, indirect_variables
from ..scheduler.accesses import MemoryDep, stride, traffic
from ..scheduler.plan import KernelPlan, bodies, stores_in

LONG_STRIDE = 16  # float32 elements this far apart never share a cache line
BYTES_PER_BLOCK_SIZE = 8  # which by default gives 32 KiB, the size of a first-level cache


@dataclass(frozen=True)
class TransposeLimits:
    """Which transposed loads are worth tiling. Each target's configuration holds one of these."""

    least_stride: int  # along the last loop, in elements
    small_bytes: int  # a load that touches no more than this is left alone

    @staticmethod
    def of(block_size: int) -> "TransposeLimits":
        return TransposeLimits(min(LONG_STRIDE, block_size), BYTES_PER_BLOCK_SIZE * block_size)


@dataclass(frozen=True)
class Transpose:
    loads: list[Value]
    along: LoopVar  # the outer loop along which they have a stride of 1

    @property
    def buffer_names(self) -> str:
        return ", ".join(dict.fromkeys(load.buffer.name for load in self.loads))


def find_transpose(plan: KernelPlan, limits: TransposeLimits) -> Transpose | None:
    """The largest group of loads that are transposed in the same way, in a plan of outer loops."""
    if not plan.outer:
        return None
    *others, last = plan.outer
    loads = _movable_loads(plan)
    best = None
    for var in others:
        found = [load for load in loads if _is_transposed(load, var, last, limits)]
        if found and (best is None or len(found) > len(best.loads)):
            best = Transpose(found, along=var)
    return best


def _movable_loads(plan: KernelPlan) -> list[Value]:
    """The loads that can be made ahead of all the bodies, as they are to fill a tile."""
    all_bodies = bodies(plan.steps)
    changed = {store.buffer for store in stores_in(all_bodies[:-1])}  # the last stores too late
    movable = []
    for body in all_bodies:
        for load in body.loads:
            has_mask = bool(load.args)
            if not (has_mask or indirect_variables(load.index) or load.buffer in changed):
                movable.append(load)
    return movable


def _is_transposed(load: Value, var: LoopVar, last: LoopVar, limits: TransposeLimits) -> bool:
    return (
        stride(load.index, var) == 1
        and stride(load.index, last) >= limits.least_stride
        and traffic(MemoryDep(load.buffer, load.index, is_write=False)) > limits.small_bytes
    )
