"""This module turns a graph of tensor operators into a `Program` of loops and calls.

The graph is an FX graph: a list of *nodes*, each of which applies one operator of ATen, PyTorch's
library, to the results of earlier nodes. A *lowering* is a function that translates one operator.
It takes and returns `TensorBox`es, each of which holds a formula for an element of a tensor. A
formula is *inlined* into the formulas that use it, unless the tensor is *realized*, which gives it
a buffer and adds the loops that fill it. Take `(x + 1).sum(1).sort()`:

    node    its lowering gives             and then
    add     add[i, j] = x[i, j] + 1        nothing: it stays a formula
    sum     the sum over j of add[i, j]    it is realized, as a formula cannot hold a loop
    sort    nothing: it has no lowering    it is left to ATen

So the program is one loop nest, `buf0[i] += x[i, j] + 1`, and one call, `aten.sort(buf0)`.

A view, such as a transpose, is a tensor with no formula of its own. Its *root* is the tensor that
it looks at, and to realize a view is to realize its root. Any other tensor is its own root.

Each node comes with a *fake* result, which has the size, strides and dtype that *eager* (PyTorch
with no compiler) would give, but no elements. Inductor's `GraphLowering` is in `graph.py`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor, fx, nn

from ..errors import blame
from ..frontend.aliasing import declares_view, mutates, sees_storage
from ..frontend.graphs import FxGraph, origin, reveals_a_size
from ..frontend.opaque import OpaqueCallable
from ..ir.layout import Layout, Opaque, TensorType
from ..ir.printer import identifier
from ..ir.program import Program, Site, buffers_in, lowering_at
from ..ir.provenance import NO_NODE, on_behalf_of
from ..ir.symbols import hint
from ..ir.tensors import Pointwise, TensorBox
from ..ir.unsimplified import noting_reads
from ..options import Options
from ..records import Decision, Origin, unique_origins
from ..torch_internals.pytrees import tree_leaves, tree_map_only
from . import control_flow, declining, extern
from .assumptions import Assumptions
from .choices import CANDIDATES, Choice, Chooser
from .fakes import Fakes, Supports
from .guards import guards_on
from .registry import LOWERINGS, Decline, lowering_table, pointwise_result
from .sizes import SYMBOLIC, numbers_with_sources

# Inlining is recursion, so a long chain of operators has to be cut somewhere.
MAX_INLINING_DEPTH = 32

# The cost of a formula is roughly its number of instructions.
COST_OF_A_LOAD = 1


def lower(
    stage: FxGraph,
    options: Options,
    supports: Supports,
    keep_unsimplified: bool = False,
    choose: Chooser | None = None,
    top: nn.Module | None = None,
    claims_scans: Callable[[torch.device], bool] = lambda device: False,
) -> Program:
    """Lower a graph, for a target that `supports` tensors of certain devices and dtypes.

    With `keep_unsimplified`, each loop nest also records what its indices were simplified from.
    `choose` says which matrix products and the like to generate. Without it, ATen has them all.
    For a subgraph, `top` is the module of the outermost graph, in whose code it will be.
    `claims_scans` says whether the target for a device takes scans. If not, ATen has them.
    """
    lowering = GraphLowering(stage, options, supports, choose, top)
    lowering.program.claims_scans = claims_scans
    with noting_reads([] if keep_unsimplified else None):
        return lowering.run()


class GraphLowering:
    """One walk through a graph, which fills in `program` as it goes."""

    def __init__(
        self,
        stage: FxGraph,
        options: Options,
        supports: Supports,
        choose: Chooser | None = None,
        top: nn.Module | None = None,
    ) -> None:
        self.stage, self.options = stage, options
        self.choose = choose
        self.choices: dict[fx.Node, Choice] = {}
        self.subgraph_names = control_flow.subgraph_names(stage.module if top is None else top)
        self.program = Program(options, name=self.subgraph_names[stage.module])
        self.fakes = Fakes(supports)
        self.assumptions = Assumptions(stage.graph)
        self.input_names = _input_names(stage.graph)
        # `as_strided` can read the gaps between a tensor's elements, which our loops never write.
        self.sees_storage = any(sees_storage(node) for node in stage.graph.nodes)

        self.lowerings = lowering_table(options)

        # What each node became: a `TensorBox`, a number, or a list. It is kept until its last use.
        self.values: dict[fx.Node, Any] = {}
        self.uses_left = {node: len(node.users) for node in stage.graph.nodes}
        self.depths: dict[TensorBox, int] = {}  # the longest chain of operators in each formula
        self.since_mutation: list[fx.Node] = []  # earlier nodes' values are all in memory

    def run(self) -> Program:
        """Lower each node in turn, and return the program."""
        self.program.input_nodes = {name: node.name for node, name in self.input_names.items()}
        self.program.output_node = self.stage.graph.output_node().name
        self.bind_input_sizes()
        with on_behalf_of(NO_NODE, self.program.graph):
            for node in self.stage.graph.nodes:
                # The current site is how a tensor finds the program to add its loops to.
                site = Site(self.program, (origin(node),), self.fakes.sizes)
                with blame("lowering", origin(node)), lowering_at(site):
                    self.run_node(node)
                self.release_operands(node)
        self.drop_unused_objects()
        self.program.uses_math = self.fakes.sizes.uses_math
        return self.program

    def bind_input_sizes(self) -> None:
        """Note how to read each symbolic size off the real inputs, as in `s0 = in_x.size(0)`."""
        numbers, of_tensors = [], []
        for node, name in self.input_names.items():
            fake = node.meta.get("val")
            if isinstance(fake, Tensor):
                of_tensors += numbers_with_sources(fake, name)
            else:
                numbers.append((fake, name))
        numbers += of_tensors  # last, since a subgraph's may not have the strides that were traced
        self.program.bindings = self.fakes.sizes.bind(numbers)
        self.program.guards = guards_on([number for number, _ in numbers], self.fakes.sizes)

    def run_node(self, node: fx.Node) -> None:
        """Lower one node: an input, a constant, the output, or a call of an operator."""
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda operand: self.values[operand])
        if node.op == "placeholder":
            self.values[node] = self.input(self.input_names[node], node.meta.get("val"))
        elif node.op == "get_attr":
            self.values[node] = self.constant(self.stage.attribute(node))
        elif node.op == "output":
            self.program.outputs = extern.outputs_in_memory(node.args[0], args[0])
        else:
            self.values[node] = self.call(node, args, kwargs)
            self.since_mutation.append(node)
            self.consider_realizing(node)
            if reveals_a_size(node):
                self.program.add_checks(self.assumptions.ready_checks(self.fakes.sizes))

    def release_operands(self, node: fx.Node) -> None:
        """Forget the values of which `node` was the last user."""
        for operand in node.all_input_nodes:
            self.uses_left[operand] -= 1
            if self.uses_left[operand] == 0:
                del self.values[operand]

    def input(self, name: str, fake: Any) -> Any:
        """Add an input to the program, and return its value."""
        is_fixed = isinstance(fake, int | float)  # for another number, PyTorch compiles again
        value = fake if is_fixed else self.fakes.in_memory(name, fake)
        self.program.inputs[name] = value.buffer if isinstance(value, TensorBox) else value
        return value

    def constant(self, real: Any) -> Any:
        """Add a tensor or a subgraph that the graph holds to the program, and return its value."""
        # A subgraph's constants are globals of the same module as its caller's.
        series = f"{self.program.name}_constant" if self.program.name else "constant"
        value = self.fakes.in_memory(self.program.new_name(series), real)
        buffer = value.realize() if isinstance(value, TensorBox) else value
        self.program.constants[buffer] = real
        return value

    def drop_unused_objects(self) -> None:
        """A subgraph that we compile is not needed as an object, which no source could spell."""
        program = self.program
        used = set(buffers_in(program.outputs)).union(*(op.reads for op in program.operations))
        for buffer in list(program.constants):
            if isinstance(buffer, Opaque) and buffer not in used:
                del program.constants[buffer]

    # Calls of operators.

    def call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        """Return the value of an operator's result, by its lowering if it can, or else by ATen."""
        fake = node.meta.get("val")
        if node.target is operator.getitem and isinstance(args[0], list | tuple):
            results, position = args  # it picks one result of an operator that has several
            return results[position]
        if (
            isinstance(fake, SYMBOLIC)
            and not reveals_a_size(node)
            and not self.fakes.obstacle(fake)
        ):
            return self.fakes.sizes.convert(fake)  # arithmetic on sizes: tracing has the formula
        if mutates(node):
            self.realize_live_values()
        try:
            if control_flow.runs_subgraphs(node) and node.target not in self.lowerings:
                return control_flow.call(node, args, kwargs, self.subgraph_names, self.fakes)
            result = self.inline(node, self.lowering_for(node), args, kwargs)
        except Decline as reason:
            return extern.call_aten(node, args, kwargs, str(reason), self.fakes)
        if choice := self.choice_for(node):
            self.program.decisions.append(Decision("generate", (node.name,), choice.reason))
            if choice.tile is not None:
                self.program.tiles[node.name] = choice.tile
        return result

    def realize_live_values(self) -> None:
        """Realize each tensor that is still needed, before an operator writes to an input.

        In `y = x + 1; x.copy_(z); return y`, a formula for y that ran last would read z's data.
        """
        live = [self.values[node] for node in self.since_mutation if node in self.values]
        for box in boxes_in(live):
            box.realize("it is needed after a mutation")
        self.since_mutation.clear()

    def lowering_for(self, node: fx.Node) -> Callable[..., Any]:
        """Return the lowering for `node`, or raise `Decline` to leave it to ATen."""
        choice = self.choice_for(node)
        if node.target in self.lowerings:
            lowering = self.lowerings[node.target]
        elif choice is not None and choice.generates:
            lowering = CANDIDATES[node.target].lowering
        else:
            raise Decline(choice.reason if choice else extern.reason_for(node.target))
        if isinstance(lowering, OpaqueCallable):
            raise Decline("make_fallback asked for it")
        operands = [self.values[operand] for operand in node.all_input_nodes]
        declining.check_kernels_can_run(node, operands, self.fakes)
        if lowering is LOWERINGS.get(node.target):  # a user's own decides what it accepts
            declining.check_eager_accepts(node)
        if self.sees_storage:
            declining.check_fills_its_storage(node, operands, self.fakes)
        return lowering

    def choice_for(self, node: fx.Node) -> Choice | None:
        """For a matrix product or the like, whether to generate it. For any other node, None."""
        if self.choose is None or node.target in self.lowerings or node.target not in CANDIDATES:
            return None
        if node not in self.choices:
            try:
                declining.check_kernels_can_run(node, [], self.fakes)
                workload = CANDIDATES[node.target].describe(node, self.fakes)
            except Decline as reason:  # not kept: a size from data may be known by the next asking
                return Choice(False, str(reason))
            self.choices[node] = self.choose(workload)
        return self.choices[node]

    def inline(self, node: fx.Node, lowering: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a node's lowering, and return its `TensorBox`, or a list if it has several results.

        For `y * 2`, where y has the formula `x[i] + 1`, the lowering of `mul` returns a tensor with
        the formula `(x[i] + 1) * 2`. That is all the inlining there is. The rest of this method
        prepares the lowering's operands, and checks and labels its results.
        """
        fake = node.meta["val"]
        fake_results = tree_leaves(fake)
        if fake_results:
            device = fake_results[0].device
            args, kwargs = tree_map_only(TensorBox, lambda x: _usable_on(device, x), (args, kwargs))
        operands = boxes_in((args, kwargs))

        # A lowering may call `result_type()` to learn what it has to make. That reads the site.
        types = tree_map_only(Tensor, self.fakes.type, fake)
        with lowering_at(Site(self.program, _origins(node, operands), self.fakes.sizes, types)):
            returned = lowering(*args, **kwargs)
            if mutates(node):  # it has added its own loops, and returned the input that they write
                return returned
            if isinstance(fake, Tensor):
                return self.adopt(returned, fake, node, operands)
            results = list(returned)
            for position, fake_result in enumerate(fake_results):
                results[position] = self.adopt(results[position], fake_result, node, operands)
            return results

    def adopt(
        self, result: object, fake: Tensor, node: fx.Node, operands: list[TensorBox]
    ) -> TensorBox:
        """Check one result of a lowering, and make it the tensor that eager would have returned."""
        box = _checked(result, self.fakes.type(fake))
        if not declares_view(node.target) and not self.is_new_tensor(box, fake):
            # For example, the lowering of `flip` returns a view, but eager makes a copy. A formula
            # that reads the view stands for that copy, and costs nothing unless it is realized.
            box = pointwise_result(box.load, like=box)
        self.fakes.attach(box, fake)  # sets `eager_layout`: the strides to use if it is realized

        depths = [self.depths.get(operand, 0) for operand in _still_formulas(operands)]
        self.depths[box] = 1 + max(depths, default=0)
        box.origins = _origins(node, operands)  # again, as the lowering may have realized operands
        return box

    def is_new_tensor(self, box: TensorBox, fake: Tensor) -> bool:
        """Whether `box` shares memory with no other node, and can have the strides of `fake`."""
        if box.root is not box:  # it is a view
            return False
        if box.eager_layout is not None:  # `adopt` has seen it before, or it is an input
            return False
        return box.buffer is None or box.buffer.layout == self.fakes.layout(fake)

    # Which results are realized.

    def consider_realizing(self, node: fx.Node) -> None:
        """Realize a node's result if it cannot be inlined into its users, or had better not be.

        ATen's operands and the graph's outputs are realized too, but later, by `extern.py`.
        """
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
            # It will be stored anyway, so its other users had better load it than repeat it.
            box.realize_if_costly("one of its users needs it in memory", COST_OF_A_LOAD)
        elif len(node.users) > 1:
            # Each user would repeat the formula. That is fine for `x + 1`, but not for `exp(x)`.
            box.realize_if_costly(f"it has {len(node.users)} users")

    def needs_memory(self, node: fx.Node) -> bool:
        """Whether ATen or the caller will be given this tensor, or a view of it."""
        pending = list(node.users)
        while pending:
            user = pending.pop()
            only_reads_a_size = isinstance(user.meta.get("val"), SYMBOLIC)
            choice = self.choice_for(user)
            is_lowered = user.target in self.lowerings or (choice is not None and choice.generates)
            if not is_lowered and not only_reads_a_size:
                return True
            if declares_view(user.target):
                pending += [later for later in user.users if later.target is not operator.getitem]
        return False


def boxes_in(values: object) -> list[TensorBox]:
    """Find the tensors in a nest of lists, tuples and dicts."""
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, TensorBox)]


def _still_formulas(operands: Sequence[TensorBox]) -> list[TensorBox]:
    """The operands that are not in memory, and so are inlined into what uses them."""
    return [box for box in operands if box.root.buffer is None]


def _origins(node: fx.Node, operands: Sequence[TensorBox]) -> tuple[Origin, ...]:
    """The nodes whose work a result does: those inlined into it, and then its own."""
    groups = [box.origins for box in _still_formulas(operands)]
    groups.append((origin(node),))
    return unique_origins(groups)


def _usable_on(device: torch.device, box: TensorBox) -> TensorBox:
    """Prepare an operand for a kernel on `device`.

    Eager lets a GPU operator take a CPU tensor with no dimensions. A kernel is given that number by
    value, so it must be a whole buffer, and not a formula or a view.
    """
    is_scalar_buffer = box.buffer is not None and box.ndim == 0
    if box.device == device or is_scalar_buffer:
        return box
    return TensorBox(box.copy(Layout((), ()), "a kernel on another device uses it"))


def _checked(result: object, expected: TensorType) -> TensorBox:
    """Return what a lowering gave, if it is a tensor of the dtype and size that eager gives."""

    def describe(tensor: TensorBox | TensorType) -> tuple[torch.dtype, list[int]]:
        return tensor.dtype, [hint(sympy.sympify(size)) for size in tensor.size]

    if not isinstance(result, TensorBox):
        raise TypeError(f"a lowering must return a TensorBox for each tensor, not {result!r}")
    actual, wanted = describe(result), describe(expected)
    if actual != wanted:
        raise TypeError(f"the lowering gave {actual}, but eager gives {wanted}")
    return result


def _input_names(graph: fx.Graph) -> dict[fx.Node, str]:
    """Choose a variable for each input. The prefix keeps a user's names from hiding ours."""
    names = {}
    taken = set()
    for node in graph.find_nodes(op="placeholder"):
        name = "in_" + identifier(node.name)
        while name in taken:
            name += "_"
        taken.add(name)
        names[node] = name
    return names
