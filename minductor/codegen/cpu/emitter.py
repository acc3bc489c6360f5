"""Prints a plan as a Python function for Numba, and the line that launches it.

The function runs one range of the plan's outer iterations, so that each thread can be given its
own. For `y = sin(x)` on 100 elements:

    @kernel
    def fused_sin_0(start: int64, stop: int64, x: pointer(float32), y: pointer(float32)):
        for i0 in range(start, stop):
            y[i0] = sin(x[i0])
        return 0

    fused_sin_0(x, y, steps=100)

This file writes the frame, and `printer.py` what is inside the loop. Inductor's is `CppKernel`.
"""

import torch
from sympy import Expr

from ...ir.lines import Line, block, indent, text_of
from ...ir.printer import signature_lines
from ...ir.simplify import simplify, unflatten
from ...ir.symbols import index_text, loop_var
from ...options import Options
from ...scheduler.nests import iterations
from ...scheduler.plan import KernelPlan
from ..target import KernelCode
from .printer import NumbaPrinter
from .vector_printer import VectorPrinter

LAUNCHER = "minductor.runtime.launcher"
MAX_STACK_BYTES = 1 << 14  # for all of a kernel's locals. A thread's stack may be small


def emit_kernel(plan: KernelPlan, threads: Expr, options: Options) -> KernelCode:
    printer = VectorPrinter(plan)
    decorator = printer.imported(LAUNCHER, "kernel" if options.vectorization else "scalar_kernel")
    signature = signature_lines(plan.name, _parameters(plan, printer))
    lines = (Line(f"@{decorator}"), *signature, *indent(_body(plan, printer)))
    imports = tuple(sorted(printer.imports))
    return KernelCode(
        text_of(lines),
        _launch(plan, threads),
        imports,
        language="Numba",
        lines=lines,
        _tells_profiler=True,
    )


def _parameters(plan: KernelPlan, printer: NumbaPrinter) -> list[str]:
    integer = printer.type_name(torch.int64)
    pointer = printer.imported(LAUNCHER, "pointer")
    parameters = [f"start: {integer}", f"stop: {integer}"]
    for buffer in plan.buffers:
        parameters.append(f"{buffer.name}: {pointer}({printer.type_name(buffer.dtype)})")
    for size in plan.sizes:
        parameters.append(f"{printer.parameters[size.name]}: {integer}")
    for value in plan.host_scalars:
        parameters.append(f"{printer.parameters[value.source]}: {printer.type_name(torch.float64)}")
    return parameters


def _launch(plan: KernelPlan, threads: Expr) -> str:
    steps = simplify(iterations(plan.outer))
    arguments = [buffer.name for buffer in plan.buffers]
    arguments += plan.scalar_parameters
    arguments.append(f"steps={index_text(steps)}")
    if steps != 1 and threads not in (0, 1):
        arguments.append(f"max_threads={index_text(threads)}")
    return f"{plan.name}({', '.join(arguments)})"


def _body(plan: KernelPlan, printer: NumbaPrinter) -> list[Line]:
    """A kernel returns its faults as bits: 0 if nothing went wrong."""
    make_arrays, release_arrays = _local_arrays(plan, printer)
    loop = _outer_loop(plan, printer)
    if not plan.has_checks:
        return [*make_arrays, *loop, *release_arrays, Line("return 0")]
    no_faults = Line(f"faults = {printer.type_name(torch.int32)}(0)")
    return [*make_arrays, no_faults, *loop, *release_arrays, Line("return faults")]


def _outer_loop(plan: KernelPlan, printer: NumbaPrinter) -> list[Line]:
    """Threads share out one flat range of steps, from which the outer variables are recovered.

    for i0 in range(2):                 for step in range(start, stop):
        for i1 in range(3):     ->          i0 = step // 3
            ...                             i1 = step % 3
                                            ...
    """
    lines = printer.steps(plan.steps) or [Line("pass")]
    if not plan.outer:
        return lines
    if len(plan.outer) == 1:
        return block(f"for {plan.outer[0].name} in range(start, stop):", lines)
    step = loop_var("step", iterations(plan.outer))
    digits = unflatten(step, [var.size for var in plan.outer])
    recover = []
    for var, digit in zip(plan.outer, digits, strict=True):
        recover.append(Line(f"{var.name} = {printer.index(digit)}"))
    return block("for step in range(start, stop):", recover + lines)


def _local_arrays(plan: KernelPlan, printer: NumbaPrinter) -> tuple[list[Line], list[Line]]:
    """The lines that make the local arrays, and those that free them. Each runs once a thread."""
    make, on_heap = [], []
    for local in plan.locals:
        if local in printer.variables:
            continue
        length = local.layout.numel
        fits_stack = length.is_Integer and local.bytes_hint <= MAX_STACK_BYTES // len(plan.locals)
        function = "scratch" if fits_stack else "allocate"
        array = printer.call(function, printer.type_name(local.dtype), printer.index(length))
        make.append(Line(f"{local.name} = {array}"))
        if not fits_stack:
            on_heap.append(local.name)
    release = [Line(printer.call("release", name)) for name in on_heap]
    if on_heap:
        failed = " | ".join(printer.call("is_null", name) for name in on_heap)
        give_up = Line(f"return {printer.fault_name('OUT_OF_MEMORY')}")
        make += block(f"if {failed}:", [*release, give_up])
    return make, release
