"""This rewrite does a large transpose in squares that are small enough to stay in the cache.

Memory is fetched in *lines* of 64 bytes, and the *cache* keeps those that were fetched lately. In
`a + b.t()`, the last loop walks along a row of `a`, but down a column of `b`. That *sweep* uses one
element from each line of `b`. The next sweep wants their neighbours, and if `b` is large the lines
are gone by then. So each square of `b`, or *tile*, is first copied along its own rows, which uses
whole lines:

    for i in range(512):
        for j in range(512):
            out[i, j] = a[i, j] + b[j, i]

becomes

    for I in range(8):
        for J in range(8):
            for j in range(64):
                for i in range(64):
                    tile[j, i] = b[64*J + j, 64*I + i]
            for i in range(64):
                for j in range(64):
                    out[64*I + i, 64*J + j] = a[64*I + i, 64*J + j] + tile[j, i]

Where a size is not a multiple of 64, the last tiles are short. `i` and `j` are both *outer* loops,
since they run over the result. A plan with other loops, such as those of a sum, is left alone.

To work in squares without the copy would not do. Rows that lie a power of two apart compete for the
same few places in the cache, and even 64 of them would keep evicting each other.

Inductor's counterpart is `CppTile2DKernel`, in `codegen/cpp.py`.
"""

import math
from dataclasses import replace

from ...ir import ops
from ...ir.layout import Buffer, Layout
from ...ir.symbols import LoopVar, hint
from ...ir.values import LoopBody, Store, Value
from ...scheduler.accesses import stride
from ...scheduler.plan import KernelPlan, Step, map_bodies
from ..rewriting import Blocks, applied, is_flat, skipped, substitute, unused_name
from ..target import PlanRewrite
from ..transposes import Transpose, find_transpose
from .config import CACHE_LINE_BYTES, CpuConfig

NAME = "tiling of transposes"
CACHE_PERIOD = 1 << 16  # lines this many bytes apart compete for the same places in the cache


def tile_transposes(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not config.tiling:
        return skipped(NAME, plan, "the `tiling` option is off")
    if not is_flat(plan):
        return skipped(NAME, plan, "it has inner loops, and only pointwise work is done in squares")
    transpose = find_transpose(plan, config.transposes)
    if transpose is None:  # a plain load has no mask, and its index does not come from data
        small = config.transposes.small_bytes
        return skipped(NAME, plan, f"it has no plain transposed load of more than {small} bytes")

    last = plan.outer[-1]
    needed = max(_cache_for_one_sweep(load, last) for load in transpose.loads)
    sweep = f"a sweep of {last.name} across {transpose.buffer_names} needs {needed} bytes of cache"
    if needed <= config.cache_bytes:
        return skipped(NAME, plan, f"{sweep}, and {config.cache_bytes} are assumed")
    side = config.tile_side
    reason = f"{sweep}, over the {config.cache_bytes} assumed, so tiles are up to {side} by {side}"
    return applied(NAME, _in_squares(plan, transpose, side), reason)


def _cache_for_one_sweep(load: Value, last: LoopVar) -> int:
    """How many bytes of cache it takes to keep all the lines that one run of `last` loads.

    A line's address decides where in the cache it may go. Lines that lie 2048 bytes apart can use
    only one place in 32, so each of them counts as 2048 bytes and not as 64. What matters is the
    largest power of two that divides the distance. For lines 400 bytes apart that is only 16, so
    they spread over the whole cache, and count as 64.
    """
    bytes_apart = stride(load.index, last) * load.dtype.itemsize
    bytes_per_line = max(math.gcd(bytes_apart, CACHE_PERIOD), CACHE_LINE_BYTES)
    return hint(last.size) * bytes_per_line


def _in_squares(plan: KernelPlan, transpose: Transpose, side: int) -> KernelPlan:
    """Make the loops at the top of this file.

    `row` is the old `i`. For `rows`, `across` is the new `I`, `within` the new `i`, `start` is
    `64*I`, and `position` is `64*I + i`.
    """
    row, column = transpose.along, plan.outer[-1]
    rows = Blocks.of(plan, row, side)
    columns = Blocks.of(plan, column, side)

    layout = Layout.dense([columns.within.size, rows.within.size])
    tiles: dict[Value, Buffer] = {}
    for number, load in enumerate(transpose.loads):
        name = unused_name(plan, f"tile{number}")
        tiles[load] = replace(load.buffer, name=name, layout=layout, alias_of=None)
    # `row` becomes `64*I + i` at the end, so taking away the tile's corner leaves `tile[j, i]`.
    place = layout.position([column, row]) - layout.position([columns.start, rows.start])

    def load_from_tile(value: Value) -> Value:
        return ops.load(tiles[value], place) if value in tiles else value

    def using_tiles(body: LoopBody) -> list[Step]:
        return [ops.rewrite(body, {}, load_from_tile)]

    copy = LoopBody(tuple(Store(tile, place, load) for load, tile in tiles.items()))
    fill_tiles = columns.loop_within([rows.loop_within([copy])])
    compute = rows.loop_within([columns.loop_within(map_bodies(plan.steps, using_tiles))])
    others = [var for var in plan.outer if var not in (row, column)]
    return replace(
        plan,
        outer=(*others, *rows.across, *columns.across),
        steps=substitute([fill_tiles, compute], {row: rows.position, column: columns.position}),
        locals=(*plan.locals, *tiles.values()),
    )
