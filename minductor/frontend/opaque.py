"""Lets a compiled graph call any Python function, without the compiler looking inside.

Such a function is *opaque*. The compiler assumes two things about the call, as it does for most
operators: that it changes none of its arguments, and that its result is in memory of its own. We
check the first, and make the second true with a copy, so `lambda x: x[0]` returns a copy of a row.

Inductor's `make_fallback`, in `lowering.py`, takes registered operators only.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..torch_internals.pytrees import tree_leaves, tree_map_only
from ..torch_internals.tensors import is_alias_of, write_count


class OpaqueCallable:
    """What `make_fallback` returns. It calls `function`, and enforces the two assumptions."""

    def __init__(self, function: Callable[..., Any], fake: Callable[..., Any] | None) -> None:
        self.function, self.fake = function, fake
        self.__name__ = str(getattr(function, "__name__", type(function).__name__))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():  # the graph has been differentiated already
            result = leaving_arguments_alone(self.function, *args, **kwargs)
            operands = tree_leaves((args, kwargs))
            return tree_map_only(Tensor, lambda t: apart_from(operands, t), result)

    def __repr__(self) -> str:
        return self.__name__


def make_fallback(
    function: Callable[..., Any], *, fake: Callable[..., Any] | None = None
) -> OpaqueCallable:
    """Mark `function` to be called at run time with real tensors, every time and in order.

    Use it as a node's target in a post-grad pass, as the replacement of a `PatternRewrite`, or
    in place of a lowering. Its result has the type of the node that it replaces; or else the
    type of what `fake` returns, when called once at compile time with fake tensors.
    """
    if not callable(function):
        raise TypeError(f"make_fallback takes callables, not {function!r}")
    if fake is not None and not callable(fake):
        raise TypeError(f"make_fallback takes callables, not {fake!r}")
    return OpaqueCallable(function, fake)


def shares_memory(result: object, operands: list[Any]) -> bool:
    """Whether `result` is a tensor in the same storage as one of the operands."""
    if not isinstance(result, Tensor):
        return False
    return any(isinstance(x, Tensor) and is_alias_of(result, x) for x in operands)


def apart_from(operands: list[Any], result: Tensor) -> Tensor:
    """Return `result`, or a copy of it if it shares memory with one of the operands."""
    return result.clone() if shares_memory(result, operands) else result


def leaving_arguments_alone(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and raise if it wrote to a tensor that it was given."""
    # PyTorch counts the writes to a tensor, unless it was made in inference mode.
    leaves = tree_leaves((args, kwargs))
    tensors = [x for x in leaves if isinstance(x, Tensor) and not x.is_inference()]
    versions = [write_count(tensor) for tensor in tensors]
    result = function(*args, **kwargs)
    if [write_count(tensor) for tensor in tensors] != versions:
        raise RuntimeError(
            f"{getattr(function, '__name__', function)} changed one of its arguments, which the "
            "rest of the graph may still need. It must return new tensors instead."
        )
    return result
