"""This module checks the exercises on CPU code. It reads the generated code, and never times it.

Numba hands a kernel to LLVM, which optimises it in a language of its own, *LLVM IR*. That shows
whether a loop was *vectorised*, so that one instruction works on several numbers.
"""

import ctypes
import inspect
import itertools
import re
import uuid
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from llvmlite import binding as llvm
from numba.core.errors import NumbaError

from ...extend import KernelCode, KernelPlan, Target, TensorBox, Value, elementwise, ops
from ...options import Options
from ...runtime import jit, launcher, threads
from ...scheduler.plan import bodies
from ...trace import explain
from ..authorship import watched
from ..checking import compare, describe, exercise, fail, require, samples

# In LLVM IR, `%c = fadd <8 x float> %a, %b` adds eight pairs of numbers at once, and
# `%c = fadd float %a, %b` adds one pair.
VECTOR_ADDITION = re.compile(r"= fadd [a-z ]*<(?:vscale x )?(\d+) x float>")
SCALAR_ADDITION = re.compile(r"^.* = fadd (?:[a-z]+ )*(?:float|double) .*$", re.MULTILINE)
# For ARM, LLVM also writes `@llvm.vector.reduce.fadd.v4f32(%total, %v)`. That only looks like
# vector arithmetic: it adds the four numbers to the total one after another.
ADDITIONS_IN_TURN = re.compile(r"^.* call .*@llvm\.vector\.reduce\.fadd\.(?:nx)?v(\d+)f.*$", re.M)

NAN_PADDING = 1024  # elements
EXP2_TOLERANCE = 1e-6  # the largest relative error


@exercise()
def share_steps(answer: Callable[[int, int], Any]) -> str:
    answer = watched(answer)
    for steps, count in [(4, 2), (3, 2), (5, 4), (7, 4), (2, 2), (9, 1), (100, 7), (1000, 64)]:
        _checked_shares(answer, steps, count)
    used = []

    def launch(address: int, arguments: bytes, steps: int, count: int) -> int:
        """Stand in for the thread pool, and run the learner's shares one after another."""
        shares = _checked_shares(answer, steps, count)
        used.extend(shares)
        entry = threads.Entry(address)
        statuses = [entry(arguments, start, stop) for start, stop in shares]
        return max(statuses)

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with mock.patch.object(threads, "launcher", lambda: threads.Launcher(launch)):
            compare(lambda x: x.softmax(-1), [samples((50, 40))], options={"thread_work": 1})
    finally:
        torch.set_num_threads(before)
    require(used, "The kernel was not shared between threads.")
    return f"A compiled softmax of 50 rows ran as {used}."


def _checked_shares(
    answer: Callable[[int, int], Any], steps: int, count: int
) -> list[tuple[int, int]]:
    """Ask for each thread's `(start, stop)`, and require even shares that do each step once."""
    shares = answer(steps, count)
    case = f"\nshare_steps({steps}, {count}) returned {describe(shares)}"
    require(
        isinstance(shares, list)
        and len(shares) == count
        and all(_is_pair_of_integers(share) for share in shares),
        f"It should return a list with one pair of integers for each thread.{case}",
    )
    done: list[int] = []
    for start, stop in shares:
        done.extend(range(start, stop))
    for step in sorted(set(done).union(range(steps))):
        require(0 <= step < steps, f"Step {step} does not exist: it is outside the tensor.{case}")
        require(step in done, f"No thread does step {step}.{case}")
        require(done.count(step) == 1, f"Two threads do step {step}.{case}")
    lengths = [len(range(start, stop)) for start, stop in shares]
    require(
        max(lengths) - min(lengths) <= 1,
        f"The shares are uneven: one has {max(lengths)} steps, and one {min(lengths)}.{case}",
    )
    return [(start, stop) for start, stop in shares]


def _is_pair_of_integers(value: Any) -> bool:
    return isinstance(value, tuple | list) and [type(item) for item in value] == [int, int]


class _RowSums(Target):
    """Uses the learner's kernel for the sum of each row, in two shares, as threads would."""

    def __init__(self, kernel: launcher.kernel) -> None:
        self.kernel = kernel

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        return KernelCode.calling(self.run, plan, listing=repr(plan))

    def run(self, x: torch.Tensor, out: torch.Tensor) -> None:
        rows, columns = x.shape
        # Whatever is read past the end is NaN, and so shows in the result.
        padded = torch.cat([x.flatten(), torch.full((NAN_PADDING,), torch.nan)])
        out.fill_(torch.nan)
        arguments = self.kernel._pack(padded.data_ptr(), out.data_ptr(), columns)
        self.kernel._entry(arguments, 1, rows)
        require(out[0].isnan(), "It wrote row 0 when `start` was 1. That row is another thread's.")
        self.kernel._entry(arguments, 0, 1)


@exercise()
def vectorise_sum(answer: Callable[..., int]) -> str:
    require(
        inspect.isfunction(answer) and len(answer.__annotations__) == 5,
        "The answer should be a plain function, with the five annotated parameters and no others.",
    )
    try:
        kernel = launcher.kernel(answer)
    except (NumbaError, TypeError) as error:
        fail(f"Numba could not compile it.\n{error}")
    llir = kernel.asm()["llir"]
    require("reassoc" not in llir, "It uses `reduce_sum`. Choose the order of the sum yourself.")
    # Small whole numbers add up exactly, in any order.
    cases = [(torch.randint(1, 10, (3, columns)).float(),) for columns in (20, 64, 75, 1001)]
    compare(lambda x: x.sum(dim=1), cases, options={"target": _RowSums(kernel)})
    widths = [int(width) for width in VECTOR_ADDITION.findall(llir)]
    require(
        widths,
        "The sums are right, but LLVM adds one float32 at a time. It needs an innermost loop in "
        "which no iteration uses the result of another.",
    )
    # LLVM may keep a vector loop for some lengths of row only, so see which loop runs.
    x = torch.ones(64, 2048)
    scalar_additions = _count_scalar_additions(kernel, llir, x)
    require(
        scalar_additions < x.numel() / 2,
        f"The sums are right, but in rows of {x.shape[1]} it makes {scalar_additions // len(x)} "
        "additions a row one float32 at a time. No iteration of the innermost loop may use a total "
        "that an earlier iteration has added to.",
    )
    return f"LLVM adds {max(widths)} numbers with each instruction."


def _count_scalar_additions(kernel: launcher.kernel, llir: str, x: torch.Tensor) -> int:
    """Run the optimised kernel on `x`, with a counter beside each addition of single floats."""
    counter = ctypes.c_int64()
    numbers = itertools.count()  # every value in LLVM IR needs a name of its own
    address = f"ptr inttoptr (i64 {ctypes.addressof(counter)} to ptr)"

    def counted(line: str, additions: int) -> str:
        """Put the LLVM IR for `counter += additions` before a line."""
        name = f"%additions.{next(numbers)}"
        lines = [
            f"{name} = load volatile i64, {address}",
            f"{name}.more = add i64 {name}, {additions}",
            f"store volatile i64 {name}.more, {address}",
            line,
        ]
        return "\n".join(lines)

    symbol = f"counting_{uuid.uuid4().hex}"  # a process keeps every symbol that it has linked
    source = llir.replace("@entry(", f"@{symbol}(")
    source = SCALAR_ADDITION.sub(lambda found: counted(found[0], 1), source)
    source = ADDITIONS_IN_TURN.sub(lambda found: counted(found[0], int(found[1])), source)
    with jit.lock:
        code = jit.machine().emit_object(llvm.parse_assembly(source))
    rows, columns = x.shape
    out = torch.empty(rows)
    entry = threads.Entry(jit.load(code, symbol))
    entry(kernel._pack(x.data_ptr(), out.data_ptr(), columns), 0, rows)
    return counter.value


@exercise()
def polynomial_exp2(answer: Callable[[Value], Value]) -> str:
    answer = watched(answer)

    def lowering(x: TensorBox) -> TensorBox:
        return elementwise(checked, x)

    def checked(x: Value) -> Value:
        result = answer(x)
        require(
            isinstance(result, Value) and result.dtype == torch.float32,
            f"It should return a float32 `Value`, not {describe(result)}.",
        )
        return result

    # From 2**-126 to 2**127, a float32 has its full precision.
    whole_numbers = torch.arange(-126.0, 128.0)
    near_zero = torch.linspace(-0.5, 0.5, 1001)
    whole_range = torch.linspace(-126, 127, 10_000)
    x = torch.cat([whole_numbers, near_zero, whole_range])
    options = {"lowerings": {torch.ops.aten.exp2.default: lowering}}
    trace = explain(torch.exp2, x, options=options)
    (kernel,) = trace.graphs[0].kernels
    values: list[Value] = []
    for body in bodies(kernel.plan.steps):
        values.extend(body.values)
    for value in values:
        require(
            ops.cost(value) < ops.exp.cost,
            f"It uses the existing `ops.{value.op}`. Build it from simple arithmetic.",
        )
    expected = torch.exp2(x.double())
    errors = (trace.result / expected - 1).abs().nan_to_num(torch.inf)
    parts = {
        "whole numbers, so look at the power of two": x == x.round(),
        "numbers between -0.5 and 0.5, so look at the polynomial": x.abs() <= 0.5,
        "large fractions, so look at how `x` is split": x.abs() > 0.5,
    }
    for name, chosen in parts.items():
        worst = int(torch.where(chosen, errors, 0).argmax())
        require(
            errors[worst] <= EXP2_TOLERANCE,
            f"It is not accurate enough for {name}.\n"
            f"       x: {x[worst]:.9g}\nexpected: {expected[worst]:.9g}\n"
            f"  actual: {trace.result[worst]:.9g}\nThe relative error is {errors[worst]:.2g}.",
        )
    cost = sum(ops.cost(value) for value in values if value.op != "load")
    return f"Its worst relative error is {errors.max():.2g}, in {cost} operations."
