"""Every setting of the compiler, as one frozen value. Inductor's are the globals of `config.py`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import torch

from .errors import OptionError

if TYPE_CHECKING:  # for annotations alone: every stage takes options, and options name these
    from .codegen.target import Target
    from .scheduler.policy import FusionPolicy

OPERATOR = torch._ops.OpOverload | torch._ops.OpOverloadPacket | torch.library.CustomOpDef
TARGET_NAMES = ("auto", "numba", "triton", "interpreter")

OPERATOR_SETS = ("minductor", "aten", "core_aten", "prims")

# They ask Inductor for CUDA graphs, autotuning or fewer optimisations. Here they change nothing.
MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `options={...}` may hold. book/options.md describes each entry."""

    target: "str | Target | Mapping[str, str | Target]" = "auto"
    operator_set: str = "minductor"
    fallback_random: bool = False

    # Optimisations, which can be switched off to see what each one buys.
    graph_passes: bool = True
    inlining: bool = True
    fusion: bool = True
    vectorization: bool = True
    tiling: bool = True
    unrolling: bool = True
    loop_peeling: bool = True
    loop_merging: bool = True
    buffer_reuse: bool = True

    # Sizes at which kernels change shape. Tests lower them to reach that code with small tensors.
    thread_work: int = 100_000
    split_size: int = 131_072
    block_size: int = 4096

    # Extensions, which last for this compile alone.
    decompositions: Mapping[Any, Callable[..., Any] | None] = field(default_factory=dict)
    lowerings: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    pre_grad_passes: Sequence[Callable[..., Any]] = ()
    post_grad_passes: Sequence[Callable[..., Any]] = ()
    fusion_policy: "FusionPolicy | None" = None

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type is bool and not isinstance(value, bool):
                raise OptionError(f"{option.name} must be True or False, not {value!r}")
            if option.type is int and (type(value) is not int or value < 1):
                raise OptionError(f"{option.name} must be a positive integer, not {value!r}")
        for target in self.target.values() if isinstance(self.target, Mapping) else [self.target]:
            check_target(target)
        if self.operator_set not in OPERATOR_SETS:
            raise OptionError(
                f"unknown operator_set {self.operator_set!r}; the sets are {_listed(OPERATOR_SETS)}"
            )
        policy = self.fusion_policy
        if policy is not None and not _has(policy, "force forbid score_fusion worth_fusing"):
            raise OptionError(f"fusion_policy must be an instance of FusionPolicy, not {policy!r}")
        for name, allows_none in (("decompositions", True), ("lowerings", False)):
            table = getattr(self, name)
            if not isinstance(table, Mapping) or not all(
                isinstance(key, OPERATOR) and (callable(value) or (allows_none and value is None))
                for key, value in table.items()
            ):
                raise OptionError(
                    f"{name} must map operators to functions, as in {{torch.ops.aten.sin: f}}, "
                    f"not {table!r}"
                )
        for name in ("pre_grad_passes", "post_grad_passes"):
            passes = getattr(self, name)
            if not isinstance(passes, Sequence) or not all(map(callable, passes)):
                raise OptionError(f"{name} must be a list of functions, not {passes!r}")


def check_target(target: Any) -> None:
    if target not in TARGET_NAMES and not _has(target, "supports workers emit"):
        raise OptionError(
            f"unknown target {target!r}; give an instance of Target, or one of "
            f"{_listed(TARGET_NAMES)}"
        )


def _has(instance: Any, names: str) -> bool:
    return not isinstance(instance, type) and all(hasattr(instance, n) for n in names.split())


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
