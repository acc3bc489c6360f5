"""Estimates how many bytes a compiled graph moves to and from memory.

A *task* is one kernel, or one call to ATen. It is charged for the elements that it touches, which
may be few of a buffer's. For `table[ids]`, with 16 ids and a table of 50,000 rows of 768 floats:

    read ids          16 x 8 bytes
    read table        16 x 768 x 4 bytes, and not 50,000 x 768 x 4
    write the result  16 x 768 x 4 bytes

Inductor makes the same estimate in `scheduler.py`, as `get_read_write_buffers_sizes`.
"""

import collections
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from sympy import Expr

from ..frontend.aliasing import UNDECLARED_VIEWS, declares_view
from ..graph_trace import GraphTrace
from ..ir.bounds import bounds
from ..ir.layout import Buffer, Layout, Opaque, ReinterpretView
from ..ir.program import ExternKernel, buffers_in
from ..ir.symbols import LoopVar, product, variables
from ..ir.values import Indirect, indirect_variables
from ..scheduler.accesses import loops_used
from ..scheduler.memory import Task
from ..scheduler.plan import KernelPlan, bodies
from ..torch_internals.operators import arguments_by_name, is_mutable, schema_of
from ..torch_internals.pytrees import tree_leaves
from .sizes import NOT_MEASURED, Measured, distinct_elements, known_value


def _operators(names: str) -> set[object]:
    return {getattr(torch.ops.aten, name) for name in names.split()}


# A call is taken to touch the whole of each operand, except for the first operand of these.
# They want only its size and type:
READ_NONE = _operators("""
    empty_like zeros_like ones_like full_like rand_like randn_like randint_like
    new_empty new_empty_strided new_zeros new_ones new_full _assert_tensor_metadata
""")
# They read one element of it for each of their result:
LOOKUPS = _operators("embedding gather index _unsafe_index index_select masked_select take")
# They touch a part of it, whose size we do not work out:
TOUCH_A_PART = _operators("""
    _embedding_bag _embedding_bag_forward_only index_add_ index_copy_ index_fill_ index_put_
    _index_put_impl_ index_reduce_ masked_scatter_ put_ scatter_ scatter_add_ scatter_reduce_
""")

Touched = tuple[Buffer, int | None]  # how many of a buffer's elements; None if that is not known


@dataclass(frozen=True)
class Traffic:
    """The bytes that one task reads and writes."""

    bytes: int
    is_lower_bound: bool  # it also moves some that cannot be counted


def bytes_moved(graph: GraphTrace) -> int:
    """Add up the bytes that each task reads, and those that it writes.

    This is a model, not a measurement. It supposes that a second read within a kernel is free, and
    that nothing stays in cache between kernels. A tensor whose size depends on data is left out.
    """
    return sum(task_traffic(task).bytes for task in graph.stages["schedule"].tasks)


def task_traffic(task: Task, measured: Measured = NOT_MEASURED) -> Traffic:
    if isinstance(task, KernelPlan):
        touched = _touched_by_kernel(task, measured)
    else:
        touched = _touched_by_call(task, measured)
    total, is_lower_bound = 0, False
    for buffer, count in touched:
        if count is None or isinstance(buffer, Opaque):
            is_lower_bound = True
        else:
            total += count * buffer.dtype.itemsize
    return Traffic(total, is_lower_bound)


def _capped(count: int | None, *limits: int | None) -> int | None:
    """Reduce a count to the least of the limits that are known."""
    if count is None:
        return None
    return max(min([count, *(limit for limit in limits if limit is not None)]), 0)


def _total(counts: Iterable[int | None]) -> int | None:
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total


# Kernels.


def _touched_by_kernel(plan: KernelPlan, measured: Measured) -> list[Touched]:
    """List what a kernel reads of each buffer, and then what it writes."""
    loads, stores = collections.defaultdict(set), collections.defaultdict(set)
    for body in bodies(plan.steps):
        for load in body.loads:
            loads[load.buffer].add(load.index)
        for store in body.stores:
            stores[store.buffer].add(store.index)
    touched = []
    for buffer, indices in [*loads.items(), *stores.items()]:
        if buffer not in plan.locals:
            whole = distinct_elements(buffer.layout, measured)
            touched.append((buffer, _capped(_positions_reached(indices, measured), whole)))
    return touched


def _positions_reached(indices: set[Expr], measured: Measured) -> int | None:
    """Estimate how many different positions some indices take between them.

    For 10 values of i, `x[i]` and `x[i + 1]` take 10 each. But all lie from 0 to 10, so that is 11.
    """
    counts = {}
    for index in indices:
        count = _positions_of(index, measured)
        # Two passes over one row differ only in the names of their loops, and count once.
        counts[bounds(index) or index, count, *indirect_variables(index)] = count
    return _capped(_total(counts.values()), _span(indices, measured))


def _positions_of(index: Expr, measured: Measured) -> int | None:
    """Give the most positions that one index can take: one for each iteration of its loops.

    In `table[768*ids[i] + j]`, those loops are j, and the i on which the looked-up row depends.
    """
    used = {var for var in variables(index) if isinstance(var, LoopVar)}
    loops = set(used)
    for looked_up in indirect_variables(index):
        loops |= loops_used(looked_up.value)
    iterations = product(var.size for var in loops if not isinstance(var, Indirect))
    choices = product(var.size for var in used)  # there may be more ids than rows
    return _capped(known_value(iterations, measured), known_value(choices, measured))


def _span(indices: set[Expr], measured: Measured) -> int | None:
    """Count the positions from the lowest that any of the indices takes to the highest."""
    ends = []
    for index in indices:
        limits = bounds(index)
        if limits is None:
            return None
        for limit in limits:
            end = known_value(limit, measured)
            if end is None:
                return None
            ends.append(end)
    return max(ends) - min(ends) + 1


# Calls to ATen.


def is_view_call(call: ExternKernel) -> bool:
    """Whether it only makes a new view of its operand's memory, and so touches none of it."""
    packet = getattr(call.operator, "overloadpacket", None)
    return declares_view(call.operator) or packet in UNDECLARED_VIEWS


def _touched_by_call(call: ExternKernel, measured: Measured) -> list[Touched]:
    """List what a call reads of each buffer, and then what it writes."""
    if is_view_call(call):
        return []
    packet = getattr(call.operator, "overloadpacket", None)
    # A result that is in an operand's memory, as that of `add_` is, counts as that operand.
    results = [buffer for buffer in buffers_in(call.results) if buffer.alias_of is None]
    written = _touched_whole((results, written_operands(call)), measured)
    if packet not in READ_NONE | LOOKUPS | TOUCH_A_PART:
        return _touched_whole((call.args, call.kwargs), measured) + written

    read = _touched_whole((call.args[1:], call.kwargs), measured)
    ((table, whole),) = _touched_whole(call.args[0], measured)
    if packet in LOOKUPS:
        read.append((table, _capped(distinct_elements(results[0].layout, measured), whole)))
    elif packet in TOUCH_A_PART:
        read.append((table, None))
        written = _touched_whole(results, measured)
    return read + written


def written_operands(call: ExternKernel) -> list[Any]:
    """Find the operands that a call changes. Its `mutates` lists them all, to be safe."""
    if not is_mutable(call.operator):
        return list(call.mutates)
    given = arguments_by_name(call.operator, call.args, call.kwargs)
    parameters = schema_of(call.operator).arguments
    return [given.get(parameter.name) for parameter in parameters if parameter.is_write]


def _touched_whole(tensors: Any, measured: Measured) -> list[Touched]:
    """Count the elements of a nest of tensors, by buffer. A slice counts only its own."""
    layouts: dict[Buffer, set[Layout]] = collections.defaultdict(set)
    for tensor in tree_leaves(tensors):
        if isinstance(tensor, ReinterpretView):
            layouts[tensor.buffer].add(tensor.layout)
        elif isinstance(tensor, Buffer):
            layouts[tensor].add(tensor.layout)
    touched = []
    for buffer, views in layouts.items():
        count = _total(distinct_elements(view, measured) for view in views)
        touched.append((buffer, _capped(count, distinct_elements(buffer.layout, measured))))
    return touched
