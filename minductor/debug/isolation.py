"""One use of `torch.compile` that neither sees nor disturbs any other.

Dynamo keeps compiled variants on a function's code object. After a few it stops compiling, with
only a warning, so the ninth `explain` of a function would silently run it in eager.
"""

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.utils._pytree import tree_leaves

from ..errors import CompileError, OptionError
from ..options import Options


@contextlib.contextmanager
def compiled_afresh(
    function: Callable[..., Any],
    backend: Callable[..., Any],
    options: Options,
    dynamic: bool,
    fullgraph: bool = False,
) -> Iterator[Callable[..., Any]]:
    if not callable(function):
        raise TypeError(f"expected a function or a module first, not {type(function).__name__}")
    first_compiled_here = []

    def own_backend(*args: Any) -> Any:  # being a new object, it matches no cached variant
        code = InstructionTranslator.current_tx().output.root_tx.f_code
        if not eval_frame._debug_get_cache_entry_list(code):
            first_compiled_here.append(code)
        return backend(*args, options=options)

    settings: dict[str, Any] = {"backend": own_backend, "dynamic": dynamic, "fullgraph": fullgraph}
    if "isolate_recompiles" in inspect.signature(torch.compile).parameters:  # from torch 2.13
        settings["isolate_recompiles"] = True
    unlimited = {"recompile_limit": sys.maxsize, "accumulated_recompile_limit": sys.maxsize}
    try:
        with torch._dynamo.config.patch({**unlimited, "suppress_errors": False}):
            yield torch.compile(_with_own_code(function), **settings)
    except BackendCompilerFailed as failure:
        if isinstance(error := failure.inner_exception, CompileError | OptionError):
            raise error from error.__cause__  # without Dynamo's wrapping, which only hides it
        raise
    finally:
        for code in first_compiled_here:
            eval_frame.reset_code(code)


def _with_own_code(function: Any) -> Any:
    """`function` without any `torch.compile` around it, and if possible with a code of its own."""
    if isinstance(function, torch._dynamo.OptimizedModule):
        return function._orig_mod
    function = torch._dynamo.eval_frame.innermost_fn(function)
    if not isinstance(function, types.FunctionType):
        return function
    code, closure = function.__code__.replace(), function.__closure__
    twin = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def differentiable_outputs(result: Any) -> list[torch.Tensor]:
    return [t for t in tree_leaves(result) if isinstance(t, torch.Tensor) and t.grad_fn]


def run_backward(result: Any) -> None:
    """Run the backward graphs behind `result`, without changing any `.grad`."""
    outputs = differentiable_outputs(result)
    if not outputs:
        raise ValueError("backward=True needs a result that requires grad")
    seen, pending = set(), [t.grad_fn for t in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += (earlier for earlier, _ in node.next_functions)
    leaves = [node.variable for node in seen if hasattr(node, "variable")]
    # With equal gradients much would cancel: the backward of a softmax would give only zeros.
    generator = torch.Generator().manual_seed(0)
    gradients = [torch.randn(t.shape, generator=generator, device="cpu").to(t) for t in outputs]
    torch.autograd.grad(outputs, leaves, gradients, retain_graph=True, allow_unused=True)
