"""Plan passes as a user would write them. Each leaves the results of a kernel as they were."""

from dataclasses import replace

from minductor.extend import (
    FloorDiv,
    Loop,
    LoopBody,
    Max,
    Min,
    Store,
    loop_var,
    map_bodies,
    map_loops,
    map_values,
    new_local,
    ops,
    substitute,
)


def in_blocks(plan, names=("block", "lane"), length=4):
    """Cut the last outer loop into blocks, of which the last may be short."""
    if not plan.outer:
        return plan
    *others, i = plan.outer
    block = loop_var(names[0], FloorDiv(i.size + length - 1, length))
    lane = loop_var(names[1], length)
    steps = substitute(plan.steps, {i: length * block + lane})
    one_block = Loop(lane, 0, Min(length, i.size - length * block), steps)
    return replace(plan, outer=[*others, block], steps=[one_block], kind="loops")


def in_tiles(plan):
    plan = in_blocks(plan, ("column_tile", "column"), 3)
    return in_blocks(replace(plan, outer=plan.outer[::-1]), ("row_tile", "row"), 2)


def outer_loops_swapped(plan):
    return replace(plan, outer=plan.outer[::-1])


def inner_loops_swapped(plan):
    def swap(loop):
        inside, *others = loop.steps
        if others or not isinstance(inside, Loop):
            return [loop]
        if loop.var in (inside.start.free_symbols | inside.stop.free_symbols):
            return [loop]
        return [replace(inside, steps=[replace(loop, steps=inside.steps)])]

    return replace(plan, steps=map_loops(plan.steps, swap), kind="loops")


def outer_loop_innermost(plan):
    """Interchange the last outer loop with all the inner ones. Each local gains a dimension."""
    limits = []
    map_loops(plan.steps, lambda loop: limits.extend([loop.start, loop.stop]) or [loop])
    if not plan.outer or any(limit.has(plan.outer[-1]) for limit in limits):
        return plan
    *others, i = plan.outer
    wide = {b: new_local(plan, b.name, b.dtype, b.layout.numel * i.size) for b in plan.locals}

    def load_from_wide(value):
        if value.op != "load" or value.detail not in wide:
            return value
        load = ops.load(wide[value.detail], value.index * i.size + i)
        return ops.masked(value.args[0], load, 0) if value.args else load

    def for_every_i(body):
        stores = [
            replace(s, buffer=wide[s.buffer], index=s.index * i.size + i) if s.buffer in wide else s
            for s in body.stores
        ]
        return [Loop(i, 0, i.size, [LoopBody(stores)])]

    steps = map_bodies(map_values(plan.steps, load_from_wide), for_every_i)
    return replace(plan, outer=others, steps=steps, locals=list(wide.values()), kind="loops")


def unrolled_by_three(plan):
    def unroll(loop):
        if any(isinstance(step, Loop) for step in loop.steps):
            return [loop]
        count = FloorDiv(Max(loop.stop - loop.start, 0), 3)
        k = loop_var(f"{loop.var.name}_by_three", FloorDiv(loop.var.size, 3))
        copies = []
        for offset in range(3):
            copies += substitute(loop.steps, {loop.var: loop.start + 3 * k + offset})
        return [Loop(k, 0, count, copies), replace(loop, start=loop.start + 3 * count)]

    return replace(plan, steps=map_loops(plan.steps, unroll), kind="loops")


def backwards(plan):
    steps = substitute(plan.steps, {i: i.size - 1 - i for i in plan.outer})
    return replace(plan, steps=steps, kind="loops")


def through_locals(plan):
    """One body puts each value in a new variable, and the next stores it."""
    made = list(plan.locals)

    def in_two(body):
        first, second = [], []
        for store in body.stores:
            made.append(new_local(plan, f"held{len(made)}", store.value.dtype))
            first.append(Store(made[-1], 0, store.value))
            second.append(replace(store, value=ops.load(made[-1], 0)))
        return [LoopBody(first), LoopBody(second)]

    return replace(plan, steps=map_bodies(plan.steps, in_two), locals=made, kind="loops")


def twice(plan):
    """Do all the work again. That changes nothing, unless the kernel updates a tensor."""
    stores = []
    map_bodies(plan.steps, lambda body: stores.extend(body.stores) or [])
    if any(s.buffer in plan.writes and (s.mode or s.buffer in plan.reads) for s in stores):
        return plan
    again = loop_var("again", 2)
    return replace(plan, steps=[Loop(again, 0, 2, plan.steps)], kind="loops")


def exp_by_halves(plan):
    def change(value):
        if value.op != "exp":
            return value
        half = ops.exp(value.args[0] * 0.5)
        return half * half

    return replace(plan, steps=map_values(plan.steps, change))


PASSES = [
    in_blocks,
    in_tiles,
    outer_loops_swapped,
    inner_loops_swapped,
    outer_loop_innermost,
    unrolled_by_three,
    backwards,
    through_locals,
    twice,
    exp_by_halves,
]
