"""Defines the backend that `torch.compile` calls, which looks for a graph on disk before compiling.

An entry of the cache holds a `SavedGraph` and its *guards*: the conditions on sizes that tracing
relied on. Finding one skips tracing, so we give Dynamo those guards ourselves.

Inductor's counterpart is `FxGraphCache.load_with_key`, in `codecache.py`.
"""

import logging
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from ..options import Options, parse_options
from ..progress import doing
from ..runtime import cache
from ..runtime.shortcuts import without_collecting_garbage
from ..torch_internals import settings, sizes
from ..torch_internals.aot import count_aliasing_guards, held_tensors, is_rehearsal, is_tracing
from .keys import Uncacheable, graph_key
from .originals import changed_module, importing_stages
from .saving import compile_and_save, dumps
from .shipping import compile_ahead_of_time, compile_exported

log = logging.getLogger("minductor")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | Options | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one graph, unless an earlier process has. `torch.compile` calls this.

    The compiler itself begins at the function of the same name in `compile_fx.py`.
    """
    chosen = parse_options(options, mode)
    if not is_tracing():  # so the caller is not Dynamo
        return compile_exported(module, example_inputs, chosen, backend)
    if settings.is_compiling_ahead_of_time():
        return compile_ahead_of_time(module, example_inputs, chosen)
    if key := _key(module, example_inputs, chosen):
        return _load(key, module) or _compile_and_store(key, module, example_inputs, chosen)
    with importing_stages():
        from ..compile_fx import backend as compile_afresh
    return compile_afresh(module, example_inputs, options=chosen)


def _key(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> str | None:
    """The graph's name in the cache, or None if this compile must not use the cache."""
    if os.environ.get("MINDUCTOR_GRAPH_CACHE") == "0" or torch.compiler.config.force_disable_caches:
        return None
    try:
        if _is_watched():
            raise Uncacheable("its stages are being recorded or logged")
        if is_rehearsal():
            raise Uncacheable("it is a piece of a DistributedDataParallel model")
        if changed := changed_module():
            raise Uncacheable(f"{changed} was imported directly, or has been changed")
        return graph_key(module, inputs, options)
    except Exception as reason:  # a graph that cannot be described can still be compiled
        log.info("not caching a graph, because %s", reason)
        return None


def _is_watched() -> bool:
    """Whether anybody is waiting to see the stages of a compile."""
    graph_trace = sys.modules.get("minductor.graph_trace")  # `record` would have imported it
    if graph_trace and graph_trace.recorders.get():
        return True
    names = [name for name in list(log.manager.loggerDict) if name.startswith("minductor")]
    return any(logging.getLogger(name).isEnabledFor(logging.DEBUG) for name in names)


def _load(key: str, module: fx.GraphModule) -> Callable[..., Any] | None:
    entry = cache.read(key)
    if entry is None:
        return None
    try:
        # Parsing the source makes enough objects to start a search of all PyTorch's for garbage.
        with doing("loading a graph from the cache"), without_collecting_garbage():
            saved, guards = pickle.loads(entry)
            function = saved.load(held_tensors(module), module)
        for guard in guards:
            sizes.add_guard(guard)
    except Exception as error:  # whatever is wrong with it, a compile will do instead
        log.info("could not load a graph from the cache: %r", error)
        return None
    log.info("loaded a graph from the cache")
    return function


def _compile_and_store(
    key: str, module: fx.GraphModule, inputs: Sequence[Any], options: Options
) -> Callable[..., Any]:
    keyed_settings = settings.for_compiling()

    def store() -> None:
        """This is called now, and again if a backward graph is compiled later."""
        try:
            if has_aliasing_guards:
                raise Uncacheable("it has a guard on how its inputs overlap")
            if settings.for_compiling() != keyed_settings or changed_module():
                raise Uncacheable("a setting or the compiler has changed since it was captured")
            if saved.is_complete():
                cache.write(key, dumps((saved, guards)))
        except Exception as reason:  # pickling can raise anything
            log.info("not caching a graph, because %s", reason)

    with sizes.collecting_guards() as guards:
        function, saved = compile_and_save(module, inputs, options, after_backward=store)
    has_aliasing_guards = count_aliasing_guards() > 0
    store()
    return function
