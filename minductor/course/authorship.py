"""Lets a check prove that the learner's code ran, and that it did the work itself.

An answer *borrows* if it calls the very function that the exercise asks it to write. A check names
such functions with `forbid` or `forbid_operators`, and wraps the answer in `watched` to be sure
that it is called at all. The worker runs the whole check inside `attempt`.
"""

import contextlib
import functools
import inspect
import sys
import threading
import traceback
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..torch_internals.modes import TorchDispatchMode
from .answers import PackedAnswer, place_of
from .checking import fail, require

BORROWED = "The answer uses the existing {}. The exercise is to write your own."


@dataclass(frozen=True)
class _Ban:
    """A forbidden use of some code: a call in which these variables have these values.

    Code alone would not do. All that one decorator wraps share the wrapper's code, and many
    lowerings are one function with different first arguments.
    """

    variables: dict[str, object]
    feedback: str

    def matches(self, call: types.FrameType) -> bool:
        return all(call.f_locals.get(name) is value for name, value in self.variables.items())


@dataclass
class _Attempt:
    """One answer, and what its check has seen of it so far."""

    answer: object
    packed: PackedAnswer
    never_called: dict[object, str] = field(default_factory=dict)
    bans: dict[int, list[_Ban]] = field(default_factory=dict)  # by the `id` of a function's code
    borrowed: str = ""  # the feedback, once it has

    def on_call(self, call: types.FrameType, event: str, argument: object) -> None:
        """Python calls this as any function starts, under whatever name it was reached."""
        for ban in self.bans.get(id(call.f_code), ()):
            if ban.matches(call) and self.is_from_answer(call):
                self.borrowed = ban.feedback
                fail(ban.feedback)

    def is_from_answer(self, call: types.FrameType) -> bool:
        for caller, _ in traceback.walk_stack(call):
            code = caller.f_code
            if code is _call_answer.__code__ or code.co_filename in self.packed.parcel.sources:
                return True
        return False


_attempts: list[_Attempt] = []


@contextlib.contextmanager
def attempt(answer: object, packed: PackedAnswer) -> Iterator[None]:
    """Enclose a check. It fails if the answer borrows, or if a watched function is not called."""
    current = _Attempt(answer, packed)
    _attempts.append(current)
    tracer = sys.gettrace()
    try:
        yield
    finally:
        _set_tracer(tracer)
        _attempts.pop()
        if current.borrowed:  # even if the answer caught the exception
            fail(current.borrowed)
    for name in current.never_called.values():
        fail(f"The compiler never called {name}.")


def watched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function`, so that the check fails if it ends without having called it."""
    require(callable(function), f"The answer should be a function, not {function!r}.")
    never_called = _attempts[-1].never_called

    @functools.wraps(function, updated=())
    def watching(*args: Any, **kwargs: Any) -> Any:
        never_called.pop(watching, None)
        return _call_answer(function, args, kwargs)

    never_called[watching] = getattr(function, "__name__", type(function).__name__)
    return watching


def _call_answer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Mark on the stack where the answer starts, for one that has no code of the learner's."""
    return function(*args, **kwargs)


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
        for forbidden in (definition, *functions):
            require(current.answer is not forbidden, feedback)
            require(type(current.answer) is not forbidden, feedback)
        bound = definition.args if isinstance(definition, functools.partial) else ()
        for function in functions:
            require(place_of(function.__code__) not in current.packed.copied, feedback)
            ban = _Ban(_fixed_variables(function, bound), feedback)
            current.bans.setdefault(id(function.__code__), []).append(ban)
    _set_tracer(current.on_call)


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
    if used:
        fail(BORROWED.format(f"`{used[0]}`"))


def _set_tracer(tracer: Any) -> None:
    """Set the hook that debuggers use, in this thread and in any that starts later."""
    sys.settrace(tracer)
    threading.settrace(tracer)


def _functions_of(definition: Any) -> list[types.FunctionType]:
    """The plain Python functions that make up a module, a class, or a wrapper of a function."""
    if inspect.isfunction(definition):
        return [definition]
    parts = []
    if inspect.ismodule(definition):
        for member in vars(definition).values():
            if getattr(member, "__module__", None) == definition.__name__:  # not an import
                parts.append(member)
    elif inspect.isclass(definition):
        parts += vars(definition).values()
    else:  # a method, a cached function, a partial or a property
        for attribute in ("__func__", "__wrapped__", "func", "fget"):
            if inspect.getattr_static(definition, attribute, None) is not None:
                return _functions_of(getattr(definition, attribute))
    functions = []
    for part in parts:
        functions += _functions_of(part)
    return functions


def _fixed_variables(function: types.FunctionType, bound: Sequence[object]) -> dict[str, object]:
    """The variables that are the same in each call: its closure, and its `bound` arguments."""
    code = function.__code__
    variables = dict(zip(code.co_varnames[: code.co_argcount], bound, strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        variables[name] = cell.cell_contents
    return variables
