"""This module has the scalar ops by which one iteration of a loop uses those before it.

A *scan* keeps a running result along a row: `cumsum` turns [1, 2, 3] into [1, 3, 6]. Its *combine
function*, here `a + b`, joins the result so far to the next *term*. In the loop IR that is one op:

    for r in range(3):
        y[r] = scan(add, x[r])          # x[0] + ... + x[r]

The running result, or *state*, may be a tuple of *components*. That of `cummax` is the largest term
and its position, and `scan(best, x[r], r)[1]` is the position. The op `reduce` is the same,
but has in every iteration the state after the last.

Neither says in what order to combine, so each target may choose the way that suits it. A first
reading can skip this file. Inductor's op is `OpsHandler.scan`, in `ops_handler.py`.
"""

from collections.abc import Callable, Sequence

import torch
from sympy import Expr

from . import ops
from .dtypes import HALVES, SUPPORTED
from .instructions import Instruction, by_definition
from .layout import Buffer, Layout
from .printer import identifier
from .provenance import on_behalf_of
from .symbols import ZERO
from .values import Combine, Component, LoopBody, Store, Value

State = Sequence[Value]  # a value for each component
CombineFn = Callable[[State, State], State]

COMBINING_OPS = ("scan", "reduce")


def trace_combine(
    combine_fn: CombineFn, dtypes: Sequence[torch.dtype], identity: Sequence[float]
) -> Combine:
    """Call `combine_fn` once, on variables, and keep the formulas that it returns."""
    if not dtypes or len(identity) != len(dtypes):
        raise ValueError(f"a state needs one identity for each of its dtypes, {list(dtypes)}")
    for dtype in dtypes:
        if dtype not in SUPPORTED or dtype in HALVES:
            raise ValueError(f"a state cannot be kept in {dtype}; convert with ops.to_dtype")
    earlier, later = _variables("a", dtypes), _variables("b", dtypes)
    results = checked_state(combine_fn(loads(earlier), loads(later)), dtypes, "combine_fn")
    body = assign(earlier, results)
    while any(isinstance(value.detail, Instruction) for value in body.values):
        body = ops.rewrite(body, {}, by_definition)  # no target looks for instructions in here
    for value in body.values:
        is_argument = value.op == "load" and value.buffer in earlier + later
        if not is_argument and (value.index is not None or value.op in ("check", "host_scalar")):
            raise ValueError(
                f"combine_fn may use only its arguments and constants, but it has a {value.op}. "
                "Pass anything else in as a part of the state"
            )
    name = identifier(getattr(combine_fn, "__name__", "combine")).strip("_")
    start = tuple(map(ops.constant, identity, dtypes))
    return Combine("combine" if name == "lambda" else name, earlier, later, body, start)


def checked_state(state: object, dtypes: Sequence[torch.dtype], function: str) -> State:
    """Return what a user's `function` gave, if it is one value of each of `dtypes`."""
    if isinstance(state, tuple | list):
        given = [value.dtype if isinstance(value, Value) else None for value in state]
        if given == list(dtypes):
            return state
    raise TypeError(f"{function} must return a tuple of Values of {list(dtypes)}, not {state!r}")


def apply(combine: Combine, earlier: State, later: State) -> State:
    """The formulas that join two states."""
    given = dict(zip(loads(combine.earlier + combine.later), [*earlier, *later], strict=True))
    body = ops.rewrite(combine.body, {}, lambda value: given.get(value, value))
    return [store.value for store in body.stores]


def scan(combine: Combine, terms: State, position: Expr) -> State:
    """The state after this iteration. `position` is the variable of the nest's one inner loop."""
    return _components("scan", combine, terms, position)


def reduce(combine: Combine, terms: State) -> State:
    """The state after all the iterations of the nest's inner loops. It can only be stored."""
    return _components("reduce", combine, terms, None)


def whole_state(value: Value, terms: State | None = None) -> State:
    """Every component of the state that `value` is one of, or of the same op on other `terms`."""
    with on_behalf_of(value.node, value.graph):  # or `intern` might not find `value` again
        return _components(value.op, value.combine, terms or value.args, value.index)


def _components(op: str, combine: Combine, terms: State, position: Expr | None) -> State:
    state = []
    for number, start in enumerate(combine.identity):
        detail = Component(combine, number)
        state.append(ops.make(op, start.dtype, *terms, index=position, detail=detail))
    return state


def combining_values(body: LoopBody) -> list[Value]:
    """The `scan`s and `reduce`s of a body, each after those that it is computed from."""
    return [value for value in body.values if value.op in COMBINING_OPS]


# A state that is held in variables, or in arrays.


def _variables(prefix: str, dtypes: Sequence[torch.dtype]) -> tuple[Buffer, ...]:
    nowhere, single = torch.device("meta"), Layout((), ())
    return tuple(Buffer(f"{prefix}{k}", dtype, nowhere, single) for k, dtype in enumerate(dtypes))


def loads(buffers: Sequence[Buffer], index: Expr = ZERO) -> State:
    """`buffer[index]`, for each buffer."""
    return tuple(ops.load(buffer, index) for buffer in buffers)


def assign(buffers: Sequence[Buffer], state: State, index: Expr = ZERO) -> LoopBody:
    """`buffer[index] = value`, for each buffer and its value."""
    pairs = zip(buffers, state, strict=True)
    return LoopBody(tuple(Store(buffer, index, value, node=value.node) for buffer, value in pairs))


def replacing(body: LoopBody, old: State, new: State) -> LoopBody:
    """`body`, with each component of one state replaced by that of another."""
    replacements = dict(zip(old, new, strict=True))
    return ops.rewrite(body, {}, lambda value: replacements.get(value, value))
