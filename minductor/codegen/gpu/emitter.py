"""Prints a `BlockPlan` as a Triton kernel, and the statement that launches it."""

from collections.abc import Sequence

import torch
from sympy import Expr

from ...ir.dtypes import computation_dtype
from ...ir.printer import indent, signature_text
from ...ir.symbols import LoopVar, index_text
from ...scheduler.plan import KernelPlan, Loop, Step, bodies
from ..target import KernelCode
from .blocks import BlockPlan, Style
from .printer import BARRIER, TritonPrinter, across_lanes, triton_type

IMPORTS = {
    "tl.": "import triton.language as tl",
    "libdevice.": "from triton.language.extra import libdevice",
    "helpers.": "from minductor.runtime.gpu import helpers",
    "@triton_kernel": "from minductor.runtime.gpu.launcher import triton_kernel",
}
POINTER_TYPES = {
    **{torch.bool: "*i1", torch.uint8: "*u8", torch.int8: "*i8", torch.int16: "*i16"},
    **{torch.int32: "*i32", torch.int64: "*i64", torch.float16: "*fp16", torch.bfloat16: "*bf16"},
    **{torch.float32: "*fp32", torch.float64: "*fp64"},
}


def emit_kernel(blocked: BlockPlan) -> KernelCode:
    plan = blocked.plan
    printer = TritonPrinter(blocked, plan.scalar_parameters)
    signature, arguments, prologue = _parameters(blocked, printer)
    blocks = zip(printer.block_axes, blocked.blocks, strict=False)
    constexprs = {_block(axis): size for axis, size in blocks}
    settings = [
        f"signature={signature},",
        f"constexprs={constexprs},",
        f"num_warps={blocked.num_warps},",
    ]
    header = signature_text(
        plan.name, [*signature, *(f"{name}: tl.constexpr" for name in constexprs)]
    )
    body = indent(prologue + _KernelBody(blocked, printer).lines())
    source = "\n".join(["@triton_kernel(", *indent(settings), ")", header, *body])

    arguments.append(f"sizes=[{', '.join(index_text(axis.size) for axis in plan.outer)}]")
    imports = tuple(statement for name, statement in IMPORTS.items() if name in source)
    return KernelCode(source, f"{plan.name}({', '.join(arguments)})", imports)


def _parameters(
    blocked: BlockPlan, printer: TritonPrinter
) -> tuple[dict[str, str], list[str], list[str]]:
    """The parameters' types, the wrapper's arguments, and statements that unpack the scalars."""
    plan = blocked.plan
    signature, arguments, prologue = {}, [], []
    scalars = [(printer.parameters[var.name], var.name, torch.int64) for var in plan.sizes]
    scalars += [(printer.parameters[v.source], v.source, v.dtype) for v in plan.host_scalars]
    for buffer in plan.buffers:
        if buffer.device != plan.device:  # a CPU scalar beside GPU tensors
            scalars.append((buffer.name, f"{buffer.name}.item()", computation_dtype(buffer.dtype)))
            continue
        signature[buffer.name] = POINTER_TYPES[buffer.dtype]
        size, device = index_text(buffer.layout.numel), str(buffer.device)
        scratch = f"torch.empty({size}, dtype={buffer.dtype}, device={device!r})"
        arguments.append(scratch if buffer in blocked.spilled else buffer.name)
    for name, source, dtype in scalars:
        # Triton would narrow a number to 32 bits. The launcher sends a float as its 64 bits.
        signature[name] = "i64"
        arguments.append(f"float({source})" if dtype.is_floating_point else source)
        unpack = "helpers.float_from_bits" if dtype.is_floating_point else "tl.cast"
        prologue.append(f"{name} = {unpack}({name}, {triton_type(dtype)})")
    if any(value.op == "check" for body in bodies(plan.steps) for value in body.values):
        signature["faults"] = "*i32"  # which the launcher supplies, and reads afterwards
    return signature, arguments, prologue


class _KernelBody:
    def __init__(self, blocked: BlockPlan, printer: TritonPrinter) -> None:
        self.plan, self.style, self.axes = blocked.plan, blocked.style, blocked.axes
        self.printer = printer
        self.needs_barriers = _revisits_memory(blocked.plan)
        self.widen = "" if _fits_32_bits(blocked) else ".to(tl.int64)"

    def lines(self) -> list[str]:
        x, *others = self.axes
        program = f"tl.program_id(0){self.widen}"
        if self.style is Style.TILED:
            lines = [f"x_blocks = tl.cdiv({self.printer.index(x.size)}, XBLOCK)"]
            lines += self.axis(x, f"{program} % x_blocks * XBLOCK + ")
            lines += self.axis(others[0], f"{program} // x_blocks * YBLOCK + ")
        else:
            lines = self.axis(x, f"{program} * XBLOCK + ")
        if self.style is Style.PERSISTENT:
            lines += self.axis(others[0], "")
        return lines + self.steps(self.plan.steps, self.plan.outer)

    def steps(self, steps: Sequence[Step], axes: tuple[LoopVar, ...], depth: int = 0) -> list[str]:
        """`depth` counts the loops round these steps that take one iteration at a time."""
        lines = []
        for position, step in enumerate(steps):
            if self.needs_barriers and (position or depth):  # another step may just have run
                lines.append(BARRIER)
            if not isinstance(step, Loop):
                lines += self.printer.lines(step, axes)
            elif step.var in self.printer.block_axes:
                lines += self.along_row(step, depth)
            else:
                lines += self.one_at_a_time(step, depth)
        return lines

    def axis(self, var: LoopVar, start: str, stop: Expr | None = None) -> list[str]:
        stop = var.size if stop is None else stop
        shape = ("[:, None]", "[None, :]")[self.axes.index(var)] * (
            len(self.printer.block_axes) - 1
        )
        return [
            f"{var.name} = {start}tl.arange(0, {_block(var)}){self.widen}{shape}",
            f"{var.name}mask = {var.name} < {self.printer.index(stop)}",
        ]

    def one_at_a_time(self, loop: Loop, depth: int) -> list[str]:
        name, start, stop = loop.var.name, *map(self.printer.index, (loop.start, loop.stop))
        inside = self.steps(loop.steps, self.plan.outer, depth + 1)
        return [
            f"for {name}_step in range({start}, {stop}):",
            *indent([f"{name} = tl.cast({name}_step, tl.int64)", *inside]),
        ]

    def along_row(self, loop: Loop, depth: int) -> list[str]:
        lines = self.steps(loop.steps, self.axes)
        if self.style is Style.PERSISTENT:
            return lines
        start, stop = map(self.printer.index, (loop.start, loop.stop))
        # A counter outlives its loop, and Triton would not let a deeper loop change its type.
        counter = f"start{depth}" if depth else "start"
        stores = [store for body in bodies(loop.steps) for store in body.stores]
        sums = {f"{s.buffer.name}_lanes": s for s in stores if s.mode is not None}
        return [
            *(f"{lanes} = {self.printer.lanes(store)}" for lanes, store in sums.items()),
            f"for {counter} in range({start}, {stop}, RBLOCK):",
            *indent(self.axis(loop.var, f"{counter} + ", loop.stop) + lines),
            *(
                f"{store.buffer.name} = {across_lanes(store, lanes)}"
                for lanes, store in sums.items()
            ),
        ]


def _revisits_memory(plan: KernelPlan) -> bool:
    """Whether a tensor that the kernel writes is also read, or written by a second store."""
    stores = [s for body in bodies(plan.steps) for s in body.stores if s.buffer in plan.writes]
    return len(stores) > len(plan.writes) or not set(plan.reads).isdisjoint(plan.writes)


def _block(axis: LoopVar) -> str:
    return f"{axis.name.upper()}BLOCK"


def _fits_32_bits(blocked: BlockPlan) -> bool:
    """Whether no step of any index can overflow. A GPU divides 64-bit integers slowly."""
    indices = [*blocked.axes, *(i for body in bodies(blocked.plan.steps) for i in body.indices)]
    return not blocked.plan.sizes and all(_magnitude(index) < 2**30 for index in indices)


def _magnitude(expr: Expr) -> Expr:
    """At least the absolute value of `expr`, and of everything inside it."""
    if expr.is_Atom:
        return expr.size if isinstance(expr, LoopVar) else abs(expr)
    parts = [_magnitude(argument) for argument in expr.args]
    return expr.func(*parts) if expr.is_Add or expr.is_Mul or expr.is_Pow else max(parts)
