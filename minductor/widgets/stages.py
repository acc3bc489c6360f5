"""A traced graph in; a listing of each stage out, with the FX nodes behind every line."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..codegen.targets import get_target
from ..codegen.wrapper import Module, generate
from ..debug.lineage import Lineage
from ..debug.rerun import task_statements
from ..errors import CompileError
from ..frontend.graphs import FxGraph, node_text
from ..graph_trace import GraphTrace
from ..ir.printer import extern_text, loops_text
from ..ir.program import ExternKernel
from ..ir.provenance import noting_lines
from .lines import Line, line
from .source import source_listing

STAGES = ("source", "captured", "aten", "decomposed", "simplified", "ir", "schedule", "code")

LANGUAGES = {"numba": "Numba", "triton": "Triton"}


class Listings:
    """Every listing of a trace. Graphs refer to them by position, because they share some."""

    def __init__(self, graphs: Sequence[GraphTrace], lineage: Lineage) -> None:
        self.lineage = lineage
        self.all = [source_listing(graphs, lineage)]
        self.positions: dict[int, int] = {}

    def of(self, graph: GraphTrace) -> dict[str, Any]:
        stages = {"source": 0}
        for name, stage in graph.stages.items():
            if name in STAGES and isinstance(stage, FxGraph):
                if id(stage) not in self.positions:
                    notes = _notes(graph, name)
                    self.positions[id(stage)] = self.add(self.fx_listing(stage, notes))
                stages[name] = self.positions[id(stage)]
        if "ir" not in graph.stages:  # its compilation failed
            return {"stages": stages, "targets": {}}
        loops, targets = LoopListings(graph, self.lineage), {}
        stages["ir"] = self.add(loops.ir())
        if "schedule" in graph.stages:
            stages["schedule"] = self.add(loops.schedule())
        if "code" in graph.stages:
            targets = {name: self.add(loops.code(m)) for name, m in _modules(graph).items()}
            stages["code"] = next(iter(targets.values()))
        return {"stages": stages, "targets": targets}

    def add(self, listing: list[Line]) -> int:
        self.all.append(listing)
        return len(self.all) - 1

    def fx_listing(self, stage: FxGraph, notes: Mapping[str, str]) -> list[Line]:
        return [
            line(node_text(node), [self.lineage.number(node)], note=notes.get(node.name))
            for node in stage.graph.nodes
        ]


def _notes(graph: GraphTrace, stage: str) -> dict[str, str]:
    """What was decided about the nodes or buffers of a stage, by their names."""
    action, verb = {
        "decomposed": ("rewrite", "rewritten"),
        "simplified": ("fallback", "left to ATen"),
        "ir": ("realize", "realized"),
    }.get(stage, ("", ""))
    return {d.subjects[0]: f"{verb}: {d.reason}" for d in graph.decisions if d.action == action}


def _modules(graph: GraphTrace) -> dict[str, Module]:
    """The code that ran, and then what the other built-in targets make of the same schedule."""
    code, schedule = graph.stages["code"], graph.stages["schedule"]
    used = (n for n in LANGUAGES if re.search(rf"^(from|import) {n}\b", code.source, re.MULTILINE))
    modules = {LANGUAGES.get(next(used, ""), "Python"): code}
    buffers = [buffer for plan in schedule.kernels for buffer in plan.buffers]
    for name, language in LANGUAGES.items():
        target = get_target(name)
        supported = buffers and all(target.supports(b.device, b.dtype) for b in buffers)
        if language not in modules and supported:
            try:
                modules[language] = generate(schedule, target, graph.kind)
            except CompileError as error:  # it is only an extra, so say so where it would have been
                modules[language] = Module("\n".join(f"# {s}" for s in str(error).split("\n")), [])
    return modules


class LoopListings:
    """The stages after lowering, whose lines all belong to nodes of the `simplified` graph."""

    def __init__(self, graph: GraphTrace, lineage: Lineage) -> None:
        self.graph, self.program, self.lineage = graph, graph.stages["ir"], lineage
        self.nodes = {node.name: node for node in graph.stages["simplified"].graph.nodes}
        inputs = [node.name for node in self.nodes.values() if node.op == "placeholder"]
        self.inputs = dict(zip(self.program.inputs, inputs, strict=True))
        self.output = list(self.nodes)[-1]
        # A view of a buffer has no loops of its own. It shows in the index of whatever reads it.
        computed = {origin.node for op in self.program.operations for origin in op.origins}
        self.views: dict[str, set[str]] = collections.defaultdict(set)
        for name, node in self.nodes.items():
            for operand in node.all_input_nodes:
                if operand.name not in computed and operand.op != "placeholder":
                    self.views[name] |= {operand.name, *self.views[operand.name]}

    def numbers(self, names: Iterable[str]) -> set[int]:
        names = {view for name in names for view in (name, *self.views[name])}
        return {self.lineage.number(self.nodes[name]) for name in names if name in self.nodes}

    def work_of(self, task: Any) -> set[int]:
        return self.numbers(origin.node for origin in task.origins)

    def block(self, texts: Sequence[str], notes: Mapping[str, set[str]], task: Any) -> list[Line]:
        """The lines of one loop nest or kernel. Those with no work of their own hold the rest."""
        whole = self.work_of(task)
        # A value that two graphs share remembers only the first, so notes can name strangers.
        own = [self.numbers(notes.get(text.strip(), ())) & whole for text in texts]
        lines = []
        for k, text in enumerate(texts):
            inside = set().union(*(own[j] for j in _indented_under(texts, k)))
            is_loop = text.lstrip().startswith(("for ", "if ")) and inside
            lines.append(line(text, own[k], () if own[k] else inside if is_loop else whole))
        return lines

    def ir(self) -> list[Line]:
        *texts, _, last = str(self.program).split("\n")
        realized, starts = _notes(self.graph, "ir"), [0]
        for operation in self.program.operations:
            later = range(starts[-1], len(texts))
            starts.append(next(k for k in later if texts[k].startswith(f"# {operation.name}:")) - 1)
        head, *paragraphs = (texts[a:b] for a, b in itertools.pairwise([*starts, None]))
        names = (self.inputs.get(text.split()[1].rstrip(":")) for text in head)
        lines = [line(t, self.numbers([n] if n else [])) for t, n in zip(head, names, strict=True)]
        for operation, (_, *paragraph) in zip(self.program.operations, paragraphs, strict=True):
            with noting_lines() as found:
                if isinstance(operation, ExternKernel):
                    found[paragraph[-1].strip()] = {origin.node for origin in operation.origins}
                else:
                    loops_text(operation)
            block = self.block(paragraph, found, operation)
            for text, one in zip(paragraph, block, strict=True):
                if note := realized.get(text.partition(":")[0]):
                    one["note"] = note
            lines += [line(""), *block]
        return [*lines, line(""), line(last, self.numbers([self.output]))]

    def schedule(self) -> list[Line]:
        lines, schedule = [], self.graph.stages["schedule"]
        for position, task in enumerate(schedule.tasks):
            if isinstance(task, ExternKernel):
                lines += [line(""), line(extern_text(task), self.work_of(task))]
                continue
            with noting_lines() as found:
                texts = repr(task).split("\n")
            lines += map(line, ["", *schedule.handovers(position)])
            lines += self.block(texts, found, task)
        return lines[1:] or [line(str(schedule))]

    def code(self, module: Module) -> list[Line]:
        source, schedule = module.source, self.graph.stages["schedule"]
        texts = source.rstrip("\n").split("\n")
        linked: dict[int, Line] = {}
        for kernel in module.kernels:
            first = source.count("\n", 0, source.index(kernel.source))
            block = self.block(kernel.source.split("\n"), kernel.line_nodes, kernel.plan)
            linked.update(enumerate(block, first))
        statements = task_statements(module, schedule) if "\ndef call(" in source else {}
        for position, statement in statements.items():
            task, k = schedule.tasks[position], statement.lineno - 1
            work = self.work_of(task)
            is_call = isinstance(task, ExternKernel)
            linked[k] = line(texts[k], work) if is_call else line(texts[k], within=work)
        writers = {b.name: task for task in schedule.tasks for b in task.writes}
        for k, text in enumerate(texts):
            if k not in linked:
                linked[k] = self.plumbing(text, writers)
        return [linked[k] for k in range(len(texts))]

    def plumbing(self, text: str, writers: Mapping[str, Any]) -> Line:
        """A line of the wrapper that takes the inputs, makes a buffer or returns the results."""
        if text.startswith("    return "):
            return line(text, self.numbers([self.output]))
        if text.endswith(", = args"):
            return line(text, self.numbers(self.inputs.values()))
        writer = writers.get(text.partition(" = ")[0].strip())
        return line(text, within=self.work_of(writer) if writer else ())


def _indented_under(texts: Sequence[str], k: int) -> range:
    def depth(text: str) -> int:
        return len(text) - len(text.lstrip())

    stop = k + 1
    while stop < len(texts) and depth(texts[stop]) > depth(texts[k]):
        stop += 1
    return range(k + 1, stop)
