"""Every setting of the compiler, as one frozen value. Inductor's are the globals of `config.py`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import OptionError

TARGET_NAMES = ("auto", "numba", "triton", "interpreter")

# They ask Inductor for CUDA graphs, autotuning or fewer optimisations. Here they change nothing.
MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `options={...}` may hold. book/options.md describes each entry."""

    target: Any = "auto"
    fallback_random: bool = False

    # Optimisations, which can be switched off to see what each one buys.
    graph_passes: bool = True
    inlining: bool = True
    fusion: bool = True
    vectorization: bool = True
    tiling: bool = True
    unrolling: bool = True
    loop_peeling: bool = True
    buffer_reuse: bool = True

    # Sizes at which kernels change shape. Tests lower them to reach that code with small tensors.
    thread_work: int = 100_000
    split_size: int = 131_072
    block_size: int = 4096

    # Extensions, which last for this compile alone.
    decompositions: Mapping[Any, Callable[..., Any] | None] = field(default_factory=dict)
    lowerings: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    passes: Sequence[Callable[..., Any]] = ()

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type is bool and not isinstance(value, bool):
                raise OptionError(f"{option.name} must be True or False, not {value!r}")
            if option.type is int and (type(value) is not int or value < 1):
                raise OptionError(f"{option.name} must be a positive integer, not {value!r}")
        if self.target not in TARGET_NAMES and not hasattr(self.target, "emit"):
            raise OptionError(
                f"unknown target {self.target!r}; give a Target, or one of {_listed(TARGET_NAMES)}"
            )
        for name, allows_none in (("decompositions", True), ("lowerings", False)):
            table = getattr(self, name)
            if not isinstance(table, Mapping) or not all(
                callable(key) and (callable(value) or (allows_none and value is None))
                for key, value in table.items()
            ):
                raise OptionError(f"{name} must map operators to functions, not {table!r}")
        if not isinstance(self.passes, Sequence) or not all(map(callable, self.passes)):
            raise OptionError(f"passes must be a list of functions, not {self.passes!r}")


def parse_options(options: Mapping[str, Any] | Options | None, mode: str | None = None) -> Options:
    """The `Options` for `torch.compile`'s `options=` and `mode=` arguments."""
    if mode is not None and mode not in MODES:
        raise OptionError(f"unknown mode {mode!r}; the modes are {_listed(MODES)}")
    if isinstance(options, Options):
        return options
    if options is not None and not isinstance(options, Mapping):
        raise OptionError(f"options must be a dict or an Options, not {options!r}")
    names = [option.name for option in fields(Options)]
    if unknown := [name for name in options or {} if name not in names]:
        raise OptionError(f"unknown option {_listed(unknown)}; the options are {_listed(names)}")
    return Options(**(options or {}))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
