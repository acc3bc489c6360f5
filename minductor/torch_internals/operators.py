"""Names PyTorch's classes of operator, and reads what an operator declares about itself.

An operator's *schema* is its signature. It also marks each argument that is written to with a `!`:

    aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)

The *dispatcher* is the part of PyTorch that picks one of an operator's kernels for each call.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

# An operator with one schema, such as `aten.add.Tensor`. The nodes of an ATen graph call these.
OpOverload = torch._ops.OpOverload
# All the overloads that share a name, such as `aten.add`.
OpOverloadPacket = torch._ops.OpOverloadPacket
# An operator that takes other operators or graphs as arguments, such as `cond`.
HigherOrderOperator = torch._ops.HigherOrderOperator
# The base class of `OpOverload` and `HigherOrderOperator`.
OperatorBase = torch._ops.OperatorBase
# The class of `torch.ops.aten`, and of each other library of operators.
OpNamespace = torch._ops._OpNamespace


def schema_of(operator: Any) -> torch.FunctionSchema:
    """The schema of an `OpOverload`."""
    return operator._schema


def namespace_and_name(operator: OpOverload | OpOverloadPacket) -> tuple[str, str]:
    """`("aten", "add")`, for `aten.add` or for any of its overloads."""
    packet = operator.overloadpacket if isinstance(operator, OpOverload) else operator
    namespace, name = packet._qualified_op_name.split("::")
    return namespace, name


def is_mutable(target: object) -> bool:
    """Whether `target` is an `OpOverload` that writes to one of its arguments."""
    return isinstance(target, OpOverload) and target._schema.is_mutable


def arguments_by_name(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of a call to an `OpOverload`, under the names that its schema gives them.

    For `aten.add.Tensor(x, y)` this is `{"self": x, "other": y}`. Defaults are not filled in.
    """
    names = [parameter.name for parameter in operator._schema.arguments]
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def overload_of(function: torch.library.CustomOpDef) -> OpOverload:
    """The operator that graphs call in place of a function marked `@torch.library.custom_op`."""
    return function._opoverload


def is_dispatched(operator: OpOverload) -> bool:
    """Whether the dispatcher knows the operator. TorchScript adds some that it does not."""
    return torch._C._dispatch_has_kernel(operator.name())


def has_kernel(operator: OpOverload, dispatch_key: str) -> bool:
    """Whether the dispatcher has a kernel for the operator under a key such as "CPU"."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), dispatch_key)


@contextlib.contextmanager
def traced_as(operator: OpOverload, function: Callable[..., Any]) -> Iterator[None]:
    """Within the block, tracing calls `function` in place of `operator`, ahead of autograd."""
    operator._dispatch_cache.clear()  # an operator remembers which kernel it chose last time
    try:
        with mock.patch.dict(operator.py_kernels, {torch._C.DispatchKey.Autograd: function}):
            yield
    finally:
        operator._dispatch_cache.clear()
