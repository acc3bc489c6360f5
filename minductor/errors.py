"""Defines the errors that minductor raises. Inductor's are in `exc.py`."""

import contextlib
from collections.abc import Iterator

from .records import Origin

MAX_PLACES = 5  # a kernel may come from hundreds of operators, and a message should stay short


class OptionError(ValueError):
    """An unknown option, or a value that an option does not take."""


class CompileError(RuntimeError):
    """A stage failed. The message names the stage and, where known, the operator and user line."""


class MissingPackageError(RuntimeError):
    """Generated code was called, but a package that it imports is not installed."""


class Decline(Exception):
    """Raise it in a lowering to leave this call to ATen. Its message is the reason."""


@contextlib.contextmanager
def blame(stage: str, *origins: Origin) -> Iterator[None]:
    """Turn a failure in the block into a `CompileError` that says where in the program it arose.

    Within `blame("lowering", origin)`, a `KeyError(3)` comes out as

        lowering failed: KeyError: 3
          aten.sin.default at model.py:7: y = x.sin()
    """
    try:
        yield
    except (CompileError, OptionError):  # these say enough already
        raise
    except Exception as error:
        places = "".join(f"\n  {origin}" for origin in origins[:MAX_PLACES])
        raise CompileError(f"{stage} failed: {type(error).__name__}: {error}{places}") from error
