"""Any valid plan, however odd its loops, computes on every target what plain Python loops do."""

import operator
import random
from dataclasses import replace

import pytest
import torch
from support import LOW_THRESHOLDS

import minductor
from minductor.extend import (
    Loop,
    LoopBody,
    Min,
    ModularIndexing,
    Store,
    loop_var,
    new_local,
    ops,
)
from minductor.scheduler.plan import bodies, stores_in

ROWS, COLUMNS = 18, 10
NAMES = ["x", "r", "t0", "start", "stop", "step", "for", "k0", "float32", "maximum", "tl"]


class RandomPlan:
    """A pass that puts a random plan in place of one that reads a matrix and writes another."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_tame = seed % 3 == 0  # with whole passes over one row, as the scheduler's have

    def __call__(self, plan):
        (self.x,), (self.y,) = plan.reads, plan.writes
        self.names = self.random.sample(NAMES, len(NAMES))
        self.row = loop_var(self.names.pop(), ROWS)
        self.r = r = loop_var(self.names.pop(), COLUMNS)
        lengths = self.random.sample([None, None, COLUMNS], self.random.randint(0, 3))
        self.locals = [new_local(plan, self.names.pop(), torch.float32, n) for n in lengths]
        everything = [self.y, *self.locals]
        first = [
            Store(b, self.place(b, r), self.load(self.x, r)) for b in everything if b.layout.size
        ]
        cleared = [Store(b, 0, ops.constant(0, b.dtype)) for b in everything if not b.layout.size]
        total = sum(self.load(buffer, r) for buffer in everything)
        last = Store(self.y, self.place(self.y, r), total)
        steps = [
            LoopBody(cleared),
            Loop(r, 0, COLUMNS, [LoopBody(first)]),
            *self.steps([]),
            Loop(r, 0, COLUMNS, [LoopBody([last])]),
        ]
        self.plan = replace(plan, outer=[self.row], steps=steps, locals=self.locals)
        return self.plan

    def place(self, buffer, column):
        if buffer not in self.locals:
            return COLUMNS * self.row + column
        return column if buffer.layout.size else 0

    def load(self, buffer, column):
        return ops.load(buffer, self.place(buffer, column))

    def column(self, loops):
        last = loops[-1] if loops else self.random.randrange(COLUMNS)
        if self.is_tame and self.random.random() < 0.9:
            return last
        wrapped = ModularIndexing(sum(loops) + self.random.randrange(4), 1, COLUMNS)
        return self.random.choice([last, last, last, COLUMNS - 1 - last, wrapped, 3])

    def steps(self, loops):
        made = []
        for _ in range(self.random.randint(1, 2 if loops else 3)):
            is_loop = self.random.random() < [0.7, 0.35, 0.15, 0][len(loops)]
            made.append(self.loop(loops) if is_loop else self.body(loops))
        return made

    def loop(self, loops):
        size = self.random.choice([1, 3, COLUMNS] if loops else [3, COLUMNS, COLUMNS])
        var, other = loop_var(self.names[len(loops)], size), self.random.choice([self.row, *loops])
        start = self.random.choice([0, 0, 0, 1, other])
        stop = self.random.choice([size, size, size, size - 1, Min(other, size)])
        if self.is_tame and not loops:
            var, start, stop = self.r, 0, COLUMNS
        inside = [self.body([*loops, var])] if self.is_tame else self.steps([*loops, var])
        # Of plain stores to one element any may win, unless their loop also loads from the buffer.
        loaded = {load.detail for body in bodies(inside) for load in body.loads}
        for buffer in dict.fromkeys(s.buffer for s in stores_in(inside) if s.mode is None):
            stores = [s for s in stores_in(inside) if s.buffer is buffer]
            is_once = len(stores) == 1 and stores[0].index == self.place(buffer, var) != 0
            if buffer not in loaded and not is_once:
                again = Store(buffer, self.place(buffer, var), self.load(buffer, var))
                inside.append(LoopBody([again]))
        return Loop(var, start, stop, inside)

    def mask(self, loops):
        by_loops = ops.in_range(self.random.choice([self.row, *loops]), 1, 6)
        return self.random.choice([by_loops, self.load(self.x, self.column(loops)) > 0])

    def value(self, loops):
        buffer = self.random.choice([self.x, self.x, self.x, self.y, *self.locals])
        value = self.load(buffer, self.column(loops))
        if self.random.random() < 0.2:
            value = ops.masked(self.mask(loops), value, 1)
        return ops.minimum(ops.maximum(value, -9), 9)  # so that sums stay exact

    def body(self, loops):
        stores = []
        for _ in range(1 if self.is_tame else self.random.randint(1, 2)):
            buffer = self.random.choice([self.y, *self.locals])
            value = self.value(loops) - self.value(loops)
            mode = self.random.choice([None, None, "sum", "sum", "max"])
            mask = self.mask(loops) if self.random.random() < 0.2 else None
            stores.append(Store(buffer, self.place(buffer, self.column(loops)), value, mode, mask))
        return LoopBody(stores)


PYTHON = {
    "add": operator.add,
    "sub": operator.sub,
    "gt": operator.gt,
    "and_": operator.and_,
    "maximum": max,
    "minimum": min,
    "where": lambda condition, a, b: a if condition else b,
}
COMBINE = {None: lambda old, new: new, "sum": operator.add, "max": max}


def run_in_python(steps, memory, at):
    def number(index):
        return int(index.xreplace(at))

    for step in steps:
        if isinstance(step, Loop):
            for position in range(number(step.start), number(step.stop)):
                run_in_python(step.steps, memory, {**at, step.var: position})
            continue
        known = {}
        for value in step.values:
            args = [known[arg] for arg in value.args]
            if value.op == "load":
                known[value] = memory[value.detail][number(value.index)] if all(args) else 0
            elif value.op == "nonnegative":
                known[value] = number(value.index) >= 0
            else:
                known[value] = value.detail if value.op == "constant" else PYTHON[value.op](*args)
        for store in step.stores:
            if store.mask is None or known[store.mask]:
                elements, k = memory[store.buffer], number(store.index)
                elements[k] = COMBINE[store.mode](elements[k], known[store.value])


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled(20)
def test_a_random_plan(seed, target):
    made = RandomPlan(seed)
    x = torch.randint(-9, 9, (ROWS, COLUMNS)).float()
    options = {"target": target, "plan_passes": [made], **(LOW_THRESHOLDS if seed % 2 else {})}
    actual = torch.compile(lambda x: x + 1, backend=minductor, options=options)(x)

    memory = {buffer: [None] * x.numel() for buffer in [made.y, *made.locals]}
    memory[made.x] = x.flatten().tolist()
    run_in_python([Loop(made.row, 0, ROWS, made.plan.steps)], memory, {})
    assert actual.flatten().tolist() == memory[made.y]
