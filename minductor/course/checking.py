"""What a check is written with: run an answer in the compiler, and say what is wrong with it.

All of this runs in the worker. book/writing-exercises.md shows how to use it.
"""

import copy
import importlib.util
import os
import shutil
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from ..torch_internals.pytrees import tree_leaves
from ..torch_internals.tensors import printoptions
from ..trace import Trace, explain

# For each thing that an exercise may need: what to call it, and whether it is here.
NEEDS: dict[str, tuple[str, Callable[[], Any]]] = {
    "triton": ("Triton (`pip install triton`, on Linux)", lambda: _is_installed("triton")),
    "c++": (
        "a C++ compiler (`g++` or `clang++`)",
        lambda: any(map(shutil.which, [os.environ.get("CXX", "c++"), "g++", "clang++"])),
    ),
}


def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


@dataclass(frozen=True)
class Check:
    """`run` takes an answer, and returns a remark if it is right or raises if it is not."""

    run: Callable[[Any], str | None]
    seconds: float
    needs: tuple[str, ...]

    def missing(self) -> list[str]:
        return [name for name, is_here in (NEEDS[need] for need in self.needs) if not is_here()]


def exercise(
    *, seconds: float = 120, needs: Sequence[str] = ()
) -> Callable[[Callable[[Any], str | None]], Check]:
    """Mark a function as the check of the exercise that has its name."""
    if not set(needs) <= set(NEEDS):
        raise ValueError(f"needs must be a list drawn from {list(NEEDS)}, not {needs!r}")
    return lambda run: Check(run, seconds, tuple(needs))


class WrongAnswer(Exception):
    """Its message is the feedback."""


def fail(feedback: str) -> NoReturn:
    raise WrongAnswer(feedback)


def require(condition: Any, feedback: str) -> None:
    if not condition:
        fail(feedback)


def samples(*shapes: Sequence[int], **settings: Any) -> tuple[torch.Tensor, ...]:
    """One random tensor for each shape. The worker seeds torch, so feedback is repeatable."""
    return tuple(torch.randn(tuple(shape), **settings) for shape in shapes)


def compare(
    function: Callable[..., Any],
    cases: Sequence[Sequence[Any]],
    *,
    reference: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    dynamic: bool = False,
    backward: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> list[Trace]:
    """Compile `function` for each tuple of arguments, and require what eager gives.

    Eager runs `reference`, if there is one. The smallest case goes first, so that it is the one
    reported, but the traces come back in the order of `cases`.
    """
    if not cases:
        raise ValueError("there are no cases to compare on")
    traces = {}
    for number, case in sorted(enumerate(cases), key=lambda pair: _size(pair[1])):
        theirs, ours = copy.deepcopy(case), copy.deepcopy(case)
        expected = (reference or function)(*theirs)
        try:
            if reference is not None:
                # Dynamo would bury an ordinary mistake under an error of its own.
                result = function(*copy.deepcopy(case))
                require(_tensors(result), f"It returned {describe(result)}, not a tensor.")
            trace = explain(function, *ours, options=options, dynamic=dynamic, backward=backward)
        except Exception as error:
            error.add_note(f"The input was {describe(case)}.")
            raise
        outcomes = {"result": (trace.result, expected), "input, after the call,": (ours, theirs)}
        if backward:
            outcomes["gradient"] = _gradients(trace.result, ours), _gradients(expected, theirs)
        for what, (actual, wanted) in outcomes.items():
            if what != "result":
                actual, wanted = _tensors(actual), _tensors(wanted)
            require_close(actual, wanted, inputs=case, what=what, rtol=rtol, atol=atol)
        traces[number] = trace
    return [traces[number] for number in range(len(cases))]


def require_close(
    actual: Any,
    expected: Any,
    *,
    inputs: Sequence[Any] = (),
    what: str = "result",
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Require equal shapes, dtypes and NaNs, and values within torch's usual tolerances."""
    try:
        torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    except (AssertionError, TypeError) as error:
        lines = [f"The {what} is wrong" + (f" on {describe(inputs)}." if inputs else ".")]
        lines += [_labelled(f"input {n}", value) for n, value in enumerate(inputs)]
        lines += [_labelled("expected", expected), _labelled("actual", actual)]
        details = [line for line in str(error).splitlines() if line and "not close" not in line]
        fail("\n".join(lines + details))


def describe(value: Any) -> str:
    """A value in a few words: a tensor by its type and shape, such as `float32[2, 3]`."""
    if isinstance(value, torch.Tensor):
        strides = "" if value.is_contiguous() else f" with strides {value.stride()}"
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{strides}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(describe, value))})"
    return textwrap.shorten(repr(value), 80)


def _labelled(label: str, value: Any) -> str:
    with printoptions(precision=6, threshold=24, edgeitems=2):
        return f"{label:>10}: " + repr(value).replace("\n", "\n" + " " * 12)


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _size(case: Sequence[Any]) -> int:
    return sum(tensor.numel() for tensor in _tensors(case))


def _gradients(result: Any, arguments: Sequence[Any]) -> Any:
    outputs = [tensor for tensor in _tensors(result) if tensor.requires_grad]
    inputs = [tensor for tensor in _tensors(arguments) if tensor.requires_grad]
    # Not ones: the gradient of the sum of a softmax, say, is zero whatever the answer does.
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(t.shape, dtype=t.dtype, generator=generator) for t in outputs]
    return torch.autograd.grad(outputs, inputs, weights, retain_graph=True, materialize_grads=True)
