"""Python callables that a compiled graph calls, without the compiler looking inside.

Inductor's `make_fallback`, in `lowering.py`, takes registered operators only.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class OpaqueCallable:
    """What `make_fallback` returns. Calling it calls `function`, and keeps the graph functional."""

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
    """`function`, to be called at run time with real tensors, every time and in order.

    Use it as a node's target in a post-grad pass, as the replacement of a `PatternRewrite`, or
    in place of a lowering. Its result has the type of the node that it replaces; or else the
    type of what `fake` returns, when called once at compile time with fake tensors.
    """
    for given in (function, function if fake is None else fake):
        if not callable(given):
            raise TypeError(f"make_fallback takes callables, not {given!r}")
    return OpaqueCallable(function, fake)


def shares_memory(result: Any, operands: list[Any]) -> bool:
    return isinstance(result, Tensor) and any(
        isinstance(x, Tensor) and torch._C._is_alias_of(result, x)  # type: ignore[attr-defined]
        for x in operands
    )


def apart_from(operands: list[Any], result: Tensor) -> Tensor:
    """`result` in memory of its own. The compiler must know of any that is shared."""
    return result.clone() if shares_memory(result, operands) else result


def leaving_arguments_alone(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and raise if it wrote to a tensor that it was given."""
    # PyTorch counts the writes to a tensor, unless it was made in inference mode.
    leaves = tree_leaves((args, kwargs))
    tensors = [x for x in leaves if isinstance(x, Tensor) and not x.is_inference()]
    versions = [tensor._version for tensor in tensors]
    result = function(*args, **kwargs)
    if [tensor._version for tensor in tensors] != versions:
        raise RuntimeError(
            f"{getattr(function, '__name__', function)} changed one of its arguments, which the "
            "rest of the graph may still need. It must return new tensors instead."
        )
    return result
