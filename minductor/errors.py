"""The errors that minductor raises while compiling. Inductor's are in `exc.py`."""

import contextlib
from collections.abc import Iterator

from .records import Origin


class OptionError(ValueError):
    """An unknown option, or a value that an option does not take."""


class CompileError(RuntimeError):
    """A stage failed. The message names the stage and, where known, the operator and user line."""


class MissingPackageError(RuntimeError):
    """Generated code was called, but a package that it imports is not installed."""


@contextlib.contextmanager
def blame(stage: str, *origins: Origin) -> Iterator[None]:
    """Turn any failure into a `CompileError` that says where in the user's program it arose."""
    try:
        yield
    except (CompileError, OptionError):
        raise
    except Exception as error:
        places = "".join(f"\n  {origin}" for origin in origins[:5])
        raise CompileError(f"{stage} failed: {type(error).__name__}: {error}{places}") from error
