"""Names a graph by all that decides its compiled code, so that the cache never gives a stale one.

That is the graph, its inputs, the options, PyTorch's settings, the machine, and the compiler
itself. `describe` writes each as text, and the key is a hash of the text. It accepts only values
that it can describe in full, and raises `Uncacheable` for any other. A user's function is such a
value: it may do something else tomorrow under the same name.

Inductor's counterpart is `FxGraphHashDetails`, in `codecache.py`.
"""

import dataclasses
import enum
import inspect
import os
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, fx

from ..options import Options
from ..runtime import cache
from ..torch_internals import settings, sizes
from ..torch_internals.aot import held_tensors
from ..torch_internals.operators import HigherOrderOperator, OpOverload, OpOverloadPacket
from ..torch_internals.tensors import is_zero_tensor, storage_id, view_base
from .originals import SOURCE_HASH

# Values whose `repr` says all that there is to say.
NUMBERS = (bool, int, float, complex, torch.SymBool, torch.SymInt, torch.SymFloat)
CONSTANTS = (
    str,
    types.NoneType,
    types.EllipsisType,
    torch.dtype,
    torch.layout,
    torch.memory_format,
)

# Whose functions and classes are settled by the versions of Python and PyTorch.
LIBRARIES = ("builtins", "math", "operator", "_operator", "torch")
TORCH_DIRECTORY = os.path.dirname(torch.__file__) + os.sep
# PyTorch's own operators. A custom operator is traced through Python that its author may change.
NAMESPACES = ("aten", "prims")
# The higher-order operators whose bodies are subgraphs, and so are described with the graph.
WITH_SUBGRAPHS = """
    associative_scan autograd_function_apply cond flex_attention invoke_subgraph map_impl scan
    tag_activation_checkpoint while_loop wrap_with_autocast wrap_with_set_grad_enabled
"""

# The notes in a graph's or a node's `meta` that say where it came from, or what follows from the
# rest. Any other note may steer tracing.
IDLE_NOTES = """
    backend_id creation_timestamp dynamo_compile_id dynamo_flat_name_to_original_fqn example_value
    grapharg nn_module_stack seq_nr source_fn_stack stack_trace
"""


class Uncacheable(Exception):
    """A compile cannot use the cache. The message says why."""


def graph_key(module: fx.GraphModule, inputs: Sequence[Any], options: Options) -> str:
    """The name of the cache's entry for a graph that Dynamo has just captured."""
    chosen = {option.name: getattr(options, option.name) for option in dataclasses.fields(options)}
    # `cache.key` adds the processor, and the versions of Python and Numba.
    libraries = [sys.modules.get(name) for name in ("torch", "triton", "sympy")]
    versions = [str(library.__version__) for library in libraries if library]
    compiler = SOURCE_HASH, versions, torch.version.git_version
    program = _graphs(module), _inputs(module, inputs), sizes.known_facts()
    return cache.key(describe(("graph", compiler, chosen, settings.for_tracing(), program)))


def describe(value: Any) -> str:
    """Text that is the same in every process, and differs for any value that acts otherwise."""
    kind = type(value)
    if kind in NUMBERS or kind in CONSTANTS:
        return repr(value)
    if kind is fx.Node:
        return f"%{value.name}"
    if kind is torch.device:
        model = torch.cuda.get_device_name(value) if value.type == "cuda" else ""
        return f"{value!r} {model}"
    if kind is slice:
        return f"slice {describe((value.start, value.stop, value.step))}"
    if isinstance(value, list | tuple):
        return f"{kind.__name__}({', '.join(map(describe, value))})"
    if isinstance(value, Mapping):
        return f"mapping {describe(list(value.items()))}"
    if isinstance(value, sympy.Basic):
        return f"sympy {value}"
    if callable(value):
        return _callable(value)
    if _is_from_library(kind) and isinstance(value, enum.Enum):
        return repr(value)
    if _is_from_library(kind) and dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return f"{kind.__name__} {describe(parts)}"
    raise Uncacheable(f"it depends on an object of the class {kind.__name__}")


def _callable(function: Any) -> str:
    """Describe an operator, a function or a class, if it is Python's or PyTorch's own."""
    if isinstance(function, OpOverload | OpOverloadPacket):
        if str(function).partition(".")[0] in NAMESPACES:
            return f"operator {function}"
    elif isinstance(function, HigherOrderOperator):
        if function.name() in WITH_SUBGRAPHS.split():
            return f"operator {function.name()}"
    elif inspect.isfunction(function):
        # Go by its code, since a wrapper takes the name of what it wraps. And PyTorch's own wrapper
        # may have a user's function among the variables that it encloses.
        code = function.__code__
        if code.co_filename.startswith(TORCH_DIRECTORY):
            enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
            file = code.co_filename.removeprefix(TORCH_DIRECTORY)
            return f"function {describe((file, code.co_firstlineno, code.co_name, enclosed))}"
    elif inspect.ismethoddescriptor(function) and hasattr(function, "__objclass__"):
        return f"method {function.__name__} of {describe(function.__objclass__)}"
    elif (inspect.isbuiltin(function) or inspect.isclass(function)) and _is_from_library(function):
        return f"{function.__module__}.{function.__qualname__}"
    raise Uncacheable(f"it depends on {getattr(function, '__name__', type(function).__name__)}")


def _is_from_library(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] in LIBRARIES


def _graphs(module: fx.GraphModule) -> list[Any]:
    """The nodes of Dynamo's graph, and those of each subgraph, such as a branch of a `cond`."""
    graphs = []
    for name, part in module.named_modules():
        if not isinstance(part, fx.GraphModule):
            raise Uncacheable(f"it calls the module {name}")
        described = dict(part.named_children()) | (held_tensors(part) if part is module else {})
        for node in part.graph.find_nodes(op="get_attr"):
            if node.target not in described:
                raise Uncacheable(f"it holds the object {node.target}")
        graphs.append((name, _notes(part.meta), [_node(node) for node in part.graph.nodes]))
    return graphs


def _node(node: fx.Node) -> list[Any]:
    facts: list[Any] = [node.name, node.op, node.target, node.args, node.kwargs, _notes(node.meta)]
    if node.op == "call_method":  # a user can give tensors a new method, or replace one
        facts.append(getattr(Tensor, str(node.target), None))
    return facts


def _notes(meta: Mapping[str, Any]) -> dict[str, Any]:
    return {name: note for name, note in meta.items() if name not in IDLE_NOTES.split()}


def _inputs(module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
    """The layout of each input, which of its sizes are symbolic, and which inputs share memory.

    A tensor that the graph holds is an input too, so its values can change without a compile.
    """
    nodes = module.graph.find_nodes(op="placeholder")
    fakes = [node.meta["example_value"] for node in nodes]
    facts: list[Any] = [[_metadata(x) for x in fakes if isinstance(x, Tensor)]]
    first_user: dict[int, int] = {}  # for each storage, the position of the first input in it
    for position, x in enumerate([*held_tensors(module).values(), *inputs]):
        if not isinstance(x, Tensor):
            facts.append(x)
            continue
        if type(x) not in (Tensor, torch.nn.Parameter):  # it is traced through Python of its own
            raise Uncacheable(f"an input is of the subclass {type(x).__name__}")
        storage, base = x.untyped_storage(), view_base(x)
        memory = first_user.setdefault(storage_id(storage), position), storage.nbytes()
        facts.append([type(x), memory, _metadata(x), None if base is None else _metadata(base)])
    return facts


def _metadata(x: Tensor) -> list[Any]:
    if x.layout != torch.strided or x.is_nested:
        raise Uncacheable("an input is sparse or nested")
    layout = [x.shape, x.stride(), x.storage_offset(), x.dtype, x.device]
    autograd = [x.requires_grad, x.is_leaf, x.is_inference()]
    return [*layout, *autograd, x.is_conj(), x.is_neg(), is_zero_tensor(x)]
