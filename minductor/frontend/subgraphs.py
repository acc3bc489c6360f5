"""Has *subgraphs*, such as the body of a loop, traced in a form that we can compile.

- A subgraph is traced only once, so a scan's has the strides of the first step. But the backward
  graph of `scan(...)[0].sum()` starts from one element, repeated with a stride of 0, and goes on to
  elements that differ. Kernels made for that stride would read only the first. So such a start is
  copied. Inductor makes the strides agree in `WhileLoop.create`, in `ir.py`.
- PyTorch rejects a scan whose body returns one tensor twice, and yet makes such a body itself. In
  training, `h = tanh(...)` is both the next step's state and a value saved for the backward graph.
  So the second is copied.
- PyTorch keeps the first trace that it makes of a `nested_compile_region`, for all later calls.
  That may be one that it made only to check something, with none of our decompositions. So we
  keep one for each set of decompositions.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..torch_internals.control_flow import (
    FUNCTIONALIZING,
    RECORDING,
    REGION,
    SCAN,
    being_decomposed,
    intercepting,
    keeping_regions_in,
)


@contextlib.contextmanager
def compilable_subgraphs() -> Iterator[None]:
    """Within this block, tracing has none of those three troubles."""
    regions: dict[frozenset[Any], dict[str, Any]] = collections.defaultdict(dict)

    def record_region(record: Callable[..., Any], mode: Any, *args: Any) -> Any:
        with keeping_regions_in(regions[being_decomposed()]):
            return record(mode, *args)

    with (
        intercepting(SCAN, RECORDING, _record_scan),
        intercepting(SCAN, FUNCTIONALIZING, _functionalize_scan),
        intercepting(REGION, RECORDING, record_region),
    ):
        yield


def _record_scan(
    record: Callable[..., Any],
    mode: Any,
    body: Any,
    start: Sequence[Tensor],
    *args: Any,
    **kwargs: Any,
) -> Any:
    with mode:  # so that the copies are in the graph
        start = [x if _is_dense(x) else x.clone() for x in start]
    return record(mode, body, start, *args, **kwargs)


def _functionalize_scan(
    functionalize: Callable[..., Any], mode: Any, body: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(body, fx.GraphModule):
        _copy_repeated_results(body)
    return functionalize(mode, body, *args, **kwargs)


def _copy_repeated_results(body: fx.GraphModule) -> None:
    """Turn `return (h, y, h)` into `return (h, y, clone(h))`."""
    output = body.graph.output_node()
    seen = set()

    def distinct(result: fx.Node) -> fx.Node:
        if result not in seen or not isinstance(result.meta.get("val"), Tensor):
            seen.add(result)
            return result
        with body.graph.inserting_before(output):
            copy = body.graph.call_function(torch.ops.aten.clone.default, (result,))
        copy.meta = dict(result.meta)
        return copy

    output.args = fx.map_arg(output.args, distinct)
    body.recompile()


def _is_dense(x: Tensor) -> bool:
    """Whether its dimensions fit one inside another, in some order, with no gap or overlap."""
    unplaced = [dim for dim in range(x.ndim) if not statically_known_true(x.size(dim) == 1)]
    span = 1  # of the dimensions that have been placed
    while fitting := [dim for dim in unplaced if statically_known_true(x.stride(dim) == span)]:
        unplaced.remove(fitting[0])
        span *= x.size(fitting[0])
    return not unplaced
