"""A kernel plan in; the same work over at most two axes, and the size of a block on each, out.

All outer loops become one axis, `x`, which is cut into blocks for the GPU's programs to share.
Neighbouring threads take neighbouring values of `x`, so loads coalesce if memory follows it.
All inner loops become a second axis, `r`. Inductor's counterparts are the iteration ranges of
`codegen/simd.py`, and the block sizes in `runtime/triton_heuristics.py`.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from sympy import Expr

from ...ir.layout import Buffer
from ...ir.simplify import unflatten
from ...ir.symbols import ONE, LoopVar, hint, loop_var
from ...ir.values import Store
from ...options import Options
from ...scheduler.nests import iterations
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, loops_in
from ..rewriting import crossing_loads, float_sums, substitute, widen
from .as_written import in_registers, mask_uneven_loops, second_axis, spill_arrays
from .usual import is_usual

BLOCK_ELEMENTS = 1024  # with 8 for each thread, a block is 4 warps and uses few registers
ELEMENTS_PER_THREAD = 8  # two 128-bit loads of float32
WARP = 32
HAS_ATOMIC_ADD = (torch.float32, torch.float64, torch.int32, torch.int64)


class Style(enum.Enum):
    """What the second axis is."""

    POINTWISE = "there is none"
    TILED = "another outer loop, along which some operand is contiguous"
    PERSISTENT = "a row that fits in one block, and so stays in registers between passes"
    LOOPED = "a longer row, taken a block at a time in every pass"
    SERIAL = "steps that may not race, such as a scatter's writes, taken one at a time"


@dataclass(frozen=True)
class BlockPlan:
    plan: KernelPlan  # any of its loops that is not one of `axes` takes one step at a time
    style: Style
    axes: tuple[LoopVar, ...]
    blocks: tuple[int, ...]
    spilled: tuple[Buffer, ...] = ()  # rows that do not fit in registers, and need a tensor

    @property
    def num_warps(self) -> int:
        if self.style is Style.SERIAL:
            return 1  # no element may be in two threads, or one could miss the other's write
        return max(1, self.blocks[0] * (*self.blocks, 1)[1] // (WARP * ELEMENTS_PER_THREAD))


def in_blocks(plan: KernelPlan, options: Options) -> BlockPlan:
    largest = min(BLOCK_ELEMENTS, _power_of_two(options.block_size))
    if not is_usual(plan):
        return _as_written(plan, largest)
    passes = [step for step in plan.steps if isinstance(step, Loop)]
    inner = [loop.var for loop in loops_in(passes[:1])]
    if inner and plan.locals:
        return _reduction(plan, inner, largest)
    store = bodies(plan.steps)[0].stores[0]
    is_scatter = bool(inner) or store.mode is not None  # else each element is written once
    if is_scatter and not _may_race(store):
        flat, x, r = _with_rows(plan, inner)
        return BlockPlan(flat, Style.SERIAL, (x, r), (WARP, 1))

    loops = [*inner, *plan.outer] if plan.walks_columns else [*plan.outer, *inner]
    crossing = crossing_loads(plan, options.block_size) if options.tiling else None
    groups = {"x": loops}
    if crossing is not None:
        groups = {"x": [var for var in loops if var != crossing[0]], "y": [crossing[0]]}
    axes, mapping = _flatten(groups)
    flat = replace(plan, outer=axes, steps=substitute(bodies(plan.steps), mapping))
    if crossing is not None:
        return BlockPlan(flat, Style.TILED, axes, (min(WARP, largest),) * 2)
    # A small tensor gets small blocks, so that there are still many programs to share out.
    block = min(largest, max(4 * WARP, _power_of_two(hint(axes[0].size) // 64)))
    return BlockPlan(flat, Style.POINTWISE, axes, (block,))


def _may_race(store: Store) -> bool:
    """Whether a scatter's writes can all be made at once, as eager makes them on a GPU."""
    is_atomic = store.mode == "sum" and store.buffer.dtype in HAS_ATOMIC_ADD
    return (store.mode is None or is_atomic) and not torch.are_deterministic_algorithms_enabled()


def _reduction(plan: KernelPlan, inner: Sequence[LoopVar], largest: int) -> BlockPlan:
    flat, x, r = _with_rows(plan, inner)
    blocks = _row_blocks(plan, x, r, largest)
    if r.size.is_Integer and r.size <= blocks[1]:
        return BlockPlan(flat, Style.PERSISTENT, (x, r), blocks)
    flat, spilled = spill_arrays(flat)
    return BlockPlan(flat, Style.LOOPED, (x, r), blocks, spilled)


def _row_blocks(plan: KernelPlan, x: LoopVar, r: LoopVar, largest: int) -> tuple[int, int]:
    # Columns are contiguous along x, so x needs a warp's width of the block.
    longest = max(largest // WARP, 2) if plan.walks_columns else largest
    row = min(
        longest, _power_of_two(hint(r.size) if r.size.is_Integer else max(hint(r.size), WARP))
    )
    return min(max(largest // row, 1), _power_of_two(hint(x.size))), row


def _as_written(plan: KernelPlan, largest: int) -> BlockPlan:
    """Blocks for a plan that has none of the usual shapes."""
    plan = widen(plan, float_sums(plan))
    (x,), mapping = _flatten({"x": plan.outer})
    steps = substitute(mask_uneven_loops(plan.steps, set(plan.outer)), mapping)
    flat, spilled = spill_arrays(replace(plan, outer=(x,), steps=steps))
    r = second_axis(flat)
    flat = in_registers(flat, r)
    if r is None:
        return BlockPlan(flat, Style.SERIAL, (x, loop_var("r", ONE)), (WARP, 1), spilled)
    return BlockPlan(flat, Style.LOOPED, (x, r), _row_blocks(plan, x, r, largest), spilled)


def _with_rows(plan: KernelPlan, inner: Sequence[LoopVar]) -> tuple[KernelPlan, LoopVar, LoopVar]:
    (x, r), mapping = _flatten({"x": plan.outer, "r": inner})
    steps: list[Step] = []
    for step in plan.steps:
        steps += Loop.over(
            [r] if isinstance(step, Loop) else [], substitute(bodies([step]), mapping)
        )
    return replace(plan, outer=(x,), steps=tuple(steps)), x, r


def _flatten(
    groups: Mapping[str, Sequence[LoopVar]],
) -> tuple[tuple[LoopVar, ...], dict[Expr, Expr]]:
    """One new variable for each group of loops, and each old one as a digit of it."""
    axes, mapping = [], dict[Expr, Expr]()
    for name, loops in groups.items():
        axes.append(loop_var(name, iterations(loops)))
        mapping |= dict(zip(loops, unflatten(axes[-1], [v.size for v in loops]), strict=True))
    return tuple(axes), mapping


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
