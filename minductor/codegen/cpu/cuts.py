"""This module finds the points along a loop at which its body changes, for `peeling.py`.

Two things change at one known point, the *cut*, and are simple on either side of it. In a loop
`for i in range(30)`:

                                    cut     before      after
    a mask      i - 1 >= 0          1       False       True        from padding, or a `cat`
    a wrap      (i + 4) % 30        26      i + 4       i - 26      from a `roll`

Inductor has no counterpart.
"""

from dataclasses import dataclass
from typing import TypeAlias

import torch
from sympy import Expr

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.simplify import simplify
from ...ir.symbols import FloorDiv, LoopVar, ModularIndexing, ceil_div, linear_terms, variables
from ...ir.values import Indirect, Value
from ...scheduler.plan import Loop, bodies, loops_in

Changing: TypeAlias = Value | Expr  # a mask's condition, or a remainder in an index


@dataclass(frozen=True)
class Cut:
    """Something equals `after` from iteration `point` on, and `before` up to there."""

    point: Expr
    before: Changing
    after: Changing


def mask_cuts(loop: Loop) -> dict[Changing, Cut]:
    """Each condition `index >= 0` inside `loop` that changes at one known point along it.

    2*i - 5 >= 0  holds from i = 3 on.
    30 - i >= 0   fails from i = 31 on.
    """
    true, false = ops.constant(True, torch.bool), ops.constant(False, torch.bool)
    cuts: dict[Changing, Cut] = {}
    for body in bodies(loop.steps):
        for value in body.values:
            if value.op != "nonnegative" or not (line := _as_line(value.index, loop)):
                continue
            slope, rest = line
            if slope > 0:
                cuts[value] = Cut(simplify(ceil_div(-rest, slope)), false, true)
            else:
                cuts[value] = Cut(simplify(FloorDiv(rest, -slope) + 1), true, false)
    return cuts


def wrap_cuts(loop: Loop) -> dict[Changing, Cut]:
    """Each `(i + rest) % modulus` in an index, if `loop` is too short for it to wrap twice."""
    remainders: set[Expr] = set()
    for body in bodies(loop.steps):
        for index in body.indices:
            remainders |= index.atoms(ModularIndexing)
    cuts: dict[Changing, Cut] = {}
    for remainder in sorted(remainders, key=str):  # so that every process writes the same kernel
        dividend, divisor, modulus = remainder.args
        line = _as_line(dividend, loop)
        if line and line[0] == divisor == 1 and known_le(loop.stop, modulus):
            first = simplify(ModularIndexing(line[1], 1, modulus))  # its value where i is 0
            before = first + loop.var
            cuts[remainder] = Cut(simplify(modulus - first), before, before - modulus)
    return cuts


def _as_line(index: Expr, loop: Loop) -> tuple[Expr, Expr] | None:
    """The slope and the rest, if `index` is `slope * i + rest` and `rest` stays the same."""
    slope = linear_terms(index).get(loop.var)
    if slope is None or not slope.is_Integer:
        return None
    rest = simplify(index - slope * loop.var)
    changing: set[LoopVar] = {inner.var for inner in loops_in([loop])}
    for var in variables(rest):
        comes_from_data = isinstance(var, Indirect)
        if var in changing or comes_from_data:
            return None
    return slope, rest
