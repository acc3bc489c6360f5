"""Spells the loops that `vectors.py` has marked, as calls of the functions in `runtime/vectors.py`.

In such a loop, a value *varies* if it depends on the lane, and is then a whole vector. Any other is
one number, and is spelled as usual. A local array that these loops alone use, with one element for
each lane, becomes a variable. Inductor's spellings are `CppVecOverrides`, in `codegen/cpp.py`.
"""

import collections
from collections.abc import Sequence

from sympy import Expr

from ...ir.dtypes import HALVES
from ...ir.layout import Buffer
from ...ir.lines import Line
from ...ir.symbols import ZERO, LoopVar, linear_terms, variables
from ...ir.values import LoopBody, Store, Value
from ...runtime import vectors
from ...scheduler.plan import KernelPlan, Step, bodies, walk
from .printer import NumbaPrinter, varying_part
from .vectors import Prefetch, VectorLoop

ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply"}


class VectorPrinter(NumbaPrinter):
    """A plan with no marked loops is printed just as `NumbaPrinter` prints it."""

    def __init__(self, plan: KernelPlan) -> None:
        super().__init__(plan)
        self.variables |= _vector_variables(plan)
        self.lane: LoopVar | None = None  # of the loop that is being printed
        self.varying: set[Value] = set()

    def vector_call(self, function: str, *args: object) -> str:
        return f"{self.imported(vectors.__name__, function)}({', '.join(map(str, args))})"

    def step(self, step: Step) -> list[Line]:
        if isinstance(step, Prefetch):
            return [Line(self.vector_call("prefetch", step.buffer.name, self.index(step.index)))]
        if not isinstance(step, VectorLoop):
            return super().step(step)
        (inside,) = step.steps
        if isinstance(inside, VectorLoop):
            return [self.transpose(step.var, inside)]
        assert isinstance(inside, LoopBody)
        self.lane, self.varying = step.var, _varying_values(inside, step.var)
        lines = self.name_repeated_sums(inside) + self.body(inside)
        self.lane, self.varying = None, set()
        return lines

    def transpose(self, down: LoopVar, across: VectorLoop) -> Line:
        (copy,) = bodies([across])
        (store,) = copy.stores
        corner = {down: ZERO, across.var: ZERO}
        arguments: list[object] = []
        for access, slow in ((store.value, down), (store, across.var)):
            start = self.index(access.index.xreplace(corner))
            arguments += [access.buffer.name, start, self.index(linear_terms(access.index)[slow])]
        return Line(self.vector_call("transpose", *arguments, down.size), frozenset([store.node]))

    def name_repeated_sums(self, body: LoopBody) -> list[Line]:
        """The rows of a tile have nearly the same index, so what they share is given a name."""
        counts = collections.Counter(varying_part(self.in_first_lane(i)) for i in body.indices)
        lines = []
        for base, count in counts.items():
            if count > 1 and not base.is_Atom and base not in self.bases:
                lines.append(self.name_sum(base))
        return lines

    def in_first_lane(self, index: Expr) -> Expr:
        return index.xreplace({self.lane: ZERO})

    # Values.

    def as_vector(self, value: Value) -> str:
        assert self.lane is not None
        text = self.texts[value]
        return text if value in self.varying else self.vector_call("splat", text, self.lane.size)

    def expression(self, value: Value, args: list[str]) -> str:
        if value not in self.varying:
            return super().expression(value, args)
        if value.op == "load":
            return self.vector_at(value.buffer, value.index)
        if value.op in ARITHMETIC:
            return self.vector_call(ARITHMETIC[value.op], *map(self.as_vector, value.args))
        assert value.op == "to_dtype", f"ops.{value.op} has no spelling for vectors"
        if value.dtype in HALVES or value.args[0].dtype in HALVES:
            return super().expression(value, args)  # these conversions take vectors too
        return self.vector_call("convert", args[0], self.type_name(value.dtype))

    def vector_at(self, buffer: Buffer, index: Expr) -> str:
        assert self.lane is not None
        if buffer in self.variables:
            return buffer.name
        start = self.index(self.in_first_lane(index))
        return self.vector_call("load_vector", buffer.name, start, self.lane.size)

    def is_pasted(self, value: Value, users: Sequence[Value | Store]) -> bool:
        """A product that is only added to sums gets no line, since `fma` does both at once."""
        is_term = all(isinstance(user, Store) and user.mode == "sum" for user in users)
        return self.lane is not None and value.op == "mul" and is_term

    def store(self, store: Store) -> str:
        if self.lane is None:
            return super().store(store)
        value = self.as_vector(store.value)
        if self.lane not in variables(store.index):  # every lane adds to the same element
            element = self.element(store.buffer, store.index)
            return f"{element} += {self.vector_call('sum_lanes', value)}"
        if store.mode is not None:
            old = self.vector_at(store.buffer, store.index)
            if store.value.op == "mul":
                value = self.call("fma", *map(self.as_vector, store.value.args), old)
            else:
                value = self.vector_call("add", old, value)
        if store.buffer in self.variables:
            return f"{store.buffer.name} = {value}"
        start = self.index(self.in_first_lane(store.index))
        return self.vector_call("store_vector", store.buffer.name, start, value)


def _varying_values(body: LoopBody, lane: LoopVar) -> set[Value]:
    varying = set()
    for value in body.values:
        uses_lane = value.index is not None and lane in variables(value.index)
        if uses_lane or any(arg in varying for arg in value.args):
            varying.add(value)
    return varying


def _vector_variables(plan: KernelPlan) -> set[Buffer]:
    """The locals that are only ever used whole, as `local[lane]` in a loop over lanes."""
    lane_of: dict[LoopBody, LoopVar] = {}
    for step in walk(plan.steps):
        if isinstance(step, VectorLoop) and isinstance(step.steps[0], LoopBody):
            lane_of[step.steps[0]] = step.var
    if not lane_of:
        return set()
    whole = {local for local in plan.locals if len(local.layout.size) == 1}
    for body in bodies(plan.steps):
        accesses: list[Value | Store] = [*body.loads, *body.stores]
        whole -= {access.buffer for access in accesses if access.index != lane_of.get(body)}
    return whole
