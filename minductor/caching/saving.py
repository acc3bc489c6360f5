"""Compiles a graph in such a way that it can be pickled, and loaded in another process.

A function cannot be pickled, so we keep what it was made from: the source of each generated module,
and AOTAutograd's account of the function that it puts round them. The kernels' machine code is not
kept here. Running a module's source finds it in the kernel cache, or compiles it again.

Inductor's counterpart is `CompiledFxGraph`, in `output_code.py`.
"""

import functools
import inspect
import io
import operator
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, fx

from ..frontend.calling import CallingConvention, CompiledGraph
from ..frontend.input_checks import checking_gradients
from ..options import Options
from ..records import GraphKind
from ..runtime.loading import run_module
from ..torch_internals.aot import backward_takes_sizes, tracing, tracing_context
from ..torch_internals.aot_results import collecting_results, mark_as_cacheable, rebuild
from ..torch_internals.modes import DisableAutocast, disable_current_modes, is_any_autocast_enabled
from ..torch_internals.operators import HigherOrderOperator, OpOverload
from .originals import importing_stages

if TYPE_CHECKING:
    from ..frontend.graphs import FxGraph


@dataclass
class SavedGraph:
    """One of Dynamo's graphs, compiled."""

    convention: CallingConvention
    aot_result: Any  # see torch_internals/aot_results.py
    autocast: bool  # whether it was switched on
    # The source and the objects of each generated module.
    modules: dict[GraphKind, tuple[str, dict[str, Any]]]

    def is_complete(self) -> bool:
        """Whether it has all that `load` needs."""
        has_graphs = "inference" in self.modules or "backward" in self.modules
        return has_graphs and (self.convention.is_direct or self.aot_result is not None)

    def load(self, held: dict[str, Tensor], eager: fx.GraphModule | None) -> Callable[..., Any]:
        """The function that was compiled.

        `held` has the tensors that Dynamo's graph holds. `eager` is that graph, if we have it.
        """
        with importing_stages():
            namespaces = {kind: run_module(*module) for kind, module in self.modules.items()}
        # As in `Module.load`: Dynamo's guards do the work of any check round a module's `call`.
        calls = {kind: inspect.unwrap(names["call"]) for kind, names in namespaces.items()}
        if self.convention.is_direct:
            return self.convention.function(calls["inference"], eager)
        if "inference" in calls:
            wrapped = rebuild(self.aot_result, self.autocast, calls["inference"])
        else:
            backward = checking_gradients(calls["backward"])
            wrapped = rebuild(self.aot_result, self.autocast, calls["forward"], backward)
        return self.convention.function(lambda args: wrapped([*held.values(), *args]), eager)


def compile_and_save(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    options: Options,
    after_backward: Callable[[], None] | None = None,
) -> tuple[Callable[..., Any], SavedGraph]:
    """Compile a graph as `compile_fx.backend` does, and return a `SavedGraph` of it too.

    A program may never ask for gradients. So if `after_backward` is given, a backward graph is put
    off until it first runs. Then it is added to the `SavedGraph`, and that function is called.
    """
    with importing_stages():  # only now, since loading a graph needs none of them
        from ..compile_fx import capture_graphs, compile_and_report
        from ..graph_trace import GraphTrace, recorders
    listeners = recorders.get()
    modules = {}

    def compile_now(graph: "FxGraph", trace: GraphTrace) -> CompiledGraph:
        compiled = compile_and_report(graph, trace, options, listeners)
        modules[trace.kind] = trace.stages["code"].source, trace.stages["code"].objects
        return compiled

    def compile_one(graph: "FxGraph", trace: GraphTrace) -> CompiledGraph:
        compiled: CompiledGraph
        # One that takes sizes cannot wait, since Dynamo is about to collect the guards on them.
        if after_backward and trace.kind == "backward" and not backward_takes_sizes():
            compiled = _PutOff(lambda: compile_now(graph, GraphTrace("backward")), after_backward)
        else:
            compiled = compile_now(graph, trace)
        mark_as_cacheable(compiled)
        return compiled

    with collecting_results() as results:
        function: Any = capture_graphs(module, inputs, options, compile_one, bool(listeners))
    result = results[0] if results and not function.convention.is_direct else None
    return function, SavedGraph(function.convention, result, is_any_autocast_enabled(), modules)


class _PutOff:
    """A graph that is compiled by its first call, in the conditions in which it was traced."""

    def __init__(self, compile_now: Callable[[], CompiledGraph], after: Callable[[], None]) -> None:
        self.compile_now, self.after = compile_now, after
        self.context = tracing_context()

    @functools.cached_property
    def compiled(self) -> CompiledGraph:
        with tracing(self.context), torch.no_grad(), DisableAutocast(), disable_current_modes():
            compiled = self.compile_now()
        self.after()
        return compiled

    def __call__(self, args: list[Any]) -> Any:
        return self.compiled(args)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle an operator as its name."""
        if isinstance(value, OpOverload):
            return _operator_named, (str(value),)
        if isinstance(value, HigherOrderOperator):
            return _operator_named, (f"{value.namespace}.{value.name()}",)
        return NotImplemented


def _operator_named(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def dumps(value: object) -> bytes:
    """Like `pickle.dumps`, for a value that holds a `SavedGraph`."""
    file = io.BytesIO()
    with disable_current_modes():  # a tensor is pickled with the help of operators
        _Pickler(file).dump(value)
    return file.getvalue()
