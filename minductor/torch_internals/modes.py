"""Reads and changes the state that alters what PyTorch's operators do.

A *dispatch mode* is an object that intercepts every ATen call while it is active. Tracing runs
under one that makes *fake tensors*, which have a size, strides and a dtype, but no elements.
"""

from typing import Any

import torch
from torch import _guards
from torch._subclasses import fake_tensor
from torch.utils import _python_dispatch

# The base class of dispatch modes.
TorchDispatchMode = _python_dispatch.TorchDispatchMode
# How many dispatch modes are active.
count_dispatch_modes = torch._C._len_torch_dispatch_stack
# A `with` block in which no dispatch mode is active, so that new tensors are real ones.
disable_current_modes = _python_dispatch._disable_current_modes
# A `with` block in which operators skip the versions of them, in Python, that tracing prefers.
DisablePythonDispatcher = torch._C._DisablePythonDispatcher

# The class of fake tensors.
FakeTensor = fake_tensor.FakeTensor
# Whether a tensor is of a subclass that only wraps other tensors, which tracing unwraps.
is_traceable_wrapper_subclass = _python_dispatch.is_traceable_wrapper_subclass

# Whether `torch.autocast` is choosing dtypes for any device.
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
# A `with` block in which autocast is off for all devices.
DisableAutocast = torch._C._DisableAutocast


def detect_fake_mode(values: Any = None) -> Any:
    """The mode that made the fake tensors of the trace in progress, or else those in `values`.

    It is None if there are no such tensors. Enter it with `with`, to run operators on them.
    """
    return _guards.detect_fake_mode(values)


def in_fake_mode() -> bool:
    """Whether a mode that makes fake tensors is active."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
