"""Runs one case on a target, compares the values that it computes, and explains a failure.

A wrong tensor is reported with a table of its first few wrong elements:

    result 0 is wrong in 1 of 7 elements
    element  expected  actual
        [3]       1.5     0.5
"""

import contextlib
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from ..ir.dtypes import dtype_name
from .guarding import Failure, Guarded
from .report import Result, paragraphs

MOST_ROWS = 5  # in a table of wrong elements
MOST_FRAMES = 3  # of a traceback


class Case(Protocol):
    @property
    def name(self) -> str: ...

    def describe(self) -> str:
        """Say what the case does, and what that takes of a target."""

    def run(self, target: Guarded, device: torch.device) -> None:
        """Raise `Unsupported` to be skipped, and anything else to fail."""


class Unsupported(Exception):
    """The case needs tensors that the target does not claim to handle."""


def require_support(target: Guarded, device: torch.device, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        dtype = tensor.dtype
        if not target.supports(device, dtype):
            raise Unsupported(f"the target does not support {dtype_name(dtype)} on {device.type}")


def judge(case: Case, target: Guarded, device: torch.device) -> Result:
    try:
        with seeded():
            case.run(target, device)
        if not target.launches:
            raise Failure("none of the target's kernels ran")
    except Exception as error:
        cause = _first_cause(error)
        if isinstance(cause, Unsupported):
            return Result(case.name, "skipped", str(cause))
        reason, _, evidence = explained(error).partition("\n")
        plans = [repr(plan) for plan in target.plans]
        details = paragraphs(case.describe(), evidence, *plans)
        return Result(case.name, "failed", reason, details, "\n".join(target.sources))
    return Result(case.name, "passed")


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    """Give every case the same random numbers and modes, and then restore the caller's."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(0)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.default_generator.set_state(state)


def explained(error: BaseException) -> str:
    """Name the exception that began it all, and show where the target's own code led to it."""
    error = _first_cause(error)
    if isinstance(error, Failure):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not _is_library(frame.filename)]
    shown = own[-MOST_FRAMES:] if own else frames[-1:]
    lines = [f"{type(error).__name__}: {error}".strip()]
    for frame in shown:
        place = f"{Path(frame.filename).name}, line {frame.lineno}, in {frame.name}"
        if frame.line:
            place += f":\n    {frame.line}"
        lines.append(place)
    return "\n".join(lines)


def _first_cause(error: BaseException) -> BaseException:
    """Find the original exception inside those that Dynamo and minductor wrap round it."""
    while cause := getattr(error, "inner_exception", None) or error.__cause__:
        error = cause
    return error


def _is_library(file: str) -> bool:
    """Whether a file is Python's, PyTorch's or minductor's, and so not the target's."""
    if file == "<string>":  # the statement that `Guarded.launch` runs
        return True
    path = Path(file)
    if path.parent == Path(sysconfig.get_path("stdlib")):
        return True
    pytorch, minductor = Path(torch.__file__).parent, Path(__file__).parents[1]
    return path.is_relative_to(pytorch) or path.is_relative_to(minductor)


def require_equal(what: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """Fail unless floats are within `tolerance`, relatively or absolutely, and the rest equal."""
    right = agreement(actual, expected, relative=tolerance, absolute=tolerance)
    require_all(what, right, actual, expected, operands={})


def agreement(actual: Tensor, expected: Tensor, relative: float, absolute: float) -> Tensor:
    """Make a tensor of bools that is true wherever `actual` is right."""
    if expected.dtype == torch.bool:  # a true that is not stored as 1 would confuse other kernels
        return actual.view(torch.uint8) == expected.view(torch.uint8)
    if not expected.is_floating_point():
        return actual == expected
    return torch.isclose(actual.double(), expected.double(), relative, absolute, equal_nan=True)


def require_all(
    what: str, right: Tensor, actual: Tensor, expected: Tensor, operands: Mapping[str, Tensor]
) -> None:
    """Fail unless every element is `right`, with a table of the first few that are not."""
    wrong = (~right).nonzero().tolist()
    if not wrong:
        return
    if actual.dtype == torch.bool and (actual.view(torch.uint8) > 1).any():
        actual = actual.view(torch.uint8)  # or the table would show True beside True
    lines = [f"{what} is wrong in {len(wrong)} of {right.numel()} elements"]
    lines += _table(wrong[:MOST_ROWS], {**operands, "expected": expected, "actual": actual})
    if not operands and actual[~right].isnan().all():
        lines.append("A new buffer starts as NaN here, so perhaps these were never written.")
    raise Failure("\n".join(lines))


def _table(indices: list[list[int]], tensors: Mapping[str, Tensor]) -> list[str]:
    """Lay out a row for each index and a column for each tensor, aligned on the right."""
    columns = [["element"] + [str(index) for index in indices]]
    for heading, tensor in tensors.items():
        columns.append([heading] + [_text(tensor[tuple(index)]) for index in indices])
    aligned = []
    for column in columns:
        width = max(len(cell) for cell in column)
        aligned.append([cell.rjust(width) for cell in column])
    return ["  ".join(row) for row in zip(*aligned, strict=True)]


def _text(element: Tensor) -> str:
    """Write a number with the fewest digits that tell it from its neighbours."""
    if element.dtype == torch.float32:  # as a Python float, 0.1 would be 0.10000000149011612
        return str(element.numpy())
    return str(element.item())
