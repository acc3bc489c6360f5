"""One case and a target in, a `Result` out: comparing values, and explaining a failure."""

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
from .report import Result

MOST_ROWS = 5
MOST_FRAMES = 3


class Case(Protocol):
    @property
    def name(self) -> str: ...

    def describe(self) -> str:
        """What it does, and what that takes of a target."""

    def run(self, target: Guarded, device: torch.device) -> None:
        """Raise `Unsupported` to be skipped, and anything else to fail."""


class Unsupported(Exception):
    """The case needs tensors that the target does not claim to handle."""


def require_support(target: Guarded, device: torch.device, tensors: Iterable[Tensor]) -> None:
    for dtype in (tensor.dtype for tensor in tensors):
        if not target.supports(device, dtype):
            raise Unsupported(f"the target does not support {dtype_name(dtype)} on {device.type}")


def judge(case: Case, target: Guarded, device: torch.device) -> Result:
    try:
        with _seeded():
            case.run(target, device)
        if not target.launches:
            raise Failure("none of the target's kernels ran")
    except Exception as error:
        if isinstance(cause := _first_cause(error), Unsupported):
            return Result(case.name, "skipped", str(cause))
        reason, _, evidence = explained(error).partition("\n")
        details = filter(None, [case.describe(), evidence, *map(repr, target.plans)])
        return Result(case.name, "failed", reason, "\n\n".join(details), "\n".join(target.sources))
    return Result(case.name, "passed")


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    """The same conditions for every case, whatever the caller's, which are then put back."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(0)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.default_generator.set_state(state)


def explained(error: BaseException) -> str:
    """The exception that began it all, and the last few lines of the target's that led there."""
    error = _first_cause(error)
    if isinstance(error, Failure):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not _is_library(frame.filename)] or frames[-1:]
    places = [
        f"{Path(frame.filename).name}, line {frame.lineno}, in {frame.name}"
        + (f":\n    {frame.line}" if frame.line else "")
        for frame in own[-MOST_FRAMES:]
    ]
    return "\n".join([f"{type(error).__name__}: {error}".strip(), *places])


def _first_cause(error: BaseException) -> BaseException:
    """Without Dynamo's wrapping, or minductor's."""
    while cause := getattr(error, "inner_exception", None) or error.__cause__:
        error = cause
    return error


def _is_library(file: str) -> bool:
    """Whether it is Python's, PyTorch's, minductor's or a launch statement, so not the target's."""
    homes = Path(torch.__file__).parent, Path(__file__).parents[1]
    is_standard = Path(file).parent == Path(sysconfig.get_path("stdlib"))
    return is_standard or file == "<string>" or any(map(Path(file).is_relative_to, homes))


def require_equal(what: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """Floats must be within `tolerance`, relatively or absolutely, and all else the same."""
    require_all(what, agreement(actual, expected, tolerance, tolerance), actual, expected, {})


def agreement(actual: Tensor, expected: Tensor, relative: float, absolute: float) -> Tensor:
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
        actual = actual.view(torch.uint8)
    columns = {**operands, "expected": expected, "actual": actual}
    rows = [["element", *columns]]
    rows += [[str(at), *(_text(x[(*at,)]) for x in columns.values())] for at in wrong[:MOST_ROWS]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    if not operands and actual[~right].isnan().all():
        lines.append("A new buffer starts as NaN here, so perhaps these were never written.")
    heading = f"{what} is wrong in {len(wrong)} of {right.numel()} elements"
    raise Failure("\n".join([heading, *lines]))


def _text(element: Tensor) -> str:
    """The fewest digits that tell it from its neighbours."""
    return str(element.numpy() if element.dtype == torch.float32 else element.item())
