"""Makes a listing of each stage of a trace, with the FX nodes behind every line.

The stages up to `simplified` are FX graphs, which have a line for each node. The later ones print
themselves as lines that are tagged with the names of nodes: see `ir/lines.py`.
"""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..codegen.choosing import fuses_attention
from ..codegen.kernel import OptimisedKernels
from ..codegen.module import Module
from ..codegen.targets import get_target
from ..codegen.wrapper import generate
from ..debug.lineage import Lineage
from ..errors import CompileError
from ..frontend.graphs import FxGraph, node_text
from ..graph_trace import GraphTrace, Stages
from ..ir import lines as printed
from ..ir.program import Operation
from ..records import Action
from ..scheduler.plan import KernelPlan
from .lines import Line, line
from .source import source_listing

STAGES = ("source", *Stages.__annotations__)

LANGUAGES = {"numba": "Numba", "triton": "Triton"}  # by the names of their targets


class Listings:
    """Every listing of a trace. Graphs refer to them by position, because they share some."""

    def __init__(self, graphs: Sequence[GraphTrace], lineage: Lineage) -> None:
        self.lineage = lineage
        self.all = [source_listing(graphs, lineage)]
        self.positions: dict[int, int] = {}  # of the FX graphs, by their ids

    def of(self, graph: GraphTrace) -> dict[str, Any]:
        """The position of each stage's listing. The last two stages have one for each target."""
        stages = {"source": 0, **self.fx_stages(graph)}
        targets: dict[str, dict[str, int]] = {}
        if "ir" not in graph.stages:  # its compilation failed
            return {"stages": stages, "targets": targets}
        loops = LoopListings(graph, self.lineage)
        realized = _notes(graph, "realize", "realized")
        stages["ir"] = self.add(loops.listing(graph.stages["ir"].lines, realized))
        if "planned" in graph.stages:
            stages["planned"] = self.add(loops.listing(graph.stages["planned"].lines))
        if "schedule" in graph.stages:
            stages["schedule"] = self.add(loops.listing(graph.stages["schedule"].lines))
        if "code" in graph.stages:
            ran = _language(graph.stages["code"])
            targets[ran] = self.target_stages(graph.stages["code"], loops)
            for language, name in _other_targets(graph, ran).items():
                targets[language] = self.what_if(graph, name, loops)
            stages |= targets[ran]
        return {"stages": stages, "targets": targets}

    def add(self, listing: list[Line]) -> int:
        self.all.append(listing)
        return len(self.all) - 1

    def fx_stages(self, graph: GraphTrace) -> dict[str, int]:
        notes = {
            "decomposed": _notes(graph, "rewrite", "rewritten"),
            "simplified": _notes(graph, "fallback", "left to ATen"),
        }
        positions = {}
        for name, stage in graph.stages.items():
            if isinstance(stage, FxGraph):
                if id(stage) not in self.positions:
                    listing = self.fx_listing(stage, notes.get(name, {}))
                    self.positions[id(stage)] = self.add(listing)
                positions[name] = self.positions[id(stage)]
        return positions

    def fx_listing(self, stage: FxGraph, notes: Mapping[str, str]) -> list[Line]:
        return [
            line(node_text(node), [self.lineage.number(node)], note=notes.get(node.name))
            for node in stage.graph.nodes
        ]

    def target_stages(
        self, module: Module, loops: "LoopListings", heading: Sequence[Line] = ()
    ) -> dict[str, int]:
        optimised = OptimisedKernels(module.wrapper.kernels)
        return {
            "optimised": self.add([*heading, *loops.listing(optimised.lines)]),
            "code": self.add([*heading, *loops.listing(module.lines)]),
        }

    def what_if(self, graph: GraphTrace, target: str, loops: "LoopListings") -> dict[str, int]:
        """What a target that did not run would make of the same schedule."""
        try:
            chosen, kind = get_target(target), graph.kind
            inner = [generate(g.stages["schedule"], chosen, kind) for g in graph.subgraphs.values()]
            module = generate(graph.stages["schedule"], chosen, kind, [m.wrapper for m in inner])
        except CompileError as error:  # it is only an extra, so say so where it would have been
            position = self.add([line(f"# {text}") for text in str(error).split("\n")])
            return {"optimised": position, "code": position}
        heading = []
        for plan in graph.stages["schedule"].kernels:
            if plan.kind == "attention" and not fuses_attention(get_target(target), plan.device):
                heading.append(line(f"# This target would not itself make {plan.name} one kernel."))
        return self.target_stages(module, loops, heading)


def _notes(graph: GraphTrace, action: Action, verb: str) -> dict[str, str]:
    """The decisions of one kind, by the names of the nodes or buffers that they were about."""
    return {d.subjects[0]: f"{verb}: {d.reason}" for d in graph.decisions if d.action == action}


def _language(module: Module) -> str:
    return module.kernels[0].code.language if module.kernels else "Python"


def _other_targets(graph: GraphTrace, ran: str) -> dict[str, str]:
    """The built-in targets that could have taken all of this graph's kernels, by language."""
    buffers = []
    for plan in graph.stages["schedule"].kernels:
        buffers += plan.buffers
    others = {}
    for name, language in LANGUAGES.items():
        supports = get_target(name).supports
        if language != ran and buffers and all(supports(b.device, b.dtype) for b in buffers):
            others[language] = name
    return others


class LoopListings:
    """The stages after lowering, whose lines all belong to nodes of the `simplified` graph."""

    def __init__(self, graph: GraphTrace, lineage: Lineage) -> None:
        self.lineage = lineage
        self.nodes = {node.name: node for node in graph.stages["simplified"].graph.nodes}
        computed: set[str] = set()
        for operation in graph.stages["ir"].operations:
            computed |= printed.nodes_of(operation.origins)
        # A view of a buffer has no loops of its own. It shows in the index of whatever reads it.
        self.views_read_by: dict[str, set[str]] = collections.defaultdict(set)
        for name, node in self.nodes.items():
            for operand in node.all_input_nodes:
                if operand.name not in computed and operand.op != "placeholder":
                    self.views_read_by[name] |= {operand.name, *self.views_read_by[operand.name]}

    def numbers(self, names: Iterable[str]) -> set[int]:
        """The lineage's numbers for these nodes, and for the views that they read."""
        shown = set(names)
        for name in list(shown):
            shown |= self.views_read_by[name]
        return {self.lineage.number(self.nodes[name]) for name in shown if name in self.nodes}

    def work_of(self, task: Operation | KernelPlan) -> set[int]:
        return self.numbers(printed.nodes_of(task.origins))

    def listing(
        self, lines: Iterable[printed.Line], notes: Mapping[str, str] | None = None
    ) -> list[Line]:
        """`notes` are shown beside the declarations of the buffers that they name."""
        listing = []
        for one in lines:
            note = notes.get(one.declares) if notes else None
            nodes, within = self.numbers(one.nodes), self.numbers(one.within)
            listing.append(line(one.text, nodes, within, note=note))
        return listing
