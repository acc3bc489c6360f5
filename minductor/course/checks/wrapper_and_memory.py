"""Checks for the chapter on the wrapper. Each answer's plan is put into the generated wrapper."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch

from ...codegen.wrapper_printer import WrapperPrinter
from ...ir.layout import Buffer
from ...ir.program import Program, buffers_in
from ...scheduler import schedule
from ...scheduler.memory import MemoryPlan, Task, plan_memory
from ..authorship import watched
from ..checking import compare, describe, exercise, require, samples

OPTIONS = {"target": "interpreter", "buffer_reuse": False}
ARENA_SLACK = 1.1

Lifetime = tuple[str, int, int, int]  # a buffer's name, its size, its first task and its last


def _layers(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    for weight in weights:
        x = torch.tanh(x @ weight)
    return x


def _residual(x: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> Any:
    early = x.cos()
    x = early + torch.tanh(early @ up) @ down
    return early, x + torch.tanh(x @ up) @ down


def _compile_examples() -> None:
    compare(_layers, [samples((4, 8), (8, 8), (8, 8))], options=OPTIONS)
    compare(_layers, [samples((4, 8), (8, 8), (8, 16), (16, 32))], options=OPTIONS)
    compare(_residual, [samples((4, 8), (8, 24), (24, 8))], options=OPTIONS)


def _editing_plans(edit: Callable[[Sequence[Task], Program, MemoryPlan], None]) -> Any:
    """While this is entered, the compiler passes each of its memory plans through `edit`."""

    def planning(tasks: Sequence[Task], program: Program, log: Any) -> Any:
        tasks, plan = plan_memory(tasks, program, log)
        edit(tasks, program, plan)
        return tasks, plan

    return mock.patch.object(schedule, "plan_memory", planning)


def _lifetimes(plan: MemoryPlan) -> dict[Buffer, Lifetime]:
    """Of the buffers that the wrapper allocates. An output outlives the last task."""
    last = {buffer: position for position, dying in enumerate(plan.free) for buffer in dying}
    return {
        buffer: (buffer.name, int(buffer.layout.numel), first, last.get(buffer, len(plan.free)))
        for first, born in enumerate(plan.allocate)
        for buffer in born
    }


def _most_alive(lifetimes: Sequence[Lifetime]) -> int:
    return max(
        sum(size for _, size, first, last in lifetimes if first <= moment <= last)
        for _, _, moment, _ in lifetimes
    )


def _case(given: Sequence[Any], result: Any) -> str:
    return "\n".join(["\nIt was given:", *(f"  {item}" for item in given), f"It returned {result}"])


@exercise()
def plan_frees(answer: Callable[..., Any]) -> str:
    answer = watched(answer)

    def edit(tasks: Sequence[Task], program: Program, plan: MemoryPlan) -> None:
        buffers = {b.name: b for task in tasks for b in (*task.reads, *task.writes)}
        given = [([b.name for b in t.reads], [b.name for b in t.writes]) for t in tasks]
        outputs = [buffer.name for buffer in buffers_in(program.outputs)]
        frees = answer([(list(reads), list(writes)) for reads, writes in given], list(outputs))
        case = _case([*(f"task {k}: {t}" for k, t in enumerate(given)), f"{outputs=}"], frees)
        require(
            isinstance(frees, list)
            and len(frees) == len(tasks)
            and all(isinstance(names, list | set | tuple) for names in frees),
            f"It should return a list of names for each task.{case}",
        )
        right = {buffer.name: k for k, dying in enumerate(plan.free) for buffer in dying}
        freed = [name for names in frees for name in names]
        for position, names in enumerate(frees):
            for name in names:
                require(name not in outputs, f"It frees `{name}`, which is an output.{case}")
                require(name in right, f"It frees {name!r}, which is not a buffer's name.{case}")
                where = f"It frees `{name}` after task {position}"
                require(position >= right[name], f"{where}, but it is used again.{case}")
                require(position == right[name], f"{where}, which is later than it could.{case}")
                require(freed.count(name) == 1, f"It frees `{name}` twice.{case}")
        for name in right:
            require(name in freed, f"It never frees `{name}`.{case}")
        plan.free = [[buffers[name] for name in names] for names in frees]

    with _editing_plans(edit):
        compare(lambda x, w: x.cos() @ w + x, [samples((4, 8), (8, 8))], options=OPTIONS)
        _compile_examples()
        # Nothing reads the second result of this sort.
        compare(lambda x: x.sort().values * 2, [samples((4, 8))], options=OPTIONS)
    return "Five wrappers ran with your `del` statements."


@exercise()
def plan_reuse(answer: Callable[..., Any]) -> str:
    answer = watched(answer)
    saved = []

    def edit(tasks: Sequence[Task], program: Program, plan: MemoryPlan) -> None:
        lifetimes = _lifetimes(plan)
        given = list(lifetimes.values())
        reuses = answer(list(given))
        case, named = _case(given, reuses), {lifetime[0]: lifetime for lifetime in given}
        require(
            isinstance(reuses, dict)
            and all(isinstance(n, str) and n in named for n in (*reuses, *reuses.values())),
            f"It should return a dict from names of buffers to names of buffers.{case}",
        )
        for new, dead in reuses.items():
            (_, size, first, _), (_, room, _, last) = named[new], named[dead]
            takes = f"`{new}` takes over `{dead}`"
            require(size == room, f"{takes}, which has another size.{case}")
            require(last < first, f"{takes}, which is still alive at task {first}.{case}")
            require(
                list(reuses.values()).count(dead) == 1,
                f"`{dead}` is handed on twice. After the first time, it has a new name.{case}",
            )
        sizes = {size for _, size, _, _ in given}
        fewest = sum(_most_alive([b for b in given if b[1] == size]) // size for size in sizes)
        made = len(given) - len(reuses)
        require(made == fewest, f"It is safe, but makes {made} allocations, not {fewest}.{case}")
        buffers = {buffer.name: buffer for buffer in lifetimes}
        plan.reuses = {buffers[new]: buffers[dead] for new, dead in reuses.items()}
        plan.free = [[b for b in dying if b.name not in reuses.values()] for dying in plan.free]
        saved.append(len(reuses))

    with _editing_plans(edit):
        _compile_examples()
    return f"Three wrappers ran with your plans, which saved {sum(saved)} allocations."


@exercise()
def plan_arena(answer: Callable[..., Any]) -> str:
    answer = watched(answer)
    slices: dict[Buffer, torch.Tensor] = {}
    ratios = []

    def edit(tasks: Sequence[Task], program: Program, plan: MemoryPlan) -> None:
        lifetimes = {b: life for b, life in _lifetimes(plan).items() if life[3] < len(tasks)}
        given = list(lifetimes.values())
        offsets = answer(list(given))
        case = _case(given, offsets)
        require(isinstance(offsets, dict), f"It should return a dict, not {describe(offsets)}.")
        for name, *_ in given:
            require(
                type(offsets.get(name)) is int and offsets[name] >= 0,
                f"`{name}` needs an offset that is a whole number, and not negative.{case}",
            )
        for (a, a_size, _, a_last), (b, b_size, b_first, _) in itertools.combinations(given, 2):
            apart = offsets[a] + a_size <= offsets[b] or offsets[b] + b_size <= offsets[a]
            require(
                apart or a_last < b_first,
                f"`{a}` and `{b}` overlap, and both are alive at task {b_first}.{case}",
            )
        length, least = max(offsets[name] + size for name, size, _, _ in given), _most_alive(given)
        require(
            length <= ARENA_SLACK * least,
            f"It is safe, but needs {length} elements where at most {least} are alive.{case}",
        )
        arena = torch.full((length,), torch.nan)
        for buffer in lifetimes:
            size, stride = (list(map(int, ns)) for ns in (buffer.layout.size, buffer.layout.stride))
            slices[buffer] = arena.as_strided(size, stride, offsets[buffer.name])
        ratios.append(length / least)

    empty = WrapperPrinter.empty

    def from_arena(printer: WrapperPrinter, buffer: Buffer) -> str:
        return printer.keep(slices[buffer]) if buffer in slices else empty(printer, buffer)

    with _editing_plans(edit), mock.patch.object(WrapperPrinter, "empty", from_arena):
        _compile_examples()
    return f"Three wrappers ran in your arenas. The worst is {max(ratios):.2f} times the bound."
