"""When each buffer is allocated and freed, and which ones take over a dead buffer's memory.

This is the only stage that lets two values share storage. Inductor's is `memory_plan_reuse`, in
`codegen/wrapper.py`.
"""

import collections
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..ir.layout import Buffer
from ..ir.program import ExternKernel, Program, buffers_in
from ..records import Decision
from .overwriting import can_overwrite, overwriting
from .plan import KernelPlan

Task = KernelPlan | ExternKernel

MAX_WAIT = 32  # how many tasks a dead buffer may be kept for, in the hope of a new use


@dataclass
class MemoryPlan:
    """For each task by position: the buffers to make before it, and those to drop after it."""

    allocate: list[list[Buffer]]
    free: list[list[Buffer]]
    reuses: dict[Buffer, Buffer] = field(default_factory=dict)  # new -> dead


def plan_memory(
    tasks: Sequence[Task], program: Program, log: list[Decision]
) -> tuple[list[Task], MemoryPlan]:
    """The plan, and the tasks as they must be to follow it."""
    borrowed = {*buffers_in(program.inputs), *program.constants}
    given = set(borrowed)  # we do not allocate these
    shared = set(borrowed)  # something else may have a view of these, or a reference
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for position, task in enumerate(tasks):
        for buffer in (*task.reads, *task.writes):
            first.setdefault(buffer, position)
            last[buffer] = position
        if isinstance(task, ExternKernel) and not task.writes_out:
            given.update(buffers_in(task.results))
            shared.update((*task.reads, *task.writes) if task.may_keep_operands else ())
    for buffer in (*buffers_in(program.outputs), *program.constants):
        last.pop(buffer, None)

    tasks, plan = list(tasks), MemoryPlan([[] for _ in tasks], [[] for _ in tasks])
    for buffer, position in first.items():
        if buffer not in given:
            plan.allocate[position].append(buffer)
    if program.options.buffer_reuse:
        spare = {buffer: end for buffer, end in last.items() if buffer not in shared}
        _overwrite(plan, tasks, spare)
        for dead in plan.reuses.values():
            last[dead] = spare.pop(dead) - 1
        born = {buffer: position for buffer, position in first.items() if buffer not in borrowed}
        _reuse(plan, _live_bytes(born, last, len(tasks)), spare)
    for new, dead in plan.reuses.items():
        log.append(Decision("reuse", (new.name, dead.name), "the second is finished with"))
        del last[dead]
    for buffer, position in last.items():
        plan.free[position].append(buffer)
    return tasks, plan


def _kind(buffer: Buffer) -> object:
    # The extents must be the same expression. Equal hints could be a coincidence.
    return buffer.dtype, buffer.device, buffer.layout.extent, buffer.layout.numel


def _overwrite(plan: MemoryPlan, tasks: list[Task], spare: dict[Buffer, int]) -> None:
    for position, kernel in enumerate(tasks):
        if not isinstance(kernel, KernelPlan):
            continue
        dying = [b for b in kernel.reads if spare.get(b) == position and b not in kernel.writes]
        results = {}
        for result in (buffer for buffer in plan.allocate[position] if buffer in kernel.writes):
            for operand in dying:
                if _kind(operand) == _kind(result) and can_overwrite(kernel, result, operand):
                    results[operand] = result
                    plan.reuses[result] = operand
                    dying.remove(operand)
                    break
        if results:
            tasks[position] = overwriting(kernel, results)


def _live_bytes(first: dict[Buffer, int], last: dict[Buffer, int], count: int) -> list[int]:
    changes = [0] * (count + 1)
    for buffer, position in first.items():
        changes[position] += buffer.bytes_hint
        changes[last.get(buffer, count - 1) + 1] -= buffer.bytes_hint
    return list(itertools.accumulate(changes))


def _reuse(plan: MemoryPlan, live: list[int], spare: dict[Buffer, int]) -> None:
    """Hand dead buffers on, unless keeping one until it is wanted would raise the peak."""
    dying = collections.defaultdict(list)
    for buffer, position in spare.items():
        dying[position].append(buffer)
    dead: dict[object, list[Buffer]] = collections.defaultdict(list)
    peak = max(live)
    for position, buffers in enumerate(plan.allocate):
        for buffer in buffers:
            # The last to die is the likeliest to be in cache.
            if buffer not in plan.reuses and (pool := dead[_kind(buffer)]):
                waiting = range(spare[pool[-1]] + 1, position)
                if len(waiting) <= MAX_WAIT and all(
                    live[k] + buffer.bytes_hint <= peak for k in waiting
                ):
                    plan.reuses[buffer] = pool.pop()
                    for k in waiting:
                        live[k] += buffer.bytes_hint
        for buffer in dying[position]:
            dead[_kind(buffer)].append(buffer)
