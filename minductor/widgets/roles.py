"""Says what each buffer of a graph is to its caller, for the labels in the explorer's views.

Not all that a graph returns is an output of the user's function. A forward graph also returns what
it saves for the backward graph, and that returns gradients. AOTAutograd leaves a *descriptor* of
each input and result to say which it is. Nor need a result be a buffer: for `(x + 1).t()` the loops
fill a buffer with `x + 1`, and the output is a *view*, which reads that memory with other strides.
"""

import collections
from dataclasses import dataclass, field
from typing import Any

from ..debug.sizes import known_value
from ..debug.traffic import written_operands
from ..frontend.capture import NAME_CLUTTER
from ..frontend.graphs import operator_name
from ..graph_trace import GraphTrace
from ..ir.layout import Buffer, Layout, ReinterpretView
from ..ir.printer import shape_text
from ..ir.program import ExternKernel, buffers_in
from ..ir.symbols import hint, index_text
from ..torch_internals import aot

SAVED = "saved for the backward graph"


@dataclass
class Role:
    """What one buffer is for. A temporary has no labels."""

    labels: list[str] = field(default_factory=list)
    is_result: bool = False  # whether the user gets it, or a view of it
    views: list[dict[str, Any]] = field(default_factory=list)  # the results that are views of it

    @property
    def text(self) -> str:
        return "; ".join(dict.fromkeys(self.labels))


def roles_of(graph: GraphTrace) -> collections.defaultdict[Buffer, Role]:
    """Label each buffer with where it comes from, unless loops make it, and where it goes."""
    program = graph.stages["ir"]
    roles: collections.defaultdict[Buffer, Role] = collections.defaultdict(Role)
    written = set()
    for operation in program.operations:
        if not isinstance(operation, ExternKernel):
            written.add(operation.store.buffer.storage)
            continue
        written.update(buffer.storage for buffer in buffers_in(written_operands(operation)))
        for buffer in buffers_in(operation.results):
            roles[buffer].labels.append(f"from {operator_name(operation.operator)}")
    for buffer in program.constants:
        roles[buffer].labels.append("constant")

    placeholders = graph.stages["simplified"].graph.find_nodes(op="placeholder")
    for node, given in zip(placeholders, program.inputs.values(), strict=True):
        if isinstance(given, Buffer):
            roles[given].labels.append(_input_label(node.meta.get("desc")))
            if given in written:
                roles[given].labels.append("changed in place")

    for result, name in zip(program.outputs, _result_names(graph), strict=True):
        if name and isinstance(result, Buffer | ReinterpretView):
            _label_result(roles, result, name)
    return roles


def _label_result(roles: dict[Buffer, Role], result: Buffer | ReinterpretView, name: str) -> None:
    buffer = result.buffer if isinstance(result, ReinterpretView) else result
    role, layout = roles[buffer], result.layout
    if _is_same_tensor(layout, buffer.layout):
        role.labels.append(name)
    elif name == SAVED:
        role.labels.append(f"a view of it is {SAVED}")
    else:
        role.labels.append(f"{name} is a view of it, {_layout_text(layout)}")
        role.views += _view_data(name, layout)
    if buffer.storage is not buffer:  # ATen has made the view, perhaps with another type
        label = f"a view of it is {SAVED}" if name == SAVED else f"{name} is a view of it"
        roles[buffer.storage].labels.append(label)
    if name != SAVED:
        role.is_result = roles[buffer.storage].is_result = True


def _is_same_tensor(a: Layout, b: Layout) -> bool:
    """Whether they put each element in the same place. The stride of a size of 1 is never used."""
    if a.size != b.size or a.offset != b.offset:
        return False
    return all(n == 1 or s == t for n, s, t in zip(a.size, a.stride, b.stride, strict=True))


def _layout_text(layout: Layout) -> str:
    text = f"with size {shape_text(layout.size)} and strides {shape_text(layout.stride)}"
    return text if layout.offset == 0 else f"{text}, from element {index_text(layout.offset)}"


def _view_data(name: str, layout: Layout) -> list[dict[str, Any]]:
    """Give the page what it needs to find an element in a view, unless that depends on data."""
    if any(known_value(n) is None for n in (*layout.size, *layout.stride, layout.offset)):
        return []
    size, stride = [hint(n) for n in layout.size], [hint(n) for n in layout.stride]
    return [{"name": name, "size": size, "stride": stride, "offset": hint(layout.offset)}]


def _input_label(descriptor: object) -> str:
    if isinstance(descriptor, aot.TangentAOTInput):
        return "input, the gradient of a forward result"
    return "input"


def _result_names(graph: GraphTrace) -> list[str]:
    """Name each result of a graph. One that is returned only for PyTorch's own use gets ""."""
    count = len(graph.stages["ir"].outputs)
    descriptors = graph.stages["simplified"].graph.output_node().meta.get("desc") or ()
    if graph.name or len(descriptors) != count:  # a subgraph, or the work of a user's partition_fn
        return ["returned value"] * count
    has_several = sum(isinstance(each, aot.PlainAOTOutput) for each in descriptors) > 1
    names = []
    for descriptor in descriptors:
        if isinstance(descriptor, aot.PlainAOTOutput):
            names.append(f"output {descriptor.idx}" if has_several else "output")
        elif isinstance(descriptor, aot.SAVED_OUTPUTS):
            names.append(SAVED)
        elif isinstance(descriptor, aot.GradAOTOutput):
            names.append(f"gradient of {_users_name(graph, descriptor.grad_of)}")
        elif isinstance(descriptor, aot.InputMutationAOTOutput):
            names.append(f"new value of {_users_name(graph, descriptor.mutated_input)}")
        elif isinstance(descriptor, aot.IntermediateBaseAOTOutput):
            names.append("")  # the outputs that are views of it are returned too
        else:
            names.append("returned value")
    return names


def _users_name(graph: GraphTrace, descriptor: object) -> str:
    """Give the name that the user's code has for an input of Dynamo's graph."""
    inputs = graph.stages["captured"].graph.find_nodes(op="placeholder")
    if type(descriptor) is aot.PlainAOTInput and descriptor.idx < len(inputs):
        return NAME_CLUTTER.sub("", inputs[descriptor.idx].name) or "an input"
    return "an input"
