"""Defines `explain` and `record`, which keep every stage of a compilation in a `Trace`.

One call of a function may compile several graphs: Dynamo starts a new one after Python that it
cannot capture, and training adds backward graphs. A `Trace` holds a `GraphTrace` for each, and its
methods lead to the tools in `debug/` and to the explorer in `widgets/`.
Inductor writes the same things to files under `TORCH_COMPILE_DEBUG=1`, from `debug.py`.
"""

import contextlib
import importlib.util
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .compile_fx import backend
from .debug.isolation import compiled_afresh, require_graphs, run_backward
from .debug.profile import ROUNDS, Profile, Profiler
from .debug.why_not import Verdict, why_not
from .errors import MissingPackageError
from .graph_trace import GraphTrace, recording_into
from .options import Options, parse_options

if TYPE_CHECKING:
    from .widgets.explorer import Explorer, Forms

EXPLORER_PACKAGES = ("anywidget", "pygments", "pygraphviz")


@dataclass(repr=False)
class Trace:
    """The graphs that were compiled, in order, and what the explained function returned."""

    graphs: list[GraphTrace] = field(default_factory=list)
    result: Any = None
    _profiler: Profiler = field(default_factory=Profiler, init=False)

    def show(
        self,
        view: str = "stages",
        graph: int = 0,
        left: str | None = None,
        right: str | None = None,
        *,
        values: bool = True,
    ) -> "Explorer":
        """The explorer, opened on "stages", "fusion", "index", "memory" or "profile".

        `left` and `right` name the two stages that are side by side. Without `values`, the
        explorer holds no element of any input.
        """
        if missing := _missing_packages():
            raise ModuleNotFoundError(
                f"the explorer needs {', '.join(missing)}: pip install 'minductor[explorer]'"
            )
        from .widgets.explorer import Explorer  # only now, because its packages are optional

        return Explorer(self.graphs, self._profiler, view, graph, left, right, values)

    def save(self, path: str | os.PathLike[str], *, values: bool = True) -> None:
        """Write the explorer as one HTML file, which needs no network and no Python.

        The file holds your source lines and, with `values`, the elements of small tensors.
        """
        self.show(values=values).save(path)

    def profile(self, rounds: int = ROUNDS) -> Profile:
        """Run each graph `rounds` more times, and give the best time of each kernel and ATen call.

        Tensors and random state are left as they were. Opaque callables do run again.
        """
        return self._profiler.measure(self.graphs, rounds)

    def why_not(self, a: str, b: str, graph: int = 0) -> Verdict:
        """Why two operations, buffers, kernels or FX nodes of `graphs[graph]` are not fused."""
        return why_not(self.graphs[graph], a, b)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "nothing was compiled"

    def _repr_mimebundle_(self, **_: Any) -> "Forms | tuple[Forms, Forms]":
        """Jupyter calls this to display a trace."""
        if _missing_packages() or not self.graphs:
            return {"text/plain": repr(self)}
        return self.show()._repr_mimebundle_()


def _missing_packages() -> list[str]:
    return [name for name in EXPLORER_PACKAGES if importlib.util.find_spec(name) is None]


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
    require_graphs(trace.graphs)
    return trace
