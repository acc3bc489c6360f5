"""Understands the options that people give Inductor, so that a program can change its backend.

Each key becomes one of ours, or asks for what minductor does in any case, or raises an error that
says what to use. None is ignored. The keys are the names in Inductor's `config.py`.
"""

import fnmatch
import sys
from collections.abc import Mapping
from typing import Any

from .errors import OptionError

# For each of Inductor's switches, the options of ours that True and False stand for.
AUTOTUNING = {True: {"contractions": "autotune"}, False: {}}
SWITCHES: dict[str, Mapping[bool, Mapping[str, Any]]] = {
    "max_autotune": AUTOTUNING,
    "max_autotune_gemm": AUTOTUNING,
    "allow_buffer_reuse": {True: {}, False: {"buffer_reuse": False}},
    "pattern_matcher": {True: {}, False: {"graph_passes": False}},
    "use_post_grad_passes": {True: {}, False: {"graph_passes": False}},
    "split_reductions": {True: {}, False: {"split_size": sys.maxsize}},
}

# Each of these holds a pass or a list of them, for one of our lists. They run in this order.
PASSES = {
    "pre_grad_custom_pass": "pre_grad_passes",
    "post_grad_custom_pre_pass": "post_grad_passes",
    "post_grad_custom_post_pass": "post_grad_passes",
}

NEVER = object()  # equal to no value

# Patterns of keys; the value that describes minductor as it is; and advice for any other value.
FIXED: list[tuple[str, object, str]] = [
    (
        "fx_graph_*cache autotune_*cache force_disable_caches",
        NEVER,
        "minductor has caches of its own, which book/shipping.md describes",
    ),
    (
        "cpp_wrapper aot_inductor.*",
        False,
        "The wrapper is always Python. For ways to save a compiled function, see book/shipping.md",
    ),
    (
        "epilogue_fusion prologue_fusion",
        True,
        "A generated product always fuses. Use contractions='aten', or a fusion_policy",
    ),
    (
        "max_autotune_*_backends",
        NEVER,
        "Use contractions='aten', 'generated' or 'autotune'",
    ),
    (
        "coordinate_descent_* max_autotune_pointwise benchmark_fusion triton.multi_kernel",
        False,
        "Only products, convolution and attention are timed. Use max_autotune, or set block_size",
    ),
    (
        "triton.cudagraph*",
        False,
        "minductor has no CUDA graphs. Leave it out, and the results will be the same",
    ),
    (
        "shape_padding force_shape_pad comprehensive_padding inplace_padding",
        False,
        "minductor never pads a tensor. Leave it out, or pad your own with torch.nn.functional.pad",
    ),
    (
        "freezing freezing_discard_parameters cpp.weight_prepack",
        False,
        "Weights are read on every call, and never made constants. Leave it out",
    ),
    (
        "layout_optimization force_layout_optimization",
        False,
        "A tensor has eager's strides. Use model.to(memory_format=torch.channels_last)",
    ),
    (
        "conv_1x1_as_mm triton.native_matmul",
        NEVER,
        "Use contractions='generated' or 'aten'",
    ),
    (
        "inplace_buffers memory_planning",
        True,
        "Use buffer_reuse=False, which switches off every kind of reuse",
    ),
    ("aggressive_fusion combo_kernel*", False, "To choose what fuses, use a fusion_policy"),
    ("max_fusion_size _pre_fusion_custom_pass", None, "Use a fusion_policy, or fusion=False"),
    ("_post_fusion_custom_pass", None, "Use plan_passes"),
    ("joint_custom_*_pass", None, "Use partition_fn, which is given the joint graph"),
    ("fallback_by_default", False, "Use lowerings={operator: make_fallback(operator)}"),
    ("debug trace.*", False, "Use minductor.explain(f, *args), or `with minductor.record()`"),
    ("nan_asserts", False, "Use minductor.find_divergence(f, *args)"),
    ("profile_bandwidth benchmark_kernel", False, "Use minductor.explain(f, *args).profile()"),
    ("triton.unique_kernel_names", True, "A kernel is always named after its operators"),
    ("emulate_precision_casts", True, "Every operator always rounds as it does in eager"),
    ("deterministic", False, "Use torch.use_deterministic_algorithms(True)"),
    ("cpp.threads", -1, "Use torch.set_num_threads"),
    ("cpp.simdlen", None, "Vectors are as long as the processor's. Or use vectorization=False"),
    ("cpu_backend cuda_backend", NEVER, "Use target='numba', 'triton' or one of your own"),
    ("compile_threads", 1, "minductor compiles on one thread. Leave it out"),
    ("guard_filter_fn", None, "Give it in a dict of options to torch.compile, which takes it out"),
]


def translated(options: Mapping[str, Any]) -> dict[str, Any]:
    """Put our options in place of Inductor's. A key that is not Inductor's is left as it is."""
    ours: dict[str, Any] = {}
    implied: dict[str, Mapping[str, Any]] = {}  # by the key that asks for them
    passes: dict[str, Any] = {}
    for given, value in options.items():
        key = str(given).replace("-", "_")  # Inductor takes "max-autotune" too
        if key in SWITCHES:
            if value not in (True, False):
                raise OptionError(f"{key} must be True or False, not {value!r}")
            implied[key] = SWITCHES[key][value]
        elif key == "custom_partitioner_fn":
            implied[key] = {} if value is None else {"partition_fn": value}
        elif key in PASSES:
            passes[key] = value
        elif not _is_so_already(key, value):
            ours[given] = value

    for key, settings in implied.items():
        for name, value in settings.items():
            if ours.setdefault(name, value) != value:
                raise OptionError(f"{key} means {name}={value!r}, but that is {ours[name]!r}")
    for key, name in PASSES.items():
        if passes.get(key) is not None:
            ours[name] = _as_list(ours.get(name, ())) + _as_list(passes[key])
    return ours


def _is_so_already(key: str, value: object) -> bool:
    """Whether the key is in `FIXED`. If it is, raise unless minductor does as the value asks."""
    for patterns, as_it_is, advice in FIXED:
        if any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns.split()):
            if value != as_it_is:
                raise OptionError(f"{key}={value!r} is for Inductor. {advice}.")
            return True
    return False


def _as_list(passes: object) -> list[object]:
    return list(passes) if isinstance(passes, list | tuple) else [passes]
