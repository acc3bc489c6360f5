"""A trace in, the explorer out: as a live widget, as a fragment of HTML, or as a saved page."""

import functools
import os
from typing import Any

from IPython import get_ipython

from ..debug.evaluation import Snapshot, evaluate
from ..debug.lineage import Lineage
from ..debug.rerun import calls_with_effects, obstacle
from ..debug.trace import Trace
from ..graph_trace import GraphTrace
from . import page
from .fusion import fusion_data, task_data
from .indices import index_data
from .live import LiveExplorer
from .memory import memory_data
from .stages import STAGES, Listings, LoopListings
from .values import caveat, embedded_values, requested_values

FORMAT = 1  # of the data; a saved page carries the scripts that read it

VIEWS = ("stages", "fusion", "index", "memory", "profile")


class Explorer:
    """What `Trace.show` returns. Jupyter displays it, and `save` writes it to a file."""

    def __init__(
        self, trace: Trace, view: str, graph: int, left: str | None, right: str | None, values: bool
    ) -> None:
        graphs = list(trace.graphs)
        if not graphs:
            raise ValueError("there is nothing to show: nothing was compiled")
        if type(graph) is not int or not -len(graphs) <= graph < len(graphs):
            raise ValueError(f"graph must be a number from 0 to {len(graphs) - 1}, not {graph!r}")
        stages = [s for s in STAGES if s == "source" or s in graphs[graph].stages]
        left = left or "source"
        right = right or stages[-2 if left == stages[-1] else -1]
        _check("view", view, list(VIEWS))
        _check("stage", left, stages)
        _check("stage", right, stages)
        self._trace, self._graphs, self._has_values = trace, graphs, values
        self._start = {"view": view, "graph": graph % len(graphs), "left": left, "right": right}
        self._snapshots: dict[int, dict[str, Snapshot]] = {}
        if view == "profile" and trace._measured is None and all(map(_is_harmless, graphs)):
            trace.profile()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that opens on this view."""
        page.write_atomically(path, page.document(page.to_json(self._data())))

    def __repr__(self) -> str:
        return repr(self._trace)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        shell, bundle = get_ipython(), {"text/plain": repr(self)}
        if shell is not None and not hasattr(shell, "kernel"):  # a terminal shows only text
            return bundle
        data = page.to_json(self._data())
        if shell is not None:
            # Jupyter shows the widget. A book, or a viewer with no kernel, shows the HTML.
            bundle |= LiveExplorer(data, self._answer)._repr_mimebundle_()[0] | bundle  # type: ignore[index]
        return {**bundle, "text/html": page.fragment(data)}

    def _data(self) -> dict[str, Any]:
        return {"format": FORMAT, "start": self._start, "profile": self._profile(), **self._views}

    def _profile(self) -> list[dict[str, Any]] | None:
        if (measured := self._trace._measured) is None:
            return None
        return [{"graph": r.graph, "step": r.step, "seconds": r.seconds} for r in measured]

    @functools.cached_property
    def _views(self) -> dict[str, Any]:
        lineage = Lineage(self._graphs)
        listings = Listings(self._graphs, lineage)
        graphs = [self._graph(graph, listings) for graph in self._graphs]
        return {"graphs": graphs, "listings": listings.all, "parents": lineage.parents}

    def _graph(self, graph: GraphTrace, listings: Listings) -> dict[str, Any]:
        data = {"kind": graph.kind, **listings.of(graph)}
        if "code" not in graph.stages:  # its compilation failed
            return data
        loops = LoopListings(graph, listings.lineage)
        left_out = {"missing": "they were left out of this page", "canAsk": True}
        values = embedded_values(graph) if self._has_values else left_out
        return data | {
            "tasks": task_data(graph, loops),
            "effects": calls_with_effects(graph),
            "obstacle": obstacle(graph),
            "fusion": fusion_data(graph, loops),
            "index": index_data(graph, loops),
            "values": values | {"caveat": caveat(graph)},
            "memory": memory_data(graph),
        }

    def _answer(self, request: dict[str, Any]) -> Any:
        """Do what a button of the live widget asks for."""
        if request["for"] == "profile":
            self._trace.profile()
            return self._profile()
        number = request["graph"]
        if number not in self._snapshots:
            self._snapshots = {number: evaluate(self._graphs[number])}  # one graph's are enough
        snapshot = self._snapshots[number][request["nest"]]
        return requested_values(snapshot, request["points"], request["cells"])


def _check(what: str, name: str, names: list[str]) -> None:
    if name not in names:
        raise ValueError(f"unknown {what} {name!r}; the {what}s are {', '.join(map(repr, names))}")


def _is_harmless(graph: GraphTrace) -> bool:
    """Whether it can be run again without being asked for."""
    return not obstacle(graph) and not calls_with_effects(graph)
