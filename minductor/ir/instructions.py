"""This module lets a user add a scalar op, for an instruction that some hardware has.

    fma = Instruction("fma", lambda a, b, c: a * b + c)

In a lowering, `fma(x, y, z)` is then one `Value`, whose `op` is "fma". A target that has the
instruction says so, and prints it. Everything else follows its *definition*, which is written in
the ops that all targets have. So the same lowering serves every target, and the interpreter knows
what the hardware ought to give. A first reading can skip this file.

Inductor's nearest counterpart is `inline_asm_elementwise`, in `ops_handler.py`, which has no
definition and so works on one kind of target alone.
"""

import inspect
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import torch

from . import ops
from .dtypes import FLOATS, HALVES, SUPPORTED
from .values import Value, in_order

# The ops that are not in `SCALAR_OPS`. A definition may use only the first four.
ARITHMETIC = ("constant", "where", "to_dtype", "bitcast")
NOT_ARITHMETIC = ("load", "check", "index_expr", "nonnegative", "host_scalar", "scan", "reduce")


@dataclass(frozen=True)
class Instruction:
    """A new scalar op, which means `definition(*operands)`. The operands have one dtype.

    For a dtype that is not among `dtypes`, a call gives the definition's own formula.
    """

    name: str
    definition: Callable[..., Value]
    dtypes: Sequence[torch.dtype] = FLOATS

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise ValueError(f"an instruction's name must be an identifier, not {self.name!r}")
        if self.name in (*ops.SCALAR_OPS, *ARITHMETIC, *NOT_ARITHMETIC):
            raise ValueError(f"there is already an op called {self.name!r}")
        object.__setattr__(self, "dtypes", tuple(self.dtypes))  # a list cannot be hashed
        for dtype in self.dtypes:
            if dtype not in SUPPORTED or dtype in HALVES:
                raise ValueError(f"kernels do not compute in {dtype}")
            self.formula(dtype)  # so that a mistake is reported here, and not in some compile

    def __call__(self, *operands: ops.Operand) -> Value:
        values = ops.same_dtype(self.name, operands)
        if len(values) != self.arity:
            raise TypeError(f"{self.name} takes {self.arity} operands, not {len(values)}")
        if values[0].dtype not in self.dtypes:
            return self.definition(*values)
        _, result = self.formula(values[0].dtype)
        return ops.make(self.name, result.dtype, *values, detail=self)

    @property
    def arity(self) -> int:
        return len(inspect.signature(self.definition).parameters)

    def formula(self, dtype: torch.dtype) -> tuple[list[Value], Value]:
        """Apply the definition to stand-ins for any operands. Return those, and its result."""
        operands = [ops.host_scalar(f"{self.name}{k}", dtype) for k in range(self.arity)]
        result = self.definition(*operands)
        if not isinstance(result, Value):
            raise TypeError(f"the definition of {self.name} must return a Value, not {result!r}")
        for value in in_order([result]):
            # The scheduler does not look inside an instruction, so it would miss a load there.
            if value.op in NOT_ARITHMETIC and value not in operands:
                raise TypeError(
                    f"the definition of {self.name} may only do arithmetic on its operands, "
                    f"but it has a {value.op}"
                )
        return operands, result


def by_definition(value: Value, native: Container[Instruction] = ()) -> Value:
    """The formula that an instruction stands for. A `native` one stays, as does any other value."""
    if isinstance(value.detail, Instruction) and value.detail not in native:
        return value.detail.definition(*value.args)
    return value
