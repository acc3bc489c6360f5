"""Makes tensors quickly, and asks a tensor about its memory.

A tensor's *storage* is the block of memory that it shares with its views. Most names here are used
on every call of a compiled graph, so they are C functions, with no Python function around them.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo import guards

# empty_strided_cpu(size, stride, dtype) is `torch.empty_strided` without the dispatcher's cost.
empty_strided_cpu = guards._empty_strided_cpu  # type: ignore[attr-defined]
# reinterpret_tensor(tensor, size, stride, offset) is likewise a quick `as_strided`.
reinterpret_tensor = guards._reinterpret_tensor  # type: ignore[attr-defined]

# Whether it is a ZeroTensor, which autograd uses to stand for zeros, and which has no memory.
is_zero_tensor: Callable[[Tensor], bool] = Tensor._is_zerotensor
# Whether two tensors have the same storage. It works on fake tensors too.
is_alias_of: Callable[[Tensor, Tensor], bool] = torch._C._is_alias_of  # type: ignore[attr-defined]
# A number that identifies a storage. Its address would not do, since a fake one has none.
storage_id: Callable[[torch.UntypedStorage], int] = attrgetter("_cdata")
# The tensor that this one is a view of, or None.
view_base: Callable[[Tensor], Tensor | None] = attrgetter("_base")
# How many times a tensor or one of its views has been written to.
write_count: Callable[[Tensor], int] = attrgetter("_version")

# The file of PyTorch's C++ module. Its symbols include those of the libraries that it links to.
NATIVE_LIBRARY: str = torch._C.__file__


def printoptions(**settings: Any) -> AbstractContextManager[None]:
    """Like `torch.set_printoptions`, but only within a `with` block."""
    return torch._tensor_str.printoptions(**settings)
