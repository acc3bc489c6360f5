"""`explain` and `record`: every stage of a compilation, kept for reading.

Inductor writes the same things to files under `TORCH_COMPILE_DEBUG=1`, from `debug.py`.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..compile_fx import backend
from ..errors import CompileError, MissingPackageError
from ..options import Options, parse_options
from ..records import GraphTrace, recording_into
from .isolation import compiled_afresh, run_backward
from .why_not import Verdict, why_not


@dataclass(repr=False)
class Trace:
    """The graphs that were compiled, in order, and what the explained function returned."""

    graphs: list[GraphTrace] = field(default_factory=list)
    result: Any = None

    def why_not(self, a: str, b: str, graph: int = 0) -> Verdict:
        """Why two operations, buffers, kernels or FX nodes of `graphs[graph]` are not fused."""
        return why_not(self.graphs[graph], a, b)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "nothing was compiled"


@contextlib.contextmanager
def record() -> Iterator[Trace]:
    """Trace the compilations that begin inside this block, whoever calls `torch.compile`.

    A backward graph is added when it is compiled, even if that is after the block has ended.
    """
    trace = Trace()
    with recording_into(trace.graphs):
        yield trace


def explain(
    function: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | Options | None = None,
    dynamic: bool = False,
    backward: bool = False,
) -> Trace:
    """Compile `function` afresh, call it with `args` and `kwargs`, and return the trace.

    With `backward`, the backward graphs are compiled and run too. No `.grad` is changed.
    """
    settings = parse_options(options)
    with record() as trace, compiled_afresh(function, backend, settings, dynamic) as compiled:
        try:
            trace.result = compiled(*args, **(kwargs or {}))
            if backward:
                run_backward(trace.result)
        except MissingPackageError as error:
            warnings.warn(f"the trace has no result: {error}", stacklevel=2)
    if not trace.graphs:
        raise CompileError("nothing was compiled: Dynamo found no tensor operations to capture")
    return trace
