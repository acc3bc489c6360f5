"""Takes from AOTAutograd a *result*: data from which it can rebuild a function without tracing.

The function that AOTAutograd returns does more than call the compiled graphs. It makes results
that are views, writes to inputs, and joins the backward graph to autograd. A result says how.

AOTAutograd makes results only for a cache of its own, whose keys, files and graphs are Inductor's.
So we switch that cache on, and put functions of ours in place of those that reach it.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo import aot_compile_types
from torch._functorch import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd import autograd_cache, runtime_wrappers

from .aot import mark_as_boxed

# The base class of what a backend must return to `aot_compile`.
SerializableCallable = aot_compile_types.SerializableCallable

KEY = "minductor"  # what AOTAutograd's cache is told, wherever it wants a key


@contextlib.contextmanager
def collecting_results() -> Iterator[list[Any]]:
    """Yield a list, to which a run of AOTAutograd within the block adds its result.

    A result needs both graphs, so the backward one is asked for straight after the forward one.
    """
    results = []

    def save(key: str, result: Any, remote: bool) -> None:
        if key == KEY:  # another thread may be compiling a backward graph for Inductor
            results.append(_without_logs(result))

    def nothing(*args: Any, **kwargs: Any) -> None:
        return None

    with (
        functorch_config.patch(force_autograd_cache=True, force_non_lazy_backward_lowering=True),
        mock.patch.object(aot_autograd, "should_use_local_autograd_cache", lambda: True),
        mock.patch.object(autograd_cache, "should_bundle_autograd_cache", lambda: False),
        mock.patch.object(autograd_cache, "autograd_cache_key", lambda *_, **__: (KEY, [])),
        mock.patch.object(autograd_cache.AOTAutogradCache, "_lookup", nothing),
        mock.patch.object(autograd_cache.AOTAutogradCache, "generate_guards_expression", nothing),
        mock.patch.object(autograd_cache.AOTAutogradCache, "save", save),
    ):
        yield results


def _without_logs(result: Any) -> Any:
    """Drop the printed graphs, which are many times the size of all the rest."""
    return dataclasses.replace(
        result, aot_joint_graph_str=None, aot_forward_graph_str=None, aot_backward_graph_str=None
    )


def mark_as_cacheable(compiled: Callable[[list[Any]], Any]) -> None:
    """AOTAutograd makes a result only if each compiled graph has this mark."""
    compiled._fx_graph_cache_key = KEY  # type: ignore[attr-defined]


class _Loaded:
    """Takes the place of the object by which a result would load one of Inductor's graphs."""

    def __init__(self, compiled: Callable[[list[Any]], Any], original: Any) -> None:
        mark_as_boxed(compiled)
        vars(self).update(vars(original))  # for a backward graph, these describe its inputs
        self.load = lambda *_: compiled
        self.post_compile = lambda *_: compiled


def rebuild(
    result: Any,
    autocast: bool,
    forward: Callable[[list[Any]], Any],
    backward: Callable[[list[Any]], Any] | None = None,
) -> Callable[[list[Any]], Any]:
    """The function that AOTAutograd made when it traced, with or without `autocast` switched on."""
    config, metadata = result.sanitized_aot_config, result.runtime_metadata
    # A graph whose operators have side effects takes extra inputs, which keep those in order.
    tokens = runtime_wrappers.EffectTokensWrapper()
    forward = tokens.post_compile(forward, config, runtime_metadata=metadata)
    graphs = {"compiled_fw": _Loaded(forward, result.compiled_fw)}
    if backward is not None:
        graphs["compiled_bw"] = _Loaded(torch.compiler.disable(backward), result.compiled_bw)
    with torch.autocast("cpu", enabled=autocast):  # it looks whether it will have to switch it off
        return dataclasses.replace(result, **graphs).wrap_post_compile([], config, {})
