"""This module finds the least and the greatest that a computed value can be.

A check that cannot fail can be left out. That matters most on a GPU, where the caller has to wait
for a kernel with a check, to learn whether to raise. Padding a row of 8 by reflection reads it at
`7 - abs(7 - abs(i - 2))`, where `i` is below 12. Each step's *range* follows from its operands':

    i - 2                       -2 to 9
    abs(i - 2)                   0 to 9
    7 - abs(i - 2)              -2 to 7
    7 - abs(7 - abs(i - 2))      0 to 7, so it is always an index of the row

`ir/bounds.py` does this for formulas of loop variables and sizes. Here the formulas are `Value`s,
which may also load data, overflow, and pass through floats. False means "not proved". A first
reading can skip this file. Inductor's is `bounds.py`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import sympy
import torch
from sympy import Expr

from ..ir.bounds import bounds, known_le
from ..ir.dtypes import FLOATS, INTEGERS, convert_number
from ..ir.layout import Buffer
from ..ir.program import ComputedBuffer, current_site
from ..ir.simplify import simplify
from ..ir.symbols import ONE, ZERO, ComputedVar, FloorDiv, Max, Min, product, variables
from ..ir.values import Value, in_order

# The operations on two floats whose extremes are at the ends of their operands' ranges.
FLOAT_OPS: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "minimum": min,
    "maximum": max,
}
LARGEST_EXACT_INTEGER = 2**53  # in one of Python's floats

# These two keep a proof short. Past them, a value is taken to be anything that its dtype can hold.
MOST_BUFFERS = 8  # whose formulas are looked up for one question
MOST_CASES = 4  # `Min`s and `Max`es in a range, each of which can double the work of `known_le`


class Range(NamedTuple):
    """Both ends are included. An integer's are formulas of sizes, and a float's are floats."""

    low: Any
    high: Any


ANY_FLOAT = Range(-math.inf, math.inf)  # the only range that includes NaN


def is_always_index(value: Value, length: Expr) -> bool:
    """Whether an integer is always from 0 to `length - 1`."""
    low, high = _Ranges(length).of(value)
    return known_le(0, low) and known_le(high, length - 1)


def is_never_zero(value: Value) -> bool:
    """Whether an integer is always positive, or else always negative."""
    low, high = _Ranges(ZERO).of(value)
    return known_le(1, low) or known_le(high, -1)


class _Ranges:
    """The ranges that one question needs. `length` is that of some tensor's dimension, or 0."""

    def __init__(self, length: Expr) -> None:
        self.found: dict[Value, Range] = {}
        self.formulas: dict[Buffer, Value | None] = {}
        # A size has no upper limit, but no dimension is so long that this overflows 64 bits.
        self.within_64_bits = 2 * length + 2**32

    def of(self, root: Value) -> Range:
        for value in in_order([root]):
            if value not in self.found:
                self.found[value] = self.step(value, [self.found[arg] for arg in value.args])
        return self.found[root]

    def step(self, value: Value, args: list[Range]) -> Range:
        """The range of one operation, given those of its arguments."""
        if value.op == "check":
            return args[0]
        if value.op == "load":
            return self.loaded(value.buffer)
        if value.dtype in FLOATS:
            return _float_range(value, args)
        if value.dtype not in INTEGERS:
            return _anything(value.dtype)
        if value.op == "where":
            return self.chosen(*value.args)
        exact = _integer_range(value, args)
        if exact is None or self.may_overflow(value, exact):
            return _anything(value.dtype)
        return _simplified(exact, value.dtype)

    def may_overflow(self, value: Value, exact: Range) -> bool:
        """In int8, 100 + 100 is -56. So a range that does not fit its dtype says nothing."""
        is_a_size = value.op == "index_expr" and value.index.is_Atom
        if is_a_size or value.op in ("minimum", "maximum"):
            return False
        least, greatest = _anything(value.dtype)
        fits_below, fits_above = known_le(least, exact.low), known_le(exact.high, greatest)
        if value.dtype == torch.int64:
            fits_below = fits_below or known_le(-self.within_64_bits, exact.low)
            fits_above = fits_above or known_le(exact.high, self.within_64_bits)
        return not (fits_below and fits_above)

    def chosen(self, condition: Value, if_true: Value, if_false: Value) -> Range:
        """`where(x < 0, -x, x)` is never negative, since each side sees only part of x's range."""
        sides = [self.found[if_true], self.found[if_false]]
        if condition.op == "lt" and condition.args[0].dtype in INTEGERS:
            x, limit = condition.args
            (low, high), (least_limit, greatest_limit) = self.found[x], self.found[limit]
            sides = []
            if not known_le(greatest_limit, low):
                sides.append(self.given(if_true, x, Range(low, Min(high, greatest_limit - 1))))
            if not known_le(high + 1, least_limit) or not sides:
                sides.append(self.given(if_false, x, Range(Max(low, least_limit), high)))
        first, last = sides[0], sides[-1]
        either = Range(Min(first.low, last.low), Max(first.high, last.high))
        return _simplified(either, if_true.dtype)

    def given(self, value: Value, x: Value, narrower: Range) -> Range:
        """The range of `value`, which may be `x` or one operation on it, if more is known of x."""
        if value is x:
            return narrower
        if value.op == "where" or x not in value.args:
            return self.found[value]
        return self.step(value, [narrower if arg is x else self.found[arg] for arg in value.args])

    def loaded(self, buffer: Buffer) -> Range:
        """A buffer that a formula has just filled has the range of that formula."""
        is_new = buffer.dtype in INTEGERS and buffer not in self.formulas
        if is_new and len(self.formulas) < MOST_BUFFERS:
            self.formulas[buffer] = _formula_in(buffer)
        formula = self.formulas.get(buffer)
        return _anything(buffer.dtype) if formula is None else self.of(formula)


def _formula_in(buffer: Buffer) -> Value | None:
    """The formula of every element, if the only write to this memory is one that fills it."""
    program = current_site().program
    if buffer in program.inputs.values():
        return None
    writers = []
    for operation in program.operations:
        if any(written.storage is buffer.storage for written in operation.writes):
            writers.append(operation)
    if len(writers) != 1 or not isinstance(writers[0], ComputedBuffer):
        return None
    nest, store = writers[0], writers[0].store
    is_plain = store.buffer is buffer and store.mode is None and not nest.is_scatter
    fills_it = simplify(product(var.size for var in nest.outer)) == buffer.layout.extent
    return store.value if is_plain and fills_it else None


def _simplified(exact: Range, dtype: torch.dtype) -> Range:
    low, high = simplify(exact.low), simplify(exact.high)
    cases = low.atoms(Min, Max) | high.atoms(Min, Max)
    return Range(low, high) if len(cases) <= MOST_CASES else _anything(dtype)


def _anything(dtype: torch.dtype) -> Range:
    if dtype == torch.bool:
        return Range(ZERO, ONE)
    if dtype in INTEGERS:
        return Range(sympy.Integer(torch.iinfo(dtype).min), sympy.Integer(torch.iinfo(dtype).max))
    return ANY_FLOAT


def _integer_range(value: Value, args: list[Range]) -> Range | None:
    """The range that an integer would have if nothing overflowed, or None if there is no rule."""
    match value.op, args:
        case "constant", _:
            return Range(sympy.Integer(value.number), sympy.Integer(value.number))
        case "index_expr", _:
            computed = [var for var in variables(value.index) if isinstance(var, ComputedVar)]
            limits = bounds(value.index.xreplace({var: var.formula for var in computed}))
            return None if limits is None else Range(*limits)
        case "to_dtype", [a] if not value.args[0].dtype.is_floating_point:
            return a
        case "to_dtype", [a] if a != ANY_FLOAT:
            return Range(sympy.Integer(math.trunc(a.low)), sympy.Integer(math.trunc(a.high)))
        case "neg", [a]:
            return Range(-a.high, -a.low)
        case "add", [a, b]:
            return Range(a.low + b.low, a.high + b.high)
        case "sub", [a, b]:
            return Range(a.low - b.high, a.high - b.low)
        case "mul", [a, b] if known_le(0, a.low) and known_le(0, b.low):
            return Range(a.low * b.low, a.high * b.high)
        case "minimum", [a, b]:
            return Range(Min(a.low, b.low), Min(a.high, b.high))
        case "maximum", [a, b]:
            return Range(Max(a.low, b.low), Max(a.high, b.high))
        case "floordiv", [a, b] if b.low == b.high and known_le(1, b.low):
            return Range(FloorDiv(a.low, b.low), FloorDiv(a.high, b.low))
        case "mod", [_, b] if known_le(1, b.low):
            return Range(ZERO, b.high - 1)
    return None


def _float_range(value: Value, args: list[Range]) -> Range:
    """Rounding never changes the order of two numbers, so the ends are rounded as the value is."""
    if ANY_FLOAT in args:
        return ANY_FLOAT
    match value.op, args:
        case "constant", _:
            ends = [value.number]
        case "to_dtype", [a] if value.args[0].dtype in FLOATS:
            ends = list(a)
        case "to_dtype", [a] if all(e.is_Integer and abs(e) <= LARGEST_EXACT_INTEGER for e in a):
            ends = [float(int(end)) for end in a]
        case op, [a, b] if op in FLOAT_OPS:
            ends = [FLOAT_OPS[op](x, y) for x in a for y in b]
        case _:
            return ANY_FLOAT
    ends = [convert_number(end, value.dtype) for end in ends]
    return Range(min(ends), max(ends)) if all(map(math.isfinite, ends)) else ANY_FLOAT
