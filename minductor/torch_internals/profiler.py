"""Tells `torch.profiler` what is running, in far less time than its public `record_function`."""

import functools
from collections.abc import Callable

import torch
from torch.autograd import profiler

# `with record_function(name):` is one event in the profile, if a profiler is running.
record_function = torch._C._profiler._RecordFunctionFast
# Whether one is. To ask is several times as quick as to enter an idle `record_function`.
is_profiling: Callable[[], bool] = functools.partial(getattr, profiler, "_is_profiler_enabled")
