"""Whether the iterations of a loop in a plan can all run at once.

The interpreter and Triton run each step of a loop for many iterations, and only then the next step.
That is right for the loops that the scheduler makes. In a plan that a target has rewritten, one
iteration may use what another has left behind:

    for r in range(8):              for r in range(8):
        row[r] = x[r]                   last = x[r]         # one place for all eight
        total += row[r]                 total += last

Only the loop on the left is independent. Inductor's loops always are, so it has no such test.
"""

from sympy import Expr

from ..ir.bounds import known_le
from ..ir.layout import Buffer
from ..ir.symbols import ZERO, hint, linear_terms, variables
from ..ir.values import Indirect
from .plan import Loop, bodies, loops_in


def is_independent(loop: Loop) -> bool:
    """Whether it is proved that no iteration depends on another."""
    stores = [store for body in bodies(loop.steps) for store in body.stores]
    loads = [load for body in bodies(loop.steps) for load in body.loads]
    for buffer in {store.buffer for store in stores}:
        modes = {store.mode for store in stores if store.buffer is buffer}
        read_at = {load.index for load in loads if load.buffer is buffer}
        if not read_at and len(modes) == 1:
            continue  # stores of one kind may land in any order, so long as nothing looks
        indices = read_at | {store.index for store in stores if store.buffer is buffer}
        if len(indices) > 1 or not _never_repeats(buffer, indices.pop(), loop):
            return False
    return True


def _never_repeats(buffer: Buffer, index: Expr, loop: Loop) -> bool:
    """Whether `buffer[index]` is a different element in every iteration, nested loops included.

    It is if each variable steps over all that the faster ones cover, as in `10*a + b` for b < 10.
    """
    if any(isinstance(var, Indirect) for var in variables(index)):
        return False
    own = {inner.var for inner in loops_in([loop])}
    steps = {}
    for term, step in linear_terms(index).items():
        if term in own:
            steps[term] = step if hint(step) >= 0 else -step
        elif variables(term) & own:  # such as r // 2
            return False

    covered = ZERO
    for var in sorted(steps, key=lambda var: hint(steps[var])):
        # Nothing can be proved of a stride that is a symbol, but written tensors never overlap.
        is_unknown_stride = not steps[var].is_Integer and steps[var] in buffer.layout.stride
        if not (is_unknown_stride or known_le(covered + 1, steps[var])):
            return False
        covered += steps[var] * (var.size - 1)
    return loop.var in steps
