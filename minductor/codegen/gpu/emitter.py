"""Prints a `BlockPlan` as a Triton kernel, and the line that launches it.

Many copies of a kernel, called programs, run at once. Each finds its own block of iterations from
its number, and masks those that lie past the end. For `y = sin(a)` on 100 elements:

    def fused_sin_0(a, y, XBLOCK: tl.constexpr):
        x = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
        xmask = x < 100
        t0 = libdevice.sin(tl.load(a + x, xmask, other=0))
        tl.store(y + x, t0, xmask)

This file writes the frame and the loops, and `printer.py` the bodies. Inductor's is `TritonKernel`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from sympy import Expr

from ...ir.dtypes import computation_dtype
from ...ir.layout import Buffer
from ...ir.lines import Line, block, indent, paragraphs, text_of
from ...ir.printer import signature_lines
from ...ir.symbols import LoopVar, index_text
from ...scheduler.plan import KernelPlan, Loop, Step, bodies
from ..target import KernelCode
from .blocks import BlockPlan, Style
from .printer import BARRIER, TritonPrinter, block_size_name, triton_type

POINTER_TYPES = {
    torch.bool: "*i1",
    torch.uint8: "*u8",
    torch.int8: "*i8",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
}

# Half the range of an int32, which leaves room for the last block to overhang its axis.
MAX_32_BIT_INDEX = 2**30


@dataclass(frozen=True)
class _Parameter:
    name: str
    type: str  # as Triton's compiler spells it
    argument: str  # what the wrapper passes
    unpack: str = ""  # for a scalar: an expression that gives it its own type again


def emit_kernel(blocked: BlockPlan, kernel_body: type["KernelBody"]) -> KernelCode:
    plan = blocked.plan
    printer = kernel_body.printer_class(blocked, plan.scalar_parameters)
    parameters = _pointer_parameters(blocked) + _scalar_parameters(plan, printer)
    signature = {parameter.name: parameter.type for parameter in parameters}
    if plan.has_checks:
        signature["faults"] = "*i32"  # which the launcher supplies, and reads afterwards
    block_sizes = zip(printer.block_axes, blocked.blocks, strict=False)
    constexprs = {block_size_name(axis): size for axis, size in block_sizes}

    printer.imports.add("from minductor.runtime.gpu.launcher import triton_kernel")
    settings = {"signature": signature, "constexprs": constexprs, "num_warps": blocked.num_warps}
    decorator = block("@triton_kernel(", [Line(f"{k}={v},") for k, v in settings.items()])
    names = [*signature, *(f"{name}: tl.constexpr" for name in constexprs)]
    body = [Line(f"{p.name} = {p.unpack}") for p in parameters if p.unpack]
    body += kernel_body(blocked, printer).lines()
    kernel = [*decorator, Line(")"), *signature_lines(plan.name, names), *indent(body)]
    lines = tuple(paragraphs([*printer.definitions, kernel], gap=2))

    arguments = [parameter.argument for parameter in parameters]
    sizes = [index_text(var.size) for var in plan.outer if var in blocked.axes]
    arguments.append(f"sizes=[{', '.join(sizes)}]")
    arguments += [f"batch={index_text(var.size)}" for var in plan.outer if var not in blocked.axes]
    launch = f"{plan.name}({', '.join(arguments)})"
    imports = tuple(sorted(printer.imports))
    return KernelCode(text_of(lines), launch, imports, language="Triton", lines=lines)


def _pointer_parameters(blocked: BlockPlan) -> list[_Parameter]:
    parameters = []
    for buffer in blocked.plan.buffers:
        if buffer.device != blocked.plan.device:
            continue
        argument = buffer.name
        if buffer in blocked.spilled:  # the wrapper has no such buffer, so the launch makes one
            size, device = index_text(buffer.layout.numel), str(buffer.device)
            argument = f"torch.empty({size}, dtype={buffer.dtype}, device={device!r})"
        parameters.append(_Parameter(buffer.name, POINTER_TYPES[buffer.dtype], argument))
    return parameters


def _scalar_parameters(plan: KernelPlan, printer: TritonPrinter) -> list[_Parameter]:
    """Triton would narrow a number to 32 bits, so each is sent as an int64: a float as its bits."""

    def scalar(name: str, source: str, dtype: torch.dtype) -> _Parameter:
        if dtype.is_floating_point:
            unpack = printer.helper("float_from_bits", name, triton_type(dtype))
            return _Parameter(name, "i64", f"float({source})", unpack)
        return _Parameter(name, "i64", source, f"tl.cast({name}, {triton_type(dtype)})")

    names = printer.parameters
    parameters = [scalar(names[size.name], size.name, torch.int64) for size in plan.sizes]
    parameters += [scalar(names[v.source], v.source, v.dtype) for v in plan.host_scalars]
    for buffer in plan.buffers:
        if buffer.device != plan.device:  # a CPU scalar beside GPU tensors
            dtype = computation_dtype(buffer.dtype)
            parameters.append(scalar(buffer.name, f"{buffer.name}.item()", dtype))
    return parameters


class KernelBody:
    """Prints what is inside a kernel. `dot_emitter.py` and `scans.py` have subclasses."""

    printer_class = TritonPrinter

    def __init__(self, blocked: BlockPlan, printer: TritonPrinter) -> None:
        self.plan, self.style, self.axes = blocked.plan, blocked.style, blocked.axes
        self.printer = printer
        self.widen = "" if _fits_32_bits(blocked) else ".to(tl.int64)"

    def lines(self) -> list[Line]:
        x, *others = self.axes
        if self.style is Style.TILED:
            lines = self.tile(x, others[0])
        else:
            lines = self.axis(x, start=f"tl.program_id(0){self.widen} * XBLOCK")
        if self.style is Style.PERSISTENT:  # one block holds the whole row
            lines += self.axis(others[0])
        return lines + self.steps(self.plan.steps, self.plan.outer)

    def tile(self, x: LoopVar, y: LoopVar) -> list[Line]:
        """Find this program's rectangle. Programs are numbered along x first, and then along y."""
        program = f"tl.program_id(0){self.widen}"
        lines = [Line(f"x_blocks = tl.cdiv({self.printer.index(x.size)}, XBLOCK)")]
        lines += self.axis(x, start=f"{program} % x_blocks * XBLOCK")
        return lines + self.axis(y, start=f"{program} // x_blocks * YBLOCK")

    def steps(self, steps: Sequence[Step], axes: tuple[LoopVar, ...], depth: int = 0) -> list[Line]:
        """`depth` counts the loops round these steps that take one iteration at a time."""
        lines = []
        since_barrier: list[Step] = []
        for step in steps:
            # In such a loop, a step also follows itself and the steps after it.
            if self.share_memory(steps if depth else since_barrier, step):
                lines.append(BARRIER)
                since_barrier = []
            since_barrier.append(step)
            if not isinstance(step, Loop):
                lines += self.printer.body_over(step, axes)
            elif step.var in self.axes and self.style is not Style.SERIAL:
                lines += self.along_row(step, depth)
            else:
                lines += self.one_at_a_time(step, depth)
        return lines

    def share_memory(self, earlier: Sequence[Step], step: Step) -> bool:
        """Whether `step` and an `earlier` one use the same tensor, and one of them writes to it."""
        before, after = replace(self.plan, steps=tuple(earlier)), replace(self.plan, steps=(step,))
        return _overlap(before.writes, after.buffers) or _overlap(before.reads, after.writes)

    def axis(self, var: LoopVar, start: str = "", stop: Expr | None = None) -> list[Line]:
        """Make `var` a block of positions from `start`, and give it a mask for those in range."""
        positions = f"tl.arange(0, {block_size_name(var)}){self.widen}"
        if len(self.printer.block_axes) == 2:  # a column and a row, which broadcast to a rectangle
            positions += "[:, None]" if var == self.printer.block_axes[0] else "[None, :]"
        if start:
            positions = f"{start} + {positions}"
        limit = self.printer.index(var.size if stop is None else stop)
        return [Line(f"{var.name} = {positions}"), Line(f"{var.name}mask = {var.name} < {limit}")]

    def limit(self, stop: Expr) -> str:
        """The end of a loop. Triton would give a plain number 32 bits, even up to 2**32."""
        if stop.is_Integer and stop >= MAX_32_BIT_INDEX:
            return f"tl.full([], {stop}, tl.int64)"
        return self.printer.index(stop)

    def one_at_a_time(self, loop: Loop, depth: int) -> list[Line]:
        name = loop.var.name
        start, stop = self.printer.index(loop.start), self.limit(loop.stop)
        inside = [Line(f"{name} = tl.cast({name}_step, tl.int64)")]
        inside += self.steps(loop.steps, self.plan.outer, depth + 1)
        return block(f"for {name}_step in range({start}, {stop}):", inside)

    def along_row(self, loop: Loop, depth: int) -> list[Line]:
        """One pass over a row, a block at a time. Each lane of the block keeps its own total.

        for r in range(n):              total_lanes = tl.full(..., 0.0)
            total += a[r]       ->      for start in range(0, n, RBLOCK):
                                            r = start + tl.arange(0, RBLOCK)
                                            total_lanes = total_lanes + ...
                                        total = helpers.row_sum(total_lanes)
        """
        printer = self.printer
        inside = self.steps(loop.steps, self.axes)
        if self.style is Style.PERSISTENT:
            return inside
        reductions = {}
        for body in bodies(loop.steps):
            reductions.update({store.buffer.name: store for store in body.stores if store.mode})
        before, after = [], []
        for name, store in reductions.items():
            before.append(Line(f"{name}_lanes = {printer.empty_lanes(store)}"))
            after.append(Line(f"{name} = {printer.across_lanes(store, f'{name}_lanes')}"))
        # A counter outlives its loop, and Triton would not let a deeper loop change its type.
        counter = f"start{depth}" if depth else "start"
        start, stop = printer.index(loop.start), self.limit(loop.stop)
        header = f"for {counter} in range({start}, {stop}, RBLOCK):"
        return before + block(header, self.axis(loop.var, counter, loop.stop) + inside) + after


def _overlap(some: Sequence[Buffer], others: Sequence[Buffer]) -> bool:
    return any(one.storage is other.storage for one in some for other in others)


def _fits_32_bits(blocked: BlockPlan) -> bool:
    """Whether no step of any index can overflow. A GPU divides 64-bit integers slowly."""
    if blocked.plan.sizes:  # a symbolic size could be anything
        return False
    indices = [*blocked.axes, *blocked.plan.outer]
    for body in bodies(blocked.plan.steps):
        indices += body.indices
    return all(_magnitude(index) < MAX_32_BIT_INDEX for index in indices)


def _magnitude(expr: Expr) -> Expr:
    """At least the absolute value of `expr`, and of everything inside it."""
    if expr.is_Atom:
        return expr.size if isinstance(expr, LoopVar) else abs(expr)
    parts = [_magnitude(argument) for argument in expr.args]
    return expr.func(*parts) if expr.is_Add or expr.is_Mul or expr.is_Pow else max(parts)
