"""This module turns a plan's loops into a few axes, and cuts those into blocks for a GPU.

A GPU starts a Triton kernel many times at once, and each copy is a *program*. A program works on
one *block* of elements, all at once, and Triton shares those out among the program's threads.
Threads run in groups of 32, called *warps*. A warp loads fastest if its threads ask for
neighbouring addresses.

An *axis* is one variable that counts through several loops. The outer loops, whose iterations are
independent, become the axis `x`. Here it is cut into blocks of 128, for 24 programs:

    for i0 in range(30):                            for x in range(3000):
        for i1 in range(100):                 ->        out[x] = a[x] + b[x % 100]
            j = 100*i0 + i1
            out[j] = a[j] + b[i1]

The inner loops of a reduction, which run along a *row*, become a second axis, `r`. A block is then
a rectangle. To sum each of 30 rows of 100, it is 8 along `x` by 128 along `r`, for 4 programs. Each
side of a block is a power of two, and the emitter masks the part that overhangs. There is a program
for each block along `x`. A row that is longer than a block is taken by one program, in a loop.

A row here is whatever is reduced, so for `x.sum(0)` it is a column of the matrix. Neighbours in
memory then lie along `x`, and the plan `walks_columns`. Each run along a row is a *pass*. A size
that is a symbol counts as its *hint*, the value that it had when the graph was traced.

A matrix product has three axes, which `products.py` describes.

Inductor's counterparts are the iteration ranges of `codegen/simd.py`, and the block sizes in
`runtime/triton_heuristics.py`.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ...ir.dtypes import dtype_name
from ...ir.layout import Buffer
from ...ir.symbols import ONE, LoopVar, hint, loop_var
from ...ir.values import Store
from ...options import Options
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, loops_in, stores_in
from ...scheduler.scans import has_scans
from ..rewriting import (
    amount,
    applied,
    as_one_loop,
    float_sums,
    is_flat,
    skipped,
    substitute,
    widen,
)
from ..target import PlanRewrite
from ..transposes import Transpose, find_transpose
from . import products
from .as_written import in_registers, mask_uneven_loops, second_axis
from .config import WARP, GpuConfig, next_power_of_2
from .spilling import spill_arrays
from .usual import is_usual

NAME = "blocking"
ELEMENTS_PER_THREAD = 8  # two 128-bit loads of float32
SUMS_PER_THREAD = 32  # of a matrix product, which stay in its registers
ENOUGH_PROGRAMS = 64  # a small tensor gets small blocks, to make up to this many programs
SMALLEST_POINTWISE_BLOCK = 4 * WARP  # one 128-bit load of float32 for each thread of a warp
SHORTEST_COLUMN_BLOCK = 2  # for configurations whose blocks are narrower than two warps
SERIAL_BLOCKS = (WARP, 1)  # a thread for each value of x, which takes its steps one at a time
HAS_ATOMIC_ADD = (torch.float32, torch.float64, torch.int32, torch.int64)


class Style(enum.Enum):
    """What the second axis is."""

    POINTWISE = "there is none"
    TILED = "another outer loop, along which some operand is contiguous"
    PERSISTENT = "a row that fits in one block, and so stays in registers between passes"
    LOOPED = "a longer row, taken a block at a time in every pass"
    SERIAL = "steps that may not race, such as a scatter's writes, taken one at a time"
    DOT = "the columns of a matrix product, whose depth is a third axis"


@dataclass(frozen=True)
class BlockPlan:
    """A plan that is written in its axes, and all else that the emitter needs."""

    plan: KernelPlan  # any of its loops that is not one of `axes` takes one step at a time
    style: Style
    axes: tuple[LoopVar, ...]
    blocks: tuple[int, ...]  # the length of a block along each axis
    spilled: tuple[Buffer, ...] = ()  # rows that do not fit in registers, and need a tensor
    rewrites: tuple[PlanRewrite, ...] = ()  # how all this was decided, for the trace

    @property
    def num_warps(self) -> int:
        if self.style is Style.SERIAL:
            return 1  # no element may be in two threads, or one could miss the other's write
        if self.style is Style.DOT:
            rows, columns, _ = self.blocks
            return max(1, rows * columns // (WARP * SUMS_PER_THREAD))
        return max(1, math.prod(self.blocks) // (WARP * ELEMENTS_PER_THREAD))


def in_blocks(plan: KernelPlan, options: Options) -> BlockPlan:
    """The style, axes and blocks that the Triton target gives `plan` under these options."""
    return choose_blocks(plan, GpuConfig.of(options))


def choose_blocks(plan: KernelPlan, config: GpuConfig) -> BlockPlan:
    """Choose for a plan that is *usual*: one that is pointwise, a reduction or a scatter."""
    if plan.kind == "contraction":
        return _contraction(plan, config)
    if has_scans(plan):  # no one has rewritten it: they would have been given plain loops
        return _reduction(plan, _inner_loops(plan), config)
    if not is_usual(plan):  # only a user's pass or target can make such a plan
        return _as_written(plan, config)
    inner = _inner_loops(plan)
    if inner and plan.locals:  # a reduction keeps its running totals in local variables
        return _reduction(plan, inner, config)

    # A scatter writes where its data say, so that two iterations may write to the same element.
    # Inner loops with no locals are a scatter's. So is a store with a `mode`, such as `+=`.
    store = stores_in(plan.steps)[0]
    is_scatter = bool(inner) or store.mode is not None
    if is_scatter and (objection := _objection_to_racing(store)) is not None:
        flat, axes = _along_rows(plan, inner)
        return _block_plan(flat, Style.SERIAL, axes, SERIAL_BLOCKS, objection)

    if config.tiling and is_flat(plan) and (transpose := find_transpose(plan, config.transposes)):
        return _tiled(plan, transpose, config)
    if is_scatter:
        why = "its scatter's writes can be made all at once"
    elif config.tiling:
        why = "it has no row to reduce, and no transposed load that is worth tiling"
    else:
        why = "it has no row to reduce, and the `tiling` option is off"
    return _pointwise(plan, inner, config, why)


def _inner_loops(plan: KernelPlan) -> list[LoopVar]:
    """The loops over a row. In a usual plan, every pass over the row has the same ones."""
    for step in plan.steps:
        if isinstance(step, Loop):
            return [loop.var for loop in loops_in([step])]
    return []


def _objection_to_racing(store: Store) -> str | None:
    """Why a scatter's writes cannot be made all at once, as eager makes them; None if they can.

    An *atomic* addition lets no other write come between its read and its write.
    """
    has_atomic = store.mode == "sum" and store.buffer.dtype in HAS_ATOMIC_ADD
    if store.mode is not None and not has_atomic:
        return f"its scatter, a {store.mode} of {store.buffer.dtype}, cannot be an atomic addition"
    if torch.are_deterministic_algorithms_enabled():
        return "its scatter must be deterministic"
    return None


def _pointwise(
    plan: KernelPlan, inner: Sequence[LoopVar], config: GpuConfig, why: str
) -> BlockPlan:
    # The loop that follows memory comes last, so that neighbouring threads get neighbours.
    loops = [*inner, *plan.outer] if plan.walks_columns else [*plan.outer, *inner]
    x, mapping = as_one_loop("x", loops)
    flat = replace(plan, outer=(x,), steps=substitute(bodies(plan.steps), mapping))
    block = next_power_of_2(hint(x.size) // ENOUGH_PROGRAMS)
    block = max(block, SMALLEST_POINTWISE_BLOCK)
    block = min(block, config.block_elements)
    return _block_plan(flat, Style.POINTWISE, (x,), (block,), why)


def _tiled(plan: KernelPlan, transpose: Transpose, config: GpuConfig) -> BlockPlan:
    """Give the loop that the transposed loads follow an axis of its own, `y`."""
    x, x_mapping = as_one_loop("x", [var for var in plan.outer if var != transpose.along])
    y, y_mapping = as_one_loop("y", [transpose.along])
    flat = replace(plan, outer=(x, y), steps=substitute(plan.steps, x_mapping | y_mapping))
    why = f"it reads {transpose.buffer_names} transposed"
    return _block_plan(flat, Style.TILED, (x, y), (config.tile_side, config.tile_side), why)


def _reduction(plan: KernelPlan, inner: Sequence[LoopVar], config: GpuConfig) -> BlockPlan:
    flat, (x, r) = _along_rows(plan, inner)
    x_block, r_block = _row_blocks(plan, x, r, config)
    if not r.size.is_Integer:
        style, why = Style.LOOPED, "the length of a row is known only at run time"
    elif r.size <= r_block:
        style, why = Style.PERSISTENT, "a row fits in one block"
    elif plan.walks_columns:
        style, why = Style.LOOPED, "memory runs along x, which leaves too little of a block for r"
    else:
        style, why = Style.LOOPED, "a row is longer than a block"
    return _block_plan(flat, style, (x, r), (x_block, r_block), why)


def _contraction(plan: KernelPlan, config: GpuConfig) -> BlockPlan:
    """Blocks for `tl.dot`, or else those of an ordinary reduction."""
    if (objection := products.objection_to_dot(plan, config)) is not None:
        blocked = choose_blocks(replace(plan, kind="loops"), config)
        rewrites = (skipped(products.NAME, plan, objection), *blocked.rewrites)
        return replace(blocked, rewrites=rewrites)

    flat, axes = products.in_product_axes(plan)
    blocks = products.product_blocks(flat, axes, config)
    total, left, _ = flat.locals
    how = f"`tl.dot` multiplies {dtype_name(left.dtype)} and adds in {dtype_name(total.dtype)}"
    multiplying = applied(products.NAME, flat, f"it has rows and columns, so {how}")
    blocking = applied(
        NAME, flat, _describe(Style.DOT, axes, blocks, "each program has a block of results")
    )
    return BlockPlan(flat, Style.DOT, axes, blocks, rewrites=(multiplying, blocking))


def _along_rows(
    plan: KernelPlan, inner: Sequence[LoopVar]
) -> tuple[KernelPlan, tuple[LoopVar, LoopVar]]:
    """The plan with `x` for its outer loops and `r` for the loops of each pass, and those axes."""
    x, x_mapping = as_one_loop("x", plan.outer)
    r, r_mapping = as_one_loop("r", inner)
    steps: list[Step] = []
    for step in plan.steps:
        body = substitute(bodies([step]), x_mapping | r_mapping)
        steps += Loop.over([r], body) if isinstance(step, Loop) else body
    return replace(plan, outer=(x,), steps=tuple(steps)), (x, r)


def _row_blocks(plan: KernelPlan, x: LoopVar, r: LoopVar, config: GpuConfig) -> tuple[int, int]:
    """Give `r` as much of a block as a row needs, and fill up the block with more rows."""
    room_for_r = config.block_elements
    if plan.walks_columns:  # memory runs along x, so x needs a warp's width of the block
        room_for_r = max(config.block_elements // WARP, SHORTEST_COLUMN_BLOCK)
    row_length = hint(r.size)
    if not r.size.is_Integer:  # it may be longer in a later call
        row_length = max(row_length, WARP)
    r_block = min(next_power_of_2(row_length), room_for_r)

    room_for_x = max(config.block_elements // r_block, 1)
    x_block = min(next_power_of_2(hint(x.size)), room_for_x)
    return x_block, r_block


def _block_plan(
    flat: KernelPlan, style: Style, axes: tuple[LoopVar, ...], blocks: tuple[int, ...], why: str
) -> BlockPlan:
    """Record the choice of blocks, and spill the arrays that do not fit in them."""
    blocking = applied(NAME, flat, _describe(style, axes, blocks, why))
    spilling, spilled = spill_arrays(flat, is_one_block=style is Style.PERSISTENT)
    return BlockPlan(spilling.plan, style, axes, blocks, spilled, (blocking, spilling))


def _describe(style: Style, axes: Sequence[LoopVar], blocks: Sequence[int], why: str) -> str:
    parts = [why if style is Style.DOT else f"{why}, so it is {style.name.lower()}"]
    for axis, block in zip(axes, blocks, strict=True):
        parts.append(f"{axis.name} has {amount(axis.size, 'value')}, in blocks of {block}")
    return "; ".join(parts)


def _as_written(plan: KernelPlan, config: GpuConfig) -> BlockPlan:
    """Blocks for a plan that has none of the usual shapes. A first reading can skip this."""
    plan = widen(plan, float_sums(plan))
    x, mapping = as_one_loop("x", plan.outer)
    steps = substitute(mask_uneven_loops(plan.steps, set(plan.outer)), mapping)
    flat = replace(plan, outer=(x,), steps=steps)
    spilling, spilled = spill_arrays(flat, is_one_block=False)

    r = second_axis(spilling.plan)
    final = in_registers(spilling.plan, r)
    if r is None:
        style, axes, blocks = Style.SERIAL, (x, loop_var("r", ONE)), SERIAL_BLOCKS
        outcome = "its loops all take one iteration at a time"
    else:
        style, axes, blocks = Style.LOOPED, (x, r), _row_blocks(plan, x, r, config)
        outcome = "its innermost loops count along r, and others take one iteration at a time"
    blocking = applied(
        NAME, flat, _describe(style, axes, blocks, "it has none of the usual shapes")
    )
    rewrites = blocking, spilling, applied("keeping loops as written", final, outcome)
    return BlockPlan(final, style, axes, blocks, spilled, rewrites)
