"""Cuts outer loops into tiles, so that the innermost loop is long and runs along memory.

Inductor's counterparts are `TilingSelect` and `CppTile2DKernel`, in `codegen/cpp.py`.
"""

import math
from dataclasses import replace

from ...ir import ops
from ...ir.layout import Buffer, Layout
from ...ir.simplify import simplify
from ...ir.symbols import LoopVar, Min, hint, variables
from ...ir.values import LoopBody, Store, Value
from ...scheduler.nests import iterations, stride
from ...scheduler.passes import MAX_ROW_ELEMENTS
from ...scheduler.plan import KernelPlan, Step, loops_in, map_bodies
from ..rewriting import Blocks, crossing_loads, substitute, unused_name

CACHE_LINE = 16  # in float32 elements
MAX_LANES = 1024  # their accumulators must stay in the first-level cache
SHORT_ROW_LANES = 128
TILE = 64


def wants_lanes(plan: KernelPlan) -> bool:
    """Columns are contiguous across lanes. A short row would fill little of a vector by itself."""
    if not plan.outer:
        return False
    loops = loops_in(plan.steps)
    if any(plan.outer[-1] in variables(loop.start) | variables(loop.stop) for loop in loops):
        return False  # lanes go round each loop together, so they must agree on its limits
    lengths = [hint(loop.var.size) for loop in loops]
    is_short = bool(lengths) and all(n < 16 and n != 8 for n in lengths)
    has_many_rows = hint(plan.outer[-1].size) >= CACHE_LINE
    return plan.walks_columns or (is_short and has_many_rows)


def tile_lanes(plan: KernelPlan, workers: int, block_size: int) -> KernelPlan:
    """Run many outer iterations side by side, as the lanes of a new innermost loop.

    Every local gains a last dimension, with one element for each lane.
    """
    *others, var = plan.outer
    blocks = Blocks.of(plan, var, min(_lane_count(plan, workers), block_size))
    lane = blocks.within
    # A row may turn out long. With no more lanes than there are, it never outgrows its tensor.
    width = simplify(Min(lane.size, var.size))
    widened = {}
    for local in plan.locals:
        size = [*local.layout.size, width] if local.layout.size else [lane.size]
        widened[local] = replace(local, layout=Layout.dense(size))

    def read_lane(value: Value) -> Value:
        if value.op == "load" and value.buffer in widened:
            local, index = widened[value.buffer], value.index * width + lane
            return ops.make("load", value.dtype, *value.args, index=index, detail=local)
        return value

    def write_lane(store: Store) -> Store:
        if store.buffer not in widened:
            return store
        index = simplify(store.index * width + lane)
        return replace(store, buffer=widened[store.buffer], index=index)

    def across_lanes(body: LoopBody) -> list[Step]:
        stores = ops.rewrite(body, {var: blocks.position}, read_lane).stores
        return [blocks.loop_within([LoopBody(tuple(map(write_lane, stores)))])]

    steps = map_bodies(plan.steps, across_lanes)
    return replace(plan, outer=(*others, *blocks.across), steps=steps, locals=(*widened.values(),))


def _lane_count(plan: KernelPlan, workers: int) -> int:
    """As many as stay in cache and leave every thread a tile, in whole cache lines."""
    *others, var = plan.outer
    columns = max(hint(var.size), 1)
    per_lane = max((hint(local.layout.numel) for local in plan.locals), default=1)
    widest = min(MAX_LANES if plan.walks_columns else SHORT_ROW_LANES, MAX_ROW_ELEMENTS // per_lane)
    tiles = math.ceil(workers / max(hint(iterations(others)), 1))
    tiles *= math.ceil(columns / (tiles * max(widest, CACHE_LINE)))
    return CACHE_LINE * math.ceil(columns / (tiles * CACHE_LINE))


def tile_transposes(plan: KernelPlan, block_size: int) -> KernelPlan:
    """Work in squares where one tensor is read across the rows of the others.

    Each square of that tensor is first copied to a local, along its own rows. Read where they
    are, rows that lie a power of two apart would keep evicting each other from the cache.
    """
    if (crossing := crossing_loads(plan, block_size)) is None:
        return plan
    (slow, loads), (*others, fast) = crossing, plan.outer
    if not any(_outgrows_cache(load, fast, block_size) for load in loads):
        return plan
    rows, columns = (Blocks.of(plan, var, min(TILE, block_size)) for var in (slow, fast))
    layout = Layout.dense([columns.within.size, rows.within.size])
    tiles: dict[Value, Buffer] = {}
    for k, load in enumerate(loads):
        name = unused_name(plan, f"tile{k}")
        tiles[load] = replace(load.buffer, name=name, layout=layout, alias_of=None)
    # The copies are written in the old variables, so that one substitution serves both loops.
    place = layout.position([fast, slow]) - layout.position(
        [columns.position - columns.within, rows.position - rows.within]
    )

    def from_tile(value: Value) -> Value:
        return ops.load(tiles[value], place) if value in tiles else value

    fill = LoopBody(tuple(Store(tile, place, load) for load, tile in tiles.items()))
    compute = map_bodies(plan.steps, lambda body: [ops.rewrite(body, {}, from_tile)])
    steps = (
        columns.loop_within([rows.loop_within([fill])]),
        rows.loop_within([columns.loop_within(compute)]),
    )
    return replace(
        plan,
        outer=(*(var for var in others if var != slow), *rows.across, *columns.across),
        steps=substitute(steps, {slow: rows.position, fast: columns.position}),
        locals=(*plan.locals, *tiles.values()),
    )


def _outgrows_cache(load: Value, fast: LoopVar, block_size: int) -> bool:
    """Whether the lines that one sweep loads are gone by the next, which wants their neighbours."""
    # Lines that lie a multiple of 4096 bytes apart can use only one place in 64 in the cache.
    step = stride(load.index, fast) * load.dtype.itemsize
    return hint(fast.size) * max(math.gcd(step, 1 << 16), 64) > 64 * block_size
