"""This rewrite does a large transpose in squares that are small enough to stay in the cache.

Memory is fetched in *lines* of 64 bytes, and the *cache* keeps those that were fetched lately. In
`a + b.t()`, the last loop walks along a row of `a`, but down a column of `b`. That *sweep* uses one
element from each line of `b`. The next sweep wants their neighbours, and if `b` is large the lines
are gone by then. Nor can a vector be loaded from a column. So each square of `b`, or *tile*, is
first copied along its own rows, which uses whole lines, and is turned over on the way:

    for i in range(512):
        for j in range(512):
            out[i, j] = a[i, j] + b[j, i]

becomes

    for I in range(8):
        for J in range(8):
            for j in range(64):
                for i in range(64):
                    tile[i, j] = b[64*J + j, 64*I + i]
            for i in range(64):
                for j in range(64):
                    out[64*I + i, 64*J + j] = a[64*I + i, 64*J + j] + tile[i, j]

Where a size is not a multiple of 64, the last tiles are short. `i` and `j` are both *outer* loops,
since they run over the result. A plan with other loops, such as those of a sum, is left alone.

The arithmetic now walks along all its operands, and `squares.py` gives the copy vectors too.

To work in squares without the copy would not do. Rows that lie a power of two apart compete for the
same few places in the cache, and even 64 of them would keep evicting each other.

Inductor's counterpart is `CppTile2DKernel`, in `codegen/cpp.py`.
"""

from dataclasses import replace

from ...ir.layout import Layout
from ...ir.symbols import hint
from ...ir.values import LoopBody, Store
from ...scheduler.accesses import stride
from ...scheduler.plan import KernelPlan, stores_in
from ..rewriting import (
    Blocks,
    amount,
    applied,
    is_flat,
    loading_from,
    local_arrays,
    skipped,
    substitute,
)
from ..target import PlanRewrite
from ..transposes import Transpose, find_transpose
from .config import SQUARE_SIDE, CpuConfig

NAME = "tiling of transposes"


def tile_transposes(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    if not config.tiling:
        return skipped(NAME, plan, "the `tiling` option is off")
    if not is_flat(plan):
        return skipped(NAME, plan, "it has inner loops, and only pointwise work is done in squares")
    reordered = _along_the_stores(plan)
    transpose = find_transpose(reordered, config.transposes)
    if transpose is None:  # a plain load has no mask, and its index does not come from data
        small = config.transposes.small_bytes
        return skipped(NAME, plan, f"it has no plain transposed load of more than {small} bytes")

    last = reordered.outer[-1]
    side = config.tile_side
    sweep = f"{last.name} sweeps across {amount(last.size, 'row')} of {transpose.buffer_names}"
    if hint(last.size) < min(SQUARE_SIDE, side):
        return skipped(NAME, plan, f"{sweep}, and so few stay in the cache")
    reason = f"{sweep}, so it is copied in tiles of up to {side} by {side}"
    return applied(NAME, _in_squares(reordered, transpose, side), reason)


def _along_the_stores(plan: KernelPlan) -> KernelPlan:
    """Put last the loop along which every store walks, so that only loads can be transposed."""
    stores = stores_in(plan.steps)
    for var in reversed(plan.outer):
        if all(stride(store.index, var) == 1 for store in stores):
            others = [other for other in plan.outer if other != var]
            return replace(plan, outer=(*others, var))
    return plan


def _in_squares(plan: KernelPlan, transpose: Transpose, side: int) -> KernelPlan:
    """Make the loops at the top of this file.

    `row` is the old `i`. For `rows`, `across` is the new `I`, `within` the new `i`, `start` is
    `64*I`, and `position` is `64*I + i`.
    """
    row, column = transpose.along, plan.outer[-1]
    rows = Blocks.of(plan, row, side)
    columns = Blocks.of(plan, column, side)

    layout = Layout.dense([rows.within.size, columns.within.size])
    tiles = local_arrays(plan, transpose.loads, "tile", layout)
    # `row` becomes `64*I + i` at the end, so taking away the tile's corner leaves `tile[i, j]`.
    place = layout.position([row, column]) - layout.position([rows.start, columns.start])

    fill_tiles = []
    for load, tile in tiles.items():
        copy = LoopBody((Store(tile, place, load),))
        fill_tiles.append(columns.loop_within([rows.loop_within([copy])]))
    compute = rows.loop_within([columns.loop_within(loading_from(plan.steps, tiles, place))])
    others = [var for var in plan.outer if var not in (row, column)]
    return replace(
        plan,
        outer=(*others, *rows.across, *columns.across),
        steps=substitute([*fill_tiles, compute], {row: rows.position, column: columns.position}),
        locals=(*plan.locals, *tiles.values()),
    )
