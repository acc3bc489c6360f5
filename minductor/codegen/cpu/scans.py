"""These rewrites find vectors in loops that combine each term with those before it.

LLVM cannot vectorise a loop in which each iteration waits for the one before, unless it is a plain
sum or the like. A `reduce` may take its terms in any order, so it is *spread* over lanes, each of
which has a state of its own. The lanes are combined at the end:

                                            for lane in range(16):
    for r in range(64):                         lanes[lane] = identity
        best = reduce(f, x[r])      ->      for block in range(4):
                                                for lane in range(16):
                                                    lanes[lane] = f(lanes[lane], x[16*block + lane])
                                            for lane in range(16):
                                                best = reduce(f, lanes[lane])

A `scan` must take its terms in order. But it is *isolated* in a loop of its own, so that the work
on either side of it can use vectors:

                                            for block in range(4):
    for r in range(256):                        for r in range(64):
        y[r] = log(                 ->              terms[r] = exp(x[64*block + r])
            scan(add, exp(x[r])))               for r in range(64):
                                                    sums[r] = scan(add, terms[r])
                                                for r in range(64):
                                                    y[64*block + r] = log(sums[r])

Neither is needed where `lanes.py` runs many rows side by side. A first reading can skip this file.
Inductor's `codegen/cpp.py` vectorises the reductions that it knows by name, and has no scans.
"""

import math

import torch

from ...ir import ops
from ...ir.combining import apply, assign, combining_values, loads, replacing, whole_state
from ...ir.layout import Buffer
from ...ir.simplify import simplify
from ...ir.symbols import ZERO, LoopVar, ceil_div, loop_var
from ...ir.values import Combine, LoopBody, Store, in_order
from ...scheduler.plan import KernelPlan, Loop, Step, bodies, loops_in
from ...scheduler.scans import NewLocals, as_plain_loops, rewrite_passes, without_stores_of
from ..rewriting import Blocks, applied, skipped
from ..target import PlanRewrite
from .config import CpuConfig

SPREADING, ISOLATING, ORDERING = "spreading of reductions", "isolating of scans", "ordering"
VECTORS_OF_STATES = 2  # so that one can be worked on while the other's result is awaited
GROUP = 4  # terms. An addition of floats takes about as long as it takes to start this many
MAX_GROUPED_COST = 4  # instructions. Groups nearly double the arithmetic


def order_scans(plan: KernelPlan, config: CpuConfig, in_lanes: bool) -> list[PlanRewrite]:
    """Make the rewrites after which no `scan` or `reduce` is left."""
    if in_lanes or not config.vectorization:
        reason = "rows will run side by side" if in_lanes else "the `vectorization` option is off"
        rewrites = [skipped(SPREADING, plan, reason), skipped(ISOLATING, plan, reason)]
    else:
        spreading = _spread_reductions(plan, config)
        rewrites = [spreading, _isolate_scans(spreading.plan, config)]
    plain = as_plain_loops(rewrites[-1].plan)
    return [*rewrites, applied(ORDERING, plain, "each state is carried along in variables")]


def _has_scan(a_pass: Step) -> bool:
    return any(value.op == "scan" for body in bodies([a_pass]) for value in body.values)


def _in_blocks(plan: KernelPlan, a_pass: Step, size: int) -> tuple[list[LoopVar], Blocks, LoopBody]:
    """Cut a pass's innermost loop into blocks. Return the loops round one, those, and the body."""
    *around, innermost = [loop.var for loop in loops_in([a_pass])]
    blocks = Blocks.of(plan, innermost, size)
    (body,) = bodies([a_pass])
    return [*around, *blocks.across], blocks, ops.rewrite(body, {innermost: blocks.position})


def _spread_reductions(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    lane_count = min(VECTORS_OF_STATES * config.processor.lanes(torch.float32), config.max_lanes)

    def spread(a_pass: Step, new_locals: NewLocals) -> list[Step]:
        if _has_scan(a_pass):
            return [a_pass]
        around, blocks, body = _in_blocks(plan, a_pass, lane_count)
        lane = blocks.within
        before: list[Step] = []
        after: list[Step] = []
        while combining := combining_values(body):
            value = combining[0]
            combine, result = value.combine, whole_state(value)
            lanes = new_locals.holding(result, "lanes", [lane.size])
            before += Loop.over([lane], (assign(lanes, combine.identity, lane),))
            body, final_stores = without_stores_of(body, result)
            updated = apply(combine, loads(lanes, lane), value.args)
            body = LoopBody(body.stores + assign(lanes, updated, lane).stores)
            across_lanes = whole_state(value, terms=loads(lanes, lane))
            after += Loop.over([lane], (replacing(final_stores, result, across_lanes),))
        return [*before, *Loop.over(around, (blocks.loop_within([body]),)), *after]

    spread_out = rewrite_passes(plan, spread)
    if spread_out is plan:
        return skipped(SPREADING, plan, "it has no pass with a `reduce` and no `scan`")
    return applied(SPREADING, spread_out, f"each of up to {lane_count} lanes has its own state")


def _isolate_scans(plan: KernelPlan, config: CpuConfig) -> PlanRewrite:
    block = GROUP * math.ceil(config.scan_block / GROUP)

    def isolate(a_pass: Step, new_locals: NewLocals) -> list[Step]:
        if not _has_scan(a_pass):
            return [a_pass]
        around, blocks, rest = _in_blocks(plan, a_pass, block)
        r, size = blocks.within, [GROUP * simplify(ceil_div(blocks.within.size, GROUP))]
        before: list[Step] = []
        stages: list[Step] = []
        while scans := [value for value in rest.values if value.op == "scan"]:
            value = scans[0]
            terms = new_locals.holding(value.args, "terms", size)
            results = new_locals.holding(value.args, "running", size)
            rest = replacing(rest, whole_state(value), loads(results, r))
            prepare = assign(terms, value.args, r)

            # What the rest would compute again, at some cost, is passed on to it instead.
            for shared in reversed(in_order(value.args)):
                if ops.cost(shared) > 1 and shared in rest.values:
                    saved = new_locals.holding([shared], "saved", size)
                    prepare = LoopBody(prepare.stores + assign(saved, [shared], r).stores)
                    rest = replacing(rest, [shared], loads(saved, r))
            stages.append(blocks.loop_within([prepare]))

            if _is_mostly_waiting(value.combine):
                state = new_locals.holding(value.args, "state")
                before.append(assign(state, value.combine.identity))
                stages.append(_in_groups(value.combine, terms, results, state, blocks))
            else:
                running = whole_state(value, terms=loads(terms, r))
                stages.append(blocks.loop_within([assign(results, running, r)]))
        return [*before, *Loop.over(around, (*stages, blocks.loop_within([rest])))]

    isolated = rewrite_passes(plan, isolate)
    if isolated is plan:
        return skipped(ISOLATING, plan, "it has no `scan`")
    reason = f"the work beside each is done in vectors, up to {block} terms at a time"
    return applied(ISOLATING, isolated, reason)


def _is_mostly_waiting(combine: Combine) -> bool:
    """Whether it is a little float arithmetic, which takes longer to wait for than to do."""
    cost = sum(ops.cost(value) for value in combine.body.values if value.op != "load")
    is_float = all(start.dtype.is_floating_point for start in combine.identity)
    return is_float and cost <= MAX_GROUPED_COST


def _in_groups(
    combine: Combine, terms: list[Buffer], results: list[Buffer], state: list[Buffer], block: Blocks
) -> Loop:
    """Scan a block a few terms at a time, so that only one step in each group awaits the state.

        sums[0] = state + a
        sums[1] = state + (a + b)
        sums[2] = state = state + ((a + b) + c)

    The last group of a row may run past its end, but nothing reads what it makes there.
    """
    group = loop_var("group", simplify(ceil_div(block.within.size, GROUP)))
    stores: list[Store] = []
    so_far = loads(terms, GROUP * group)
    for offset in range(GROUP):
        place = GROUP * group + offset
        if offset > 0:
            so_far = apply(combine, so_far, loads(terms, place))
        running = apply(combine, loads(state), so_far)
        stores += assign(results, running, place).stores
    stores += assign(state, running).stores
    return Loop(group, ZERO, simplify(ceil_div(block.length, GROUP)), (LoopBody(tuple(stores)),))
