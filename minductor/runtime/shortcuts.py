"""Spares Numba work that it would repeat. This halves a kernel's compile, and changes no result.

Numba asks what type each `+` and `*` gives, once as it infers types and again as it writes LLVM IR.
Each time it searches every meaning that the operator has, those for arrays and dates included. A
kernel's indices are hundreds of such operators, nearly all on int64, so we remember the answers.

Inductor saves time in its own way, with a precompiled header, in `codecache.py`.
"""

import contextlib
import functools
import gc
import operator
from collections.abc import Hashable, Iterator
from typing import Any

from numba import types
from numba.core import cpu, typing
from numba.core.registry import cpu_target

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)


class _RememberingOperator(types.Function):
    """Numba's description of an operator, which works out each of its answers only once."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self.answers: dict[Hashable, Any] = {}

    def get_call_type(self, context: typing.Context, args: Any, kws: Any) -> Any:
        # `768 * i` has the same type as any other `int64 * i`.
        kinds = tuple(types.unliteral(kind) for kind in args)
        if kinds not in self.answers:
            self.answers[kinds] = super().get_call_type(context, kinds, kws)
        return self.answers[kinds]


class _RememberingTypes(typing.Context):
    """Answers Numba's questions about types, with those operators and a memory of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.answers: dict[Hashable, Any] = {}

    def resolve_value_type(self, value: Any) -> Any:
        kind = super().resolve_value_type(value)
        if any(value is function for function in ARITHMETIC):
            return _remembering(kind)
        return kind

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        if function in ARITHMETIC:
            return self.resolve_value_type(function).get_call_type(self, args, kws)
        question = function, tuple(args), tuple(dict(kws).items())
        if question not in self.answers:
            self.answers[question] = super().resolve_function_type(function, args, kws)
        return self.answers[question]


@functools.cache
def _remembering(kind: types.Function) -> _RememberingOperator:
    return _RememberingOperator(kind.templates)


@functools.cache
def target_context() -> cpu.CPUContext:
    """Numba's own context for writing IR, but with a `typing_context` that remembers."""
    return cpu_target.target_context.subtarget(typing_context=_RememberingTypes())


@contextlib.contextmanager
def without_collecting_garbage() -> Iterator[None]:
    """Numba makes so many objects that Python would stop to search all of PyTorch's for garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
