"""A Sphinx directive that lists the supported operators, from the compiler's own tables."""

import collections
from collections.abc import Iterable
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from minductor import Options
from minductor.frontend.decompositions import decomposition_table, overloads
from minductor.lowering.registry import LOWERINGS


def names(operators: Iterable[Any], namespace: str) -> list[str]:
    """An operator's name alone if all its overloads are there, and otherwise each one's."""
    found = collections.defaultdict(set)
    for operator in operators:
        if operator.namespace == namespace:
            found[operator.overloadpacket].update(
                set(overloads(operator.overloadpacket)) & {operator}
            )
    spelled = (
        [packet] if present == set(overloads(packet)) else present
        for packet, present in found.items()
    )
    return sorted(str(one).partition(".")[2] for group in spelled for one in group)


class OperatorTable(SphinxDirective):
    """Takes `lowered` or `decomposed`, and a namespace."""

    required_arguments = 2

    def run(self) -> list[nodes.Node]:
        how, namespace = self.arguments
        table = {"lowered": LOWERINGS, "decomposed": decomposition_table(Options())}[how]
        paragraph = nodes.paragraph()
        for name in names(table, namespace):
            paragraph += [nodes.literal(text=name), nodes.Text(" ")]
        return [paragraph]


def setup(app: Sphinx) -> None:
    app.add_directive("operators", OperatorTable)
