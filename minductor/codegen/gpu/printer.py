"""Spells a loop body in Triton. Inductor's table of spellings is `TritonOverrides`.

A Triton variable holds a whole block of iterations. Its shape is that of the axes that it depends
on, and Triton broadcasts the rest. Blocks overhang the end of each axis, so every access is masked:

    y[x] = a[x] * 2.0       ->      tl.store(y + x, tl.load(a + x, xmask, other=0) * 2.0, xmask)

A 16-bit float is held, once it has been rounded, in a float32.
"""

import math
from collections.abc import Sequence

import torch
from sympy import Expr

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.dtypes import HALVES, dtype_name, identity
from ...ir.layout import Buffer
from ...ir.lines import Line
from ...ir.printer import INFIX, BodyPrinter, bracket, number_text
from ...ir.symbols import ZERO, FloorDiv, LoopVar, Max, Min, SizeVar, Var, index_text, variables
from ...ir.values import LoopBody, ReductionType, Store, Value, indirect_variables
from ...runtime.faults import FAULT_NAMES
from .blocks import BlockPlan, Style

# Any other op is one of Python's operators, or has its own name in libdevice, NVIDIA's C library.
BUILT_IN = {"floor": "tl.floor", "ceil": "tl.ceil", "fabs": "tl.abs"}
# Triton's own versions of these drop a NaN, or round towards zero. See `runtime/gpu/helpers.py`.
HELPERS = ("maximum", "minimum", "floordiv", "mod")
# For float32, Triton's plain division and square root are approximations.
EXACT_FLOAT32 = {"truediv": "tl.div_rn", "sqrt": "tl.sqrt_rn"}

# Triton gives a bare number between these sizes the type of the tensor beside it.
SMALLEST_PLAIN_LITERAL, LARGEST_PLAIN_LITERAL = 1e-30, 2**31

# The thread that writes an element need not be the one, or the only one, that reads it.
BARRIER = Line("tl.debug_barrier()")


def triton_type(dtype: torch.dtype) -> str:
    return "tl.int1" if dtype == torch.bool else f"tl.{dtype_name(dtype)}"


def block_size_name(axis: LoopVar) -> str:
    return f"{axis.name.upper()}BLOCK"


class TritonPrinter(BodyPrinter):
    def __init__(self, blocked: BlockPlan, parameters: dict[str, str]) -> None:
        super().__init__()
        self.blocked, self.plan, self.parameters = blocked, blocked.plan, parameters
        # The axes that are taken a block at a time. A product changes them from body to body.
        self.block_axes = blocked.axes[:1] if blocked.style is Style.SERIAL else blocked.axes
        self.axes_of: dict[Value, set[LoopVar]] = {}  # those that each value varies along
        self.axes_here: set[LoopVar] = set()  # those that the body in hand runs over
        self.imports = {"import triton.language as tl"}
        self.definitions: list[list[Line]] = []  # of other functions that the kernel calls

    def helper(self, function: str, *args: str) -> str:
        """A call of a function in `runtime/gpu/helpers.py`."""
        return self.call(self.helper_name(function), *args)

    def helper_name(self, name: str) -> str:
        self.imports.add("from minductor.runtime.gpu import helpers")
        return f"helpers.{name}"

    def libdevice(self, function: str, *args: str) -> str:
        self.imports.add("from triton.language.extra import libdevice")
        return self.call(f"libdevice.{function}", *args)

    def body_over(self, body: LoopBody, axes: tuple[LoopVar, ...]) -> list[Line]:
        """The lines of a body that runs for every position along `axes`."""
        self.axes_here = set(axes)
        for value in body.values:
            varies_along = self._axes_in(value.index)
            if value.op == "load" and value.buffer in self.plan.locals:
                # Each outer iteration has its own.
                varies_along.update(var for var in self.block_axes if var in self.plan.outer)
            for operand in value.operands:
                varies_along |= self.axes_of[operand]
            self.axes_of[value] = varies_along
        return self.body(body)

    # Values.

    def is_pasted(self, value: Value, users: Sequence[Value | Store]) -> bool:
        """A product's operand is about to be named `left` or `right`, and needs no other name."""
        user = users[0]
        is_named = isinstance(user, Store) and user.buffer in self.plan.locals
        return self.blocked.style is Style.DOT and is_named

    def checks(self, value: Value) -> list[str]:
        """A kernel cannot raise. Lanes that fail write to `faults`, which the launcher reads."""
        if value.op != "check":
            return []
        _, condition = value.args
        axes = self.axes_of[condition] | {self.block_axes[0]}
        place, mask = self._access("faults", ZERO, axes, f"~{bracket(self.texts[condition])}")
        return [f"tl.store({place}, {self.helper_name(FAULT_NAMES[value.fault])}, {mask})"]

    def expression(self, value: Value, args: list[str]) -> str:
        dtype = value.dtype
        match value.op:
            case "constant":
                return constant_text(value)
            case "index_expr":
                return f"tl.cast({self.index(value.index)}, tl.int64)"
            case "host_scalar":
                return self.parameters[value.source]
            case "load":
                return self._load(value, args)
            case "to_dtype":
                return self._conversion(args[0], value.args[0].dtype, dtype)
            case "bitcast":
                return f"{bracket(args[0])}.to({triton_type(dtype)}, bitcast=True)"
            case "not_" if dtype == torch.uint8:  # the interpreter's ~ fails on unsigned types
                return f"{bracket(args[0])} ^ 255"
            case "not_":
                return f"~{bracket(args[0])}"
            case "neg" if dtype.is_floating_point:  # Triton's -x is 0 - x, which makes no -0.0
                return f"{bracket(args[0])} * -1.0"
            case "neg":
                return f"-{bracket(args[0])}"
            case "where":
                choices = _with_plain_literal(value.args[1:], args[1:])
                return self.call("tl.where", args[0], *choices)
            case "power":
                return self.libdevice("pow", *args)
            case "rint":  # the same function, by the only name that Triton 3.6 has for AMD
                return self.libdevice("nearbyint", *args)
            case op if op in EXACT_FLOAT32 and dtype == torch.float32:
                return self.call(EXACT_FLOAT32[op], *args)
            case op if op in BUILT_IN:
                return self.call(BUILT_IN[op], *args)
            case op if op in HELPERS:
                return self.helper(op, *args)
            case op if op in INFIX:
                return super().expression(value, _with_plain_literal(value.args, args))
            case op if op in ops.SCALAR_OPS:
                return self.libdevice(op, *args)
        return super().expression(value, args)

    def _conversion(self, text: str, source: torch.dtype, dtype: torch.dtype) -> str:
        if source in HALVES:  # it is a float32 already
            return text
        if dtype in HALVES:
            return self.helper(f"round_to_{dtype_name(dtype)}", text)
        if source.is_floating_point and not dtype.is_floating_point:
            return self.helper("float_to_int", text, triton_type(dtype))
        if dtype.itemsize == 1 and source.itemsize > 1:
            return self.helper("low_byte", text, triton_type(dtype))
        return f"{bracket(text)}.to({triton_type(dtype)})"

    def _load(self, load: Value, args: list[str]) -> str:
        buffer = load.buffer
        if buffer in self.plan.locals or buffer.device != self.plan.device:  # it is a variable
            return buffer.name
        return self._read(buffer, load.index, self.axes_of[load], *args)

    def _read(self, buffer: Buffer, index: Expr, axes: set[LoopVar], *conditions: str) -> str:
        place, mask = self._access(buffer.name, index, axes, *conditions)
        text = f"tl.load({place}, {mask}, other=0)" if mask else f"tl.load({place})"
        if buffer.dtype in HALVES:
            return f"{text}.to(tl.float32)"
        return text

    # Stores.

    def stores(self, body: LoopBody) -> list[Line]:
        lines = super().stores(body)
        read = {load.buffer for load in body.loads} - set(self.plan.locals)
        if any(store.buffer in read for store in body.stores):
            return [BARRIER, *lines]
        return lines

    def statements(self, store: Store) -> list[str]:
        buffer, value = store.buffer, self.texts[store.value]
        if buffer in self.plan.locals:
            return self._assign(store, value)
        conditions = [] if store.mask is None else [self.texts[store.mask]]
        place, mask = self._access(buffer.name, store.index, self.axes_here, *conditions)
        if store.mode is not None and self.blocked.style is not Style.SERIAL:
            return [f'tl.atomic_add({place}, {value}, {mask}, sem="relaxed")']
        if store.mode is not None:
            old = self._read(buffer, store.index, self.axes_here, *conditions)
            value = self._combined(store, old, value)
            if buffer.dtype in HALVES:
                value = self._conversion(value, torch.float32, buffer.dtype)
        return [f"tl.store({place}, {value}, {mask})"]

    def _assign(self, store: Store, value: str) -> list[str]:
        """A local is a variable. An accumulator's lanes are only combined after its pass."""
        name = store.buffer.name
        if store.mode is None:
            if store.buffer in self.plan.accumulators:  # its pass will give it a starting value
                return []
            if self.axes_of[store.value] != self.axes_here:
                value = f"tl.broadcast_to({value}, {self.shape(self.axes_here)})"
            return [f"{name} = {value}"]
        # A lane past the end of the row adds something that changes nothing, such as 0 to a sum.
        start = _starting_value(store)
        choices = _with_plain_literal((store.value, start), [value, constant_text(start)])
        term = self.call("tl.where", self.mask(self.axes_here), *choices)
        if self.blocked.style is Style.PERSISTENT:
            return [f"{name} = {self.across_lanes(store, term)}"]
        lanes = f"{name}_lanes"
        return [f"{lanes} = {self._combined(store, lanes, term)}"]

    # Reductions.

    def empty_lanes(self, store: Store) -> str:
        """A block in which every lane has the value that the reduction starts from."""
        return constant_text(_starting_value(store), self.shape(set(self.block_axes)))

    def across_lanes(self, store: Store, block: str) -> str:
        """Each row of a block, reduced to one value."""
        return self.helper(f"row_{_mode(store)}", block)

    def _combined(self, store: Store, a: str, b: str) -> str:
        mode = _mode(store)
        if store.buffer.dtype == torch.bool:
            sign = "|" if mode == "max" else "&"
        elif mode in ("sum", "prod"):
            sign = "+" if mode == "sum" else "*"
        else:
            return self.helper("maximum" if mode == "max" else "minimum", a, b)
        return f"{bracket(a)} {sign} {bracket(b)}"

    # Addresses and masks.

    def _access(
        self, name: str, index: Expr, axes: set[LoopVar], *conditions: str
    ) -> tuple[str, str]:
        """A block of pointers with the shape of `axes`, and its mask."""
        place = name if index == 0 else f"{name} + {bracket(self.index(index))}"
        missing_axes = (axes & set(self.block_axes)) - self._axes_in(index)
        if missing_axes:  # adding a block of zeros gives it the shape
            place += f" + tl.zeros({self.shape(axes)}, tl.int32)"
        masks = [self.mask(axes), *map(bracket, conditions)]
        return place, " & ".join(mask for mask in masks if mask)

    def _axes_in(self, index: Expr | None) -> set[LoopVar]:
        if index is None:
            return set()
        axes = {axis for axis in self.block_axes if axis in variables(index)}
        for var in indirect_variables(index):
            axes |= self.axes_of[var.value]
        return axes

    def mask(self, axes: set[LoopVar]) -> str:
        return " & ".join(f"{var.name}mask" for var in self.block_axes if var in axes)

    def shape(self, axes: set[LoopVar]) -> str:
        sizes = [block_size_name(var) if var in axes else "1" for var in self.block_axes]
        return f"[{', '.join(sizes)}]"

    def index(self, index: Expr) -> str:
        return index_text(index, self.variable, self._index_function)

    def _index_function(self, function: Expr, args: list[str]) -> str | None:
        """A spelling of `Min`, `Max`, `FloorDiv` or `ModularIndexing`; or None, for Python's."""
        if isinstance(function, Min):
            return self.call("tl.minimum", *args)
        if isinstance(function, Max):
            return self.call("tl.maximum", *args)
        if all(known_le(0, argument) for argument in function.args):
            return None  # Triton's // and % round towards zero, which is then the same thing
        dividend, divisor = args[:2]
        quotient = dividend if divisor == "1" else self.helper("floordiv", dividend, divisor)
        if isinstance(function, FloorDiv):
            return quotient
        return self.helper("mod", quotient, args[2])

    def variable(self, var: Var) -> str:
        return self.parameters[var.name] if isinstance(var, SizeVar) else super().variable(var)


def _literal(constant: Value) -> str:
    text = number_text(constant)
    return text if math.isfinite(constant.number) else f'float("{text}")'


def _is_negative_zero(constant: Value) -> bool:
    return constant.number == 0 and math.copysign(1, constant.number) < 0


def constant_text(constant: Value, shape: str = "[]") -> str:
    if _is_negative_zero(constant):  # which tl.full would take for 0
        return f"(tl.zeros({shape}, {triton_type(constant.dtype)}) * -1.0)"
    return f"tl.full({shape}, {_literal(constant)}, {triton_type(constant.dtype)})"


def _with_plain_literal(operands: Sequence[Value], texts: list[str]) -> list[str]:
    """Write `a * 2.0` for `a * tl.full([], 2.0, tl.float32)`. The other operand gives the type."""
    texts = list(texts)
    for position, operand in enumerate(operands):
        if _can_be_plain(operand):
            texts[position] = _literal(operand)
            break
    return texts


def _can_be_plain(value: Value) -> bool:
    if value.op != "constant" or value.dtype not in (torch.float32, torch.int32, torch.int64):
        return False
    size = abs(value.number)
    if size == 0:
        return not _is_negative_zero(value)
    return SMALLEST_PLAIN_LITERAL < size < LARGEST_PLAIN_LITERAL or size == math.inf


def _starting_value(store: Store) -> Value:
    assert store.mode is not None
    return ops.constant(identity(store.mode, store.buffer.dtype), store.buffer.dtype)


def _mode(store: Store) -> ReductionType:
    """Adding bools is taking their maximum, and multiplying them their minimum."""
    assert store.mode is not None
    if store.buffer.dtype == torch.bool:
        return "max" if store.mode in ("sum", "max") else "min"
    return store.mode
