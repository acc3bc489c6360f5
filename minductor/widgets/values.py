"""Supplies the numbers that the explorer's index view shows passing through a loop nest.

The view shows one iteration at a time: the elements that it reads, the value of each *step* (one
line of the loop's body), and the element that it writes. `debug/evaluation.py` gets these by
running the graph again. A small graph's are all *embedded* in the page. For a larger one, a live
widget requests the few that are on the screen.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..debug.evaluation import (
    Snapshot,
    as_numbers,
    evaluate,
    every_point,
    loop_nests,
    obstacle_to_values,
    value_count,
)
from ..debug.host import is_new_device
from ..debug.rerun import calls_with_effects, changed_inputs, obstacle, unwatched_inputs
from ..frontend.graphs import is_random
from ..graph_trace import GraphTrace
from ..ir.evaluate import Array
from ..ir.program import ComputedBuffer, ExternKernel
from ..ir.symbols import hint
from .indices import steps_of

MAX_EMBEDDED_NUMBERS = 30_000  # for each graph; a number takes about ten bytes
RESULT = ""  # the page's name for the buffer that a nest writes, as it is afterwards


def embedded_values(graph: GraphTrace) -> dict[str, Any]:
    """Give every value of a small graph, by loop nest, or else say why they are missing."""
    if reason := obstacle_to_values(graph):
        return missing(reason, can_ask=False)
    if effects := calls_with_effects(graph):
        return missing(f"they would take another call of {effects[0]}", can_ask=True)
    nests = loop_nests(graph)
    count = sum(map(_number_count, nests))
    if count > MAX_EMBEDDED_NUMBERS:
        limit = f"there are {count:,}, and a page holds {MAX_EMBEDDED_NUMBERS:,}"
        return missing(limit, can_ask=True)
    if changed := changed_inputs(graph):
        return missing(_changed_text(changed), can_ask=True)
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
    if obstacle(graph):
        return ""
    if unwatched := unwatched_inputs(graph):
        return f"If {_listed(unwatched)} has changed since the call, so have these values."
    if effects := calls_with_effects(graph):
        return f"These values come from another call of {effects[0]}, which may not repeat itself."
    for call in graph.stages["ir"].operations:
        is_draw = isinstance(call, ExternKernel) and is_random(call.operator)
        if is_draw and any(is_new_device(buffer.device) for buffer in call.writes):
            return "Any random numbers have been drawn afresh."  # we cannot rewind its generator
    return ""


def _changed_text(names: Sequence[str]) -> str:
    return f"{_listed(names)} was too large to copy, and has changed since the call began"


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} (like {len(names) - 1} more)"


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
    warning = ""
    if snapshot.changed_inputs:
        warning = f"These are not the call's values: {_changed_text(snapshot.changed_inputs)}."
    return {"steps": steps, "cells": elements, "warning": warning}


def _texts(array: Array, dtype: torch.dtype) -> list[str]:
    """Write each element as text, since JSON has no NaN and JavaScript's numbers lose an int64."""
    return [f"{x:.6g}" if isinstance(x, float) else str(x) for x in as_numbers(array, dtype)]
