"""Plans when each buffer is allocated and freed, and which ones take over a dead buffer's memory.

A compiled graph runs a list of *tasks*, each of which is a *kernel*, one of our generated
functions, or a call to ATen, PyTorch's library. A buffer is *alive* from the first task that uses
it to the last, and then *dead*. A new buffer of the same size and type can have a dead one's
memory, in either of two ways:

    task 0:  a = x @ w          allocate a
    task 1:  b = tanh(a)        b *overwrites* a, which dies in this very task
    task 2:  c = b @ w          allocate c, since a call to ATen cannot overwrite its operand
    task 3:  d = c @ w          b died earlier, and its memory is *handed on* to d; then free c

Before any is handed on, `pooling.py` gives large buffers places in memory that is kept between
calls. Those share it by its plan, and have no need of a dead buffer's.

Sizes may be symbols, so amounts of memory are estimated from the sizes that were seen when tracing.
Inductor does this in `memory_plan_reuse`, in `codegen/wrapper.py`.
"""

import collections
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ..ir.layout import Buffer, ReinterpretView
from ..ir.program import AliasView, ExternKernel, Program, buffers_in
from ..lowering.extern import CONVOLUTIONS
from ..records import Decision
from ..torch_internals.pytrees import tree_leaves
from .overwriting import can_overwrite, overwriting
from .plan import KernelPlan
from .pooling import Allocation, Pool, bytes_in_use, plan_pool

Task = KernelPlan | ExternKernel

MAX_WAIT = 32  # how many tasks a dead buffer may be kept for, in the hope of a new use


@dataclass
class MemoryPlan:
    """For each task by position: the buffers to make before it, and those to drop after it.

    A buffer that reuses another is still listed in `allocate`. The one that it reuses is not freed.
    To free a buffer is only to `del` our reference to it, so inputs are freed too.
    """

    allocate: list[list[Buffer]]
    free: list[list[Buffer]]
    reuses: dict[Buffer, Buffer] = field(default_factory=dict)  # new -> dead
    pool: Pool = field(default_factory=Pool)


@dataclass
class Lifetimes:
    """The positions of the first and the last task that use each buffer."""

    first: dict[Buffer, int]
    last: dict[Buffer, int]  # outputs and constants never die, and are not in here


def plan_memory(
    tasks: Sequence[Task], program: Program, log: list[Decision]
) -> tuple[list[Task], MemoryPlan]:
    """Make the plan. Return the tasks too, since a kernel that overwrites an operand is changed."""
    tasks = list(tasks)
    lifetimes = _find_lifetimes(tasks, program)
    borrowed = {*buffers_in(program.inputs), *program.constants}  # they belong to someone else
    plan = MemoryPlan(allocate=[[] for _ in tasks], free=[[] for _ in tasks])

    aten_results = _allocated_by_aten(tasks)
    already_allocated = borrowed | aten_results
    for buffer, position in lifetimes.first.items():
        if buffer not in already_allocated:
            plan.allocate[position].append(buffer)

    if program.options.buffer_reuse:
        # Tracing can be wrong about a result that only ATen reads, or that nothing does. On a GPU,
        # attention's random seed may really be on the CPU, and its logsumexp may be None.
        unchecked = aten_results - addressed_buffers(tasks, program)
        off_limits = borrowed | _kept_by_aten(tasks) | unchecked
        # The buffers whose memory may be taken, each with the position of the task that it dies in.
        reusable = {b: last for b, last in lifetimes.last.items() if b not in off_limits}
        _overwrite_operands(plan, tasks, reusable, lifetimes)
        allocations = _find_allocations(plan, lifetimes, borrowed, reusable)
        plan.pool = plan_pool(allocations, [_workspace(task) for task in tasks])
        unpooled = [each for each in allocations if each.buffer not in plan.pool.offsets]
        _hand_on_dead_buffers(plan, reusable, unpooled)

    for new, dead in plan.reuses.items():
        log.append(Decision("reuse", (new.name, dead.name), "the second is finished with"))
    reused = set(plan.reuses.values())
    for buffer, position in lifetimes.last.items():
        if buffer not in reused:
            plan.free[position].append(buffer)
    return tasks, plan


def _find_lifetimes(tasks: Sequence[Task], program: Program) -> Lifetimes:
    lifetimes = Lifetimes(first={}, last={})
    for position, task in enumerate(tasks):
        for buffer in task.reads + task.writes:
            lifetimes.first.setdefault(buffer, position)
            lifetimes.last[buffer] = position
    for buffer in (*buffers_in(program.outputs), *program.constants):
        lifetimes.last.pop(buffer, None)
    return lifetimes


def _allocated_by_aten(tasks: Sequence[Task]) -> set[Buffer]:
    """Find the results that ATen allocates for itself. A call with `out=` fills one of ours."""
    buffers = set()
    for task in tasks:
        if isinstance(task, ExternKernel) and not task.writes_out:
            buffers.update(buffers_in(task.results))
    return buffers


def addressed_buffers(tasks: Sequence[Task], program: Program) -> set[Buffer]:
    """Find the buffers whose strides generated code relies on, because it indexes or views them."""
    addressed: set[Buffer] = set()
    arguments = tree_leaves(program.outputs)
    for task in tasks:
        if isinstance(task, KernelPlan):
            addressed.update(task.buffers)
        else:
            arguments += tree_leaves((task.args, task.kwargs))
    for argument in arguments:
        if isinstance(argument, ReinterpretView):
            is_whole_buffer = argument.layout == argument.buffer.layout
            if isinstance(argument, AliasView) or not is_whole_buffer:
                addressed.add(argument.buffer)
    return addressed


def _kept_by_aten(tasks: Sequence[Task]) -> set[Buffer]:
    """Find the buffers that may be in use though they look dead.

    A call may return a view of its operand, or keep a reference to an operand or a result.
    """
    buffers = set()
    for task in tasks:
        if isinstance(task, ExternKernel) and not task.writes_out and task.may_keep_operands:
            buffers.update(task.reads + task.writes)
    return buffers


def _reuse_key(buffer: Buffer) -> Hashable:
    """One buffer fits in another's memory if their keys are equal."""
    # The extent is the length of memory that a buffer spans, with any gaps between its elements.
    # Sizes must be the same expression. That two were equal when traced could be a coincidence.
    return buffer.dtype, buffer.device, buffer.layout.extent, buffer.layout.numel


def _overwrite_operands(
    plan: MemoryPlan, tasks: list[Task], reusable: dict[Buffer, int], lifetimes: Lifetimes
) -> None:
    """Let kernels write their results over operands that die in them. This edits `tasks`.

    It is safe for `y[i] = tanh(x[i])`, which reads each element just where it then writes. The
    kernel is changed to read that operand under the result's name: `y[i] = tanh(y[i])`.
    """
    for position, kernel in enumerate(tasks):
        if not isinstance(kernel, KernelPlan):
            continue
        dying = [b for b in kernel.reads if reusable.get(b) == position and b not in kernel.writes]
        # Take the oldest. In `x = x + f(x)`, x then stays in one place, and f(x) is short-lived.
        dying.sort(key=lambda buffer: lifetimes.first[buffer])
        results = [buffer for buffer in plan.allocate[position] if buffer in kernel.writes]
        renamed: dict[Buffer, Buffer] = {}  # operand -> result
        for result in results:
            for operand in dying:
                fits = _reuse_key(operand) == _reuse_key(result)
                if fits and can_overwrite(kernel, result, operand):
                    renamed[operand] = result
                    plan.reuses[result] = operand
                    dying.remove(operand)
                    break
        if renamed:
            tasks[position] = overwriting(kernel, renamed)


def _find_allocations(
    plan: MemoryPlan, lifetimes: Lifetimes, borrowed: set[Buffer], reusable: dict[Buffer, int]
) -> list[Allocation]:
    """Group the buffers that share memory so far: each with its views, and what overwrites it."""
    made_for: dict[Buffer, Buffer] = {}  # each buffer -> the first that had its memory
    groups: dict[Buffer, list[Buffer]] = collections.defaultdict(list)
    for buffer in lifetimes.first:  # in order of birth
        earlier = plan.reuses.get(buffer, buffer.storage)
        made_for[buffer] = made_for.get(earlier, earlier)
        if made_for[buffer] not in borrowed:
            groups[made_for[buffer]].append(buffer)

    made_by_wrapper = set(itertools.chain.from_iterable(plan.allocate))
    final_task = len(plan.allocate) - 1
    allocations = []
    for buffers in groups.values():
        first = lifetimes.first[buffers[0]]
        last = max(lifetimes.last.get(buffer, final_task) for buffer in buffers)
        is_private = buffers[0] in made_by_wrapper and all(b in reusable for b in buffers)
        allocations.append(Allocation(tuple(buffers), range(first, last + 1), is_private))
    return allocations


def _workspace(task: Task) -> int:
    """Guess the bytes that a task takes for itself. A convolution makes copies of its operands."""
    if isinstance(task, ExternKernel) and task.operator in CONVOLUTIONS:
        return sum(buffer.bytes_hint for buffer in task.reads)
    return 0


def _hand_on_dead_buffers(
    plan: MemoryPlan, reusable: dict[Buffer, int], allocations: Sequence[Allocation]
) -> None:
    """Give new buffers the memory of dead ones, where that does not raise the peak of memory.

    A dead buffer has to be kept until it is wanted. If it dies in task 2 and is handed on in task
    5, it adds to the memory in use during tasks 3 and 4, when it would otherwise have been free.
    """
    dying_in: dict[int, list[Buffer]] = collections.defaultdict(list)
    for allocation in allocations:
        last_owner = allocation.buffers[-1]
        if last_owner in reusable:
            dying_in[reusable[last_owner]].append(last_owner)
    dead: dict[Hashable, list[Buffer]] = collections.defaultdict(list)  # by key, in order of death
    in_use = bytes_in_use(allocations, len(plan.allocate))
    peak = max(in_use, default=0)

    for position, new_buffers in enumerate(plan.allocate):
        for buffer in new_buffers:
            candidates = dead[_reuse_key(buffer)]
            if buffer in plan.reuses or buffer in plan.pool.offsets or not candidates:
                continue
            # The last to die is the likeliest to be in cache, and has the shortest wait.
            died_in = reusable[candidates[-1]]
            idle_tasks = range(died_in + 1, position)
            if len(idle_tasks) > MAX_WAIT:
                continue
            if any(in_use[k] + buffer.bytes_hint > peak for k in idle_tasks):
                continue
            plan.reuses[buffer] = candidates.pop()
            for k in idle_tasks:
                in_use[k] += buffer.bytes_hint
        for buffer in dying_in[position]:
            dead[_reuse_key(buffer)].append(buffer)
