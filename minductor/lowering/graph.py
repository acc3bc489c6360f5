"""An FX graph in, a `Program` of loops and ATen calls out. Inductor's is `graph.py`.

The walk calls one lowering for each node, and decides which results stay formulas, to be inlined
into their users, and which are realized.
"""

import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from ..errors import blame
from ..frontend.aliasing import mutates, sees_storage
from ..frontend.decompositions import overloads
from ..frontend.graphs import FxGraph, origin
from ..frontend.opaque import OpaqueCallable
from ..ir.layout import Layout
from ..ir.printer import identifier
from ..ir.program import Program, Site, lowering_at
from ..ir.symbols import hint
from ..ir.tensors import Pointwise, TensorBox
from ..options import Options
from ..records import Origin, unique_origins
from . import declining, extern
from .assumptions import Assumptions
from .fakes import Fakes, Supports
from .registry import LOWERINGS, Decline, pointwise_result
from .sizes import SYMBOLIC, readings

# Inlining is recursion, so a long chain of operators has to be cut somewhere.
MAX_INLINING_DEPTH = 32


def lower(stage: FxGraph, options: Options, supports: Supports) -> Program:
    return GraphLowering(stage, options, supports).run()


def boxes_in(values: Any) -> list[TensorBox]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, TensorBox)]


class GraphLowering:
    def __init__(self, stage: FxGraph, options: Options, supports: Supports) -> None:
        self.stage, self.options = stage, options
        self.program = Program(options)
        self.fakes = Fakes(supports)
        self.lowerings = dict(LOWERINGS)
        for target, lowering in options.lowerings.items():
            self.lowerings.update(dict.fromkeys(overloads(target), lowering))
        self.values: dict[fx.Node, Any] = {}  # of the nodes that still have users to come
        self.uses_left = {node: len(node.users) for node in stage.graph.nodes}
        self.depths: dict[TensorBox, int] = {}
        self.sees_storage = any(map(sees_storage, stage.graph.nodes))
        self.assumptions = Assumptions(stage.graph)
        self.since_mutation: list[fx.Node] = []  # earlier nodes' values are all in memory

    def run(self) -> Program:
        placeholders = self.stage.graph.find_nodes(op="placeholder")
        names = dict(zip(placeholders, _input_names(placeholders), strict=True))
        self.program.input_nodes = {name: node.name for node, name in names.items()}
        self.program.output_node = self.stage.graph.output_node().name
        self.program.bindings = self.fakes.sizes.bind(
            reading for node in names for reading in readings(node.meta.get("val"), names[node])
        )
        for node in self.stage.graph.nodes:
            site = Site(self.program, (origin(node),), self.fakes.sizes)
            with blame("lowering", origin(node)), lowering_at(site):
                args, kwargs = fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
                if node.op == "placeholder":
                    self.values[node] = self.input(names[node], node.meta.get("val"))
                elif node.op == "get_attr":
                    self.values[node] = self.constant(self.stage.attribute(node))
                elif node.op == "output":
                    self.program.outputs = extern.outputs_in_memory(node.args[0], args[0])
                else:
                    self.values[node] = self.call(node, args, kwargs)
                    self.since_mutation.append(node)
                    self.consider_realizing(node)
                    if "unbacked_bindings" in node.meta:
                        self.program.add_checks(self.assumptions.ready_checks(self.fakes.sizes))
            for operand in node.all_input_nodes:
                self.uses_left[operand] -= 1
                if not self.uses_left[operand]:
                    del self.values[operand]
        return self.program

    def input(self, name: str, fake: Any) -> Any:
        is_number = isinstance(fake, int | float)  # Dynamo has guarded on its value
        value = fake if is_number else self.fakes.in_memory(name, fake)
        self.program.inputs[name] = value.buffer if isinstance(value, TensorBox) else value
        return value

    def constant(self, real: Any) -> Any:
        value = self.fakes.in_memory(self.program.new_name("constant"), real)
        self.program.constants[value.realize() if isinstance(value, TensorBox) else value] = real
        return value

    def call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        fake = node.meta.get("val")
        if node.target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        is_checked = "unbacked_bindings" in node.meta  # tracing assumed something about its result
        if isinstance(fake, SYMBOLIC) and not is_checked and not self.fakes.obstacle(fake):
            return self.fakes.sizes.convert(fake)  # arithmetic on sizes: sympy has the answer
        if mutates(node):
            self.realize_live_values()
        try:
            return self.inline(node, self.lowering_for(node), args, kwargs)
        except Decline as reason:
            return extern.call_aten(node, args, kwargs, str(reason), self.fakes)

    def realize_live_values(self) -> None:
        """A formula that was left for later would see the data that a mutation writes."""
        live = [self.values[node] for node in self.since_mutation if node in self.values]
        for box in boxes_in(live):
            box.realize("it is needed after a mutation")
        self.since_mutation.clear()

    def lowering_for(self, node: fx.Node) -> Callable[..., Any]:
        if node.target not in self.lowerings:
            raise Decline(extern.reason_for(node.target))
        lowering = self.lowerings[node.target]
        if isinstance(lowering, OpaqueCallable):
            raise Decline("make_fallback asked for it")
        operands = [self.values[operand] for operand in node.all_input_nodes]
        declining.check_kernels_can_run(node, operands, self.fakes)
        if lowering is LOWERINGS.get(node.target):  # a user's own decides what it accepts
            declining.check_eager_accepts(node)
        if self.sees_storage:
            declining.check_fills_its_storage(node, operands, self.fakes)
        return lowering

    def inline(self, node: fx.Node, lowering: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        fake = node.meta["val"]
        device = next((one.device for one in tree_leaves(fake)), None)
        args, kwargs = tree_map_only(TensorBox, lambda x: _usable_on(device, x), (args, kwargs))
        operands = boxes_in((args, kwargs))

        def inlined() -> list[TensorBox]:  # a lowering may realize some of its operands
            return [box for box in operands if box.root.buffer is None]

        def origins() -> tuple[Origin, ...]:
            return unique_origins([*(box.origins for box in inlined()), [origin(node)]])

        types = tree_map_only(Tensor, self.fakes.type, fake)
        with lowering_at(Site(self.program, origins(), self.fakes.sizes, types)):
            result = lowering(*args, **kwargs)
            if mutates(node):
                return result
            results = [result] if isinstance(fake, Tensor) else list(result)
            for position, one in enumerate(tree_leaves(fake)):
                box = _checked(results[position], self.fakes.type(one))
                # Only a view operator may share memory, and memory must have eager's strides.
                is_new = box.root is box and box.eager_layout is None
                is_new &= box.buffer is None or box.buffer.layout == self.fakes.layout(one)
                if not is_new and not getattr(node.target, "is_view", False):
                    box = results[position] = pointwise_result(box.load, like=box)
                self.fakes.attach(box, one)
                self.depths[box] = 1 + max((self.depths.get(b, 0) for b in inlined()), default=0)
                box.origins = origins()
        return results[0] if isinstance(fake, Tensor) else results

    def consider_realizing(self, node: fx.Node) -> None:
        box = self.values[node]
        if not isinstance(box, TensorBox) or box.root.buffer is not None:
            return
        if not isinstance(box.root.data, Pointwise):
            box.realize(f"a {type(box.root.data).__name__} cannot be inlined")
        elif not self.options.inlining:
            box.realize("inlining is off")
        elif self.depths[box] > MAX_INLINING_DEPTH:
            box.realize(f"it ends a chain of {MAX_INLINING_DEPTH} inlined operators")
        elif len(node.users) > 1 and self.needs_memory(node):
            box.realize_if_costly("one of its users needs it in memory", max_cost=1)
        elif len(node.users) > 1:
            box.realize_if_costly(f"it has {len(node.users)} users")

    def needs_memory(self, node: fx.Node) -> bool:
        """Whether ATen or the caller will be given this tensor, or a view of it."""
        pending = list(node.users)
        while pending:
            user = pending.pop()
            if user.target not in self.lowerings and not isinstance(user.meta.get("val"), SYMBOLIC):
                return True
            if getattr(user.target, "is_view", False):
                pending += [u for u in user.users if u.target is not operator.getitem]
        return False


def _usable_on(device: torch.device | None, box: TensorBox) -> TensorBox:
    """A GPU kernel is given a CPU scalar by value, so that must be a whole buffer."""
    if device in (None, box.device) or (box.buffer is not None and not box.size):
        return box
    return TensorBox(box.copy(Layout((), ()), "a kernel on another device uses it"))


def _checked(box: Any, expected: Any) -> TensorBox:
    def describe(tensor: Any) -> tuple[Any, ...]:
        return tensor.dtype, [hint(sympy.sympify(size)) for size in tensor.size]

    if not isinstance(box, TensorBox):
        raise TypeError(f"a lowering must return a TensorBox for each tensor, not {box!r}")
    if describe(box) != describe(expected):
        raise TypeError(f"the lowering gave {describe(box)}, but eager gives {describe(expected)}")
    return box


def _input_names(placeholders: list[fx.Node]) -> list[str]:
    """Nothing else in generated code starts with `in_`, so no user's name can hide one of ours."""
    names: dict[str, None] = {}
    for node in placeholders:
        name = "in_" + identifier(node.name)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)
