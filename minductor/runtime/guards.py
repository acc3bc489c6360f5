"""Checks the inputs of a generated module that is used by itself, without `torch.compile`.

A kernel is given only addresses, so on a tensor of another size, strides or dtype it would read the
wrong memory without a word. Under `torch.compile`, Dynamo's *guards* see to it that this never
happens, and these checks are left out. Inductor's wrappers check with `assert_size_stride`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..torch_internals.modes import DisableAutocast, is_traceable_wrapper_subclass
from ..torch_internals.tensors import is_zero_tensor
from .tensors import Shape, elements_spanned

Call = Callable[[list[Any]], Any]


def guarded_by(check_inputs: Callable[..., None]) -> Callable[[Call], Call]:
    """Decorate a module's `call`, so that it checks first. `call.__wrapped__` does not."""
    names = list(inspect.signature(check_inputs).parameters)

    def decorate(call: Call) -> Call:
        @functools.wraps(call)
        def guarded(args: list[Any]) -> Any:
            if not isinstance(args, list):
                raise TypeError(f"call takes its inputs in one list, not a {type(args).__name__}")
            if len(args) != len(names):
                raise RuntimeError(f"expected {len(names)} inputs, {names}, but got {len(args)}")
            try:
                check_inputs(*args)
            except (AttributeError, IndexError) as error:  # from a line such as `s0 = x.size(2)`
                raise RuntimeError(f"cannot read a size off one of {names}: {error}") from error
            with torch.no_grad(), DisableAutocast():  # tracing has written both into the graph
                return call(args)

        return guarded

    return decorate


def check_number(name: str, number: Any, expected: float) -> None:
    """Check an input that is a size, or a number that was compiled into the code."""
    if not isinstance(number, int | float) or number != expected:
        raise RuntimeError(f"{name} must be {expected!r}, but is {_describe(number)}")


def check_type(name: str, number: Any, *types: type) -> None:
    """Check an input that is a number, before any size is worked out from it."""
    if not isinstance(number, types):
        raise RuntimeError(f"{name} must be {types[0].__name__}, but is {_describe(number)}")


def check_tensor(
    name: str, x: Any, size: Shape, stride: Shape | None, dtype: torch.dtype, device: str
) -> None:
    """With no `stride`, any will do, because `call` copies the tensor if it has to."""
    is_plain = isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested
    if not is_plain or (x.shape, x.dtype, str(x.device)) != (size, dtype, device):
        expected = f"a {dtype} tensor of size {size} on {device}"
        raise RuntimeError(f"{name} must be {expected}, but is {_describe(x)}")
    if x.numel() == 0:
        return
    if not _holds_its_values(x):
        raise RuntimeError(f"{name} must be a plain tensor, whose memory holds its values")
    # A stride does not matter along a dimension that has one element.
    if stride and any(a != b and n > 1 for a, b, n in zip(x.stride(), stride, size, strict=True)):
        raise RuntimeError(f"{name} must have the strides {stride}, but has {x.stride()}")


def check_sizes(holds: bool, condition: str, **sizes: int) -> None:
    """Check a condition on `sizes` that tracing relied on, such as that one is not 1."""
    if not holds:
        found = ", ".join(f"{name} is {size}" for name, size in sizes.items())
        raise RuntimeError(f"this module was compiled for sizes with {condition}, but {found}")


def check_apart(name: str, inputs: dict[str, Any]) -> None:
    """Check that the input `name`, which the module writes to, shares memory with no other."""
    written = _addresses(inputs[name])
    for other_name, other in inputs.items():
        other = _addresses(other)
        if other_name != name and max(written.start, other.start) < min(written.stop, other.stop):
            raise RuntimeError(f"{name} is written to, so it must not overlap {other_name}")


def _addresses(x: Any) -> range:
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        return range(0)
    return range(x.data_ptr(), x.data_ptr() + elements_spanned(x.shape, x.stride()) * x.itemsize)


def _holds_its_values(x: Tensor) -> bool:
    """It does not if it is a wrapper, is negated lazily, or has had its storage freed."""
    if is_traceable_wrapper_subclass(x) or x.is_neg() or is_zero_tensor(x):
        return False
    storage = x.untyped_storage()
    elements = x.storage_offset() + elements_spanned(x.shape, x.stride())
    return storage.device == x.device and storage.nbytes() >= elements * x.itemsize


def _describe(x: Any) -> str:
    if not isinstance(x, Tensor):
        return repr(x) if isinstance(x, int | float | None) else f"a {type(x).__name__}"
    if x.is_nested or x.layout != torch.strided:
        return f"a {'nested' if x.is_nested else x.layout} tensor"
    return f"a {x.dtype} tensor of size {tuple(x.shape)} on {x.device}"
