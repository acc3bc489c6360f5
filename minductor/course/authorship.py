"""Proof that the learner's code ran, and that it did the work itself.

A check calls `watched`, `forbid` and `forbid_operators`. The worker runs it inside `attempt`.
"""

import contextlib
import functools
import inspect
import operator
import sys
import traceback
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from .checking import fail, require
from .parcel import Parcel

BORROWED = "The answer uses the existing {}. The exercise is to write your own."


@dataclass
class _Attempt:
    answer: Any
    parcel: Parcel
    undo: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    never_called: dict[Any, str] = field(default_factory=dict)
    borrowed: list[str] = field(default_factory=list)


_attempts: list[_Attempt] = []


@contextlib.contextmanager
def attempt(answer: Any, parcel: Parcel) -> Iterator[None]:
    _attempts.append(current := _Attempt(answer, parcel))
    try:
        with current.undo:
            yield
    finally:
        _attempts.pop()
        for feedback in current.borrowed:  # even if the answer caught the exception
            fail(feedback)
    for name in current.never_called.values():
        fail(f"The compiler never called {name}.")


def watched(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, except that the check fails if it ends without having called it."""
    require(callable(function), f"The answer should be a function, not {function!r}.")
    never_called = _attempts[-1].never_called

    @functools.wraps(function, updated=())
    def watching(*args: Any, **kwargs: Any) -> Any:
        never_called.pop(watching, None)
        return function(*args, **kwargs)

    never_called[watching] = getattr(function, "__name__", type(function).__name__)
    return watching


def forbid(*definitions: Any) -> None:
    """Fail an answer that is, or that reaches, one of these functions, classes or modules.

    The compiler and the check may go on using them.
    """
    current = _attempts[-1]
    for definition in definitions:
        functions = _functions_of(definition)
        if not functions:
            raise TypeError(f"{definition!r} has no Python code; try forbid_operators")
        name = getattr(definition, "__name__", "<lambda>")
        feedback = BORROWED.format("version" if name == "<lambda>" else f"`{name}`")
        answers = (current.answer, type(current.answer))
        require(not any(a is d for a in answers for d in (definition, *functions)), feedback)
        # Many lowerings are one function with different first arguments. Forbid only this use.
        bound = definition.args if isinstance(definition, functools.partial) else ()
        for function in functions:
            place = (function.__code__.co_filename, function.__code__.co_firstlineno)
            require(place not in current.parcel.copied, feedback)
            current.undo.enter_context(_guarded(function, bound, current, feedback))


def forbid_operators(
    function: Callable[..., Any], arguments: Sequence[Any], operators: Collection[Any]
) -> None:
    """Call `function` in eager, and fail if it runs one of these ATen operators."""
    used = []

    class Listening(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if op in operators or op.overloadpacket in operators:
                used.append(op.overloadpacket)
            return op(*args, **(kwargs or {}))

    with Listening():
        function(*arguments)
    for op in used:
        fail(BORROWED.format(f"`{op}`"))


def _functions_of(definition: Any) -> list[types.FunctionType]:
    if inspect.ismodule(definition):
        members = vars(definition).values()
        own = [m for m in members if getattr(m, "__module__", None) == definition.__name__]
        return [function for member in own for function in _functions_of(member)]
    if inspect.isclass(definition):
        return [function for m in vars(definition).values() for function in _functions_of(m)]
    if inspect.isfunction(definition):
        return [definition]
    for wrapped in ("__func__", "__wrapped__", "func", "fget"):
        if inspect.getattr_static(definition, wrapped, None) is not None:
            return _functions_of(getattr(definition, wrapped))
    return []


@contextlib.contextmanager
def _guarded(
    function: types.FunctionType, bound: Sequence[Any], current: _Attempt, feedback: str
) -> Iterator[None]:
    """Swap the function's code, which catches it under any name and in any table."""
    code, keywords = function.__code__, function.__kwdefaults__
    original = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = keywords

    def guard(*args: Any, **kwargs: Any) -> Any:
        callers = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        from_answer = any(
            c.co_filename in current.parcel.sources or _is_watching(c) for c in callers
        )
        if from_answer and all(map(operator.is_, args, bound)):
            current.borrowed.append(feedback)
            fail(feedback)
        return original(*args, **kwargs)

    # Python insists that the new code has as many free variables as the old.
    cells = "".join(f"v{n}, " for n in range(len(code.co_freevars)))
    maker = eval(f"lambda {cells}: lambda *a, _guard, **k: ({cells}_guard(*a, **k),)[-1]")
    attributes = dict(vars(function))
    vars(function)["__signature__"] = inspect.signature(function)
    function.__code__ = maker(*code.co_freevars).__code__
    function.__kwdefaults__ = {"_guard": guard}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__, function.__dict__ = code, keywords, attributes


def _is_watching(code: types.CodeType) -> bool:
    return code.co_filename == __file__ and code.co_name == "watching"
