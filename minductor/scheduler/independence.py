"""Tests whether the iterations of a loop in a kernel's plan can all run at once.

The interpreter and Triton run the first statement of a loop for many iterations, and only then the
second. That is right for the loops that the scheduler makes. But in a plan that a target has
rewritten, one iteration may use what another has left behind:

    for r in range(8):              for r in range(8):
        row[r] = x[r]                   last = x[r]         # one place for all eight
        total += row[r]                 total += last

Only the loop on the left is independent. Run a statement at a time, the one on the right would add
up eight copies of one element. Inductor's loops are always independent, so it has no such test.
"""

from sympy import Expr

from ..ir.bounds import known_le
from ..ir.layout import Buffer
from ..ir.symbols import ZERO, hint, linear_terms, variables
from ..ir.values import Indirect, Store, Value
from .plan import KernelPlan, Loop, bodies, loops_in, stores_in


def is_independent(loop: Loop) -> bool:
    """Whether it can be proved that no iteration of `loop` depends on another."""
    stores: list[Store] = []
    loads: list[Value] = []
    for body in bodies(loop.steps):
        stores += body.stores
        loads += body.loads
    for buffer in {store.buffer for store in stores}:
        modes = {store.mode for store in stores if store.buffer is buffer}  # `=`, `+=` and so on
        read_at = {load.index for load in loads if load.buffer is buffer}
        if not read_at and len(modes) == 1:
            continue  # stores of one kind may land in any order, so long as nothing reads them
        # Otherwise each iteration must keep to one element, which no other iteration uses.
        written_at = {store.index for store in stores if store.buffer is buffer}
        indices = read_at | written_at
        if len(indices) > 1 or not _never_repeats(buffer, indices.pop(), loop):
            return False
    return True


def is_stored_once(plan: KernelPlan, store: Store) -> bool:
    """Whether it can be proved that `store` writes another element each time that it is made."""
    loops = loops_in(Loop.over(plan.outer, plan.steps))
    around = [loop for loop in loops if store in stores_in(loop.steps)]
    return all(_never_repeats(store.buffer, store.index, loop) for loop in around)


def _never_repeats(buffer: Buffer, index: Expr, loop: Loop) -> bool:
    """Whether `buffer[index]` is a different element in every iteration, nested loops included.

    It is if each variable's *stride*, the number that it is multiplied by, is more than all that
    those with shorter strides can add. With b < 10, `10*a + b` never repeats, but `9*a + b` does:
    it is 9 for a = 0 and b = 9, and again for a = 1 and b = 0.
    """
    if any(isinstance(var, Indirect) for var in variables(index)):
        return False  # it comes from data, and could be anything
    loop_variables = {nested.var for nested in loops_in([loop])}
    strides = {}
    for term, coefficient in linear_terms(index).items():
        if term in loop_variables:
            strides[term] = coefficient if hint(coefficient) >= 0 else -coefficient
        elif variables(term) & loop_variables:  # such as r // 2
            return False
    if loop.var not in strides or len(set(strides.values())) < len(strides):
        return False

    reach = ZERO  # the most that the variables so far can add to the index
    for var in sorted(strides, key=lambda var: hint(strides[var])):
        stride = strides[var]
        # Nothing can be proved of a stride that is a symbol. But if it is one of the buffer's own
        # it is safe, because the elements of a tensor that is written never overlap.
        is_buffers_own = not stride.is_Integer and stride in buffer.layout.stride
        if not is_buffers_own and not known_le(reach + 1, stride):
            return False
        reach += stride * (var.size - 1)
    return True
