"""Checks, on every call, what a compiled graph assumes about its inputs and Dynamo does not.

Dynamo checks each input's class, dtype, size and strides before it calls a graph. But a kernel is
given only an address, and assumes three things more:

- that the tensor's values are there. A *fake tensor* or a *ZeroTensor* has no memory;
- that they are all there is to compute. In forward-mode autograd a tensor also carries a
  derivative, its *tangent*;
- that writing to one input leaves the others as they were. That is false for `f(x, x[1:])`.

If one of these fails for some call, `calling.py` runs Dynamo's graph without the compiler instead.
`InputChecks.obstacle` runs on every call, so it is written for speed. Inductor has no counterpart.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad

from ..runtime.tensors import elements_spanned
from ..torch_internals.aot import (
    InputMutationAOTOutput,
    PlainAOTInput,
    SyntheticBaseAOTInput,
    ViewBaseAOTInput,
    forward_metadata,
)
from ..torch_internals.modes import (
    FakeTensor,
    count_dispatch_modes,
    in_fake_mode,
    is_traceable_wrapper_subclass,
)
from ..torch_internals.pytrees import tree_leaves
from ..torch_internals.tensors import is_zero_tensor, storage_id, view_base
from .aliasing import written_by


@dataclass
class InputUses:
    """What an ATen graph does with the inputs of Dynamo's graph, which are known by position."""

    read: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    # If inputs overlap while they are traced, AOTAutograd passes their common base in their place.
    # The graph then makes them again as views of it, at the offsets that they had that time.
    merged: bool = False

    def note(self, graph: fx.Graph) -> None:
        """Fill in the fields from the inference or forward graph.

        That graph's inputs need not be Dynamo's, since AOTAutograd may merge or unwrap them. It
        leaves a *descriptor* in each one's `meta["desc"]`, to say where it came from.
        """
        written = []
        for node in graph.nodes:
            written += [memory.meta.get("desc") for memory in written_by(node)]
        for result in graph.output_node().meta.get("desc") or ():
            # A write that is not in the graph is returned, for AOTAutograd to make afterwards.
            if isinstance(result, InputMutationAOTOutput):
                written.append(result.mutated_input)
        for described in written:
            if isinstance(described, SyntheticBaseAOTInput | ViewBaseAOTInput):
                described, self.merged = described.base_of, True
            if isinstance(described, PlainAOTInput):
                self.written.add(described.idx)

        metadata = forward_metadata()
        if metadata and any(x.mutation_inductor_storage_resize for x in metadata.input_info):
            return  # an input may arrive with no memory, for the graph to allocate
        for node in graph.find_nodes(op="placeholder"):
            described = node.meta.get("desc")
            if node.users and isinstance(described, PlainAOTInput):
                self.read.add(described.idx)


def checking_gradients(backward: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Add checks to a backward graph. It has no eager form to fall back on, so they raise."""

    @functools.wraps(backward)  # which passes on any marks that it has for AOTAutograd
    def call(args: list[Any]) -> Any:
        if _has_tangent(args):
            raise NotImplementedError("a compiled backward graph cannot take forward-mode tangents")
        if in_fake_mode() or any(isinstance(x, FakeTensor) for x in args):
            raise RuntimeError("a compiled backward graph cannot run on fake tensors")
        return backward(args)

    return call


class InputChecks:
    """Checks the inputs of each call. `examples` are the inputs that the graph was traced with."""

    def __init__(self, examples: Sequence[Any], uses: InputUses) -> None:
        self.uses = uses
        # The positions of the inputs that have an address, and of those that the graph reads.
        self.tensors = [k for k, x in enumerate(examples) if _is_plain_tensor(x)]
        self.read = [k for k in self.tensors if k in uses.read]
        # Dynamo compiles a separate graph for tensors with no memory, so only that one need look.
        self.saw_no_memory = any(map(_has_no_memory, examples))
        self.traced_sharing = []  # the overlaps that the graph was made for
        if uses.written and not self.saw_no_memory:
            for group in self.overlapping(examples):
                # Tracing allowed for views of one storage, but not for two storages in one place.
                if _share_storage(examples, group):
                    self.traced_sharing.append(_describe(examples, group))

    def obstacle(self, args: Sequence[Any]) -> str | None:
        """Why kernels must not be given these inputs, if there is a reason."""
        # The first half of each test is nearly always false, and saves the time of a call.
        if forward_ad._current_level >= 0 and _has_tangent(args):
            return "an input has a forward-mode tangent"
        if count_dispatch_modes() and in_fake_mode():
            return "it was called under FakeTensorMode"
        if self.saw_no_memory and any(map(_has_no_memory, args)):
            return "an input has no memory: it is a ZeroTensor or a fake tensor"
        for position in self.read:
            if not args[position].data_ptr() and args[position].numel():
                # Eager is no help here, since it would read the null address too.
                raise RuntimeError("the memory of an input has been freed")
        if self.uses.written:
            sharing = [_describe(args, group) for group in self.overlapping(args)]
            # Inputs that no longer overlap are harmless, unless the graph takes them as one.
            if sharing != self.traced_sharing and (sharing or self.uses.merged):
                return "it writes to an input that shares memory in a way that was not traced"
        return None

    def overlapping(self, args: Sequence[Any]) -> list[list[int]]:
        """Group the positions of inputs whose addresses overlap, where one of them is written.

        If three inputs span 0 to 8, 4 to 12 and 12 to 16, and the first is written to, the answer
        is `[[0, 1]]`.
        """
        span = _storage_span if self.uses.merged else _span
        groups: list[list[int]] = []
        reach = -1  # where the last group ends
        for (start, stop), position in sorted((span(args[k]), k) for k in self.tensors):
            if start == stop:  # it has no elements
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


def _has_no_memory(x: object) -> bool:
    return isinstance(x, FakeTensor) or (isinstance(x, Tensor) and is_zero_tensor(x))


def _is_plain_tensor(x: object) -> bool:
    """Whether `x` is a tensor whose elements are at an address that it can tell us."""
    if not isinstance(x, Tensor) or is_traceable_wrapper_subclass(x):
        return False
    return x.layout == torch.strided and not x.is_nested and (x.is_cpu or x.is_cuda)


def _span(x: Tensor) -> tuple[int, int]:
    """The address of a tensor's first element, and the address just past its last."""
    start = x.data_ptr()
    if x.is_contiguous():
        return start, start + x.nbytes
    return start, start + elements_spanned(x.shape, x.stride()) * x.itemsize


def _storage_span(x: Tensor) -> tuple[int, int]:
    """Like `_span`, for all the memory that the tensor shares with its views."""
    storage = x.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _share_storage(args: Sequence[Any], group: list[int]) -> bool:
    """Whether the inputs of a group are all views of one storage."""
    return len({storage_id(args[position].untyped_storage()) for position in group}) == 1


def _describe(args: Sequence[Any], group: list[int]) -> list[Any]:
    """Describe how a group overlaps: the layout of each input, and of what it is a view of."""
    description: list[Any] = [_share_storage(args, group)]
    for position in group:
        x = args[position]
        whole = view_base(x)
        for tensor in (x, x if whole is None else whole):
            description.append((position, tensor.storage_offset(), tensor.shape, tensor.stride()))
    return description
