"""Names PyTorch's operators for control flow, each of which takes graphs among its arguments."""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

from torch._higher_order_ops import auto_functionalize
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.invoke_subgraph import get_invoke_subgraph_cache, invoke_subgraph
from torch._higher_order_ops.map import map_impl
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.while_loop import while_loop_op, while_loop_stack_output_op
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree

# COND(predicate, if_true, if_false, operands)
COND = cond_op
# WHILE_LOOP(condition, body, carried, shared)
WHILE_LOOP = while_loop_op
# The same, but it returns the carried values of every iteration, for the backward graph.
WHILE_LOOP_STACKED = while_loop_stack_output_op
# SCAN(body, carried, xs, shared)
SCAN = scan_op
# MAP(body, xs, shared)
MAP = map_impl
# REGION(body, label, *operands) calls a function that is marked `nested_compile_region`.
REGION = invoke_subgraph

# Two steps of tracing an operator: to remove its writes, and to add it to the graph.
FUNCTIONALIZING = FunctionalTensorMode
RECORDING = proxy_tensor.ProxyTorchDispatchMode


def unwrapped_arguments(
    packed_schema: Any, kwargs: Mapping[str, Any], make_view: Callable[[Any], Any]
) -> Any:
    """The positional arguments of one of these, from those of `auto_functionalized_v2` round it.

    The wrapper only describes each argument that is written to. `make_view` is given that.
    """
    given = dict(kwargs)
    schema = _pytree.tree_unflatten([], packed_schema).schema
    names, types = auto_functionalize.get_mutable_args_from_schema(schema)
    views = auto_functionalize.read_view_information_from_args(names, types, given, [])
    given |= {name: make_view(view) for name, view in views.items()}
    flat = [given[parameter.name] for parameter in schema.arguments]
    if schema.tree_spec is None:
        return flat
    args, _ = _pytree.tree_unflatten(flat, schema.tree_spec)
    return args


def intercepting(
    operator: Any, step: type, function: Callable[..., Any]
) -> AbstractContextManager[Any]:
    """Within the block, a step of tracing calls `function(usual, mode, *args)` for `operator`.

    `usual(mode, *args)` is what it would have called.
    """
    table = operator.python_key_table
    return mock.patch.dict(table, {step: functools.partial(function, table[step])})


def being_decomposed() -> frozenset[Any]:
    """The operators for which the innermost trace in progress has decompositions."""
    tracer = proxy_tensor._CURRENT_MAKE_FX_TRACER
    return frozenset(tracer.decomposition_table if tracer else ())


def keeping_regions_in(graphs: dict[str, Any]) -> AbstractContextManager[Any]:
    """Within the block, tracing keeps each region's graph in `graphs`, and looks for it there."""
    cache = get_invoke_subgraph_cache()
    if cache is None:  # Dynamo is not compiling, so nothing is kept
        return nullcontext()
    return mock.patch.object(cache, "proxy_dispatch_cache", graphs)
