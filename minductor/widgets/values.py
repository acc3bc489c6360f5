"""The numbers that the index view shows: all of them in the page, or some of them on request."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..debug.evaluation import Snapshot, as_numbers, evaluate, every_point, loop_nests, value_count
from ..debug.rerun import calls_with_effects, obstacle
from ..graph_trace import GraphTrace
from ..ir.evaluate import Array
from ..ir.program import ExternKernel, buffers_in
from ..ir.symbols import hint
from .indices import steps_of

MAX_EMBEDDED_NUMBERS = 30_000  # for each graph; a number takes about ten bytes


def embedded_values(graph: GraphTrace) -> dict[str, Any]:
    """Every value of a small graph, by loop nest; or else the reason that they are `missing`."""
    nests = loop_nests(graph)
    buffers = [b for nest in nests for b in {*nest.reads, *nest.writes}]
    count = sum(map(value_count, nests)) + sum(hint(b.layout.extent) for b in buffers)
    if reason := obstacle(graph):
        return {"missing": reason, "canAsk": False}
    if effects := calls_with_effects(graph):
        return {"missing": f"they would take another call of {effects[0]}", "canAsk": True}
    if count > MAX_EMBEDDED_NUMBERS:
        limit = f"there are {count:,}, and a page holds {MAX_EMBEDDED_NUMBERS:,}"
        return {"missing": limit, "canAsk": True}
    try:
        snapshots = evaluate(graph) if nests else {}
    except Exception as error:  # a graph that raises is one that people will want to look at
        return {"missing": str(error).partition("\n")[0], "canAsk": False}
    return {"nests": {name: _everything(snapshot) for name, snapshot in snapshots.items()}}


def caveat(graph: GraphTrace) -> str:
    """Why running the graph again may not give the values of its first call."""
    program = graph.stages["ir"]
    written = {buffer.storage for op in program.operations for buffer in op.writes}
    calls = (op.operator for op in program.operations if isinstance(op, ExternKernel))
    if any(torch.Tag.nondeterministic_seeded in getattr(call, "tags", ()) for call in calls):
        return "Any random numbers have been drawn afresh."
    if written & {buffer.storage for buffer in buffers_in(program.inputs)}:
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
    """The steps at each of `points`, and the elements in `cells`. The result's name there is ""."""
    nest = snapshot.operation
    memory = {buffer.name: (array, buffer.dtype) for buffer, array in snapshot.reads.items()}
    memory[""] = snapshot.result, nest.store.buffer.dtype
    rows = [snapshot.values({name: np.array(i) for name, i in p.items()}) for p in points]
    return {
        "steps": [[_texts(row[step], step.dtype)[0] for step in steps_of(nest)] for row in rows],
        "cells": [_texts(memory[name][0][at : at + 1], memory[name][1])[0] for name, at in cells],
    }


def _texts(array: Array, dtype: torch.dtype) -> list[str]:
    """As text, because JSON has no NaN and JavaScript's numbers cannot hold an int64."""
    return [f"{x:.6g}" if isinstance(x, float) else str(x) for x in as_numbers(array, dtype)]
