"""Runs on the CPU, or *host*, any ATen operator that a new device does not have yet.

Such a device may have little more than allocation, copies and views. Compiled code can make do with
that, but a tool that compares it with *eager*, which is PyTorch with no compiler, needs every
operator. Inductor has no counterpart. In PyTorch's C++, `cpu_fallback` does the same job.
"""

from typing import Any

import torch
from torch import Tensor

from ..runtime.tensors import elements_spanned
from ..torch_internals.modes import TorchDispatchMode
from ..torch_internals.operators import OpOverload, arguments_by_name, schema_of
from ..torch_internals.pytrees import tree_leaves, tree_map_only

HOST = torch.device("cpu")


class HostFallback(TorchDispatchMode):
    """Inside its `with` block, a missing operator runs on copies, and is noted in `missing`."""

    def __init__(self) -> None:
        super().__init__()
        self.missing: set[OpOverload] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            return func(*args, **kwargs)
        except NotImplementedError:
            devices = devices_in((args, kwargs)) - {HOST}
            if not devices:
                raise
        self.missing.add(func)
        return _run_on_host(func, arguments_by_name(func, args, kwargs), devices.pop())


def is_new_device(device: torch.device) -> bool:
    """Whether it may lack some of what PyTorch's own devices have."""
    return device.type not in ("cpu", "cuda", "meta")


def devices_in(values: Any) -> set[torch.device]:
    """Find the devices in a nest of lists, tuples and dicts, and those of its tensors."""
    leaves = [x.device if isinstance(x, Tensor) else x for x in tree_leaves(values)]
    return {leaf for leaf in leaves if isinstance(leaf, torch.device)}


def _run_on_host(operator: Any, arguments: dict[str, Any], device: torch.device) -> Any:
    copies = tree_map_only(Tensor, lambda x: copy_to(x, HOST), arguments)
    copies = tree_map_only(torch.device, lambda _: HOST, copies)
    result = operator(**copies)

    written = {}  # from the copy of each tensor that it changed, as `x.add_(1)` does, to the tensor
    for parameter in schema_of(operator).arguments:
        if parameter.is_write:
            name = parameter.name
            pairs = zip(tree_leaves(copies[name]), tree_leaves(arguments[name]), strict=True)
            written.update({copy: x.copy_(copy) for copy, x in pairs if x is not None})
    return tree_map_only(
        Tensor, lambda x: written[x] if x in written else copy_to(x, device), result
    )


def memory_of(x: Tensor) -> Tensor:
    """View all that a tensor spans, from its first element to its last, as one row."""
    return x.detach().as_strided([elements_spanned(x.shape, x.stride())], [1])


def copy_to(x: Tensor, device: torch.device) -> Tensor:
    """Like `x.to(device)`, but the copy has the same strides even if they leave gaps or repeat."""
    return memory_of(x).to(device).as_strided(x.shape, x.stride())
