"""This module checks the exercises on GPU code, and needs no GPU to do so.

`row_kernels.py` runs a learner's kernel, with a check on every address that it uses. Where there is
Triton, the kernel is then compiled for a GPU, but not run on one.
"""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch

from ...codegen.gpu import emitter
from ...codegen.rewriting import substitute
from ...extend import KernelCode, KernelPlan, Loop, Target, get_target
from ...ir.simplify import unflatten
from ...ir.symbols import loop_var, variables
from ...options import Options
from ...scheduler.nests import iterations
from ...scheduler.plan import bodies
from ..authorship import forbid, watched
from ..checking import WrongAnswer, compare, describe, exercise, fail, has_triton, require, samples
from ..row_kernels import kernel_from


class _OneAxis(Target):
    """Flattens a plan as the Triton target does, but interprets it, and so needs no Triton."""

    def __init__(self, recover: Callable[..., Any]) -> None:
        self.recover = recover

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        x = loop_var("x", iterations(plan.outer))
        index = self.recover(x, [var.size for var in plan.outer])
        steps = substitute(plan.steps, dict(zip(plan.outer, index, strict=True)))
        return get_target("interpreter").emit(replace(plan, outer=(x,), steps=steps), options)


@exercise()
def flatten_loops(answer: Callable[..., Any]) -> str:
    forbid(unflatten)
    answer = watched(answer)

    def recover(x: sympy.Expr, sizes: list[sympy.Expr]) -> list[sympy.Expr]:
        index = answer(x, list(sizes))
        require(
            isinstance(index, list | tuple) and len(index) == len(sizes),
            f"For sizes {sizes} it should return a list of {len(sizes)}, not {describe(index)}.",
        )
        index = [sympy.sympify(i) for i in index]
        require(
            not any(i.has(sympy.floor, sympy.Mod) for i in index),
            "Kernels have no spelling for sympy's `//` and `%`. Use `FloorDiv` and "
            f"`ModularIndexing`.\nIt returned {index}",
        )
        return index

    for sizes in [(3,), (2, 3), (2, 3, 4)]:
        x = loop_var("x", sympy.Integer(math.prod(sizes)))
        index = recover(x, [sympy.Integer(size) for size in sizes])
        for value in range(math.prod(sizes)):
            number = sympy.Integer(value)
            actual = [i.xreplace(dict.fromkeys(variables(i), number)) for i in index]
            expected = [int(i) for i in torch.unravel_index(torch.tensor(value), sizes)]
            require(
                actual == expected,
                f"For sizes {list(sizes)} and x = {value} it gives {actual}, not {expected}."
                f"\nIt returned {index}",
            )
    cases = [samples((3, 5), (5,)), samples((2, 1, 4, 1), (3, 1, 5))]
    options = {"target": _OneAxis(recover)}
    compare(lambda a, b: a * b + 1, cases, options=options)
    compare(lambda a, b: a * b + 1, cases[-1:], options=options, dynamic=True)
    return "Kernels of up to four loops ran along one axis, with fixed and with dynamic sizes."


class _RowKernel(Target):
    """Runs the learner's Triton code in place of a kernel that works on each row of a matrix.

    `write(plan, rows, columns)` returns the text of the kernel's body.
    """

    def __init__(self, write: Callable[[KernelPlan, int, int], str]) -> None:
        self.write = write
        self.kernels: list[Any] = []

    def emit(self, plan: KernelPlan, options: Options) -> KernelCode:
        inner_loops = [step for step in plan.steps if isinstance(step, Loop)]
        rows = int(iterations(plan.outer))
        columns = int(inner_loops[0].var.size)
        body = self.write(plan, rows, columns)
        kernel = kernel_from(body)
        self.kernels.append(kernel)

        def run(x: torch.Tensor, out: torch.Tensor) -> None:
            out.fill_(torch.nan)  # so that an element which is never written cannot be right
            kernel.run(x, out)

        return KernelCode.calling(run, plan, listing=body)


def _start_triton() -> None:
    """Import Triton and have it hash its own files, which takes seconds on a first compile."""
    if has_triton():
        from triton.runtime.cache import triton_key

        triton_key()


@exercise(warm_up=_start_triton)
def mend_mask(answer: str) -> str:
    require(isinstance(answer, str), f"The answer should be a string, not {describe(answer)}.")
    body = textwrap.dedent(answer).strip()
    target = _RowKernel(lambda _, rows, columns: f"rows = {rows}\ncolumns = {columns}\n{body}")
    shapes = [(4, 16), (4, 10), (6, 16), (9, 13)]
    cases = [samples(shape) for shape in shapes]
    # These values catch a kernel that fills masked lanes with, say, -1000 for minus infinity.
    cases.append((torch.randn(9, 15) - 1e6,))
    for case in cases:
        compare(lambda x: x.softmax(dim=1), [case], options={"target": target})
    remark = target.kernels[-1].compile_for_a_gpu()
    return f"The kernel keeps every access inside its tensor. {remark}"


@exercise(warm_up=_start_triton)
def emit_reduction(answer: Callable[[str, int, int], Sequence[str]]) -> str:
    forbid(emitter)
    answer = watched(answer)

    def write(plan: KernelPlan, rows: int, columns: int) -> str:
        kinds = []
        for body in bodies(plan.steps):
            kinds += [store.mode for store in body.stores if store.mode]
        (kind,) = kinds
        lines = answer(kind, rows, columns)
        require(
            isinstance(lines, list) and lines and all(isinstance(line, str) for line in lines),
            f"It should return a list of lines, not {describe(lines)}.",
        )
        return "\n".join(lines)

    target = _RowKernel(write)
    # Every row has one sign, so that a zero in a masked lane changes a maximum or a minimum.
    signs = torch.tensor([1.0, -1.0]).repeat(3)[:, None]
    whole = torch.rand(4, 32) + 1  # a whole number of blocks
    ragged = (torch.rand(6, 37) + 1) * signs * 1e6  # its last blocks need masks
    reductions = {
        "sum": (lambda x: x.sum(dim=1), [(whole,), (ragged,)]),
        "max": (lambda x: x.amax(dim=1), [(ragged,)]),
        "min": (lambda x: x.amin(dim=1), [(ragged,)]),
    }
    for kind, (function, cases) in reductions.items():
        try:
            compare(function, cases, options={"target": target})
        except WrongAnswer as wrong:
            fail(f'Look at the kernel for "{kind}". {wrong}')
    remark = target.kernels[-1].compile_for_a_gpu()
    return f"Your emitter's code is right for `sum`, `amax` and `amin`. {remark}"
