"""Defines the case that compares a target's own instructions with their definitions."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..codegen.targets import get_target
from ..ir.dtypes import FLOATS
from ..ir.instructions import Instruction
from ..ir.values import Value
from .guarding import Guarded
from .running import Unsupported, agreement, require_all
from .scalar_ops import ALLOWED_ERROR, Formula, awkward, compute, tensor

GROUP = "instructions"
TRIES = 20_000  # combinations of awkward numbers, of which two floats have about 1,000


class InstructionsCase:
    name = f"{GROUP}/definitions"

    def describe(self) -> str:
        return "Each of `native_instructions` must give what its definition does, but for rounding."

    def run(self, target: Guarded, device: torch.device) -> None:
        for instruction in target.native_instructions:
            for dtype in instruction.dtypes:
                if target.supports(device, dtype):
                    _check(instruction, dtype, target, device)
        if not target.launches:
            raise Unsupported("the target has no instructions of its own")


def _check(
    instruction: Instruction, dtype: torch.dtype, target: Guarded, device: torch.device
) -> None:
    numbers = tensor(awkward(dtype), dtype)
    if dtype in FLOATS:  # with the largest, a step of a definition could overflow on the way
        numbers = numbers[numbers.abs() != torch.finfo(dtype).max]
    choices = torch.randint(len(numbers), (instruction.arity, TRIES), device="cpu")
    operands = list(numbers[choices])
    actual = _results(instruction, operands, target, device)
    expected = _interpreted(instruction, operands)

    right = agreement(actual, expected, relative=0, absolute=0)
    if expected.dtype in FLOATS:
        error = ALLOWED_ERROR[expected.dtype]
        right = agreement(actual, expected, error, absolute=torch.finfo(expected.dtype).tiny)
    if expected.dtype in FLOATS and dtype in FLOATS:
        # `a * b + c` rounds twice, and a fused instruction once. If the terms cancel, that shows.
        # So a result may also be off by as much as a tiny change to one operand would move it.
        for k, x in enumerate(operands):
            nudged = [*operands[:k], x * (1 + ALLOWED_ERROR[dtype]), *operands[k + 1 :]]
            movement = (_interpreted(instruction, nudged) - expected).abs()
            right |= (actual - expected).abs() <= movement.nan_to_num(nan=0, posinf=0)
    names = [f"operand {k}" for k in range(len(operands))]
    require_all(instruction.name, right, actual, expected, dict(zip(names, operands, strict=True)))


def _interpreted(instruction: Instruction, operands: Sequence[Tensor]) -> Tensor:
    cpu = torch.device("cpu")
    interpreter = Guarded(get_target("interpreter"), cpu, announce=lambda plan: None)
    return _results(instruction.definition, operands, interpreter, cpu)


def _results(
    build: Callable[..., Value], operands: Sequence[Tensor], target: Guarded, device: torch.device
) -> Tensor:
    formula = Formula("", build, operands, expected=operands[0])  # only its length is used
    (result,) = compute([formula], target, device)
    return result
