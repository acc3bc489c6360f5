"""Reads the global settings of PyTorch's that can change what a graph compiles to."""

from typing import Any

import torch
from torch._C._dynamo import guards
from torch._functorch import config as functorch_config
from torch.fx.experimental import _config as shapes_config

from .dynamo import dynamo_config

# Switches that decide which ATen operators a call turns into. Each is a function of no arguments.
SWITCHES = (
    torch.is_anomaly_enabled,
    torch.is_inference_mode_enabled,
    torch._C._is_view_replay_enabled,
    torch._C._get_deterministic_fill_uninitialized_memory,
    torch._C._get_mkldnn_enabled,
    torch._C._get_nnpack_enabled,
    torch._C._get_cudnn_enabled,
    torch._C._get_cudnn_benchmark,
    torch._C._get_cudnn_deterministic,
    torch._C._get_sdp_priority_order,
    torch.backends.cuda.math_sdp_enabled,
    torch.backends.cuda.flash_sdp_enabled,
    torch.backends.cuda.cudnn_sdp_enabled,
    torch.backends.cuda.mem_efficient_sdp_enabled,
    torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed,
    torch.backends.mha.get_fastpath_enabled,
)


def for_compiling() -> list[Any]:
    """The settings that are read after tracing, by our stages and by ATen on fake tensors."""
    backends: Any = torch.backends
    precisions = [backends.mkldnn.matmul, backends.cuda.matmul, backends.cudnn.conv]
    return [
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        [library.fp32_precision for library in precisions],
    ]


def for_tracing() -> list[Any]:
    """Those of `for_compiling`, and all that tracing reads."""
    einsum: Any = torch.backends.opt_einsum
    # The rest of Dynamo's settings are paths, and lists of what to capture.
    dynamo = dynamo_config.get_config_copy()
    dynamo_switches = {name: value for name, value in dynamo.items() if isinstance(value, int)}
    return [
        for_compiling(),
        guards.GlobalStateGuard().__getstate__(),  # what Dynamo guards on, such as autocast
        [switch() for switch in SWITCHES],
        [einsum.is_available(), einsum.enabled, einsum.strategy],
        torch.autograd.forward_ad._current_level,
        str(torch._C._dispatch_tls_local_include_set()),  # shows a `vmap` or a mode that is active
        functorch_config.get_config_copy(),
        shapes_config.get_config_copy(),  # type: ignore[attr-defined]
        dynamo_switches,
    ]


def is_compiling_ahead_of_time() -> bool:
    """Whether the backend has been called by `aot_compile`, which will want to save its result."""
    return functorch_config.bypass_autograd_cache_key and functorch_config.force_autograd_cache
