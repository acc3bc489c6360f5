"""Spells a loop body in Triton. Inductor's table of spellings is `TritonOverrides`.

A value's shape is that of the axes that it depends on, and Triton broadcasts the rest. Blocks
overhang the end of each axis, so every access is masked. A 16-bit float is held, once it has been
rounded, in a float32.
"""

import math
from collections.abc import Sequence

import torch
from sympy import Expr

from ...ir import ops
from ...ir.bounds import known_le
from ...ir.dtypes import HALVES, dtype_name, identity
from ...ir.layout import Buffer
from ...ir.printer import INFIX, BodyPrinter, bracket, number_text
from ...ir.symbols import ZERO, FloorDiv, LoopVar, Max, Min, SizeVar, Var, index_text, variables
from ...ir.values import LoopBody, Store, Value, indirect_variables
from ...runtime.faults import FAULT_NAMES
from .blocks import BlockPlan, Style

# Any other op is one of Python's operators, or has its own name in libdevice.
SPELLINGS = {
    **{name: f"tl.{name}" for name in ("floor", "ceil")},
    **{name: f"helpers.{name}" for name in ("maximum", "minimum", "floordiv", "mod")},
    **{"fabs": "tl.abs", "power": "libdevice.pow"},
}
# For float32, Triton's plain division and square root are approximations.
FLOAT32_SPELLINGS = {"truediv": "tl.div_rn", "sqrt": "tl.sqrt_rn"}

# The thread that writes an element need not be the one, or the only one, that reads it.
BARRIER = "tl.debug_barrier()"


def triton_type(dtype: torch.dtype) -> str:
    return "tl.int1" if dtype == torch.bool else f"tl.{dtype_name(dtype)}"


class TritonPrinter(BodyPrinter):
    def __init__(self, blocked: BlockPlan, parameters: dict[str, str]) -> None:
        super().__init__()
        self.blocked, self.plan, self.parameters = blocked, blocked.plan, parameters
        self.block_axes = blocked.axes[:1] if blocked.style is Style.SERIAL else blocked.axes
        self.axes_of: dict[Value, set[LoopVar]] = {}
        self.axes_here: set[LoopVar] = set()  # those that the body in hand runs over

    def lines(self, body: LoopBody, axes: tuple[LoopVar, ...]) -> list[str]:
        self.axes_here = set(axes)
        for value in body.values:
            own = self._axes_in(value.index)
            if value.op == "load" and value.buffer in self.plan.locals:
                own.add(self.blocked.axes[0])
            self.axes_of[value] = own.union(*(self.axes_of[v] for v in value.operands))
        return self.body(body)

    def before(self, value: Value) -> list[str]:
        if value.op != "check":
            return []
        ok = value.args[1]
        axes = self.axes_of[ok] | {self.blocked.axes[0]}
        place, mask = self._access("faults", ZERO, axes, f"~{bracket(self.texts[ok])}")
        return [f"tl.store({place}, helpers.{FAULT_NAMES[value.fault]}, {mask})"]

    def expression(self, value: Value, args: list[str]) -> str:
        dtype = value.dtype
        match value.op:
            case "constant":
                return _constant(value)
            case "index_expr":
                return f"tl.cast({self.index(value.index)}, tl.int64)"
            case "host_scalar":
                return self.parameters[value.source]
            case "load":
                return self._load(value, args)
            case "to_dtype":
                return _conversion(args[0], value.args[0].dtype, dtype)
            case "bitcast":
                return f"{bracket(args[0])}.to({triton_type(dtype)}, bitcast=True)"
            case "not_" if dtype == torch.uint8:  # the interpreter's ~ fails on unsigned types
                return f"{bracket(args[0])} ^ 255"
            case "not_":
                return f"~{bracket(args[0])}"
            case "neg":  # Triton's minus subtracts from zero, which loses the sign of a zero
                return (
                    f"{bracket(args[0])} * -1.0"
                    if dtype.is_floating_point
                    else f"-{bracket(args[0])}"
                )
            case "where":
                choices = _with_plain_literal(value.args[1:], args[1:])
                return f"tl.where({args[0]}, {', '.join(choices)})"
            case op if op in FLOAT32_SPELLINGS and dtype == torch.float32:
                return f"{FLOAT32_SPELLINGS[op]}({', '.join(args)})"
            case op if op in SPELLINGS:
                return f"{SPELLINGS[op]}({', '.join(args)})"
            case op if op in INFIX:
                return super().expression(value, _with_plain_literal(value.args, args))
            case op if op in ops.SCALAR_OPS:
                return f"libdevice.{op}({', '.join(args)})"
        return super().expression(value, args)

    def _load(self, load: Value, args: list[str]) -> str:
        buffer = load.buffer
        if buffer in self.plan.locals or buffer.device != self.plan.device:
            return buffer.name
        return self._read(buffer, load.index, self.axes_of[load], *args)

    def _read(self, buffer: Buffer, index: Expr, axes: set[LoopVar], *conditions: str) -> str:
        place, mask = self._access(buffer.name, index, axes, *conditions)
        text = f"tl.load({place}, {mask}, other=0)" if mask else f"tl.load({place})"
        return text + ".to(tl.float32)" * (buffer.dtype in HALVES)

    def stores(self, body: LoopBody) -> list[str]:
        lines = super().stores(body)
        read = {load.buffer for load in body.loads} - set(self.plan.locals)
        return [BARRIER, *lines] if any(store.buffer in read for store in body.stores) else lines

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
            value = _combined(store, old, value)
            if buffer.dtype in HALVES:
                value = _conversion(value, torch.float32, buffer.dtype)
        return [f"tl.store({place}, {value}, {mask})"]

    def _assign(self, store: Store, value: str) -> list[str]:
        """A local is a variable. An accumulator's lanes are only combined after its pass."""
        name, dtype = store.buffer.name, store.buffer.dtype
        if store.mode is None:
            if self.axes_of[store.value] != self.axes_here:
                value = f"tl.broadcast_to({value}, {self._shape(self.axes_here)})"
            return [] if store.buffer in self.plan.accumulators else [f"{name} = {value}"]
        start = ops.constant(identity(store.mode, dtype), dtype)
        choices = _with_plain_literal((store.value, start), [value, _constant(start)])
        term = f"tl.where({self._mask(self.axes_here)}, {', '.join(choices)})"
        if self.blocked.style is Style.PERSISTENT:
            return [f"{name} = {across_lanes(store, term)}"]
        return [f"{name}_lanes = {_combined(store, f'{name}_lanes', term)}"]

    def lanes(self, store: Store) -> str:
        assert store.mode is not None
        start = ops.constant(identity(store.mode, store.buffer.dtype), store.buffer.dtype)
        return _constant(start, self._shape(set(self.block_axes)))

    def _access(
        self, name: str, index: Expr, axes: set[LoopVar], *conditions: str
    ) -> tuple[str, str]:
        """A block of pointers with the shape of `axes`, and its mask."""
        place = name if index == 0 else f"{name} + {bracket(self.index(index))}"
        if not (axes & set(self.block_axes)) <= self._axes_in(index):
            place += f" + tl.zeros({self._shape(axes)}, tl.int32)"
        return place, " & ".join(filter(None, [self._mask(axes), *map(bracket, conditions)]))

    def _axes_in(self, index: Expr | None) -> set[LoopVar]:
        direct = set() if index is None else variables(index) & set(self.block_axes)
        return set(direct).union(*(self.axes_of[var.value] for var in indirect_variables(index)))

    def _mask(self, axes: set[LoopVar]) -> str:
        return " & ".join(f"{var.name}mask" for var in self.block_axes if var in axes)

    def _shape(self, axes: set[LoopVar]) -> str:
        sizes = (f"{var.name.upper()}BLOCK" if var in axes else "1" for var in self.block_axes)
        return f"[{', '.join(sizes)}]"

    def index(self, index: Expr) -> str:
        return index_text(index, self.variable, _index_function)

    def variable(self, var: Var) -> str:
        return self.parameters[var.name] if isinstance(var, SizeVar) else super().variable(var)


def _index_function(function: Expr, args: list[str]) -> str | None:
    if isinstance(function, Min | Max):
        return f"tl.{'maximum' if isinstance(function, Max) else 'minimum'}({', '.join(args)})"
    if all(known_le(0, argument) for argument in function.args):
        return None  # Triton's // and % round towards zero, which is then the same thing
    quotient = args[0] if args[1] == "1" else f"helpers.floordiv({args[0]}, {args[1]})"
    return quotient if isinstance(function, FloorDiv) else f"helpers.mod({quotient}, {args[2]})"


def _literal(constant: Value) -> str:
    text = number_text(constant)
    return text if math.isfinite(constant.number) else f'float("{text}")'


def _constant(constant: Value, shape: str = "[]") -> str:
    if _literal(constant) == "-0.0":  # which tl.full would take for 0
        return f"(tl.zeros({shape}, {triton_type(constant.dtype)}) * -1.0)"
    return f"tl.full({shape}, {_literal(constant)}, {triton_type(constant.dtype)})"


def _with_plain_literal(operands: Sequence[Value], texts: list[str]) -> list[str]:
    """Beside a tensor, one ordinary number needs no type of its own."""
    for position, operand in enumerate(operands):
        if operand.op == "constant" and operand.dtype in (torch.float32, torch.int32, torch.int64):
            size, text = abs(operand.number), _literal(operand)
            if text in ("0", "0.0") or 1e-30 < size < 2**31 or size == math.inf:
                return [*texts[:position], text, *texts[position + 1 :]]
    return texts


def _conversion(text: str, source: torch.dtype, dtype: torch.dtype) -> str:
    if source in HALVES:
        return text
    if dtype in HALVES:
        return f"helpers.round_to_{dtype_name(dtype)}({text})"
    if source.is_floating_point and not dtype.is_floating_point:
        return f"helpers.float_to_int({text}, {triton_type(dtype)})"
    return f"{bracket(text)}.to({triton_type(dtype)})"


def _mode(store: Store) -> str:
    """Adding bools is taking their maximum, and multiplying them their minimum."""
    assert store.mode is not None
    if store.buffer.dtype == torch.bool:
        return "max" if store.mode in ("sum", "max") else "min"
    return store.mode


def _combined(store: Store, a: str, b: str) -> str:
    if store.buffer.dtype == torch.bool:
        return f"{bracket(a)} {'|' if _mode(store) == 'max' else '&'} {bracket(b)}"
    if store.mode in ("sum", "prod"):
        return f"{bracket(a)} {'+' if store.mode == 'sum' else '*'} {bracket(b)}"
    return f"helpers.{store.mode}imum({a}, {b})"


def across_lanes(store: Store, block: str) -> str:
    return f"helpers.row_{_mode(store)}({block})"
