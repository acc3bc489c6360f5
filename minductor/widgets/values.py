"""Supplies the numbers that the explorer's index view shows passing through a loop nest.

The view shows one iteration at a time: the elements that it reads, the value of each *step* (one
line of the loop's body), and the element that it writes. `debug/evaluation.py` gets these by
running the graph again. A small graph's are all *embedded* in the page. For a larger one, a live
widget requests the few that are on the screen.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..debug.evaluation import Snapshot, as_numbers, evaluate, every_point, loop_nests, value_count
from ..debug.rerun import calls_with_effects, obstacle
from ..frontend.graphs import is_random
from ..graph_trace import GraphTrace
from ..ir.evaluate import Array
from ..ir.program import ComputedBuffer, ExternKernel, buffers_in
from ..ir.symbols import hint
from .indices import steps_of

MAX_EMBEDDED_NUMBERS = 30_000  # for each graph; a number takes about ten bytes
RESULT = ""  # the page's name for the buffer that a nest writes, as it is afterwards


def embedded_values(graph: GraphTrace) -> dict[str, Any]:
    """Give every value of a small graph, by loop nest, or else say why they are missing."""
    if reason := obstacle(graph):
        return missing(reason, can_ask=False)
    if effects := calls_with_effects(graph):
        return missing(f"they would take another call of {effects[0]}", can_ask=True)
    nests = loop_nests(graph)
    count = sum(map(_number_count, nests))
    if count > MAX_EMBEDDED_NUMBERS:
        limit = f"there are {count:,}, and a page holds {MAX_EMBEDDED_NUMBERS:,}"
        return missing(limit, can_ask=True)
    try:
        snapshots = evaluate(graph) if nests else {}
    except Exception as error:  # a graph that raises is one that people will want to look at
        first_line = str(error).partition("\n")[0]
        return missing(first_line, can_ask=False)
    return {"nests": {name: _everything(snapshot) for name, snapshot in snapshots.items()}}


def missing(reason: str, can_ask: bool) -> dict[str, Any]:
    """Stand in for the values. If it `can_ask`, a live widget offers to request them."""
    return {"missing": reason, "canAsk": can_ask}


def _number_count(nest: ComputedBuffer) -> int:
    elements = sum(hint(buffer.layout.extent) for buffer in {*nest.reads, *nest.writes})
    return value_count(nest) + elements


def caveat(graph: GraphTrace) -> str:
    """Say why running the graph again may not give the values of its first call, or return ""."""
    program = graph.stages["ir"]
    written = set()
    for operation in program.operations:
        if isinstance(operation, ExternKernel) and is_random(operation.operator):
            return "Any random numbers have been drawn afresh."
        written |= {buffer.storage for buffer in operation.writes}
    if any(buffer.storage in written for buffer in buffers_in(program.inputs)):
        return "This graph changes an input, so these are the values of a further call."
    return ""


def _everything(snapshot: Snapshot) -> dict[str, Any]:
    nest = snapshot.operation
    values = snapshot.values(every_point(nest))
    return {
        "steps": [" ".join(_texts(values[step], step.dtype)) for step in steps_of(nest)],
        "reads": {b.name: " ".join(_texts(array, b.dtype)) for b, array in snapshot.reads.items()},
        "result": " ".join(_texts(snapshot.result, nest.store.buffer.dtype)),
    }


def requested_values(
    snapshot: Snapshot, points: Sequence[Mapping[str, int]], cells: Sequence[tuple[str, int]]
) -> dict[str, Any]:
    """Give the value of each step at each of `points`, and the element in each of `cells`.

    A point gives each loop variable a value. A cell is a buffer's name and a position in it.
    """
    nest = snapshot.operation
    steps = []
    for point in points:
        values = snapshot.values_at(point)
        steps.append([_texts(values[step], step.dtype)[0] for step in steps_of(nest)])

    memory = {buffer.name: (array, buffer.dtype) for buffer, array in snapshot.reads.items()}
    memory[RESULT] = snapshot.result, nest.store.buffer.dtype
    elements = []
    for name, position in cells:
        array, dtype = memory[name]
        (element,) = _texts(array[position : position + 1], dtype)
        elements.append(element)
    return {"steps": steps, "cells": elements}


def _texts(array: Array, dtype: torch.dtype) -> list[str]:
    """Write each element as text, since JSON has no NaN and JavaScript's numbers lose an int64."""
    return [f"{x:.6g}" if isinstance(x, float) else str(x) for x in as_numbers(array, dtype)]
