"""Calls `torch.compile` for a tool, in a way that neither sees nor disturbs any other use of it.

Dynamo compiles a function once for each kind of input, and keeps these *variants* on the function's
code object. After eight it stops compiling, with only a warning, so the ninth `explain` of a
function would silently run it uncompiled. A tool therefore compiles a twin of the function, with
the limit lifted, and clears up afterwards. Inductor has no counterpart.
"""

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Sized
from typing import Any

import torch

from ..errors import CompileError, OptionError
from ..options import Options
from ..torch_internals import dynamo
from ..torch_internals.pytrees import tree_leaves


@contextlib.contextmanager
def compiled_afresh(
    function: Callable[..., Any],
    backend: Callable[..., Any],
    options: Options,
    dynamic: bool,
    fullgraph: bool = False,
) -> Iterator[Callable[..., Any]]:
    """Yield `function`, set to be compiled by `backend` whatever has been compiled before."""
    if not callable(function):
        raise TypeError(f"expected a function or a module first, not {type(function).__name__}")
    first_compiled_here = []  # code objects that had no variants before

    def own_backend(*args: Any) -> Any:  # being a new object, it matches no cached variant
        code = dynamo.code_being_compiled()
        if not dynamo.variants_of(code):
            first_compiled_here.append(code)
        return backend(*args, options=options)

    settings: dict[str, Any] = {"backend": own_backend, "dynamic": dynamic, "fullgraph": fullgraph}
    if "isolate_recompiles" in inspect.signature(torch.compile).parameters:  # from torch 2.13
        settings["isolate_recompiles"] = True
    unlimited = {"recompile_limit": sys.maxsize, "accumulated_recompile_limit": sys.maxsize}
    try:
        with dynamo.dynamo_config.patch({**unlimited, "suppress_errors": False}):
            yield torch.compile(_with_own_code(function), **settings)
    except dynamo.BackendCompilerFailed as failure:
        error = failure.inner_exception
        if isinstance(error, CompileError | OptionError):
            raise error from error.__cause__  # without Dynamo's wrapping, which only hides it
        raise
    finally:
        for code in first_compiled_here:
            dynamo.reset_code(code)


def _with_own_code(function: Any) -> Any:
    """Take any `torch.compile` off `function`, and if possible give it a new code object."""
    if isinstance(function, dynamo.OptimizedModule):
        return dynamo.original_module(function)
    function = dynamo.innermost_fn(function)
    if not isinstance(function, types.FunctionType):
        return function
    code = function.__code__.replace()  # an equal code object, which has no variants
    twin = types.FunctionType(
        code, function.__globals__, argdefs=function.__defaults__, closure=function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def require_graphs(graphs: Sized) -> None:
    """Raise if the call that a tool was asked about gave it no graph to look at."""
    if len(graphs) == 0:
        raise CompileError("nothing was compiled: Dynamo found no tensor operations to capture")


def differentiable_outputs(result: Any) -> list[torch.Tensor]:
    return [t for t in tree_leaves(result) if isinstance(t, torch.Tensor) and t.grad_fn]


def run_backward(result: Any) -> None:
    """Run the backward graphs behind `result`, without changing any `.grad`."""
    outputs = differentiable_outputs(result)
    if not outputs:
        raise ValueError("backward=True needs a result that requires grad")
    leaves = _leaves_behind(outputs)
    # With equal gradients much would cancel: the backward of a softmax would give only zeros.
    generator = torch.Generator().manual_seed(0)
    gradients = [torch.randn(t.shape, generator=generator, device="cpu").to(t) for t in outputs]
    torch.autograd.grad(outputs, leaves, gradients, retain_graph=True, allow_unused=True)


def _leaves_behind(outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Walk autograd's record back to the tensors whose `.grad` a call of `backward` would fill."""
    seen = set()
    pending = [output.grad_fn for output in outputs]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]
