"""Arranges a plan's outer loops for vectors, caches and threads.

Inductor's counterparts are `TilingSelect` and `decide_parallel_depth`, in `codegen/cpp.py`.
"""

import math
from dataclasses import replace

from ...ir import ops
from ...ir.layout import Layout
from ...ir.symbols import hint
from ...ir.values import LoopBody, Value
from ...options import Options
from ...scheduler.nests import MemoryDep, iterations, stride, traffic
from ...scheduler.plan import KernelPlan, Loop, Step, bodies
from .rewriting import Blocks, map_bodies, substitute

CACHE_LINE = 16  # in float32 elements
MAX_COLUMNS = 1024  # their accumulators must stay in the first-level cache
TILE = 32
STEPS_PER_THREAD = 8  # with this many, one step more or less leaves no thread idle for long


def tile_columns(plan: KernelPlan, workers: int, options: Options) -> KernelPlan:
    """Reduce many neighbouring columns at once, so that the innermost loop runs along memory.

    Each scalar local becomes an array, with one element for each column.
    """
    if not plan.walks_columns or any(local.layout.size for local in plan.locals):
        return plan
    *others, column = plan.outer
    tiles = math.ceil(workers / max(hint(iterations(others)), 1))
    tiles *= math.ceil(hint(column.size) / (tiles * MAX_COLUMNS)) or 1
    width = CACHE_LINE * math.ceil(max(hint(column.size), 1) / (tiles * CACHE_LINE))
    blocks = Blocks.of(column, min(width, options.block_size))
    lane = blocks.within
    arrays = {local: replace(local, layout=Layout.dense([lane.size])) for local in plan.locals}

    def read_lane(value: Value) -> Value:
        is_local = value.op == "load" and value.detail in arrays
        return ops.load(arrays[value.detail], lane) if is_local else value

    def across_lanes(body: LoopBody) -> list[Step]:
        stores = (
            replace(store, buffer=arrays[store.buffer], index=lane)
            if store.buffer in arrays
            else store
            for store in ops.rewrite(body, {column: blocks.position}, read_lane).stores
        )
        return [blocks.loop_within([LoopBody(tuple(stores))])]

    steps = map_bodies(plan.steps, across_lanes)
    return replace(plan, outer=(*others, blocks.block), steps=steps, locals=tuple(arrays.values()))


def tile_transposes(plan: KernelPlan, options: Options) -> KernelPlan:
    """Work in small squares where one tensor is read across the rows of the others.

    A cache line that is loaded for one element is then still there when its neighbours are wanted.
    """
    if len(plan.outer) < 2 or not _is_flat(plan):
        return plan
    *others, fast = plan.outer
    loads = [MemoryDep(v.detail, v.index, False) for body in bodies(plan.steps) for v in body.loads]
    across = [
        var
        for load in loads
        for var in others
        if stride(load.index, var) == 1
        and stride(load.index, fast) >= CACHE_LINE
        and traffic(load) > options.block_size * 8
    ]
    if not across:
        return plan
    size = min(TILE, options.block_size)
    rows, columns = Blocks.of(across[0], size), Blocks.of(fast, size)
    steps = substitute(plan.steps, {across[0]: rows.position, fast: columns.position})
    outer = (*(var for var in others if var != across[0]), rows.block, columns.block)
    return replace(plan, outer=outer, steps=(rows.loop_within([columns.loop_within(steps)]),))


def share_between_threads(plan: KernelPlan, workers: int, block_size: int) -> KernelPlan:
    """Keep as few outer loops as give every thread enough steps, and make the rest serial.

    A kernel counts through its outer loops with one flat step, and divides to recover them.
    """
    outer, steps = list(plan.outer), plan.steps
    enough = STEPS_PER_THREAD * workers
    count = next((k for k in range(1, len(outer)) if hint(iterations(outer[:k])) >= enough), None)
    if count is None and len(outer) > 1 and _is_flat(plan):
        # The innermost loop has to stay a plain loop, or it would not be vectorised.
        if hint(outer[-1].size) <= block_size:
            count = len(outer) - 1
        else:
            blocks = Blocks.of(outer[-1], block_size)
            steps = (blocks.loop_within(substitute(steps, {outer[-1]: blocks.position})),)
            outer[-1] = blocks.block
    count = count or len(outer)
    return replace(plan, outer=tuple(outer[:count]), steps=Loop.over(outer[count:], steps))


def _is_flat(plan: KernelPlan) -> bool:
    return not any(isinstance(step, Loop) for step in plan.steps)
