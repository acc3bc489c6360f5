"""Serves PyTorch's two ways to compile before a program runs: `aot_compile` and `torch.export`.

`aot_compile` has Dynamo capture a function without calling it. `save_compiled_function` then writes
Dynamo's bytecode and guards to a file, along with whatever bytes the backend's result gives it.

For Inductor that result is a `BundledAOTAutogradSerializableCallable`. It takes an exported module
apart itself, in `compile_fx.py`.
"""

import contextlib
import copy
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from ..errors import CompileError
from ..options import Options
from ..torch_internals.aot import held_tensors
from ..torch_internals.aot_results import SerializableCallable
from .saving import SavedGraph, compile_and_save, dumps


class ShippedGraph(SerializableCallable):
    """A compiled graph that `save_compiled_function` can save. PyTorch names these methods."""

    def __init__(
        self, function: Callable[..., Any], saved: SavedGraph, held: dict[str, Tensor]
    ) -> None:
        self.function, self.saved, self.held = function, saved, held

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    @classmethod
    def serialize_compile_artifacts(cls, graph: "ShippedGraph") -> bytes:
        if not graph.saved.is_complete():
            raise CompileError("this function cannot be saved: AOTAutograd kept no record of it")
        try:
            return dumps((graph.saved, graph.held))
        except Exception as error:  # pickling can raise anything
            raise CompileError(
                f"this function cannot be saved, because it needs an object that cannot be "
                f"pickled: {error}"
            ) from error

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "ShippedGraph":
        saved, held = pickle.loads(data)
        return cls(saved.load(held, eager=None), saved, held)


def compile_ahead_of_time(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options
) -> ShippedGraph:
    """Compile a graph for `aot_compile`, and its backward graph too."""
    function, saved = compile_and_save(module, inputs, options)
    return ShippedGraph(function, saved, held_tensors(module))


class _Compiled(BaseException):
    """Stops the first call of a module, once it has been compiled and before it has run."""


def compile_exported(
    module: fx.GraphModule, inputs: Sequence[Any], options: Options, backend: Callable[..., Any]
) -> Callable[..., Any]:
    """Compile a module that Dynamo did not capture, such as `torch.export.export(...).module()`.

    It may hold parameters, and take or return nested containers, and nobody has guarded its inputs.
    Dynamo deals with all that, so we have it capture the module again.
    """
    if not isinstance(module, fx.GraphModule):
        raise TypeError(
            "the backend takes a GraphModule, such as torch.export.export(...).module(), "
            f"and not the class {type(module).__name__}. For anything else, use torch.compile"
        )
    is_first_call = True

    def stopping_backend(graph: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        compiled = backend(graph, examples, options=options)

        def call(*args: Any) -> Any:
            if is_first_call:  # the example must not update the module's buffers, or its inputs
                raise _Compiled
            return compiled(*args)

        return call

    # Dynamo compiles one `forward` only a few times. A copy has its own, and the same parameters.
    function = torch.compile(copy.copy(module).forward, backend=stopping_backend, fullgraph=True)
    with contextlib.suppress(_Compiled):
        function(*inputs)
    is_first_call = False
    return function
