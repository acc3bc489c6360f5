"""Draws a graph, and marks the nodes that some passes removed from it."""

from torch import fx

from ..pictures import BLUE, GREY, ORANGE, draw_graph


def draw_removed(before: fx.Graph, after: fx.Graph) -> None:
    """Draw `before`, with the nodes that `after` lacks in orange."""
    kept = {node.name for node in after.nodes}
    colours: dict[fx.Node, str] = {}

    def visit(node: fx.Node) -> None:
        # Last operands first, which puts short cuts at the top, where their arrows have room.
        for operand in reversed(node.all_input_nodes):
            if operand not in colours:
                visit(operand)
        if node.name not in kept:
            colours[node] = ORANGE
        elif node.op == "call_function":
            colours[node] = BLUE
        else:  # an input, a constant or the output
            colours[node] = GREY

    visit(before.output_node())
    draw_graph(
        sources={node: node.all_input_nodes for node in colours},
        labels={node: node.name for node in colours},
        colours=colours,
    )
