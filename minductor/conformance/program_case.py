"""A case that is a PyTorch function, which goes through `torch.compile` and must match eager."""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from ..compile_fx import compile_graph
from ..debug.isolation import compiled_afresh
from ..frontend.capture import capture
from ..frontend.graphs import FxGraph
from ..graph_trace import GraphTrace
from ..ir.dtypes import dtype_name
from ..options import Options
from ..records import GraphKind
from ..runtime.faults import raise_fault
from ..torch_internals.dynamo import dynamo_config
from ..torch_internals.pytrees import tree_leaves
from .guarding import Failure, Guarded
from .running import Unsupported, require_equal, require_support

# No kernel does these: drawing a seed, reading a number out of a tensor, and checking it.
WRAPPERS_WORK = ("randint", "_local_scalar_dense", "_assert_scalar", "sym_constrain_range")


@dataclass(frozen=True)
class ProgramCase:
    name: str
    function: Callable[..., Any]  # its docstring says what the case takes of a target
    inputs: Sequence[Tensor]
    then: Sequence[Sequence[Tensor]] = ()  # further inputs, for which sizes are made symbolic
    options: Mapping[str, Any] = field(default_factory=dict)
    fault: int = 0  # the one that must be raised
    tolerance: float = 1e-5
    summary: Callable[[Tensor], Tensor] = lambda result: result  # what to compare, if not all

    def describe(self) -> str:
        lines = textwrap.dedent(inspect.getsource(self.function)).splitlines()
        code = lines[next(k for k, line in enumerate(lines) if line.startswith("def ")) :]
        kinds = (f"{dtype_name(x.dtype)}{list(x.shape)}" for x in self.inputs)
        return "\n".join([*code, f"# called with {', '.join(kinds)}"])

    def run(self, target: Guarded, device: torch.device) -> None:
        require_support(target, device, self.inputs)
        options = Options(target=target, **self.options)
        with (
            dynamo_config.patch(capture_scalar_outputs=True),
            compiled_afresh(self.function, _backend, options, bool(self.then), True) as compiled,
        ):
            if self.fault:
                return self.check_fault(compiled, device)
            for inputs in (self.inputs, *self.then):
                expected = self.observe(self.function, inputs, torch.device("cpu"))
                require_support(target, device, expected.values())
                for what, actual in self.observe(compiled, inputs, device).items():
                    require_equal(what, actual, expected[what], self.tolerance)

    def observe(
        self, function: Callable[..., Any], inputs: Sequence[Tensor], device: torch.device
    ) -> dict[str, Tensor]:
        """All that a call gives or changes, on the CPU."""
        given = self.copies(inputs, device)
        results = tree_leaves(function(*given.values()))
        seen = {f"result {k}": self.summary(y.detach().cpu()) for k, y in enumerate(results)}
        seen |= {f"{name}, after the call,": x.detach().cpu() for name, x in given.items()}
        if leaves := {name: x for name, x in given.items() if x.requires_grad}:
            # Not ones, for which the gradient of a softmax is zero whatever the kernels do.
            weights = [torch.arange(y.numel(), device="cpu").view(y.shape) % 3 for y in results]
            weights = [w.to(y.dtype).to(device) for w, y in zip(weights, results, strict=True)]
            with torch.autograd.set_multithreading_enabled(False):
                gradients = torch.autograd.grad(results, list(leaves.values()), weights)
            for name, gradient in zip(leaves, gradients, strict=True):
                seen[f"the gradient of {name}"] = gradient.cpu()
        return seen

    def copies(self, inputs: Sequence[Tensor], device: torch.device) -> dict[str, Tensor]:
        copies = (x.detach().to(device, copy=True).requires_grad_(x.requires_grad) for x in inputs)
        return dict(zip(inspect.signature(self.function).parameters, copies, strict=True))

    def check_fault(self, compiled: Callable[..., Any], device: torch.device) -> None:
        given = self.copies(self.inputs, device)
        try:
            raise_fault(self.fault, "")
        except Exception as error:
            wanted = error
        try:
            compiled(*given.values())
        except type(wanted) as error:
            if not str(error).startswith(str(wanted)):  # it is the target's own mistake
                raise
        else:
            raise Failure("a check failed, but the launch did not call raise_fault")
        for (name, x), before in zip(given.items(), self.inputs, strict=True):
            require_equal(f"{name}, after the fault,", x.cpu(), before, tolerance=0)


def _backend(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> Any:
    """minductor, except that it may leave no arithmetic to ATen."""

    def compile_wholly(kind: GraphKind, graph: FxGraph) -> Callable[..., Any]:
        compiled = compile_graph(graph, options, trace := GraphTrace(kind))
        for fallback in trace.fallbacks:
            if fallback.reason.startswith("no kernels for"):  # a dtype in the middle of it
                raise Unsupported(f"the target has {fallback.reason}")
        for fallback in trace.fallbacks:
            if not any(name in fallback.operator for name in WRAPPERS_WORK):
                raise Failure(f"the target was not given {fallback}")
        return compiled

    return capture(module, inputs, options, compile_wholly)
