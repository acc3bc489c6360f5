"""A new kind of device, written in Python, whose kernels go to a target of its own.

    x = torch.randn(8).to("toy")
    torch.compile(f, backend=minductor)(x)    # with no options: the device chooses the target

The device can allocate, copy, make views and multiply matrices. It cannot so much as add two
tensors in eager mode, yet compiled functions run on it, because their kernels are generated.

PyTorch has one spare device, PrivateUse1. Importing this file claims it for the rest of the
process, with functions that PyTorch marks as experimental, and breaks `torch.random.fork_rng`.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from cpp_target import TYPES, CppTarget
from toolchain import NO_COMPILER, find_compiler
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import minductor
from minductor.extend import register_target

aten = torch.ops.aten

_setup_privateuseone_for_python_backend("toy")
TOY = torch.device("toy", 0)

# For operators that only change a tensor's description, the CPU's code serves any device.
AS_IF_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


# The device's memory. A real one would call its driver here; ours borrows from the host.


def allocate(like: Tensor) -> Tensor:
    """A new toy tensor with the size, strides and dtype of `like`, which is a meta tensor."""
    memory = torch.empty(like.untyped_storage().nbytes(), dtype=torch.uint8)
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), TOY, len(memory))
    storage.memory = memory  # so that it lasts as long as any tensor that uses it
    tensor = torch._C._acc.create_empty_tensor((0,), like.dtype)
    attach = aten.set_.source_Storage_storage_offset
    return attach.redispatch(AS_IF_CPU, tensor, storage, 0, like.shape, like.stride())


def on_host(tensor: Tensor) -> Tensor:
    """A CPU tensor over the same memory."""
    if tensor.is_cpu:
        return tensor
    memory = tensor.untyped_storage().memory.untyped_storage()
    place = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(memory, *place)


# The operators that it has in eager mode.


def allocating(operator: Any) -> Callable[..., Tensor]:
    return lambda *args, **kwargs: allocate(operator(*args, **kwargs | {"device": "meta"}))


def viewing(operator: Any) -> Callable[..., Tensor]:
    return lambda *args: operator.redispatch(AS_IF_CPU, *args)


def copy(source: Tensor, destination: Tensor, non_blocking: bool = False) -> Tensor:
    on_host(destination).copy_(on_host(source))
    return destination


def library_call(operator: Any) -> Callable[..., Tensor]:
    """Stands in for the tuned library that a real device has, such as cuBLAS."""

    def call(*args: Any, out: Tensor) -> Tensor:
        operator(*tree_map_only(Tensor, on_host, args), out=on_host(out))
        return out

    return call


OPERATORS = {
    **{op: allocating(op) for op in (aten.empty.memory_format, aten.empty_strided.default)},
    **{op: viewing(op) for op in (aten.as_strided.default, aten.view.default)},
    **{op: library_call(op) for op in (aten.mm.out, aten.bmm.out)},
    aten._copy_from.default: copy,
    aten._local_scalar_dense.default: lambda x: on_host(x).item(),
    # Compiled code draws the seed for its random numbers with this.
    aten.randint.low: lambda low, high, size, **_: torch.randint(low, high, size).to(TOY),
}

library = torch.library.Library("aten", "IMPL")
for operator, function in OPERATORS.items():
    library.impl(operator, function, "PrivateUse1")


# All the rest is generated.


class ToyTarget(CppTarget):
    """The toy's processor happens to run C++, on the addresses that `data_ptr` gives."""

    def supports(self, device: torch.device, dtype: torch.dtype) -> bool:
        return device.type == "toy" and dtype in TYPES


register_target("toy", ToyTarget())


def attend(query: Tensor, keys: Tensor) -> Tensor:
    return torch.softmax(query @ keys.t() / 4, dim=-1)


def main() -> None:
    query, keys = torch.randn(5, 16), torch.randn(7, 16)
    try:
        attend(query.to("toy"), keys.to("toy"))
    except NotImplementedError as error:
        print("eager:   ", str(error).partition(". ")[0])

    compiled = torch.compile(attend, backend=minductor)
    for device in ("toy", "cpu"):
        with minductor.record() as trace:
            result = compiled(query.to(device), keys.to(device))
        torch.testing.assert_close(result.cpu(), attend(query, keys))
        (kernel,) = trace.graphs[0].kernels
        language = "C++" if 'extern "C"' in kernel.source else "Numba"
        print(f"compiled: the right result on {result.device}, from a {language} kernel")


if __name__ == "__main__":
    if find_compiler() is None:
        sys.exit(NO_COMPILER)
    main()
