"""Runs the passes that a user gave as `plan_passes`, and makes what they return fit to compile.

A *plan pass* is a function from one `KernelPlan` to another. Passes run after fusion and before
memory is planned, so none meets a kernel that writes its result over a dead operand, and the plan
of memory is made for the loops that will really run. A first reading can skip this file.

Inductor's nearest hook is `_post_fusion_custom_pass`, in `config.py`, which reorders whole kernels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sympy import Expr

from ..errors import blame
from ..frontend.graphs import operator_name
from ..ir.layout import Buffer
from ..ir.lines import Line, belonging_to, paragraphs, text_of
from ..ir.symbols import loop_var
from ..ir.values import LoopBody, Store, Value
from ..records import Decision
from .addresses import InvalidPlan
from .builders import map_loops, substitute
from .memory import Task
from .plan import KernelPlan, Loop, Step, loops_in, map_bodies, move_locals
from .scans import as_plain_loops
from .validation import validate


@dataclass(frozen=True)
class PassResult:
    """What one pass made of one kernel. If it changed nothing, `after` is `before`."""

    name: str
    before: KernelPlan
    after: KernelPlan


@dataclass(frozen=True, repr=False)
class PlannedKernels:
    """The `planned` stage: each kernel as the scheduler laid it out, and then after each pass."""

    results: tuple[PassResult, ...] = ()

    @property
    def lines(self) -> list[Line]:
        groups, kernel = [], None
        for result in self.results:
            if result.before.name != kernel:
                kernel = result.before.name
                groups.append(_headed("as the scheduler made it", result.before))
            if result.after is result.before:
                note = Line(f"# the pass {result.name} made no change")
                groups[-1] += belonging_to(result.before.origins, [note])
            else:
                groups.append(_headed(f"after the pass {result.name}", result.after))
        return paragraphs(groups) or [Line("no kernels")]

    def __repr__(self) -> str:
        return text_of(self.lines)


def _headed(heading: str, plan: KernelPlan) -> list[Line]:
    return belonging_to(plan.origins, [Line(f"# {heading}")]) + plan.lines


def run_plan_passes(
    tasks: Sequence[Task], passes: Sequence[Callable[..., Any]], log: list[Decision]
) -> tuple[list[Task], PlannedKernels]:
    """Give each kernel to every pass in turn. Return the new tasks, and the record for a trace."""
    new_tasks = list(tasks)
    results = []
    for position, task in enumerate(tasks):
        if not isinstance(task, KernelPlan):
            continue
        plan = scheduled = as_plain_loops(task)
        for user_pass in passes:
            result = _run_pass(user_pass, plan)
            results.append(result)
            if result.after is plan:
                log.append(Decision("skip", (plan.name,), "the pass made no change", result.name))
            else:
                log.append(Decision("apply", (plan.name,), "the pass changed it", result.name))
            plan = result.after
        if plan is not scheduled:  # otherwise it keeps its scans, for which targets have fast code
            new_tasks[position] = _for_later_stages(plan, scheduled)
    return new_tasks, PlannedKernels(tuple(results))


def _run_pass(user_pass: Callable[..., Any], before: KernelPlan) -> PassResult:
    name = operator_name(user_pass)
    with blame(f"in kernel {before.name}, the pass {name}", *before.origins):
        after = _frozen(user_pass(before))
        if after == before:
            return PassResult(name, before, before)
        after = _with_tensors_of(before, after)
        validate(after, before)
    return PassResult(name, before, after)


# Taking what a pass returns.


def _frozen(plan: object) -> KernelPlan:
    """Check what a plan is made of, and make tuples of any lists in it."""
    if not isinstance(plan, KernelPlan):
        raise InvalidPlan(f"a pass must return a KernelPlan, not {plan!r}")
    outer = _tuple_of(plan.outer, "`outer`", Expr)
    locals_ = _tuple_of(plan.locals, "`locals`", Buffer)
    return replace(plan, outer=outer, steps=_frozen_steps(plan.steps), locals=locals_)


def _frozen_steps(steps: object) -> tuple[Step, ...]:
    """The same for steps. A loop or a body that has nothing in it is left out."""
    result: list[Step] = []
    for step in _tuple_of(steps, "`steps`", Loop, LoopBody):
        if isinstance(step, Loop):
            if inside := _frozen_steps(step.steps):
                result.append(replace(step, steps=inside))
        elif stores := _tuple_of(step.stores, "`stores`", Store):
            for store in stores:
                _tuple_of([store.buffer], "the buffer of a Store", Buffer)
                _tuple_of(store.operands, "the value or the mask of a Store", Value)
            result.append(replace(step, stores=stores))
    return tuple(result)


def _tuple_of(items: object, what: str, *kinds: type) -> tuple[Any, ...]:
    if not isinstance(items, list | tuple):
        raise InvalidPlan(f"{what} must be a list or a tuple, not a {type(items).__name__}")
    for item in items:
        if not isinstance(item, kinds):
            wanted = " or a ".join(kind.__name__ for kind in kinds)
            raise InvalidPlan(f"in {what} there is a {type(item).__name__}, in place of a {wanted}")
    return tuple(items)


def _with_tensors_of(original: KernelPlan, plan: KernelPlan) -> KernelPlan:
    """A plan that was copied or pickled has copies of the buffers. Put the real ones back."""
    real = {_description(buffer): buffer for buffer in original.buffers}
    copies = [b for b in plan.buffers if b not in original.buffers and _description(b) in real]
    return _with_buffers(plan, {copy: real[_description(copy)] for copy in copies})


def _description(buffer: Buffer) -> tuple[object, ...]:
    return buffer.name, buffer.dtype, buffer.device, buffer.layout


def _with_buffers(plan: KernelPlan, new: dict[Buffer, Buffer]) -> KernelPlan:
    steps = map_bodies(plan.steps, lambda body: [move_locals(body, new, lambda _, at: at, {})])
    return replace(plan, steps=steps, locals=tuple(new.get(local, local) for local in plan.locals))


# Handing it on.


def _for_later_stages(plan: KernelPlan, scheduled: KernelPlan) -> KernelPlan:
    """Withdraw what the scheduler promised about its own loops."""
    # `walks_columns` describes the last outer loop, and so holds only while that is the same.
    walks_columns = plan.walks_columns and plan.outer[-1:] == scheduled.outer[-1:]
    plan = _with_safe_names(plan, scheduled)
    return replace(plan, walks_columns=walks_columns, is_rewritten=True)


def _with_safe_names(plan: KernelPlan, scheduled: KernelPlan) -> KernelPlan:
    """End each new name with an underscore, since generated code may have its own use for it.

    A loop called `start`, `t0` or `sin` would otherwise change what a Numba kernel means.
    """
    ours, theirs = _names_in(scheduled), _names_in(plan)
    taken = ours | theirs | {buffer.name for buffer in plan.buffers}
    safe = {name: name for name in ours}
    for name in sorted(theirs - ours):
        safe[name] = f"{name}_"
        while safe[name] in taken:
            safe[name] += "_"
        taken.add(safe[name])

    def renamed(loop: Loop) -> list[Step]:
        var = loop_var(safe[loop.var.name], loop.var.size)
        return [replace(loop, var=var, steps=substitute(loop.steps, {loop.var: var}))]

    outer = {var: loop_var(safe[var.name], var.size) for var in plan.outer}
    steps = substitute(map_loops(plan.steps, renamed), outer)
    plan = replace(plan, outer=tuple(outer.values()), steps=steps)
    new_locals = [local for local in plan.locals if local.name not in ours]
    return _with_buffers(plan, {b: replace(b, name=safe[b.name]) for b in new_locals})


def _names_in(plan: KernelPlan) -> set[str]:
    loops = loops_in(Loop.over(plan.outer, plan.steps))
    return {loop.var.name for loop in loops} | {local.name for local in plan.locals}
