"""minductor is TorchInductor, the compiler behind `torch.compile`, rebuilt small enough to read.

    torch.compile(f, backend=minductor)    # run f on generated kernels
    minductor.explain(f, x)                # see every stage of that

Start reading at `compile_fx.py`.
"""

import importlib
import sys
import types
from typing import Any

from .comparison import compare_with_inductor
from .compile_fx import backend
from .debug.divergence import find_divergence
from .debug.graphs import get_graphs
from .errors import CompileError, OptionError
from .options import Options
from .trace import Trace, explain, record

from . import extend  # isort: skip

__all__ = [
    "CompileError",
    "OptionError",
    "Options",
    "Trace",
    "backend",
    "compare_with_inductor",
    "explain",
    "extend",
    "find_divergence",
    "get_graphs",
    "record",
]


class _CallableModule(types.ModuleType):
    """Lets the module itself be the backend: `minductor(...)` calls `backend(...)`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return backend(*args, **kwargs)

    def __reduce__(self) -> Any:
        # A compiled model refers to its backend, and must stay copyable and picklable.
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _CallableModule
