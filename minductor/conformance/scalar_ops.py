"""Makes the cases that try each scalar op on every awkward number that it is defined for.

A *scalar op*, such as `add` or `exp`, is one step of a kernel's arithmetic, on single numbers.
Awkward numbers are those such as -0.0, NaN and the least integer. A PyTorch operator may become
several ops, so these cases do not go through the compiler's front end. They build kernel plans
directly.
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

# What eager, which is PyTorch with no compiler, calls each op. The rest have the same name there.
EAGER: dict[str, Callable[..., Tensor]] = {
    "and_": torch.bitwise_and,
    "or_": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "not_": torch.bitwise_not,
    "lshift": torch.bitwise_left_shift,
    "rshift": torch.bitwise_right_shift,
    "floordiv": torch.floor_divide,
    "mod": torch.remainder,
    "truediv": torch.div,
    "fabs": torch.abs,
    "rint": torch.round,
    "power": torch.pow,
}
# The relative error that a math function may have. Every other op must be exact.
ALLOWED_ERROR = {torch.float32: 2e-6, torch.float64: 1e-13}
EXACT_THOUGH_COSTLY = ("floordiv", "mod", "fmod", "nextafter")

REPORT_WIDTH = 90  # for a list of names, which the report will indent


@dataclass(frozen=True)
class Formula:
    """A small calculation, and its right answers.

    `build` writes it in scalar ops. Given element `i` of each of `operands`, it must give element
    `i` of `expected`.
    """

    name: str
    build: Callable[..., Value]
    operands: Sequence[Tensor]
    expected: Tensor
    error: float = 0  # the relative error that is allowed
    zeros_are_signed: bool = True  # whether 0.0 in place of -0.0 is wrong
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
    """A case made of formulas. A report prints its `advice` if one of them is wrong."""

    name: str
    advice: str
    formulas: Sequence[Formula]

    def describe(self) -> str:
        return self.advice

    def run(self, target: Guarded, device: torch.device) -> None:
        """Run the formulas in one kernel, which is quick. If that fails, find which is to blame."""
        require_support(target, device, self.formulas[0].operands)
        formulas = [f for f in self.formulas if target.supports(device, f.expected.dtype)]
        if not formulas:
            require_support(target, device, [self.formulas[0].expected])  # which skips the case
        problem_together = _problem(formulas, target, device)
        if not problem_together:
            return

        first_problem, also_failing = "", []
        for formula in formulas:
            alone = Guarded(target.target, device, target.announce)
            problem = _problem([formula], alone, device)
            if problem and first_problem:
                also_failing.append(formula.name)
            elif problem:
                first_problem = problem
                target.plans, target.sources = alone.plans, alone.sources  # a shorter one to show
        if not first_problem:
            raise Failure(problem_together)
        if not also_failing:
            raise Failure(first_problem)
        also = textwrap.fill(f"These fail too: {', '.join(also_failing)}", REPORT_WIDTH)
        raise Failure(f"{first_problem}\n{also}")


def _problem(formulas: Sequence[Formula], target: Guarded, device: torch.device) -> str:
    """Say what goes wrong when the formulas share a kernel. It is empty if nothing does."""
    try:
        for formula, actual in zip(formulas, compute(formulas, target, device), strict=True):
            formula.check(actual)
    except Exception as error:
        return explained(error)
    return ""


def compute(formulas: Sequence[Formula], target: Guarded, device: torch.device) -> list[Tensor]:
    """Run one kernel that has a store for each formula. Short operands are repeated to fit.

    For `add` and `exp`, the kernel is:

        for i0 in range(length):
            buf0[i0] = in_0[i0] + in_1[i0]
            buf1[i0] = exp(in_2[i0])
    """
    length = max(len(formula.expected) for formula in formulas)
    layout = Layout.dense([sympy.Integer(length)])
    inputs: dict[Tensor, Buffer] = {}
    for formula in formulas:
        for x in formula.operands:
            if x not in inputs:
                inputs[x] = Buffer(f"in_{len(inputs)}", x.dtype, device, layout)

    i = loop_var("i0", layout.numel)
    stores = []
    for number, formula in enumerate(formulas):
        loads = [ops.load(inputs[x], i) for x in formula.operands]
        value = formula.build(*loads)
        mask = None if formula.mask is None else formula.mask(value)
        output = Buffer(f"buf{number}", value.dtype, device, layout)
        stores.append(Store(output, i, value, mask=mask))
    body = LoopBody(tuple(stores))
    plan = KernelPlan(
        "scalar_ops", outer=(i,), steps=(body,), locals=(), origins=(), walks_columns=False
    )

    program = Program(Options(target=target), {buffer.name: buffer for buffer in inputs.values()})
    program.outputs = [ReinterpretView(store.buffer, layout) for store in stores]
    tasks, memory = plan_memory([plan], program, log=[])
    schedule = Schedule(program, tuple(tasks), memory, unfused=(), fused=())
    call = generate(schedule, target, "inference").load()

    positions = torch.arange(length, device="cpu")
    results = call([x[positions % len(x)].to(device) for x in inputs])
    return [y.cpu()[: len(formula.expected)] for y, formula in zip(results, formulas, strict=True)]


def awkward(dtype: torch.dtype) -> list[Any]:
    """List the numbers of a dtype that an op is likeliest to get wrong, and some plain ones."""
    if dtype == torch.bool:
        return [False, True]
    if dtype in INTEGERS:
        limits = torch.iinfo(dtype)
        # The last two are the first integers that float32 and float64 cannot hold.
        numbers = [7, 2, -7, -2, 0, 1, -1, 100, limits.max, limits.min, 2**24 + 1, 2**53 + 1]
        return list(dict.fromkeys(convert_number(n, dtype) for n in numbers))
    info = torch.finfo(dtype)
    magnitudes = [0.75, 2.5, 0.0, 1.0, math.inf, 0.5, 1.5, 0.1, 3.0, 1e-7, 20.3, 100.0, 12345.678]
    magnitudes += [1 + info.eps, info.max, info.tiny, info.tiny / 4]
    floats = []
    for magnitude in magnitudes:
        floats += [magnitude, -magnitude]
    return [*floats, math.nan]


def tensor(numbers: Sequence[Any], dtype: torch.dtype) -> Tensor:
    return torch.tensor(numbers, dtype=dtype, device="cpu")


def _pairs(first: Sequence[Any], second: Sequence[Any], dtype: torch.dtype) -> list[Tensor]:
    """Make two operands that hold every combination: [1, 1, 2, 2] and [8, 9, 8, 9], say.

    They are the columns of one matrix, so neither is contiguous. That keeps eager to its plain
    code, and away from its vector instructions.
    """
    matrix = tensor(list(itertools.product(first, second)), dtype)
    return list(matrix.unbind(1))


def _strided_doubles(operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Convert operands to float64, and keep them from being contiguous, as `_pairs` does."""
    spare = operands[0]  # without it, a single operand would be a matrix's only column
    matrix = torch.stack([*operands, spare], dim=1).double()
    return matrix.unbind(1)[:-1]


def _formula_of(op: ops.ScalarOp, operands: Sequence[Tensor], dtype: torch.dtype) -> Formula:
    """Make the formula that is just `op`, with eager's answers."""
    eager = EAGER.get(op.name) or getattr(torch, op.name)
    is_math_function = op.cost >= ops.sqrt.cost and op.name not in EXACT_THOUGH_COSTLY
    if is_math_function:
        expected = eager(*_strided_doubles(operands)).to(dtype)
        return Formula(op.name, op, operands, expected, ALLOWED_ERROR[dtype])
    is_signed = op.name not in ("maximum", "minimum")  # which may give either of 0.0 and -0.0
    return Formula(op.name, op, operands, eager(*operands), zeros_are_signed=is_signed)


def _declared_ops(dtype: torch.dtype) -> Iterator[Formula]:
    """Make a formula for each op that takes `dtype`, and a few that combine ops."""
    numbers = awkward(dtype)
    pairs = _pairs(numbers, numbers, dtype)
    singles, _ = _pairs(numbers, numbers[:1], dtype)
    for op in ops.SCALAR_OPS.values():
        if dtype not in op.dtypes:
            continue
        if op.name in ("lshift", "rshift"):
            widest_shift = torch.iinfo(dtype).bits - 1
            operands = _pairs(numbers, [1, 0, 5, widest_shift], dtype)
        elif op.name in ("floordiv", "mod"):
            divisors = [n for n in numbers if n not in (0, -1)]  # the least integer / -1 overflows
            operands = _pairs(numbers, divisors, dtype)
        elif op.arity == 1:
            operands = [singles]
        else:
            operands = pairs
        yield _formula_of(op, operands, dtype)
    a, b = pairs
    yield Formula("where", lambda a, b: ops.where(a < b, b, a), pairs, torch.where(a < b, b, a))
    if dtype != torch.bool:  # each step wraps or rounds: none is widened, or fused with the next
        yield Formula("a * b - a < b", lambda a, b: a * b - a < b, pairs, a * b - a < b)
        yield Formula("a * a - b", lambda a, b: a * a - b, pairs, a * a - b)


def _conversions(source: torch.dtype) -> Iterator[Formula]:
    """Make a formula for each conversion and each bitcast from `source`."""
    numbers = awkward(source)
    if source == torch.float32:
        # Halfway between two bfloat16s, and then between two float16s, where the even one wins.
        numbers += [1 + 2.0**-8, 1 + 3 * 2.0**-8, 1 + 2.0**-11, 1 + 3 * 2.0**-11]
        # In float16, the first rounds to infinity and the second is too small to keep its digits.
        numbers += [65520.0, 3e-6]
    everything = tensor(numbers, source)
    for dtype in SUPPORTED:
        if dtype == source:
            continue
        involves_half = source in HALVES or dtype in HALVES
        if involves_half and torch.float32 not in (source, dtype):
            continue  # `to_dtype` goes by way of float32
        x = everything
        if source.is_floating_point and dtype in INTEGERS:  # out of range, any result will do
            limits = torch.iinfo(dtype)
            x = x[(x > limits.min - 1.0) & (x < limits.max)]
        build = functools.partial(ops.to_dtype, dtype=dtype)
        yield Formula(f"to_dtype to {dtype_name(dtype)}", build, [x], x.to(dtype))
    for dtype in (*FLOATS, torch.int32, torch.int64):
        if dtype != source and dtype.itemsize == source.itemsize:
            build = functools.partial(ops.bitcast, dtype=dtype)
            yield Formula("bitcast", build, [everything], everything.view(dtype))


def _constants(dtype: torch.dtype) -> Formula:
    """Make a formula that spells out every awkward number, and picks one by its position."""
    numbers = awkward(dtype)

    def chosen(position: Value) -> Value:
        value = ops.constant(numbers[0], dtype)
        for k, number in enumerate(numbers[1:], 1):
            value = ops.where(ops.eq(position, k), number, value)
        return value

    positions = torch.arange(len(numbers), device="cpu")
    return Formula("constant", chosen, [positions], tensor(numbers, dtype))


def _index_functions() -> list[Formula]:
    """Make formulas that give negative numbers to each function that an index may hold.

    The simplifier would clear most of those away, so the values are made with `intern`, not `ops`.
    """
    i = torch.arange(11, device="cpu")

    def formula(function: Any, others: Sequence[int], expected: Tensor) -> Formula:
        def build(x: Value) -> Value:
            index = 2 * function(x.index - 7, *others)
            return intern("index_expr", torch.int64, args=(), index=index, detail=None)

        return Formula(function.__name__, build, [i], 2 * expected)

    return [
        formula(FloorDiv, [3], (i - 7) // 3),
        formula(ModularIndexing, [2, 3], (i - 7) // 2 % 3),
        formula(Min, [1], (i - 7).clamp(max=1)),
        formula(Max, [-2], (i - 7).clamp(min=-2)),
    ]


def _masked_load() -> Formula:
    """Make a masked load whose zeros are seen. In compiled programs a `where` hides most."""

    def shifted(x: Value) -> Value:
        index = x.index - 3
        return ops.make("load", x.dtype, ops.nonnegative(index), index=index, detail=x.buffer)

    x = tensor(range(1, 8), torch.float32)
    expected = tensor([0, 0, 0, 1, 2, 3, 4], torch.float32)
    return Formula("a masked load", shifted, [x], expected)


def _masked_store() -> Formula:
    x = tensor([1, -2, 3, 4, -5, -6, 7], torch.float32)
    expected = x.where(x > 0, math.nan)
    return Formula("a masked store", lambda x: x, [x], expected, mask=lambda x: x > 0)


def _hash() -> Formula:
    # The first outputs of SplitMix64 from the seed 0.
    known = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    expected = tensor([convert_number(number, torch.int64) for number in known], torch.int64)
    return Formula("splitmix64", splitmix64, _pairs([0], [1, 2, 3], torch.int64), expected)


def formula_cases() -> Iterator[FormulaCase]:
    computed_in = [dtype for dtype in SUPPORTED if dtype not in HALVES]  # halves are only stored
    advice = "Indices mean what they do in Python, so a division rounds down, and not towards 0."
    yield FormulaCase("views/index_functions", advice, _index_functions())
    advice = "Where its mask is false, a load gives 0, and must not touch memory."
    yield FormulaCase("masks/load", advice, [_masked_load()])
    advice = "Where its mask is false, a store must not happen. The buffer starts full of NaN."
    yield FormulaCase("scatters/mask", advice, [_masked_store()])
    advice = "Each op works in its operands' dtype. The manual's page on targets defines them all."
    for dtype in computed_in:
        yield FormulaCase(f"scalar_ops/{dtype_name(dtype)}", advice, list(_declared_ops(dtype)))
    advice = "A conversion rounds to the nearest float, or truncates to an integer, and wraps."
    for dtype in SUPPORTED:
        yield FormulaCase(f"dtypes/from_{dtype_name(dtype)}", advice, list(_conversions(dtype)))
    advice = "A constant must be spelled exactly, even if it is infinite, -0.0 or the least int64."
    constants = [_constants(dtype) for dtype in computed_in]
    yield FormulaCase("dtypes/constants", advice, constants)
    advice = "Random numbers are a hash, which needs int64 arithmetic that wraps round."
    yield FormulaCase("random/hash", advice, [_hash()])
