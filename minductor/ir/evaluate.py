"""This module runs a loop body with NumPy, and so defines what each scalar op means.

A *loop body* is what one iteration does: it computes `Value`s, each one operation on single
numbers, and then stores some of them in buffers. Here there is no loop. A loop variable is an array
of all its values, so the body is evaluated once for all iterations:

    for i in range(3):              i = np.array([0, 1, 2])
        y[i] = x[2*i] + 1     ->    y[i] = x[2*i] + 1

A large nest is run in *batches*, since a matrix product can have billions of iterations.
Every position is checked against its buffer. Generated code is tested against these results.
Inductor has no counterpart: its loop IR can only be compiled.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sympy import Expr

from ..runtime import numpy_math
from . import ops
from .dtypes import FLOATS, HALVES, dtype_name
from .instructions import Instruction
from .layout import Buffer
from .symbols import ZERO, Max, Min, Var
from .values import Combine, Indirect, LoopBody, Store, Value, in_order

Array = Any  # a NumPy array, or one of NumPy's scalars

# Ops that are missing here are math functions, or have the same name in NumPy.
SPELLINGS: dict[str, Callable[..., Array]] = {
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "neg": np.negative,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "not_": np.invert,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    # A NaN, which is unequal to itself, wins. Of two equal zeros, PyTorch keeps the first.
    "maximum": lambda a, b: np.where((a < b) | (b != b), b, a),
    "minimum": lambda a, b: np.where((a > b) | (b != b), b, a),
}
REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}

BATCH_ITERATIONS = 1 << 20  # each value of a body is an array of up to this many elements


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """The NumPy type that holds `dtype`. It has no bfloat16, so 16-bit floats are held as bits."""
    return np.dtype("int16" if dtype in HALVES else dtype_name(dtype))


def convert(x: Array, source: torch.dtype, dtype: torch.dtype) -> Array:
    """Convert the elements of `x` from `source` to `dtype`, exactly as PyTorch does."""
    if source == dtype:
        return x
    converted = torch.from_numpy(np.array(x)).view(source).to(dtype)
    return converted.view(torch.int16 if dtype in HALVES else dtype).numpy()


def batches(loops: Sequence[range], work_each: int) -> Iterator[Sequence[range]]:
    """Cut outer loops into batches, by halving the longest loop until a batch is small enough.

    Each of their iterations runs `work_each` inner ones at once.
    """
    count = math.prod(map(len, loops))
    if count <= 1 or count * work_each <= BATCH_ITERATIONS:
        yield loops
        return
    k = max(range(len(loops)), key=lambda k: len(loops[k]))
    middle = len(loops[k]) // 2
    for half in (loops[k][:middle], loops[k][middle:]):
        yield from batches([*loops[:k], half, *loops[k + 1 :]], work_each)


@dataclass
class Iterations:
    """Many iterations of a loop nest at once."""

    memory: Mapping[Buffer, Array]  # each buffer as a flat array
    offsets: Mapping[Buffer, Array]  # added to a buffer's indices, if each iteration has its own
    scalars: Mapping[str, Array]  # loop variables, sizes and host scalars, by name
    active: Array  # which iterations exist; its shape is that of the loop nest
    outer_axes: int = 0  # how many axes of that shape come first, and are those of outer loops

    def __post_init__(self) -> None:
        self.values: dict[Value, Array] = {}

    @property
    def all_exist(self) -> bool:
        """Whether there are iterations, and all of them are active."""
        return bool(self.active.size > 0 and self.active.all())

    def run(self, body: LoopBody) -> int:
        """Make the body's stores. Return the faults of the checks that failed, a bit for each."""
        faults = 0
        with np.errstate(all="ignore"):
            for value in body.values:
                args = [self.values[arg] for arg in value.args]
                self.values[value] = np.asarray(self.compute(value, args))
                if value.op == "check":
                    _, ok = args
                    if (self.active & ~ok).any():
                        faults |= value.fault
            for store in body.stores:
                self.store(store)
        return faults

    def index(self, expr: Expr) -> Array:
        """Evaluate an integer formula at every iteration."""
        if isinstance(expr, Indirect):
            return self.values[expr.value]
        if isinstance(expr, Var):
            return np.asarray(self.scalars[expr.name], np.int64)
        if expr.is_Integer:
            return np.int64(int(expr))
        args = [self.index(arg) for arg in expr.args]
        if expr.is_Add:
            return sum(args)
        if expr.is_Mul:
            return math.prod(args)
        if expr.is_Pow:
            return args[0] ** args[1]
        if isinstance(expr, Min):
            return np.minimum(*args)
        if isinstance(expr, Max):
            return np.maximum(*args)
        return expr.compute(*args)  # `FloorDiv` or `ModularIndexing`

    def compute(self, value: Value, args: list[Array]) -> Array:
        """Evaluate one value at every iteration, given the arrays for its arguments."""
        match value.op:
            case "constant":
                return np.array(value.number, numpy_dtype(value.dtype))
            case "host_scalar":
                return np.array(self.scalars[value.source], numpy_dtype(value.dtype))
            case "index_expr":
                return self.index(value.index)
            case "nonnegative":
                return self.index(value.index) >= 0
            case "load" if not value.args and self.all_exist:
                # In a product, `a[i, k]` is then fetched once, and not again for each column.
                return self.memory[value.buffer][self.every_place(value.buffer, value.index)]
            case "load":
                wanted = args[0] if args else True  # a load's argument is its mask
                places, mask = self.places(value.buffer, value.index, wanted)
                loaded = np.zeros(mask.shape, numpy_dtype(value.dtype))
                loaded[mask] = self.memory[value.buffer][places]
                return loaded
            case "check":
                return args[0]
            case "to_dtype":
                return convert(args[0], value.args[0].dtype, value.dtype)
            case "bitcast":
                return args[0].view(numpy_dtype(value.dtype))
            case "scan" | "reduce":
                return self.combine_terms(value, args)
        if isinstance(value.detail, Instruction):  # it means whatever its definition does
            operands, result = value.detail.formula(value.args[0].dtype)
            return _evaluate_formulas([result], dict(zip(operands, args, strict=True)))[0]
        if value.op in SPELLINGS:
            return SPELLINGS[value.op](*args)
        return numpy_math.apply(value.op, *args)

    def combine_terms(self, value: Value, terms: list[Array]) -> Array:
        """Evaluate a `scan` or a `reduce`, in rounds that each double the run that a state covers.

        a    b    c    d      ->      a    ab    bc    cd      ->      a    ab    abc    abcd
        """
        shape = self.active.shape
        outer_shape, length = shape[: self.outer_axes], math.prod(shape[self.outer_axes :])
        rows = [np.broadcast_to(term, shape).reshape(*outer_shape, length) for term in terms]
        start = [self.compute(constant, []) for constant in value.combine.identity]
        states = [row.copy() for row in rows]
        distance = 1
        while distance < length:
            earlier = [state[..., :-distance] for state in states]
            later = [state[..., distance:] for state in states]
            joined = [np.array(x) for x in apply_combine(value.combine, earlier, later)]
            for state, new in zip(later, joined, strict=True):
                state[...] = new
            distance *= 2
        result = apply_combine(value.combine, start, states)[value.component.number]
        result = np.broadcast_to(result, states[0].shape)
        if value.op == "scan":
            return result.reshape(shape)
        return result[..., -1].reshape(outer_shape + (1,) * (len(shape) - len(outer_shape)))

    def places(self, buffer: Buffer, index: Expr, mask: Array) -> tuple[Array, Array]:
        """The positions that an access touches, and which iterations touch them."""
        mask = np.asarray(self.active & mask)
        everywhere = self.index(index) + self.offsets.get(buffer, 0)
        places = np.broadcast_to(everywhere, mask.shape)[mask]
        self.check_inside(buffer, index, places)
        return places, mask

    def every_place(self, buffer: Buffer, index: Expr) -> Array:
        """The positions that an access touches, not repeated along the loops that it ignores."""
        places = np.asarray(self.index(index) + self.offsets.get(buffer, 0))
        self.check_inside(buffer, index, places)
        return places

    def check_inside(self, buffer: Buffer, index: Expr, places: Array) -> None:
        if places.size > 0 and (places.min() < 0 or places.max() >= len(self.memory[buffer])):
            raise AssertionError(f"{buffer.name}[{index}] is outside the buffer")

    def store(self, store: Store) -> None:
        """Write, or accumulate, the store's value at every iteration that its mask allows."""
        is_float_sum = store.mode == "sum" and store.buffer.dtype in FLOATS
        if is_float_sum and store.mask is None and self.all_exist:
            self.add_up(store)
            return
        written = True if store.mask is None else self.values[store.mask]
        places, mask = self.places(store.buffer, store.index, written)
        values = np.broadcast_to(self.values[store.value], mask.shape)[mask]
        memory, dtype = self.memory[store.buffer], store.buffer.dtype
        if store.mode is None:
            memory[places] = values
            return
        # NumPy accumulates here one element at a time, which is only accurate in float64.
        wide = torch.float64 if dtype.is_floating_point else dtype
        totals = convert(memory, dtype, wide)
        REDUCTIONS[store.mode].at(totals, places, convert(values, dtype, wide))
        memory[:] = convert(totals, wide, dtype)

    def add_up(self, store: Store) -> None:
        """Make the commonest accumulation quickly: sum first along the loops that it ignores."""
        shape = self.active.shape
        places = np.array(self.every_place(store.buffer, store.index), ndmin=len(shape))
        ignored = tuple(axis for axis, length in enumerate(places.shape) if length == 1)
        terms = np.broadcast_to(self.values[store.value], shape)
        sums = terms.sum(ignored, np.float64, keepdims=True)
        # Positions that come from data may still repeat.
        first, last = places.min(), places.max()
        touched = self.memory[store.buffer][first : last + 1]
        totals = touched.astype(np.float64)
        np.add.at(totals, np.ravel(places - first), np.ravel(sums))
        touched[:] = totals


def apply_combine(combine: Combine, earlier: list[Array], later: list[Array]) -> list[Array]:
    """Join two states, whose components are arrays."""
    arguments = [ops.load(variable, ZERO) for variable in combine.earlier + combine.later]
    results = [store.value for store in combine.body.stores]
    return _evaluate_formulas(results, dict(zip(arguments, earlier + later, strict=True)))


def _evaluate_formulas(formulas: list[Value], given: Mapping[Value, Array]) -> list[Array]:
    """Evaluate formulas that only do arithmetic on some `given` values."""
    state = Iterations(memory={}, offsets={}, scalars={}, active=np.array(True))
    known = dict(given)
    with np.errstate(all="ignore"):
        for value in in_order(formulas):
            if value not in known:
                known[value] = np.asarray(state.compute(value, [known[x] for x in value.args]))
    return [known[value] for value in formulas]
