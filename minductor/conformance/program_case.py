"""Defines the kind of case that is a PyTorch function.

The function is called twice: through `torch.compile` with the target, and in *eager*, which is
PyTorch with no compiler. The two calls must agree on the results, on what is left in the inputs,
and on the gradients.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from ..compile_fx import capture_graphs, compile_graph
from ..debug.isolation import compiled_afresh
from ..frontend.capture import CompiledGraph
from ..frontend.graphs import FxGraph
from ..graph_trace import GraphTrace
from ..ir.dtypes import dtype_name
from ..ir.program import buffers_in
from ..options import Options
from ..runtime.faults import raise_fault
from ..torch_internals.dynamo import dynamo_config
from ..torch_internals.pytrees import tree_leaves
from .guarding import Failure, Guarded
from .running import Unsupported, require_equal, require_support

# No kernel does these, so they may be left to ATen, PyTorch's own library.
WRAPPERS_WORK = {
    # Drawing a seed.
    "aten.randint.low",
    # Reading a number out of a tensor.
    "aten._local_scalar_dense.default",
    # Checking such a number.
    "aten._assert_scalar.default",
    "aten._functional_assert_scalar.default",
    "aten.sym_constrain_range.default",
    "aten.sym_constrain_range_for_size.default",
}


@dataclass(frozen=True)
class ProgramCase:
    name: str
    function: Callable[..., Any]  # its docstring says what the case takes of a target
    inputs: Sequence[Tensor]
    then: Sequence[Sequence[Tensor]] = ()  # further inputs, for which sizes are made symbolic
    options: Mapping[str, Any] = field(default_factory=dict)
    fault: int = 0  # from `runtime/faults.py`, if the call must raise one
    tolerance: float = 1e-5
    summary: Callable[[Tensor], Tensor] = lambda result: result  # what to compare, if not all

    def describe(self) -> str:
        """Give the function's source, without its decorators, and the types of its inputs."""
        lines = textwrap.dedent(inspect.getsource(self.function)).splitlines()
        while not lines[0].startswith("def "):
            del lines[0]
        types = ", ".join(f"{dtype_name(x.dtype)}{list(x.shape)}" for x in self.inputs)
        lines.append(f"# called with {types}")
        return "\n".join(lines)

    def run(self, target: Guarded, device: torch.device) -> None:
        require_support(target, device, self.inputs)
        options = Options(target=target, **self.options)
        dynamic = bool(self.then)
        with (
            dynamo_config.patch(capture_scalar_outputs=True),  # so that `.item()` is compiled too
            compiled_afresh(self.function, _backend, options, dynamic, fullgraph=True) as compiled,
        ):
            if self.fault:
                self.check_fault(compiled, device)
                return
            for inputs in (self.inputs, *self.then):
                expected = self.observe(self.function, inputs, torch.device("cpu"))
                require_support(target, device, expected.values())
                for what, actual in self.observe(compiled, inputs, device).items():
                    require_equal(what, actual, expected[what], self.tolerance)

    def observe(
        self, function: Callable[..., Any], inputs: Sequence[Tensor], device: torch.device
    ) -> dict[str, Tensor]:
        """Call `function`, and bring all that it gives or changes back to the CPU.

        Each key is what a report calls that tensor, as in "result 0 is wrong".
        """
        given = self.copies(inputs, device)
        results = tree_leaves(function(*given.values()))
        seen = {}
        for number, result in enumerate(results):
            seen[f"result {number}"] = self.summary(result.detach().cpu())
        for name, x in given.items():
            seen[f"{name}, after the call,"] = x.detach().cpu()

        parameters = {name: x for name, x in given.items() if x.requires_grad}
        if parameters:
            weights = [_uneven_weights(result, device) for result in results]
            with torch.autograd.set_multithreading_enabled(False):
                gradients = torch.autograd.grad(results, list(parameters.values()), weights)
            for name, gradient in zip(parameters, gradients, strict=True):
                seen[f"the gradient of {name}"] = gradient.cpu()
        return seen

    def copies(self, inputs: Sequence[Tensor], device: torch.device) -> dict[str, Tensor]:
        """Copy the inputs to `device`, each under the name of the function's parameter."""
        names = inspect.signature(self.function).parameters
        copies = {}
        for name, x in zip(names, inputs, strict=True):
            copies[name] = x.detach().to(device, copy=True).requires_grad_(x.requires_grad)
        return copies

    def check_fault(self, compiled: Callable[..., Any], device: torch.device) -> None:
        """Require that the call raises the fault's exception, and leaves its inputs alone."""
        given = self.copies(self.inputs, device)
        wanted = _exception_for(self.fault)
        try:
            compiled(*given.values())
        except type(wanted) as error:
            if not str(error).startswith(str(wanted)):  # it is the target's own mistake
                raise
        else:
            raise Failure("a check failed, but the launch did not call raise_fault")
        for (name, x), before in zip(given.items(), self.inputs, strict=True):
            require_equal(f"{name}, after the fault,", x.cpu(), before, tolerance=0)


def _uneven_weights(result: Tensor, device: torch.device) -> Tensor:
    """Make 0, 1, 2, 0, 1, 2 and so on, as the gradient of `result`.

    With all ones, the gradient of a softmax would be zero whatever the kernels did.
    """
    weights = torch.arange(result.numel(), device="cpu").view(result.shape) % 3
    return weights.to(result.dtype).to(device)


def _exception_for(fault: int) -> Exception:
    """Get what a launch raises for `fault`. Its message stops short of the kernel's name."""
    try:
        raise_fault(fault, kernel="")
    except Exception as error:
        return error


def _backend(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Any:
    """Compile as minductor does, but refuse to leave to ATen what the target should compute."""
    target = options.target
    assert isinstance(target, Guarded)

    def compile_wholly(graph: FxGraph, trace: GraphTrace) -> CompiledGraph:
        compiled = compile_graph(graph, options, trace)
        target.inputs.update(buffers_in(trace.stages["ir"].inputs))
        for fallback in trace.fallbacks:
            if fallback.operator in WRAPPERS_WORK:
                continue
            if target.refused:  # it supports the inputs and results, but not a tensor between them
                device, dtype = target.refused[0]
                kind = f"{dtype_name(dtype)} on {device.type}"
                raise Unsupported(f"the target has no kernels for {kind}")
            raise Failure(f"the target was not given {fallback}")
        return compiled

    return capture_graphs(module, inputs, options, compile_wholly, keep_stages=False)
