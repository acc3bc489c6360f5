"""This module adds calls to ATen, PyTorch's own library of operators, to a program.

An operator is left to ATen if the library is faster, as it is for some matrix products and
convolutions, or if we have no *lowering* that turns it into loops. ATen takes real tensors, so each
operand that is still a formula is first *realized*: it is computed into a buffer, with the strides
that it has without a compiler. For `(x + 1).digamma()` the program is

    for i0 in range(n):
        buf0[i0] = x[i0] + 1
    buf1 = aten.digamma(buf0)

Inductor's counterparts are `ExternKernel` and `FallbackKernel`, in `ir.py`.
"""

import collections
from typing import Any

from torch import fx

from ..frontend.aliasing import declares_view
from ..frontend.decompositions import overloads
from ..frontend.graphs import reveals_a_size
from ..frontend.opaque import OpaqueCallable
from ..ir.layout import Buffer, ReinterpretView
from ..ir.program import AliasView, Binding, ExternKernel, buffers_in, current_site
from ..ir.tensors import TensorBox
from ..torch_internals.operators import OpOverload, is_mutable
from .fakes import Fakes
from .registry import aten
from .sizes import numbers_with_sources


def _aten_operators(names: str) -> set[object]:
    """Every overload of these operators, of those that this version of PyTorch has."""
    packets = [getattr(aten, name) for name in names.split() if hasattr(aten, name)]
    return set(overloads(*packets))


# These can write into a buffer of ours, which lets the wrapper reuse memory.
MATMULS = {aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default}
CONVOLUTIONS = _aten_operators("""
    convolution convolution_backward _convolution convolution_overrideable
    convolution_backward_overrideable mkldnn_convolution _nnpack_spatial_convolution
    cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu cudnn_convolution_add_relu
    miopen_convolution miopen_convolution_transpose miopen_depthwise_convolution
    miopen_convolution_relu miopen_convolution_add_relu
""")
ATTENTIONS = _aten_operators("""
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward
    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_backward
    _scaled_dot_product_efficient_attention _scaled_dot_product_efficient_attention_backward
    _scaled_dot_product_cudnn_attention _scaled_dot_product_cudnn_attention_backward
    _scaled_dot_product_fused_attention_overrideable
    _scaled_dot_product_fused_attention_overrideable_backward
    _flash_attention_forward _flash_attention_backward _native_multi_head_attention
    _efficient_attention_forward _efficient_attention_backward
    _cudnn_attention_forward _cudnn_attention_backward
""")
# ATen has tuned kernels for these, and they keep no hold on a tensor once they have returned.
LIBRARY_OPERATORS = MATMULS | CONVOLUTIONS | ATTENTIONS

ASSERTIONS = _aten_operators("""
    _assert_async _assert_scalar _assert_tensor_metadata
    _functional_assert_async _functional_assert_scalar
""")
# What comes after one of these may rely on the fact that it checks.
SIZE_ASSERTIONS = {aten._assert_scalar.default, aten.sym_constrain_range_for_size.default}


def reason_for(operator: object) -> str:
    """Say, for people, why an operator that has no lowering is left to ATen."""
    if isinstance(operator, OpaqueCallable):
        return "it is an opaque callable"
    if operator in LIBRARY_OPERATORS:
        return "ATen has a tuned library kernel for it"
    if declares_view(operator):
        return "it is a view of raw memory"
    if operator in ASSERTIONS:
        return "it is a run-time check"
    return "it has no lowering"


def in_memory(arguments: Any, reason: str) -> Any:
    """Copy a nest of lists, tuples and dicts, with each tensor in it realized."""
    if isinstance(arguments, TensorBox):
        return arguments.as_eager_tensor(reason)
    if isinstance(arguments, dict):
        return {name: in_memory(value, reason) for name, value in arguments.items()}
    if isinstance(arguments, list | tuple):
        values = [in_memory(value, reason) for value in arguments]
        return values if isinstance(arguments, list) else tuple(values)
    return arguments


def outputs_in_memory(nodes: Any, values: Any) -> list[Any]:
    """Realize a graph's results, and mark those that PyTorch must know to be views.

    In `return y, y.t()`, the first result is y's buffer itself, and the second is an `AliasView`.
    """
    if isinstance(nodes, fx.Node):  # the condition of a `while_loop` returns a bare value
        nodes, values = [nodes], [values]
    outputs = in_memory(list(values), "it is an output")
    inputs = current_site().program.inputs
    holders = collections.Counter(buffer.storage for buffer in buffers_in((outputs, inputs)))
    returned_as: dict[Buffer, fx.Node] = {}  # the one node for which a buffer itself is returned
    for position, (node, output) in enumerate(zip(nodes, outputs, strict=True)):
        if not isinstance(output, ReinterpretView) or holders[output.buffer.storage] == 1:
            continue
        is_whole = output.layout == output.buffer.layout
        if is_whole and output.buffer not in returned_as:
            returned_as[output.buffer] = node
        if not is_whole or returned_as[output.buffer] is not node:
            outputs[position] = AliasView(output.buffer, output.layout)
    return outputs


def call_aten(node: fx.Node, args: Any, kwargs: Any, reason: str, fakes: Fakes) -> Any:
    """Add a call of the node's own operator to the program, and return its results."""
    site = current_site()
    operator: Any = node.target
    args, kwargs = real_operands(node, args, kwargs, "ATen reads it", fakes)

    fake = node.meta.get("val")  # what tracing says that it returns
    value, results, bindings = receive_results(fake, fakes, is_used=bool(node.users))

    is_declared = isinstance(operator, OpOverload)  # or else we cannot tell what it does
    returns_one_known_tensor = isinstance(value, TensorBox) and not bindings
    call = ExternKernel(
        site.program.new_name("op"),
        operator,
        args,
        kwargs,
        results,
        site.origins,
        reason,
        bindings,
        mutates=tuple(buffers_in((args, kwargs))) if is_mutable(operator) else (),
        has_effect=node.is_impure() or not is_declared,
        is_barrier=bool(bindings) or reveals_a_size(node) or operator in SIZE_ASSERTIONS,
        writes_out=operator in MATMULS and returns_one_known_tensor,
        may_keep_operands=operator not in LIBRARY_OPERATORS,
    )
    add_call(call)
    return value


def add_call(call: ExternKernel) -> None:
    program = current_site().program
    program.operations.append(call)
    if call.is_barrier:
        program.last_barrier = call


def receive_results(
    fake: Any, fakes: Fakes, is_used: bool = True
) -> tuple[Any, dict[str, Any], tuple[Binding, ...]]:
    """Return the value of a call that was traced as `fake`, and its `results` and `bindings`."""
    fake_results = _by_subscripts(fake)
    if fake is None and is_used:  # it does return something, but tracing cannot say what
        fake_results = {"": None}
    numbers = []
    for subscripts, fake_result in fake_results.items():
        numbers += numbers_with_sources(fake_result, f"result{subscripts}")
    bindings = fakes.sizes.bind(numbers)  # the sizes that are new, such as that of `x.nonzero()`

    values, results = {}, {}
    for subscripts, fake_result in fake_results.items():
        value = fakes.in_memory(current_site().program.new_name("buf"), fake_result)
        values[subscripts] = value
        results[subscripts] = value.buffer if isinstance(value, TensorBox) else value
    return _nested_like(fake, values), results, tuple(bindings)


def real_operands(
    node: fx.Node, args: Any, kwargs: Any, reason: str, fakes: Fakes
) -> tuple[Any, Any]:
    """Realize a call's operands, and note their memory, which its results may share."""
    args, kwargs = in_memory((args, kwargs), reason)
    traced, real = _leaves((node.args, node.kwargs)), _leaves((args, kwargs))
    for operand, tensor in zip(traced, real, strict=False):
        if isinstance(operand, fx.Node) and isinstance(tensor, ReinterpretView):
            fakes.note_owner(operand.meta.get("val"), tensor.buffer)

    if declares_view(node.target):
        viewed = args[0]
        if isinstance(viewed, ReinterpretView) and viewed.layout != viewed.buffer.layout:
            # The graph may return both the result and the buffer, so one must lead to the other.
            args = (AliasView(viewed.buffer, viewed.layout), *args[1:])
    return args, kwargs


def _leaves(value: Any) -> list[Any]:
    """Flatten a nest of lists, tuples and dicts into one list."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return [value]
    leaves = []
    for item in value:
        leaves += _leaves(item)
    return leaves


def _by_subscripts(fake: Any, subscripts: str = "") -> dict[str, Any]:
    """Flatten a nested result. `(a, None, [b])` gives {"[0]": a, "[2][0]": b}, and `a` {"": a}."""
    if fake is None:
        return {}
    if not isinstance(fake, list | tuple):
        return {subscripts: fake}
    found = {}
    for position, item in enumerate(fake):
        found.update(_by_subscripts(item, f"{subscripts}[{position}]"))
    return found


def _nested_like(fake: Any, values: dict[str, Any], subscripts: str = "") -> Any:
    """Undo `_by_subscripts`: put `values` into lists that are nested as those of `fake` are."""
    if not isinstance(fake, list | tuple):
        return values.get(subscripts)
    return [_nested_like(item, values, f"{subscripts}[{k}]") for k, item in enumerate(fake)]
