"""Defines what `compare_with_inductor` returns, and prints that as text or as HTML.

A `Comparison` holds a `GraphComparison` for each graph. That holds a `Side` for each of the two
compilers, and a side has five *parts*, from the graph to the generated code.
"""

import html
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..frontend.graphs import operator_name
from ..records import GraphKind, Origin
from ..torch_internals.operators import OpOverload
from ..trace import Trace

# The parts of a side, in the order of the pipeline.
TITLES = {
    "graph": "ATen graph",
    "ir": "Loop IR",
    "groups": "Fusion groups",
    "kernels": "Kernels",
    "code": "Whole module",
}
PRINTED_PARTS = ("ir", "groups", "kernels")  # as text, unless `show` chooses others

# The colours are the page's own, or see-through, so they suit any theme.
FRAME = "width:100%;contain:inline-size;margin-bottom:.6em"
COLUMNS = "display:grid;grid-template-columns:repeat(auto-fit,minmax(min(19em,100%),1fr));gap:.5em"
COLUMN = "min-width:0;border:1px solid #8885;border-radius:6px;background:#8881"
LABEL = "padding:.2em .7em;border-bottom:1px solid #8885;font-size:.85em;font-weight:600"
LISTING = (
    "margin:0;padding:.6em .7em;border:0;background:none;color:inherit;box-shadow:none;"
    "font-size:12px;line-height:1.45;white-space:pre;overflow:auto;max-height:34em"
)


@dataclass(frozen=True)
class Group:
    """Operations that were fused, or one call to a library."""

    operations: tuple[str, ...]  # by their names in the loop IR
    operators: tuple[str, ...]  # those that the loops came from, or the one that is called
    is_call: bool

    @staticmethod
    def of_loops(operations: Iterable[str], origins: Iterable[Origin]) -> "Group":
        operators = dict.fromkeys(origin.called for origin in origins if origin.called)
        return Group(tuple(operations), tuple(operators), is_call=False)

    @staticmethod
    def of_call(operation: str, called: object) -> "Group":
        if isinstance(called, OpOverload):
            name = called.overloadpacket.__name__  # "mm" for aten.mm.default
        else:
            name = operator_name(called)
        return Group((operation,), (name,), is_call=True)

    def __str__(self) -> str:
        kind = "call " if self.is_call else "loops"
        text = f"{kind} {' '.join(self.operations)}"
        if self.operators:
            text += f": {', '.join(self.operators)}"
        return text


@dataclass(frozen=True, repr=False)
class Side:
    """What one compiler made of one graph. Each compiler numbers its operations for itself."""

    graph: str = ""  # after the graph passes
    ir: str = ""  # before fusion
    groups: tuple[Group, ...] = ()  # in the order in which they run
    kernels: Mapping[str, str] = field(default_factory=dict)  # the source, by name
    code: str = ""
    note: str = ""  # why something is missing, or is not quite what would run

    def __repr__(self) -> str:
        groups = _text(self, "groups")
        return f"{self.note}\n{groups}" if self.note else groups


@dataclass(frozen=True)
class GraphComparison:
    kind: GraphKind
    minductor: Side
    inductor: Side


@dataclass(frozen=True, repr=False)
class Comparison:
    """Both compilers' versions of each graph, and minductor's whole trace, with its result."""

    graphs: list[GraphComparison]
    trace: Trace
    _parts: tuple[str, ...] = ()  # those that `show` chose

    def show(self, *parts: str) -> "Comparison":
        """Return a copy that shows only these of "graph", "ir", "groups", "kernels" and "code"."""
        for part in parts:
            if part not in list(TITLES):
                raise ValueError(f"unknown part {part!r}; the parts are {list(TITLES)}")
        return replace(self, _parts=parts)

    def __repr__(self) -> str:
        lines = []
        for graph in self.graphs:
            lines.append(f"{graph.kind} graph")
            if graph.inductor.note:
                lines.append(textwrap.indent(graph.inductor.note, "  "))
            for part in self._parts or PRINTED_PARTS:
                for name, side in _sides(graph).items():
                    text = textwrap.indent(_text(side, part), "    ")
                    lines += [f"  {TITLES[part]}: {name}", text]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        blocks = []
        for graph in self.graphs:
            if len(self.graphs) > 1:
                blocks.append(f"<div><strong>{graph.kind.capitalize()} graph</strong></div>")
            if graph.inductor.note:
                blocks.append(_element("div", "white-space:pre-wrap", graph.inductor.note))
            for part in self._parts or TITLES:
                is_open = bool(self._parts) or part == "groups"
                blocks.append(_side_by_side(graph, part, is_open))
        # The classes stop a notebook from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{FRAME}">{"".join(blocks)}</div>'


def _sides(graph: GraphComparison) -> dict[str, Side]:
    return {"minductor": graph.minductor, "Inductor": graph.inductor}


def _text(side: Side, part: str) -> str:
    if part == "groups":
        text = "\n".join(map(str, side.groups))
    elif part == "kernels":
        text = "\n\n".join(f"# {name}\n{source}" for name, source in side.kernels.items())
    else:
        text = getattr(side, part)
    return text or "(none)"


def _side_by_side(graph: GraphComparison, part: str, is_open: bool) -> str:
    """Write one part as a section that can be folded away, with a column for each compiler."""
    style = LISTING
    if part == "groups":  # unlike code, these lines can be wrapped
        style += ";white-space:pre-wrap"
    columns = ""
    for name, side in _sides(graph).items():
        label = _element("div", LABEL, name)
        listing = _element("pre", style, _text(side, part))
        columns += f'<div style="{COLUMN}">{label}{listing}</div>'
    summary = _element("summary", "cursor:pointer;padding:.2em 0", TITLES[part])
    opening = "<details open>" if is_open else "<details>"
    return f'{opening}{summary}<div style="{COLUMNS}">{columns}</div></details>'


def _element(tag: str, style: str, text: str) -> str:
    return f'<{tag} style="{style}">{html.escape(text)}</{tag}>'
