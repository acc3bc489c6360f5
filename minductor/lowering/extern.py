"""Calls to ATen: for matrix products, convolution and attention, and for whatever has no lowering.

Operands are realized with the strides that they have in eager. Inductor's counterparts are
`ExternKernel` and `FallbackKernel` in `ir.py`.
"""

import collections
from collections.abc import Sequence
from typing import Any

from torch import fx

from ..frontend.opaque import OpaqueCallable
from ..ir.layout import Buffer, ReinterpretView
from ..ir.program import LIBRARY_CALL, AliasView, ExternKernel, buffers_in, current_site
from ..ir.tensors import TensorBox
from .fakes import Fakes
from .registry import aten
from .sizes import readings

# These can write into a buffer of ours, which lets the wrapper reuse memory.
MATMULS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
ASSERTIONS = (aten._assert_scalar.default, aten.sym_constrain_range_for_size.default)


def reason_for(operator: Any) -> str:
    if isinstance(operator, OpaqueCallable):
        return "it is an opaque callable"
    if operator in MATMULS or any(word in str(operator) for word in ("convolution", "attention")):
        return LIBRARY_CALL
    if getattr(operator, "is_view", False):
        return "it is a view of raw memory"
    return "it is a run-time check" if "assert" in str(operator) else "it has no lowering"


def in_memory(arguments: Any, reason: str) -> Any:
    """`arguments`, with each tensor replaced by a real one."""
    if isinstance(arguments, TensorBox):
        return arguments.as_eager_tensor(reason)
    if isinstance(arguments, dict):
        return {name: in_memory(value, reason) for name, value in arguments.items()}
    if isinstance(arguments, list | tuple):
        values = [in_memory(value, reason) for value in arguments]
        return values if isinstance(arguments, list) else tuple(values)
    return arguments


def outputs_in_memory(nodes: Any, values: Sequence[Any]) -> list[Any]:
    """A graph's results as real tensors. Those that share memory become views of one tensor."""
    outputs = in_memory(list(values), "it is an output")
    inputs = current_site().program.inputs
    holders = collections.Counter(buffer.storage for buffer in buffers_in((outputs, inputs)))
    returned_as: dict[Buffer, Any] = {}  # the node for which a buffer itself is returned
    for position, (node, output) in enumerate(zip(nodes, outputs, strict=True)):
        if isinstance(output, ReinterpretView) and holders[output.buffer.storage] > 1:
            is_whole = output.layout == output.buffer.layout
            if not is_whole or returned_as.setdefault(output.buffer, node) is not node:
                outputs[position] = AliasView(output.buffer, output.layout)
    return outputs


def call_aten(node: fx.Node, args: Any, kwargs: Any, reason: str, fakes: Fakes) -> Any:
    """Add a call of the node's own operator to the program, and return its results."""
    site, operator, fake = current_site(), node.target, node.meta.get("val")
    args, kwargs = in_memory((args, kwargs), "ATen reads it")
    for operand, real in zip(_leaves((node.args, node.kwargs)), _leaves((args, kwargs))):  # noqa: B905
        if isinstance(operand, fx.Node) and isinstance(real, ReinterpretView):
            fakes.note_owner(operand.meta.get("val"), real.buffer)

    places = _places(fake) if fake is not None or not node.users else {"": None}  # type unknown
    found = (pair for place in places for pair in readings(places[place], f"result{place}"))
    bindings = fakes.sizes.bind(found)
    values = {place: _result(one, fakes) for place, one in places.items()}
    results = {p: v.buffer if isinstance(v, TensorBox) else v for p, v in values.items()}

    schema = getattr(operator, "_schema", None)
    mutates = schema is not None and schema.is_mutable
    is_plain = isinstance(values.get(""), TensorBox) and not bindings
    viewed = args[0] if getattr(operator, "is_view", False) else None
    if isinstance(viewed, ReinterpretView) and viewed.layout != viewed.buffer.layout:
        # Its result may be returned beside the buffer.
        args = (AliasView(viewed.buffer, viewed.layout), *args[1:])
    call = ExternKernel(
        site.program.new_name("op"),
        operator,
        args,
        kwargs,
        results,
        site.origins,
        reason,
        tuple(bindings),
        mutates=tuple(buffers_in((args, kwargs))) if mutates else (),
        has_effect=node.is_impure() or schema is None,
        is_barrier=bool(bindings) or "unbacked_bindings" in node.meta or operator in ASSERTIONS,
        writes_out=operator in MATMULS and is_plain,
    )
    site.program.operations.append(call)
    if call.is_barrier:
        site.program.last_barrier = call
    return _rebuild(fake, values)


def _result(fake: Any, fakes: Fakes) -> Any:
    name = current_site().program.new_name("buf")
    return fakes.in_memory(name, fake)


def _leaves(value: Any) -> list[Any]:
    items = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, list | tuple | dict)
    return [leaf for item in items for leaf in _leaves(item)] if is_nested else [value]


def _places(fake: Any, place: str = "") -> dict[str, Any]:
    """Each value in a nested result, by the subscripts that reach it."""
    if not isinstance(fake, list | tuple):
        return {} if fake is None else {place: fake}
    return {k: v for i, item in enumerate(fake) for k, v in _places(item, f"{place}[{i}]").items()}


def _rebuild(fake: Any, values: dict[str, Any], place: str = "") -> Any:
    if not isinstance(fake, list | tuple):
        return values.get(place)
    return [_rebuild(item, values, f"{place}[{i}]") for i, item in enumerate(fake)]
