"""Checks, on every call, what a compiled graph assumes about its inputs and Dynamo does not guard.

A kernel is given only an address. It assumes that the tensor's values are there, that they are all
there is to compute, and that writing to one input leaves the others as they were. If that is false
for some call, Dynamo's graph is run in eager instead, with a warning. Inductor has no counterpart.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch._aot_autograd.descriptors import (
    InputMutationAOTOutput,
    PlainAOTInput,
    SyntheticBaseAOTInput,
    ViewBaseAOTInput,
)
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from .aliasing import written_by

_count_dispatch_modes = torch._C._len_torch_dispatch_stack


@dataclass
class InputUses:
    """What an ATen graph does with the inputs of Dynamo's graph, which are known by position."""

    read: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    # If inputs overlap while they are traced, AOTAutograd passes their common base in their place.
    # The graph then makes them again as views of it, at the offsets that they had that time.
    merged: bool = False

    def note(self, graph: fx.Graph) -> None:
        """Fill these in from the inference or forward graph.

        AOTAutograd may merge or unwrap them, and leaves a *descriptor* on each node to say how.
        """
        written = [memory.meta.get("desc") for node in graph.nodes for memory in written_by(node)]
        for result in graph.output_node().meta.get("desc") or ():
            # A write that is not in the graph is returned, for AOTAutograd to make afterwards.
            if isinstance(result, InputMutationAOTOutput):
                written.append(result.mutated_input)
        for described in written:
            if isinstance(described, SyntheticBaseAOTInput | ViewBaseAOTInput):
                described, self.merged = described.base_of, True
            if isinstance(described, PlainAOTInput):
                self.written.add(described.idx)

        facts = torch._guards.TracingContext.get().fw_metadata
        if facts and any(i.mutation_inductor_storage_resize for i in facts.input_info):
            return  # an input may arrive with no memory, for the graph to allocate
        for node in graph.find_nodes(op="placeholder"):
            if node.users and isinstance(described := node.meta.get("desc"), PlainAOTInput):
                self.read.add(described.idx)


def with_input_checks(
    compiled: Callable[[list[Any]], Any],
    module: fx.GraphModule,
    examples: Sequence[Any],
    uses: InputUses,
) -> Callable[..., Any]:
    """A function that gives its arguments to `compiled` if that is safe, and else to `module`."""
    if any(isinstance(x, list | tuple | dict) for x in examples):
        uses = InputUses()  # AOTAutograd flattens these, so the positions in `uses` are not theirs
    obstacle = InputChecks(examples, uses).obstacle

    def call(*args: Any) -> Any:
        if reason := obstacle(args):
            warnings.warn(f"minductor is running a graph in eager, because {reason}", stacklevel=1)
            return module.forward(*args)
        return compiled(list(args))

    return call


def checking_gradients(backward: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """The same for a backward graph. It has no eager form to fall back on, so it raises."""

    def call(args: list[Any]) -> Any:
        if _has_tangent(args):
            raise NotImplementedError("a compiled backward graph cannot take forward-mode tangents")
        if _in_fake_mode() or any(isinstance(x, FakeTensor) for x in args):
            raise RuntimeError("a compiled backward graph cannot run on fake tensors")
        return backward(args)

    return call


class InputChecks:
    """Looks at the inputs of each call, and settles all that it can beforehand, for speed."""

    def __init__(self, examples: Sequence[Any], uses: InputUses) -> None:
        self.uses = uses
        self.tensors = [k for k, x in enumerate(examples) if _is_plain_tensor(x)]
        self.read = [k for k in self.tensors if k in uses.read]
        # Dynamo does guard each input's class and kind, so these come only to a graph of their own.
        self.saw_no_memory = any(map(_has_no_memory, examples))
        self.traced_sharing = []
        if uses.written and not self.saw_no_memory:
            # Tracing allowed for views of one storage, but not for two storages in the same place.
            groups = self.overlapping(examples)
            self.traced_sharing = [_describe(examples, g) for g in groups if _share(examples, g)]

    def obstacle(self, args: Sequence[Any]) -> str | None:
        """Why kernels must not be given these inputs, if there is a reason."""
        # The first half of each test is nearly always false, and saves the time of a call.
        if forward_ad._current_level >= 0 and _has_tangent(args):
            return "an input has a forward-mode tangent"
        if _count_dispatch_modes() and _in_fake_mode():
            return "it was called under FakeTensorMode"
        if self.saw_no_memory and any(map(_has_no_memory, args)):
            return "an input has no memory: it is a ZeroTensor or a fake tensor"
        for position in self.read:
            if not args[position].data_ptr() and args[position].numel():
                # Eager is no help here, since it would read the null address too.
                raise RuntimeError("the memory of an input has been freed")
        if self.uses.written:
            sharing = [_describe(args, group) for group in self.overlapping(args)]
            if sharing != self.traced_sharing and (sharing or self.uses.merged):
                return "it writes to an input that shares memory in a way that was not traced"
        return None

    def overlapping(self, args: Sequence[Any]) -> list[list[int]]:
        """The groups of inputs whose addresses run into each other, and of which one is written.

        Inputs that span 0 to 8, 4 to 12 and 12 to 16 make one group, of the first two.
        """
        span = _storage_span if self.uses.merged else _span
        groups: list[list[int]] = []
        reach = -1  # where the last group ends
        for (start, stop), position in sorted((span(args[k]), k) for k in self.tensors):
            if start == stop:
                continue
            if start < reach:
                groups[-1].append(position)
            else:
                groups.append([position])
            reach = max(reach, stop)
        written = self.uses.written
        return sorted(g for g in groups if len(g) > 1 and not written.isdisjoint(g))


def _has_tangent(args: Sequence[Any]) -> bool:
    """Whether any of them carries a derivative for forward-mode autograd, which kernels drop."""
    if forward_ad._current_level < 0:
        return False
    tensors = [x for x in tree_leaves(args) if isinstance(x, Tensor)]
    return any(forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def _in_fake_mode() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def _has_no_memory(x: Any) -> bool:
    return isinstance(x, FakeTensor) or (isinstance(x, Tensor) and x._is_zerotensor())


def _is_plain_tensor(x: Any) -> bool:
    """Whether its elements are at an address that it can tell us."""
    if not isinstance(x, Tensor) or is_traceable_wrapper_subclass(x):
        return False
    return x.layout == torch.strided and not x.is_nested and (x.is_cpu or x.is_cuda)


def _span(x: Tensor) -> tuple[int, int]:
    """The address of its first element, and the address just past its last."""
    start = x.data_ptr()
    if x.is_contiguous():
        return start, start + x.nbytes
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return start, start + (last + 1) * x.itemsize


def _storage_span(x: Tensor) -> tuple[int, int]:
    storage = x.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _share(args: Sequence[Any], group: list[int]) -> bool:
    """Whether they are all views of one storage."""
    return len({args[position].untyped_storage()._cdata for position in group}) == 1


def _describe(args: Sequence[Any], group: list[int]) -> list[Any]:
    """Where each input of a group lies, and where the tensor that it is a view of does."""
    description: list[Any] = [_share(args, group)]
    for position in group:
        x = args[position]
        for tensor in (x, x if x._base is None else x._base):
            description.append((position, tensor.storage_offset(), tensor.shape, tensor.stride()))
    return description
