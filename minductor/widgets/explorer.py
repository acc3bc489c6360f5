"""Gathers the explorer's data from the traces of some graphs, and displays or saves it.

The explorer is a web page with five *views*, such as the stages side by side, or the plan of
memory. Python gathers all that they show as JSON, and the scripts in `static/` draw it, so the page
works with no Python behind it. In a running notebook it is also *live*: its buttons can ask
`Explorer._answer` for more. Inductor's logs are browsed with a separate tool, tlparse.
"""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

from IPython import get_ipython

from ..debug.evaluation import Snapshot, evaluate
from ..debug.lineage import Lineage
from ..debug.profile import Profiler
from ..debug.rerun import calls_with_effects, obstacle
from ..graph_trace import GraphTrace
from . import page
from .fusion import fusion_data, task_data
from .indices import index_data
from .live import Link, LiveExplorer, is_in_jupyter
from .memory import memory_data
from .stages import STAGES, Listings, LoopListings
from .values import caveat, embedded_values, missing, requested_values

FORMAT = 1  # of the data; a saved page carries the scripts that read it

VIEWS = ("stages", "fusion", "index", "memory", "profile")

Forms = dict[str, Any]  # something for each of several MIME types, such as "text/html"


class Explorer:
    """What `Trace.show` returns. Jupyter displays it, and `save` writes it to a file."""

    def __init__(
        self,
        graphs: Sequence[GraphTrace],
        profiler: Profiler,
        view: str,
        graph: int,
        left: str | None,
        right: str | None,
        values: bool,
    ) -> None:
        if not graphs:
            raise ValueError("there is nothing to show: nothing was compiled")
        if type(graph) is not int or not -len(graphs) <= graph < len(graphs):
            raise ValueError(f"graph must be a number from 0 to {len(graphs) - 1}, not {graph!r}")
        stages = [name for name in STAGES if name == "source" or name in graphs[graph].stages]
        left = left or "source"
        if not right:  # the last stage, unless that is on the left
            right = stages[-2] if left == stages[-1] else stages[-1]
        _check("view", view, list(VIEWS))
        _check("stage", left, stages)
        _check("stage", right, stages)
        self._graphs = list(graphs)  # a copy, since a trace may gain a backward graph later
        self._graphs += [inner for outer in graphs for inner in outer.subgraphs.values()]
        self._profiler = profiler
        self._has_values = values
        self._start = {"view": view, "graph": graph % len(graphs), "left": left, "right": right}
        self._snapshots: dict[int, dict[str, Snapshot]] = {}  # by graph, and then by loop nest
        if view == "profile" and profiler.latest is None and all(map(_is_harmless, graphs)):
            profiler.measure(graphs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that opens on this view."""
        page.write_atomically(path, page.document(page.to_json(self._data())))

    def __repr__(self) -> str:
        return "\n".join(str(graph) for graph in self._graphs if not graph.name)

    def _repr_mimebundle_(self, **_: Any) -> Forms | tuple[Forms, Forms]:
        """Offer Jupyter each form of the explorer, from which it picks the best it can show.

        A widget comes with metadata, which tells Colab where to find the code that draws widgets.
        """
        shell = get_ipython()
        if shell is not None and not hasattr(shell, "kernel"):  # a terminal shows only text
            return {"text/plain": repr(self)}
        if shell is not None and is_in_jupyter():  # `live.py` says why this has no widget to show
            data = page.to_json(self._data() | {"link": Link(self._answer).key})
            return {"text/plain": repr(self), "text/html": page.fragment(data)}
        data = page.to_json(self._data())
        forms = {"text/plain": repr(self), "text/html": page.fragment(data)}
        if shell is None:
            return forms
        # The host shows the widget. A book, or a viewer with no kernel, shows the HTML.
        widget, metadata = LiveExplorer(data, self._answer)._repr_mimebundle_()  # type: ignore[misc]
        return widget | forms, metadata

    def _data(self) -> dict[str, Any]:
        return {"format": FORMAT, "start": self._start, "profile": self._profile(), **self._views}

    def _profile(self) -> list[dict[str, Any]] | None:
        rows = self._profiler.latest
        if rows is None:
            return None
        return [dataclasses.asdict(row) for row in rows]

    @functools.cached_property
    def _views(self) -> dict[str, Any]:
        """The data that does not change, unlike the profile."""
        lineage = Lineage(self._graphs)
        listings = Listings(self._graphs, lineage)
        graphs = [self._graph(graph, listings) for graph in self._graphs]
        return {"graphs": graphs, "listings": listings.all, "parents": lineage.parents}

    def _graph(self, graph: GraphTrace, listings: Listings) -> dict[str, Any]:
        data = {"kind": f"{graph.kind} {graph.name}".strip(), **listings.of(graph)}
        if "code" not in graph.stages:  # its compilation failed
            return data
        loops = LoopListings(graph, listings.lineage)
        if self._has_values:
            values = embedded_values(graph)
        else:
            values = missing("they were left out of this page", can_ask=True)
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
        """Do what a button of a live explorer asks for: a profile, or a loop nest's values."""
        if request["for"] == "profile":
            self._profiler.measure(self._graphs)
            return self._profile()
        number = request["graph"]
        if number not in self._snapshots:
            self._snapshots = {number: evaluate(self._graphs[number])}  # they are large: keep one
        snapshot = self._snapshots[number][request["nest"]]
        return requested_values(snapshot, request["points"], request["cells"])


def _check(what: str, name: str, names: list[str]) -> None:
    if name not in names:
        raise ValueError(f"unknown {what} {name!r}; the {what}s are {', '.join(map(repr, names))}")


def _is_harmless(graph: GraphTrace) -> bool:
    """Whether it can be run again without being asked for."""
    return not obstacle(graph) and not calls_with_effects(graph)
