"""Turns a schedule into a Python module: the kernels, and a wrapper that runs them.

This file asks the target for each kernel, and lists the wrapper's statements. For `(x @ w).relu()`:

    InputsLine              x, w, = args
    AllocateLine            buf0 = empty_cpu(...)
    ExternKernelLine        torch.mm(x, w, out=buf0)
    FreeLine                del x, w
    ReuseLine               buf1 = buf0
    KernelCallLine          fused_relu_0(buf1, ...)
    ReturnLine              return (buf1,)

Inductor's is `PythonWrapperCodegen`, in `codegen/wrapper.py`.
"""

from collections.abc import Sequence

from ..errors import blame
from ..frontend.opaque import OpaqueCallable
from ..ir.layout import Buffer, Opaque
from ..ir.program import ExternKernel, buffers_in
from ..records import GraphKind, Origin
from ..scheduler.memory import addressed_buffers
from ..scheduler.plan import KernelPlan
from ..scheduler.scans import as_plain_loops
from ..scheduler.schedule import Schedule
from .allocators import allocator_for
from .instructions import expand_instructions
from .kernel import Kernel
from .module import Module, print_module
from .target import KernelCode, Target
from .targets import native_instructions, orders_scans
from .wrapper_ir import (
    AllocateLine,
    AllocFromPoolLine,
    BindLine,
    CheckLine,
    ConformLine,
    ExternKernelLine,
    FreeLine,
    InputsLine,
    KeepPoolLine,
    KernelCallLine,
    ReturnLine,
    ReuseLine,
    TakePoolLine,
    Wrapper,
    WrapperLine,
    is_guarded,
)


def generate(
    schedule: Schedule, target: Target, kind: GraphKind, subgraphs: Sequence[Wrapper] = ()
) -> Module:
    """`subgraphs` are the wrappers of the branches and loop bodies that the schedule runs."""
    statements = WrapperWriter(schedule, target, kind).call_body()
    return print_module(Wrapper(kind, schedule, tuple(statements), tuple(subgraphs)))


class WrapperWriter:
    def __init__(self, schedule: Schedule, target: Target, kind: GraphKind) -> None:
        self.schedule = schedule
        self.program = schedule.program
        self.target = target
        self.kind = kind
        self.addressed = addressed_buffers(schedule.tasks, schedule.program)
        self.addressed.update(schedule.memory.reuses.values())

    def call_body(self) -> list[WrapperLine]:
        program, memory = self.program, self.schedule.memory
        lines: list[WrapperLine] = [InputsLine()]
        lines += [BindLine(symbol, source) for symbol, source in program.bindings]
        lines += self.size_checks(after=None)
        if not is_guarded(program, self.kind):  # a backward graph or a subgraph
            lines += [ConformLine(b) for b in buffers_in(program.inputs) if b in self.addressed]
        has_pool = any(not allocator_for(self.target, b.device) for b in memory.pool.offsets)
        if has_pool:
            lines.append(TakePoolLine(memory.pool.size))
        for position, task in enumerate(self.schedule.tasks):
            for buffer in memory.allocate[position]:
                lines.append(self.allocate(buffer, task.origins))
            if isinstance(task, KernelPlan):
                lines.append(self.kernel_call(task))
            else:
                lines.append(self.extern_call(task))
                lines += self.size_checks(after=task)
            if memory.free[position]:
                lines.append(FreeLine(tuple(memory.free[position])))
        if has_pool:
            lines.append(KeepPoolLine())
        lines += [self.allocate(buffer, ()) for buffer in self.empty_outputs()]
        lines.append(ReturnLine())
        return lines

    def size_checks(self, after: ExternKernel | None) -> list[CheckLine]:
        return [CheckLine(check) for check in self.program.checks.get(after, ())]

    def allocate(self, buffer: Buffer, origins: tuple[Origin, ...]) -> WrapperLine:
        reuses, pool = self.schedule.memory.reuses, self.schedule.memory.pool
        if buffer in reuses:
            return ReuseLine(buffer, reuses[buffer], origins)
        if allocator := allocator_for(self.target, buffer.device):
            return AllocateLine(buffer, origins, allocator)
        if buffer in pool.offsets:
            return AllocFromPoolLine(buffer, pool.offsets[buffer], origins)
        return AllocateLine(buffer, origins)

    def kernel_call(self, plan: KernelPlan) -> KernelCallLine:
        with blame("code generation", *plan.origins):
            if not orders_scans(self.target, plan.device):
                plan = as_plain_loops(plan)
            plan = expand_instructions(plan, native_instructions(self.target, plan.device))
            code = self.target.emit(plan, self.program.options)
            if not isinstance(code, KernelCode):
                raise TypeError(f"a target's emit must return a KernelCode, not {code!r}")
            return KernelCallLine(Kernel(plan, code))

    def extern_call(self, call: ExternKernel) -> ExternKernelLine:
        """A result is checked against what tracing predicted, if later code relies on that."""
        # Tracing could only guess what these give: a size from data, or a user's own function.
        is_guess = call.is_barrier or isinstance(call.operator, OpaqueCallable)
        checked = set()
        for result in buffers_in(call.results):
            if result in self.addressed or (is_guess and not isinstance(result, Opaque)):
                checked.add(result)
        return ExternKernelLine(call, frozenset(checked))

    def empty_outputs(self) -> list[Buffer]:
        """The outputs that no task makes. No kernel writes a tensor that has no elements."""
        made = {*buffers_in(self.program.inputs), *self.program.constants}
        for task in self.schedule.tasks:
            made.update(task.reads, task.writes)
        outputs = dict.fromkeys(buffers_in(self.program.outputs))
        return [buffer for buffer in outputs if buffer not in made]
