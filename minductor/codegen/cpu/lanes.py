"""This rewrite runs many columns, or many short rows, side by side.

A *vector* instruction does several iterations of the innermost loop at once, one in each *lane*.
That needs a long innermost loop that steps through memory one element at a time. A sum of each
column has none, since each step jumps a whole row. So the loop over columns is moved inside the
others. Here, for two threads, 32 columns become two *tiles* of 16 lanes:

    for i in range(32):                     for tile in range(2):
        acc = 0                                 for i in range(16):
        for r in range(100):                        acc[i] = 0
            acc += x[32*r + i]        ->        for r in range(100):
        out[i] = acc                                for i in range(16):
                                                        acc[i] += x[32*r + 16*tile + i]
                                                for i in range(16):
                                                    out[16*tile + i] = acc[i]

Each *local*, such as `acc`, gains a dimension, so that every lane has its own. A column still sees
its elements in the same order. Rows that are too short to fill a vector are treated the same way.

Inductor chooses the loop to vectorise in `TilingSelect`, in `codegen/cpp.py`.
"""

import math
from dataclasses import dataclass, replace

from sympy import Expr

from ...ir.layout import Buffer, Layout
from ...ir.simplify import simplify
from ...ir.symbols import Min, hint, variables
from ...ir.values import LoopBody
from ...scheduler.nests import iterations
from ...scheduler.passes import MAX_ROW_ELEMENTS
from ...scheduler.plan import KernelPlan, Step, loops_in, map_bodies, move_locals
from ...scheduler.scans import has_scans
from ..rewriting import Blocks, amount, applied, skipped
from ..target import PlanRewrite
from .config import CpuConfig

NAME = "tiling in lanes"
VECTOR = 8  # float32 elements in a vector of 256 bits
CACHE_LINE = 16  # float32 elements in the 64 bytes that memory is fetched in
MAX_COLUMN_LANES = 1024  # their accumulators must stay in the first-level cache
MAX_ROW_LANES = 128  # fewer, since here the rows themselves must stay in it too
SHORTEST_LONE_SCAN = 24  # a shorter row does not repay the extra loops that `scans.py` gives it


@dataclass(frozen=True)
class LaneChoice:
    wanted: bool
    reason: str


def choose_lanes(plan: KernelPlan, config: CpuConfig) -> LaneChoice:
    """Decide whether the iterations of the last outer loop should become lanes."""
    if not config.tiling:
        return LaneChoice(False, "the `tiling` option is off")
    if not plan.outer:
        return LaneChoice(False, "it has no outer loop to put in lanes")
    var = plan.outer[-1]
    inner = loops_in(plan.steps)
    for loop in inner:
        # Lanes go round each loop together, so they must agree on its limits.
        if var in variables(loop.start) | variables(loop.stop):
            return LaneChoice(
                False, f"the loop over {loop.var.name} has limits that use {var.name}"
            )
    if plan.walks_columns:
        return LaneChoice(True, f"it works down columns, while memory runs along {var.name}")

    if not inner:
        return LaneChoice(False, "it has no inner loop, so its last outer loop is innermost")
    for loop in inner:
        length = hint(loop.var.size)
        fills_vectors = length == VECTOR or length >= 2 * VECTOR
        if fills_vectors and (length >= SHORTEST_LONE_SCAN or not has_scans(plan)):
            has = f"the loop over {loop.var.name} has {amount(loop.var.size, 'iteration')}"
            return LaneChoice(False, f"{has}, and fills vectors by itself")
    if hint(var.size) < CACHE_LINE:
        has = f"the loop over {var.name} has only {amount(var.size, 'iteration')}"
        return LaneChoice(False, f"{has}, too few to be worth lanes")
    has = f"the loop over {inner[-1].var.name} has only {amount(inner[-1].var.size, 'iteration')}"
    return LaneChoice(True, f"{has}, which fill vectors badly")


def tile_in_lanes(plan: KernelPlan, config: CpuConfig, choice: LaneChoice) -> PlanRewrite:
    """Cut the last outer loop into tiles, and put a loop over a tile's lanes round every body."""
    if not choice.wanted:
        return skipped(NAME, plan, choice.reason)
    *others, var = plan.outer
    tiles = Blocks.of(plan, var, _lane_count(plan, config))
    lane = tiles.within

    # A local array may turn out long. With no more lanes than the loop has iterations, its copies
    # never take more memory than the whole tensor would.
    width = simplify(Min(lane.size, var.size))
    per_lane = {}
    for local in plan.locals:
        is_array = bool(local.layout.size)
        size = [*local.layout.size, width] if is_array else [lane.size]
        per_lane[local] = replace(local, layout=Layout.dense(size))

    def index_in_lane(local: Buffer, index: Expr) -> Expr:
        return index * width + lane

    def across_lanes(body: LoopBody) -> list[Step]:
        body = move_locals(body, per_lane, index_in_lane, {var: tiles.position})
        return [tiles.loop_within([body])]

    tiled = replace(
        plan,
        outer=(*others, *tiles.across),
        steps=map_bodies(plan.steps, across_lanes),
        locals=tuple(per_lane.values()),
    )
    outcome = f"{var.name} moves inside, in tiles of {amount(lane.size, 'lane')}"
    return applied(NAME, tiled, f"{choice.reason}, so {outcome}")


def _lane_count(plan: KernelPlan, config: CpuConfig) -> int:
    """How many lanes a tile has: as many as stay in the cache and leave every thread a tile.

    3000 columns on 2 threads would be 2 tiles of 1500, which is too wide. So they are 4 tiles of
    750, which is rounded up to 752, a whole number of cache lines.
    """
    *others, var = plan.outer
    columns = max(hint(var.size), 1)

    widest = MAX_COLUMN_LANES if plan.walks_columns else MAX_ROW_LANES
    for local in plan.locals:
        elements_per_lane = max(hint(local.layout.numel), 1)
        widest = min(widest, MAX_ROW_ELEMENTS // elements_per_lane)
    widest = max(widest, CACHE_LINE)

    other_iterations = max(hint(iterations(others)), 1)  # threads share these as well
    fewest_tiles = math.ceil(config.threads / other_iterations)
    tiles = fewest_tiles * math.ceil(columns / (fewest_tiles * widest))
    lanes = CACHE_LINE * math.ceil(columns / (tiles * CACHE_LINE))
    return min(lanes, config.max_lanes)
