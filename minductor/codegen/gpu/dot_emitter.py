"""Prints the body of a kernel for a matrix product, once `products.py` has given it its axes.

Each program computes one block of the result. For `relu(a @ (b + 1))`, with a depth of 50:

    x = ...                                                     # the block's rows
    y = ...                                                     # and its columns
    acc0 = tl.full([XBLOCK, YBLOCK], 0.0, tl.float32)
    for start in range(0, 50, RBLOCK):
        r = start + tl.arange(0, RBLOCK)[None, :]
        rmask = r < 50
        left = tl.load(a + (50*x + r), xmask & rmask, other=0)  # XBLOCK by RBLOCK
        r = start + tl.arange(0, RBLOCK)[:, None]
        rmask = r < 50
        right = tl.load(b + (70*r + y), rmask & ymask, other=0) + 1.0   # RBLOCK by YBLOCK
        right = tl.where(rmask, right, 0.0)
        acc0 = tl.dot(left, right, acc0, input_precision="ieee")
    tl.store(out + (70*x + y), helpers.maximum(acc0, 0.0), xmask & ymask)

Inductor fills in a `TritonTemplate`, from `select_algorithm.py`.
"""

import torch

from ...ir.dtypes import HALVES
from ...ir.lines import Line, block
from ...ir.symbols import LoopVar, variables
from ...ir.values import LoopBody, Store, Value
from ...scheduler.plan import Loop, bodies, stores_in
from .emitter import KernelBody
from .printer import triton_type


class DotBody(KernelBody):
    """A block has two axes at a time: `x` and `r`, then `r` and `y`, and at last `x` and `y`."""

    def lines(self) -> list[Line]:
        *batch, x, y = self.plan.outer
        self.printer.block_axes = (x, y)
        lines = self.tile(x, y)
        product = self.steps(self.plan.steps, (x, y))
        return lines + (self.for_each_matrix(batch[0], product) if batch else product)

    def for_each_matrix(self, z: LoopVar, product: list[Line]) -> list[Line]:
        """The grid's second dimension shares out a batch.

        It can have only 65,535 programs. In a longer batch, each takes every 65,535th matrix.
        """
        first, stop = f"tl.program_id(1){self.widen}", self.limit(z.size)
        counter = Line(f"z = tl.cast(z_step, {'tl.int64' if self.widen else 'tl.int32'})")
        header = f"for z_step in range({first}, {stop}, tl.num_programs(1)):"
        return block(header, [counter, *product])

    def along_row(self, loop: Loop, depth: int) -> list[Line]:
        """The sum, which adds the product of two blocks each time round its loop."""
        x, y, r = self.axes
        left, right, _ = bodies(loop.steps)
        inside = self.operand(left, (x, r)) + self.operand(right, (r, y))
        inside.append(_dot(*stores_in(loop.steps)))

        self.printer.block_axes = (x, y)
        add = stores_in(loop.steps)[-1]
        clear = Line(f"{add.buffer.name} = {self.printer.empty_lanes(add)}")
        return [clear, *block(f"for start in range(0, {self.limit(r.size)}, RBLOCK):", inside)]

    def operand(self, body: LoopBody, axes: tuple[LoopVar, LoopVar]) -> list[Line]:
        """Compute a block of one operand, with zeros where it overhangs the depth.

        Both operands need those zeros, since 0 times infinity is NaN. What overhangs the rows or
        the columns can be anything, because it only reaches results that are never stored.
        """
        r = self.axes[-1]
        self.printer.block_axes = axes
        lines = self.axis(r, start="start") + self.printer.body_over(body, axes)
        (store,) = body.stores
        if not _is_loaded_along(store.value, r):
            name = store.buffer.name
            lines.append(Line(f"{name} = tl.where(rmask, {name}, 0.0)"))
        return lines


def _is_loaded_along(value: Value, r: LoopVar) -> bool:
    """Whether it is just a load, or a cast of one, for which the mask of `r` already gives 0."""
    while value.op == "to_dtype":
        (value,) = value.args
    return value.op == "load" and r in variables(value.index)


def _dot(left: Store, right: Store, add: Store) -> Line:
    total, dtype = add.buffer.name, left.buffer.dtype
    operands = [left.buffer.name, right.buffer.name]
    if dtype in HALVES:  # the printer holds them in float32, so this cast loses nothing
        operands = [f"{name}.to({triton_type(dtype)})" for name in operands]
    arguments = [*operands, total]
    if dtype not in HALVES:  # by default, Triton would keep only 11 bits of a float32's 24
        arguments.append('input_precision="ieee"')
    if dtype == torch.float64:
        arguments.append("out_dtype=tl.float64")
    return Line(f"{total} = tl.dot({', '.join(arguments)})", frozenset([add.node]))
