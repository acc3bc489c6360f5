"""Checks the plan that a user's pass has returned, and says what is wrong with it.

A target trusts its plan. Given one that reads past the end of a tensor, it would generate a kernel
that ends the process. These checks are of a plan's form, and `addresses.py` tries its indices. None
can tell whether it still computes the same thing. A first reading can skip this file.

Inductor has no counterpart, since nothing outside it can change a kernel's loops.
"""

import re
from collections.abc import Iterator, Sequence

import torch
from sympy import Expr

from ..ir import ops
from ..ir.dtypes import SUPPORTED
from ..ir.layout import Buffer
from ..ir.symbols import LoopVar, hint, index_text, variables
from ..ir.values import Indirect, LoopBody, Store, Value, in_order
from .accesses import loops_used
from .addresses import InvalidPlan, check_addresses
from .attention import is_attention
from .contractions import Contraction, contraction_in
from .plan import KernelPlan, Loop, Step, bodies, loops_in, stores_in

MODES = (None, "sum", "prod", "max", "min")
SPECIAL_OPS = ("index_expr", "nonnegative", "where", "to_dtype", "bitcast")  # that have no detail
NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)  # one that any target's language would take


def validate(plan: KernelPlan, before: KernelPlan) -> None:
    """Raise `InvalidPlan` unless `plan` can take the place of `before`."""
    if plan.name != before.name:
        raise InvalidPlan(f"the kernel's name was changed, to {plan.name!r}")
    if plan.origins != before.origins:
        raise InvalidPlan("the kernel's `origins` were changed")
    _check_buffers(plan, before)
    _check_variables(plan, before)
    for body in bodies(plan.steps):
        for value in body.values:
            _check_value(value, before)
        for store in body.stores:
            _check_store(store)
    _check_set_before_use(plan, before)
    _check_no_race(plan)
    _check_kind(plan, before)
    check_addresses(plan, before)


# Buffers.


def _check_buffers(plan: KernelPlan, before: KernelPlan) -> None:
    for buffer in plan.buffers:
        if buffer not in before.buffers:
            raise InvalidPlan(f"{buffer} is not declared in `locals`, nor is it one of its tensors")
    for buffer in before.writes:
        if buffer not in plan.writes:
            raise InvalidPlan(f"the output {buffer} is lost: nothing stores to it")
    for buffer in plan.writes:
        if buffer not in before.writes:
            raise InvalidPlan(f"it stores to {buffer}, which this kernel may only read")
    for local in plan.locals:
        if local in before.buffers:
            raise InvalidPlan(f"the tensor {local} cannot be a local")
        if local.dtype not in SUPPORTED or local.device != before.device:
            raise InvalidPlan(f"the local {local} cannot be of {local.dtype} on {local.device}")


def _check_set_before_use(plan: KernelPlan, before: KernelPlan) -> None:
    """Locals and new results start out with whatever their memory last held."""
    updated = {store.buffer for store in stores_in(before.steps) if store.mode is not None}
    unset = set(plan.locals) | (set(before.writes) - set(before.reads) - updated)
    for body in bodies(plan.steps):
        for load in body.loads:
            if load.buffer in unset:
                raise InvalidPlan(f"{load.buffer} is loaded before anything is stored to it")
        for store in body.stores:
            if store.mode is not None and store.buffer in unset:
                raise InvalidPlan(f"the {store.mode} in {store.buffer} is given no starting value")
            unset.discard(store.buffer)


# Variables.


def _check_variables(plan: KernelPlan, before: KernelPlan) -> None:
    sizes = set(before.sizes)
    for buffer in before.buffers:
        for formula in (*buffer.layout.size, *buffer.layout.stride):
            sizes |= variables(formula)
    taken = {size.name for size in sizes} | {buffer.name for buffer in before.buffers}
    for local in plan.locals:
        _check_name(local, taken)
        _check_formula(local.layout.numel, f"the length of {local}", sizes)
        taken.add(local.name)

    def check_steps(steps: Sequence[Step], bound: set[LoopVar]) -> None:
        known = sizes | bound
        for step in steps:
            if isinstance(step, Loop):
                var = step.var
                if var.name in {other.name for other in bound}:
                    raise InvalidPlan(f"the loop variable {var} is bound twice, one inside another")
                _check_name(var, taken)
                _check_formula(var.size, f"the size of {var}", sizes)
                for limit in (step.start, step.stop):
                    _check_formula(limit, f"a limit of the loop over {var}", known)
                check_steps(step.steps, bound | {var})
                continue
            for index in step.indices:
                from_data = {var for var in variables(index) if isinstance(var, Indirect)}
                _check_formula(index, "an index", known | from_data)
                for var in from_data:
                    _check_formula(var.size, "the size of an index from data", sizes)

    for var in (*plan.outer, *(loop.var for loop in loops_in(plan.steps))):
        if type(var) is not LoopVar:
            raise InvalidPlan(f"a loop runs over {var!r}, which was not made by `loop_var`")
    check_steps(Loop.over(plan.outer, plan.steps), set())


def _check_name(thing: Buffer | LoopVar, taken: set[str]) -> None:
    if not NAME.fullmatch(thing.name):
        raise InvalidPlan(f"{thing.name!r} is not a letter followed by letters, digits and `_`")
    if thing.name in taken:
        raise InvalidPlan(f"two things have the name {thing.name}")


def _check_formula(formula: Expr, what: str, known: set[Expr]) -> None:
    """It must be one that a kernel can compute, from the variables that are `known` there."""
    for var in sorted(formula.free_symbols - known, key=str):
        if isinstance(var, Indirect):
            raise InvalidPlan(f"{what} cannot come from data")
        if not isinstance(var, LoopVar):
            raise InvalidPlan(f"{what} uses {var}, which is not one of this kernel's sizes")
        # Two variables of one name are different if their sizes are, so the size is given too.
        which = f"the loop variable {var}, of size {index_text(var.size)}"
        raise InvalidPlan(f"{what} uses {which}, which is unbound there")
    index_text(formula)  # which raises for a fraction and the like


# Dtypes.


def _check_value(value: Value, before: KernelPlan) -> None:
    if value.op == "host_scalar" and value.source not in before.scalar_parameters:
        raise InvalidPlan(f"the kernel is not given the number {value.source}")
    is_built_in = value.op in ops.SCALAR_OPS or value.op in SPECIAL_OPS
    if not is_built_in and value.detail is None:  # any other op is defined by its detail
        raise InvalidPlan(f"there is no op called {value.op!r}")
    dtypes = [arg.dtype for arg in value.args]
    if not _takes(value, dtypes):
        raise InvalidPlan(f"dtype mismatch: `{value.op}` cannot make {value.dtype} from {dtypes}")


def _takes(value: Value, dtypes: list[torch.dtype]) -> bool:
    """Whether the op of `value` makes its dtype from operands of these."""
    match value.op:
        case "load":
            return value.dtype == value.buffer.dtype and dtypes in ([], [torch.bool])
        case "where":
            return dtypes == [torch.bool, value.dtype, value.dtype]
        case "check":
            return dtypes == [value.dtype, torch.bool]
        case name if name in ops.SCALAR_OPS:
            op = ops.SCALAR_OPS[name]
            return any(
                dtypes == [dtype] * op.arity and value.dtype == (op.result or dtype)
                for dtype in op.dtypes
            )
    return True


def _check_store(store: Store) -> None:
    buffer = store.buffer
    if store.value.dtype != buffer.dtype:
        raise InvalidPlan(f"dtype mismatch: {buffer} is {buffer.dtype}, not {store.value.dtype}")
    if store.mask is not None and store.mask.dtype != torch.bool:
        raise InvalidPlan(f"dtype mismatch: a store to {buffer} has a mask of {store.mask.dtype}")
    if store.mode not in MODES:
        raise InvalidPlan(f"a store to {buffer} has the mode {store.mode!r}, not one of {MODES}")


# Outer loops.


def _check_no_race(plan: KernelPlan) -> None:
    """Outer iterations run at once, so two of them must not store to one element."""
    for store, limits in _stores_with_limits(plan.steps, frozenset()):
        if store.buffer in plan.locals:
            continue
        choosing = variables(store.index) | limits  # the variables that decide where it stores
        for value in in_order([] if store.mask is None else [store.mask]):
            if value.index is not None and value.op != "load":
                choosing |= variables(value.index)
        for var in plan.outer:
            if var not in choosing and hint(var.size) > 1:
                raise InvalidPlan(
                    f"iterations of {var} can store to one element of {store.buffer}, so it "
                    "must be a Loop, and not an outer loop"
                )


def _stores_with_limits(
    steps: Sequence[Step], limits: frozenset[Expr]
) -> Iterator[tuple[Store, frozenset[Expr]]]:
    """Yield each store, with the variables in the limits of the loops round it."""
    for step in steps:
        if isinstance(step, Loop):
            inside = limits | variables(step.start) | variables(step.stop)
            yield from _stores_with_limits(step.steps, inside)
        else:
            yield from ((store, limits) for store in step.stores)


# Products.


def _check_kind(plan: KernelPlan, before: KernelPlan) -> None:
    """A target arranges the loops of a product afresh, relying on all that the scheduler found."""
    if plan.kind == "loops":
        return
    if plan.kind != before.kind:
        raise InvalidPlan(f"its kind can stay {before.kind!r} or be 'loops', not {plan.kind!r}")
    if change := _change_of_shape(plan, before):
        raise InvalidPlan(
            f"it has lost the shape of its kind, {plan.kind!r}, since {change}. Leave such plans "
            "as they are, or give the new one kind='loops'"
        )


def _change_of_shape(plan: KernelPlan, before: KernelPlan) -> str | None:
    if _outline(plan) != _outline(before):
        return "its loops, locals or stores have changed"
    if not (Contraction.of(plan) or is_attention(plan)):
        return "it no longer adds up products, starting from 0"
    for new, old in zip(bodies(plan.steps), bodies(before.steps), strict=True):
        if _names_loaded(new.values) != _names_loaded(old.values):
            return "a body loads from other buffers than it did"
    if _factors(plan) != _factors(before):
        return "a factor uses other loops or buffers than it did"
    return None


def _outline(plan: KernelPlan) -> list[object]:
    """All of a plan but its formulas and the order of its outer loops."""

    def of(step: Step) -> object:
        if isinstance(step, LoopBody):
            return [(s.buffer.name, s.index, s.mode) for s in step.stores]
        return step.var, step.start, step.stop, [of(inside) for inside in step.steps]

    locals_ = [(local.name, local.dtype, local.layout) for local in plan.locals]
    return [set(plan.outer), locals_, *map(of, plan.steps)]


def _factors(plan: KernelPlan) -> list[set[frozenset[str]]]:
    """For each product in a plan, what each of its two factors uses."""
    if plan.kind == "contraction":
        products = [contraction_in(plan.outer, plan.steps)]
    else:
        ends = loops_in(plan.steps[:1])[0], loops_in(plan.steps[-1:])[0]
        products = [contraction_in((), loop.steps) for loop in ends]
    return [{_uses(product.left), _uses(product.right)} for product in products]


def _uses(factor: Value) -> frozenset[str]:
    loops = {var.name for var in loops_used(factor) if not isinstance(var, Indirect)}
    return frozenset(loops | _names_loaded(in_order([factor])))


def _names_loaded(values: Sequence[Value]) -> set[str]:
    return {value.buffer.name for value in values if value.op == "load"}
