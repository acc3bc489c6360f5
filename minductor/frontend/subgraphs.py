"""Has *subgraphs*, such as the body of a loop, traced in a form that we can compile.

- A subgraph is traced only once, so a scan's has the strides of the first step. But the backward
  graph of `scan(...)[0].sum()` starts from one element, repeated with a stride of 0, and goes on to
  elements that differ. Kernels made for that stride would read only the first. So such a start is
  copied. Inductor makes the strides agree in `WhileLoop.create`, in `ir.py`.
- PyTorch keeps the first trace that it makes of a `nested_compile_region`, for all later calls.
  That may be one that it made only to check something, with none of our decompositions. So we
  keep one for each set of decompositions.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..torch_internals.control_flow import (
    REGION,
    SCAN,
    being_decomposed,
    keeping_regions_in,
    traced_through,
)


@contextlib.contextmanager
def compilable_subgraphs() -> Iterator[None]:
    """Within this block, tracing has neither of those two troubles."""
    regions: dict[frozenset[Any], dict[str, Any]] = collections.defaultdict(dict)

    def record_region(record: Callable[..., Any], mode: Any, *args: Any) -> Any:
        with keeping_regions_in(regions[being_decomposed()]):
            return record(mode, *args)

    with traced_through(SCAN, _record_scan), traced_through(REGION, record_region):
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


def _is_dense(x: Tensor) -> bool:
    """Whether its dimensions fit one inside another, in some order, with no gap or overlap."""
    unplaced = [dim for dim in range(x.ndim) if not statically_known_true(x.size(dim) == 1)]
    span = 1  # of the dimensions that have been placed
    while fitting := [dim for dim in unplaced if statically_known_true(x.stride(dim) == span)]:
        unplaced.remove(fitting[0])
        span *= x.size(fitting[0])
    return not unplaced
