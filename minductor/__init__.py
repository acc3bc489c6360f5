"""minductor is TorchInductor, the compiler behind `torch.compile`, rebuilt small enough to read.

    torch.compile(f, backend=minductor)    # run f on generated kernels
    minductor.explain(f, x)                # see every stage of that

Start reading at `compile_fx.py`.
"""

import functools
import importlib
import importlib.util
import sys
import types
from typing import TYPE_CHECKING, Any

from .caching.originals import importing_stages

with importing_stages():
    from .caching.lookup import backend
    from .errors import CompileError, OptionError
    from .options import Options

if TYPE_CHECKING:
    from . import extend
    from .comparison import compare_with_inductor
    from .debug.divergence import find_divergence
    from .debug.graphs import get_graphs
    from .trace import Trace, explain, record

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


@functools.cache
def _import_the_rest() -> None:
    """Import the stages and the tools. A process whose graphs are all on disk needs neither."""
    global extend, compare_with_inductor, find_divergence, get_graphs, Trace, explain, record
    with importing_stages():
        from .comparison import compare_with_inductor
        from .debug.divergence import find_divergence
        from .debug.graphs import get_graphs
        from .trace import Trace, explain, record

        extend = importlib.import_module(".extend", __name__)


class _CallableModule(types.ModuleType):
    """Lets the module itself be the backend: `minductor(...)` calls `backend(...)`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return backend(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        # Python calls this for a name that is missing, which may be one that is not imported yet.
        if name in __all__ or importlib.util.find_spec(f"{__name__}.{name}"):
            _import_the_rest()
        return super().__getattribute__(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})

    def __reduce__(self) -> Any:
        # A compiled model refers to its backend, and must stay copyable and picklable.
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _CallableModule
