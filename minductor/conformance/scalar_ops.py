"""The cases for single scalar ops, on every awkward number that each is defined for.

A PyTorch operator may lower to several ops, so these kernel plans are built by hand.
"""

import functools
import itertools
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor

from ..codegen.wrapper import generate
from ..ir import ops
from ..ir.dtypes import FLOATS, HALVES, INTEGERS, SUPPORTED, convert_number, dtype_name
from ..ir.layout import Buffer, Layout, ReinterpretView
from ..ir.program import Program
from ..ir.symbols import FloorDiv, Max, Min, ModularIndexing, loop_var
from ..ir.values import LoopBody, Store, Value, intern
from ..lowering.random import splitmix64
from ..options import Options
from ..scheduler.memory import plan_memory
from ..scheduler.plan import KernelPlan
from ..scheduler.schedule import Schedule
from .guarding import Failure, Guarded
from .running import agreement, explained, require_all, require_support

# Ops that are missing here have the same name in torch.
EAGER: dict[str, Callable[..., Tensor]] = {
    **{"and_": torch.bitwise_and, "or_": torch.bitwise_or, "xor": torch.bitwise_xor},
    **{"lshift": torch.bitwise_left_shift, "rshift": torch.bitwise_right_shift},
    **{"floordiv": torch.floor_divide, "mod": torch.remainder, "truediv": torch.div},
    **{"not_": torch.bitwise_not, "fabs": torch.abs, "rint": torch.round, "power": torch.pow},
}
# The relative error that a math function may have. Every other op must be exact.
ALLOWED_ERROR = {torch.float32: 2e-6, torch.float64: 1e-13}
EXACT_THOUGH_COSTLY = ("floordiv", "mod", "fmod", "nextafter")


@dataclass(frozen=True)
class Formula:
    """`build`, given a value from each of `operands`, must give the element of `expected`."""

    name: str
    build: Callable[..., Value]
    operands: Sequence[Tensor]
    expected: Tensor
    error: float = 0
    zeros_are_signed: bool = True
    mask: Callable[[Value], Value] | None = None  # for its store

    def check(self, actual: Tensor) -> None:
        expected = self.expected
        absolute = torch.finfo(expected.dtype).tiny if self.error else 0
        if self.name == "lgamma":  # near its zeros, few libraries keep the relative error small
            absolute = self.error
        right = agreement(actual, expected, self.error, absolute)
        if self.zeros_are_signed and expected.is_floating_point() and not self.error:
            right &= (actual.signbit() == expected.signbit()) | expected.isnan()
        operands = dict(zip("ab", self.operands, strict=False))
        require_all(self.name, right, actual, expected, operands)


@dataclass(frozen=True)
class FormulaCase:
    name: str
    advice: str
    formulas: Sequence[Formula]

    def describe(self) -> str:
        return self.advice

    def run(self, target: Guarded, device: torch.device) -> None:
        """They share one kernel, which is quick. If that fails, each gets its own, to see which."""
        require_support(target, device, self.formulas[0].operands)
        formulas = [f for f in self.formulas if target.supports(device, f.expected.dtype)]
        if not formulas:
            require_support(target, device, [self.formulas[0].expected])
        together = _problem(formulas, target, device)
        if not together:
            return
        failing = []
        for formula in formulas:
            alone = Guarded(target.target, target.announce)
            if problem := _problem([formula], alone, device):
                failing.append((formula.name, problem, alone))
        if not failing:
            raise Failure(together)
        (_, problem, alone), *others = failing
        target.plans, target.sources = alone.plans, alone.sources
        also = textwrap.fill(f"These fail too: {', '.join(name for name, *_ in others)}", 90)
        raise Failure(f"{problem}\n{also}" if others else problem)


def _problem(formulas: Sequence[Formula], target: Guarded, device: torch.device) -> str:
    try:
        for formula, actual in zip(formulas, _compute(formulas, target, device), strict=True):
            formula.check(actual)
    except Exception as error:
        return explained(error)
    return ""


def _compute(formulas: Sequence[Formula], target: Guarded, device: torch.device) -> list[Tensor]:
    """Run one kernel that has a store for each formula. Short operands are repeated to fit."""
    length = max(len(formula.expected) for formula in formulas)
    layout = Layout.dense([sympy.Integer(length)])
    i = loop_var("i0", layout.numel)
    operands = dict.fromkeys(x for formula in formulas for x in formula.operands)
    inputs = {x: Buffer(f"in_{k}", x.dtype, device, layout) for k, x in enumerate(operands)}
    stores = []
    for k, formula in enumerate(formulas):
        value = formula.build(*(ops.load(inputs[x], i) for x in formula.operands))
        mask = None if formula.mask is None else formula.mask(value)
        stores.append(Store(Buffer(f"buf{k}", value.dtype, device, layout), i, value, mask=mask))
    plan = KernelPlan("scalar_ops", (i,), (LoopBody(tuple(stores)),), (), (), walks_columns=False)

    program = Program(Options(target=target), {buffer.name: buffer for buffer in inputs.values()})
    program.outputs = [ReinterpretView(store.buffer, layout) for store in stores]
    tasks, memory = plan_memory([plan], program, [])
    call = generate(Schedule(program, tuple(tasks), memory, (), ()), target, "inference").load()
    results = call([x[torch.arange(length, device="cpu") % len(x)].to(device) for x in inputs])
    return [y.cpu()[: len(f.expected)] for y, f in zip(results, formulas, strict=True)]


def awkward(dtype: torch.dtype) -> list[Any]:
    if dtype == torch.bool:
        return [False, True]
    if dtype in INTEGERS:
        limits = torch.iinfo(dtype)
        # One more than a power of two is the first that a float cannot hold.
        numbers = [7, 2, -7, -2, 0, 1, -1, 100, limits.max, limits.min, 2**24 + 1, 2**53 + 1]
        return list(dict.fromkeys(convert_number(n, dtype) for n in numbers))
    info = torch.finfo(dtype)
    sizes = [0.75, 2.5, 0.0, 1.0, math.inf, 0.5, 1.5, 0.1, 3.0, 1e-7, 20.3, 100.0, 12345.678]
    sizes += [1 + info.eps, info.max, info.tiny, info.tiny / 4]
    return [*(sign * size for size in sizes for sign in (1, -1)), math.nan]


def tensor(numbers: Sequence[Any], dtype: torch.dtype) -> Tensor:
    return torch.tensor(numbers, dtype=dtype, device="cpu")


def _pairs(first: Sequence[Any], second: Sequence[Any], dtype: torch.dtype) -> list[Tensor]:
    """Every combination. Being strided, these keep eager to its plain code, not its SIMD."""
    return list(tensor(list(itertools.product(first, second)), dtype).unbind(1))


def _declared_ops(dtype: torch.dtype) -> Iterator[Formula]:
    numbers = awkward(dtype)
    pairs = _pairs(numbers, numbers, dtype)
    operands_of = {1: _pairs(numbers, numbers[:1], dtype)[:1], 2: pairs}
    for op in (op for op in ops.SCALAR_OPS.values() if dtype in op.dtypes):
        operands, eager = operands_of[op.arity], EAGER.get(op.name) or getattr(torch, op.name)
        if op.name in ("lshift", "rshift"):
            operands = _pairs(numbers, [1, 0, 5, torch.iinfo(dtype).bits - 1], dtype)
        elif op.name in ("floordiv", "mod"):
            operands = _pairs(numbers, [n for n in numbers if n not in (0, -1)], dtype)
        if op.cost >= ops.sqrt.cost and op.name not in EXACT_THOUGH_COSTLY:
            precise = torch.stack([*operands, operands[0]], 1).double().unbind(1)[:-1]
            yield Formula(op.name, op, operands, eager(*precise).to(dtype), ALLOWED_ERROR[dtype])
        else:
            is_signed = op.name not in ("maximum", "minimum")
            yield Formula(op.name, op, operands, eager(*operands), zeros_are_signed=is_signed)
    a, b = pairs
    yield Formula("where", lambda a, b: ops.where(a < b, b, a), pairs, torch.where(a < b, b, a))
    if dtype != torch.bool:  # each step wraps or rounds: none is widened, or fused with the next
        yield Formula("a * b - a < b", lambda a, b: a * b - a < b, pairs, a * b - a < b)
        yield Formula("a * a - b", lambda a, b: a * a - b, pairs, a * a - b)


def _conversions(source: torch.dtype) -> Iterator[Formula]:
    everything = tensor(awkward(source), source)
    if source == torch.float32:  # halfway between two 16-bit floats, where the even one wins
        ties = [1 + odd * 2.0**-bits for bits in (8, 11) for odd in (1, 3)]
        everything = tensor([*awkward(source), *ties, 65520.0, 3e-6], source)
    for dtype in (dtype for dtype in SUPPORTED if dtype != source):
        x = everything
        if {source, dtype} & set(HALVES) and torch.float32 not in (source, dtype):
            continue  # `to_dtype` goes by way of float32
        if source.is_floating_point and dtype in INTEGERS:  # out of range, any result will do
            x = x[(x > torch.iinfo(dtype).min - 1.0) & (x < torch.iinfo(dtype).max)]
        build = functools.partial(ops.to_dtype, dtype=dtype)
        yield Formula(f"to_dtype to {dtype_name(dtype)}", build, [x], x.to(dtype))
    for dtype in (*FLOATS, torch.int32, torch.int64):
        if dtype != source and dtype.itemsize == source.itemsize:
            build = functools.partial(ops.bitcast, dtype=dtype)
            yield Formula("bitcast", build, [everything], everything.view(dtype))


def _constants(dtype: torch.dtype) -> Formula:
    numbers = awkward(dtype)

    def chosen(position: Value) -> Value:
        value = ops.constant(numbers[0], dtype)
        for k, number in enumerate(numbers[1:], 1):
            value = ops.where(ops.eq(position, k), number, value)
        return value

    positions = torch.arange(len(numbers), device="cpu")
    return Formula("constant", chosen, [positions], tensor(numbers, dtype))


def _index_functions() -> list[Formula]:
    """The simplifier clears most negative numbers out of an index. These go round it."""
    i = torch.arange(11, device="cpu")

    def formula(function: Any, others: Sequence[int], expected: Tensor) -> Formula:
        def build(x: Value) -> Value:
            return intern("index_expr", torch.int64, (), 2 * function(x.index - 7, *others), None)

        return Formula(function.__name__, build, [i], 2 * expected)

    return [
        formula(FloorDiv, [3], (i - 7) // 3),
        formula(ModularIndexing, [2, 3], (i - 7) // 2 % 3),
        formula(Min, [1], (i - 7).clamp(max=1)),
        formula(Max, [-2], (i - 7).clamp(min=-2)),
    ]


def _masked_load() -> Formula:
    """Nearly every masked load is hidden behind a `where`. This one is not."""

    def shifted(x: Value) -> Value:
        index = x.index - 3
        return ops.make("load", x.dtype, ops.nonnegative(index), index=index, detail=x.buffer)

    x = tensor(range(1, 8), torch.float32)
    return Formula("a masked load", shifted, [x], torch.cat([x[:3] * 0, x[:-3]]))


def _masked_store() -> Formula:
    x = tensor([1, -2, 3, 4, -5, -6, 7], torch.float32)
    return Formula(
        "a masked store", lambda x: x, [x], x.where(x > 0, math.nan), mask=lambda x: x > 0
    )


def _hash() -> Formula:
    # The first outputs of SplitMix64 from the seed 0.
    known = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    expected = tensor([convert_number(number, torch.int64) for number in known], torch.int64)
    return Formula("splitmix64", splitmix64, _pairs([0], [1, 2, 3], torch.int64), expected)


def formula_cases() -> Iterator[FormulaCase]:
    advice = "Indices mean what they do in Python, so a division rounds down, and not towards 0."
    yield FormulaCase("views/index_functions", advice, _index_functions())
    advice = "Where its mask is false, a load gives 0, and must not touch memory."
    yield FormulaCase("masks/load", advice, [_masked_load()])
    advice = "Where its mask is false, a store must not happen. The buffer starts full of NaN."
    yield FormulaCase("scatters/mask", advice, [_masked_store()])
    advice = "Each op works in its operands' dtype. The manual's page on targets defines them all."
    for dtype in (dtype for dtype in SUPPORTED if dtype not in HALVES):
        yield FormulaCase(f"scalar_ops/{dtype_name(dtype)}", advice, list(_declared_ops(dtype)))
    advice = "A conversion rounds to the nearest float, or truncates to an integer, and wraps."
    for dtype in SUPPORTED:
        yield FormulaCase(f"dtypes/from_{dtype_name(dtype)}", advice, list(_conversions(dtype)))
    advice = "A constant must be spelled exactly, even if it is infinite, -0.0 or the least int64."
    constants = [_constants(dtype) for dtype in SUPPORTED if dtype not in HALVES]
    yield FormulaCase("dtypes/constants", advice, constants)
    advice = "Random numbers are a hash, which needs int64 arithmetic that wraps round."
    yield FormulaCase("random/hash", advice, [_hash()])
