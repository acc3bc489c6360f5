"""Runs the branches and loops of a generated module.

The body of each is a *subgraph*: a function of that module which, like `call`, takes one list and
empties it. A loop's *carried* values are handed from each iteration to the next, and its *shared*
ones are the same for all. Inductor writes this code out in each wrapper, from `codegen/wrapper.py`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Values = Sequence[Any]
Subgraph = Callable[[list[Any]], Values]


def run_region(body: Subgraph, operands: Values) -> Values:
    return body([*operands])


def run_cond(predicate: Any, if_true: Subgraph, if_false: Subgraph, operands: Values) -> Values:
    branch = if_true if predicate else if_false
    return branch([*operands])


def run_while_loop(condition: Subgraph, body: Subgraph, carried: Values, shared: Values) -> Values:
    start = carried
    while condition([*carried, *shared])[0]:
        carried = body([*carried, *shared])
    return _copies(start) if carried is start else carried


def run_while_loop_stacked(
    condition: Subgraph, body: Subgraph, carried: Values, shared: Values
) -> Values:
    """Return what every iteration gave, for a backward graph. With none, return the start."""
    history = []
    while condition([*carried, *shared])[0]:
        carried = body([*carried, *shared])
        history.append(carried)
    return _stacked(history or [carried])


def run_scan(body: Subgraph, carried: Values, xs: Values, shared: Values) -> Values:
    """Give the body each row of `xs` in turn. Return the last carried values, and the rest stacked.

    If there are no rows, then one made-up row shows what sizes the empty results have, as in eager.
    """
    count = len(carried)
    if len(xs[0]) == 0:
        made_up = [x.new_zeros(x.shape[1:]) for x in xs]
        stacks = _stacked([body([*carried, *made_up, *shared])[count:]])
        return [*_copies(carried), *(None if y is None else y[:0] for y in stacks)]
    history = []
    for rows in zip(*(x.contiguous().unbind() for x in xs), strict=True):
        results = body([*carried, *rows, *shared])
        carried = results[:count]
        history.append(results[count:])
    return [*carried, *_stacked(history)]


def run_map(body: Subgraph, xs: Values, shared: Values) -> Values:
    return run_scan(body, (), xs, shared)


def _copies(values: Values) -> Values:
    """A loop's results are new tensors, even if it never ran."""
    return [x.clone() if isinstance(x, Tensor) else x for x in values]


def _stacked(history: Sequence[Values]) -> Values:
    """Turn `[(a0, b0), (a1, b1)]` into `[stack([a0, a1]), stack([b0, b1])]`.

    A backward graph gives None for a gradient that nothing needs, and that stays None.
    """
    series = zip(*history, strict=True)
    return [None if values[0] is None else torch.stack(values) for values in series]
