"""Makes the function that Dynamo calls in place of its graph.

That function checks the inputs, and then runs the compiled graph. If the kernels cannot be given
those inputs, it runs Dynamo's graph in eager instead, with a warning. Inductor has no counterpart.
"""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import fx

from ..torch_internals.aot import is_rehearsal
from .input_checks import InputChecks

# A compiled graph takes one list and empties it, so that an input is freed after its last use.
CompiledGraph = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class CallingConvention:
    """What tracing has found out about how a graph is to be called. It can be pickled."""

    checks: InputChecks
    is_direct: bool  # whether the graph does without the function that AOTAutograd puts round it
    returned_inputs: dict[int, int]  # results that must be the caller's own tensors, by position

    def function(self, compiled: CompiledGraph, eager: fx.GraphModule | None) -> Callable[..., Any]:
        """Return a function that calls `compiled` if that is safe, and otherwise `eager`."""
        obstacle = self.checks.obstacle
        if self.returned_inputs:
            compiled = functools.partial(self._call_and_return_inputs, compiled)

        def call(*args: Any) -> Any:
            # If `compiled` missed its rehearsal, its fake answer would go to the first real call.
            if (reason := obstacle(args)) and not is_rehearsal():
                return _run_in_eager(eager, args, reason)
            return compiled(list(args))

        call.convention = self  # type: ignore[attr-defined]  # for whoever saves the graph
        return call

    def _call_and_return_inputs(self, compiled: CompiledGraph, args: list[Any]) -> list[Any]:
        """Put the caller's own tensor in place of each result that is an input.

        If AOTAutograd has passed `base` in place of `x`, then in torch 2.11 it returns all of
        `base` for `x.add_(1)`.
        """
        results = list(compiled(args.copy()))
        for k, position in self.returned_inputs.items():
            results[k] = args[position]
        return results


def _run_in_eager(module: fx.GraphModule | None, args: tuple[Any, ...], reason: str) -> Any:
    if module is None:
        raise RuntimeError(f"a graph that was loaded from a file cannot run, because {reason}")
    warnings.warn(f"minductor is running a graph in eager, because {reason}", stacklevel=1)
    return module.forward(*args)
