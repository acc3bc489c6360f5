"""What `compare_with_inductor` returns, and how that looks as text and in a web page."""

import html
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..records import GraphKind, Origin
from .trace import Trace

# The parts of a side, in the order of the pipeline.
TITLES = {
    "graph": "ATen graph",
    "ir": "Loop IR",
    "groups": "Fusion groups",
    "kernels": "Kernels",
    "code": "Whole module",
}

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
    def of_call(operation: str, called: str) -> "Group":
        """`called` is a name such as `aten.mm.default`, of which we keep `mm`."""
        return Group((operation,), (called.split(".")[:2][-1],), is_call=True)

    def __str__(self) -> str:
        kind = "call " if self.is_call else "loops"
        return f"{kind} {' '.join(self.operations)}: {', '.join(self.operators)}".rstrip(": ")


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
        return "\n".join(filter(None, [self.note, _text(self, "groups")]))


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
        """The same, but showing only these of "graph", "ir", "groups", "kernels" and "code"."""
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
            for part in self._parts or ("ir", "groups", "kernels"):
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
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{FRAME}">{"".join(blocks)}</div>'


def _sides(graph: GraphComparison) -> dict[str, Side]:
    return {"minductor": graph.minductor, "Inductor": graph.inductor}


def _text(side: Side, part: str) -> str:
    texts: dict[str, Any] = {
        "groups": "\n".join(map(str, side.groups)),
        "kernels": "\n\n".join(f"# {name}\n{source}" for name, source in side.kernels.items()),
    }
    return texts.get(part, getattr(side, part)) or "(none)"


def _side_by_side(graph: GraphComparison, part: str, is_open: bool) -> str:
    style = LISTING + (";white-space:pre-wrap" if part == "groups" else "")
    columns = "".join(
        f'<div style="{COLUMN}">{_element("div", LABEL, name)}'
        f"{_element('pre', style, _text(side, part))}</div>"
        for name, side in _sides(graph).items()
    )
    summary = _element("summary", "cursor:pointer;padding:.2em 0", TITLES[part])
    opening = "<details open>" if is_open else "<details>"
    return f'{opening}{summary}<div style="{COLUMNS}">{columns}</div></details>'


def _element(tag: str, style: str, text: str) -> str:
    return f'<{tag} style="{style}">{html.escape(text)}</{tag}>'
