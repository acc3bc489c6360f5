"""Finds the parts of a matrix product in a loop nest or a kernel's plan.

A *contraction* is a sum of products, of which one factor ignores the column and the other ignores
the row. Its plan is an ordinary one, and always has three steps:

    for i0 in range(64):                        # row
        for i1 in range(32):                    # column
            acc0 = 0.0                          # the accumulator
            for r0 in range(100):               # depth
                acc0 += a[i0, r0] * b[r0, i1]   # left, and right
            out[i0, i1] = relu(acc0)            # the epilogue

A target may print that as it stands. A fast one takes it apart with `Contraction.of`, and arranges
the loops afresh. So that it can, the scheduler fuses nothing into a contraction but an *epilogue*:
work that is done once for each result. Inductor's rule is in `Scheduler.can_fuse`, under
`is_template`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sympy import Expr

from ..ir import ops
from ..ir.layout import Buffer
from ..ir.symbols import ONE, LoopVar, hint
from ..ir.values import LoopBody, Value
from .accesses import loops_used
from .legality import Refusal
from .nests import LoopNest
from .plan import KernelPlan, Loop, Step, bodies, is_full_nest, loops_in, stores_in


@dataclass(frozen=True)
class Contraction:
    """For each `row` and `column`: sum `left * right` over `depth`, and then run `epilogue`.

    `left` does not use `column`, and `right` does not use `row`. A matrix with one row has no loop
    for it, and then `row` is None; likewise `column`. The other outer loops are the `batch`.
    """

    batch: tuple[LoopVar, ...]
    row: LoopVar | None
    column: LoopVar | None
    depth: tuple[LoopVar, ...]
    left: Value
    right: Value
    accumulator: Buffer  # the variable from which the epilogue loads the sum
    epilogue: LoopBody
    node: str = ""  # the FX node whose sum it is, for a target to tag its own stores with

    @staticmethod
    def of(plan: KernelPlan) -> Contraction | None:
        """The parts of a plan that is a contraction, or None for any other plan."""
        # A copy of a plan keeps its `kind`, even if a target has changed its steps.
        if plan.kind != "contraction" or len(plan.locals) != 1 or not is_contraction(plan.steps):
            return None
        return contraction_in(plan.outer, plan.steps)


def is_contraction(steps: Sequence[Step]) -> bool:
    """Whether these are the three steps at the top of this file."""
    if [isinstance(step, Loop) for step in steps] != [False, True, False]:
        return False
    stores = stores_in(steps[:2])
    if len(stores) != 2 or not is_full_nest(steps[1]):
        return False
    clear, add = stores
    is_plain = clear.mask is None and add.mask is None and not add.buffer.layout.size
    starts_at_zero = clear.buffer is add.buffer and clear.value is ops.constant(0, add.buffer.dtype)
    return is_plain and starts_at_zero and add.mode == "sum" and add.value.op == "mul"


def contraction_in(outer: Sequence[LoopVar], steps: Sequence[Step]) -> Contraction:
    """Take apart the three steps of a contraction, which run inside the loops `outer`."""
    _, summation, epilogue = steps
    assert isinstance(summation, Loop) and isinstance(epilogue, LoopBody)
    (body,) = bodies([summation])
    (store,) = body.stores
    left, right = store.value.args
    row, column = _row_and_column(outer, left, right)
    return Contraction(
        batch=tuple(var for var in outer if var not in (row, column)),
        row=row,
        column=column,
        depth=tuple(loop.var for loop in loops_in([summation])),
        left=left,
        right=right,
        accumulator=store.buffer,
        epilogue=epilogue,
        node=store.node,
    )


def _row_and_column(
    outer: Sequence[LoopVar], left: Value, right: Value
) -> tuple[LoopVar | None, LoopVar | None]:
    """Find the longest loop that `right` ignores, and the longest other one that `left` ignores."""
    in_left, in_right = loops_used(left), loops_used(right)
    # Both may ignore a loop, if an operand is broadcast. Such a loop is the last to be chosen.
    rows = [var for var in outer if var not in in_right]
    row = max(rows, key=lambda var: (var in in_left, hint(var.size)), default=None)
    columns = [var for var in outer if var not in in_left and var != row]
    column = max(columns, key=lambda var: (var in in_right, hint(var.size)), default=None)
    return row, column


def operands_of(nest: LoopNest) -> tuple[Value, Value]:
    """The two factors of the contraction with which a nest starts."""
    (store,) = nest.members[0].body.stores
    left, right = store.value.args
    return left, right


def matrix_size(nest: LoopNest) -> list[Expr]:
    """The numbers of rows and of columns of the contraction with which a nest starts."""
    loops = _row_and_column(nest.outer, *operands_of(nest))
    return [ONE if var is None else var.size for var in loops]


def check_is_epilogue(first: LoopNest, second: LoopNest) -> None:
    """Raise a `Refusal` if either nest is a contraction, unless `second` is its epilogue."""
    if second.is_contraction:
        raise Refusal(f"{second.name} is a contraction, which starts a kernel", "epilogue only")
    if not first.is_contraction:
        return
    if second.inner:
        raise Refusal(f"{first.name} is a contraction, and {second.name} reduces", "epilogue only")
    if set(first.writes).isdisjoint(second.reads):
        reason = f"{first.name} is a contraction, and {second.name} does not read its result"
        raise Refusal(reason, "epilogue only")


def check_keeps_its_matrix(before: LoopNest, aligned: LoopNest, epilogue: LoopNest) -> None:
    """Raise a `Refusal` if lining a contraction up with another nest has spoilt its loops."""
    if any(member.is_inner for member in epilogue.members):
        reason = f"{before.name} is a contraction, and {epilogue.name} would run inside its sum"
        raise Refusal(reason, "epilogue only")
    # Cut into 8 x 64, 512 rows would be a batch of 8 products, each of which reads all the weights.
    if matrix_size(aligned) != matrix_size(before):
        reason = f"{epilogue.name} would cut up the rows or the columns of {before.name}"
        raise Refusal(reason, "epilogue only")
