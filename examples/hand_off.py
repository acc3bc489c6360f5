"""Hands a whole ATen graph, as plain text, to a C++ engine that knows nothing of PyTorch.

    torch.compile(f, backend=minductor, options={"post_grad_passes": [hand_off]})

The engine, in engine.cpp, builds a graph of its own from the text and runs it. The pass puts one
call to the engine in place of all the nodes. A graph that the engine cannot take is left as it
was, for minductor to compile, with a warning that says why.
"""

import ctypes
import sys
import warnings
import weakref
from collections.abc import Sequence
from operator import getitem
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from toolchain import NO_COMPILER, build, find_compiler
from torch import Tensor, fx

import minductor
from minductor.extend import make_fallback


class Refused(Exception):
    """The graph has something that the text cannot say, or that the engine cannot do."""


def describe(nodes: Sequence[fx.Node], results: Sequence[fx.Node]) -> str:
    """A line for each node: its name, its operator, its shape, and then its arguments."""
    lines = []
    for node in nodes:
        operator = "input" if node.op == "placeholder" else str(node.target)
        fake = node.meta.get("val")
        if not isinstance(fake, Tensor) or fake.dtype != torch.float32 or not fake.is_cpu:
            raise Refused(f"{node.name} ({operator}) is not one float32 tensor on the CPU")
        if node.kwargs:
            raise Refused(f"{node.name} ({operator}) has keyword arguments")
        lines.append(" ".join([node.name, operator, *map(spell, [list(fake.shape), *node.args])]))
    return "\n".join([*lines, " ".join(["return", *map(spell, results)])])


def spell(argument: Any) -> str:
    if isinstance(argument, fx.Node):
        return f"%{argument.name}"
    if isinstance(argument, list | tuple):
        return " ".join(["[", *map(spell, argument), "]"])
    if isinstance(argument, bool | int | float):
        return repr(int(argument) if isinstance(argument, bool) else argument)
    raise Refused(f"{argument!r} is not a tensor, a fixed number or a list")


class Engine:
    """One graph inside the C++ engine, as a Python callable."""

    def __init__(self, text: str, shapes: Sequence[Sequence[int]]) -> None:
        self.text, self.shapes = text, shapes
        self.library = library = build(Path(__file__).with_name("engine.cpp").read_text("utf-8"))
        library.graph_create.restype = ctypes.c_void_p
        library.last_error.restype = ctypes.c_char_p
        self.handle = ctypes.c_void_p(library.graph_create(text.encode()))
        if not self.handle:
            raise Refused(library.last_error().decode())
        weakref.finalize(self, library.graph_destroy, self.handle)

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        # The engine has no strides. PyTorch allocates the results, so that PyTorch can free them.
        inputs = [x.contiguous() for x in arguments]
        results = [torch.empty(shape, dtype=torch.float32, device="cpu") for shape in self.shapes]
        if not self.library.graph_run(self.handle, addresses(inputs), addresses(results)):
            raise RuntimeError(f"the engine failed: {self.library.last_error().decode()}")
        return results


def addresses(tensors: Sequence[Tensor]) -> Any:
    return (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))


def hand_off(graph: fx.Graph) -> None:
    """A post-grad pass. It is given the forward graph, and later the backward one."""
    *nodes, output = graph.nodes
    inputs = [node for node in nodes if node.op == "placeholder"]
    # An output that is a view must share memory as it does in eager, so PyTorch still makes it.
    results = [n for n in dict.fromkeys(map(base_of, output.all_input_nodes)) if n not in inputs]
    try:
        text = describe(nodes, results)
        engine = Engine(text, [node.meta["val"].shape for node in results])
    except Refused as reason:
        warnings.warn(f"a graph was not handed off: {reason}", stacklevel=1)
        return

    def fake(*_: Tensor) -> list[Tensor]:  # minductor gives the real results these strides
        return [torch.empty_like(node.meta["val"]) for node in results]

    with graph.inserting_before(next(node for node in graph.nodes if node not in inputs)):
        call = graph.call_function(make_fallback(engine, fake=fake), tuple(inputs))
        for position, node in enumerate(results):
            node.replace_all_uses_with(graph.call_function(getitem, (call, position)))
    graph.eliminate_dead_code()


def base_of(node: fx.Node) -> fx.Node:
    while getattr(node.target, "is_view", False):
        node = node.all_input_nodes[0]
    return node


def classify(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.softmax(F.gelu(x @ weight + bias), dim=-1)


def main() -> None:
    inputs = [torch.randn(size, requires_grad=True) for size in ((4, 8), (8, 6), (6,))]
    gradient = torch.randn(4, 6)
    compiled = torch.compile(classify, backend=minductor, options={"post_grad_passes": [hand_off]})
    with minductor.record() as trace:
        ours, eagers = (
            (y, torch.autograd.grad(y, inputs, gradient))
            for y in (compiled(*inputs), classify(*inputs))
        )
    torch.testing.assert_close(ours, eagers)
    print(trace)
    print("The result and the gradients agree with eager's.")


if __name__ == "__main__":
    if find_compiler() is None:
        sys.exit(NO_COMPILER)
    main()
