"""Holds every setting of the compiler in one frozen value, and checks the ones that a user gives.

`torch.compile(f, backend=minductor, options={"fusion": False})` becomes `Options(fusion=False)`,
which is passed to each stage. Inductor's settings are the globals of `config.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import torch

from .errors import OptionError
from .inductor_options import translated
from .torch_internals.operators import OpOverload, OpOverloadPacket

if TYPE_CHECKING:  # for annotations alone: every stage takes options, and options name these
    from .codegen.target import Target
    from .scheduler.policy import FusionPolicy

# What a key of `decompositions` or `lowerings` may be: `aten.add.Tensor`, `aten.add` or a function
# that is marked as a custom operator.
OPERATOR = OpOverload | OpOverloadPacket | torch.library.CustomOpDef
TARGET_NAMES = ("auto", "numba", "triton", "interpreter")

# The sets of operators that a program can be broken down into.
OPERATOR_SETS = ("minductor", "aten", "core_aten", "prims")

# Who computes matrix products, convolution and attention. With "auto", a rule decides, and with
# "autotune", a clock.
CONTRACTIONS = ("auto", "aten", "generated", "autotune")

# The values of `torch.compile`'s `mode=`. Two of them ask for autotuning. The rest ask Inductor for
# CUDA graphs or fewer optimisations, and here they change nothing.
AUTOTUNING_MODES = ("max-autotune", "max-autotune-no-cudagraphs")
MODES = ("default", "reduce-overhead", *AUTOTUNING_MODES, "lite")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `options={...}` may hold. book/options.md describes each entry."""

    target: "str | Target | Mapping[str, str | Target]" = "auto"
    operator_set: str = "minductor"
    fallback_random: bool = False
    contractions: str = "auto"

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
    partition_fn: Callable[..., Any] | None = None
    fusion_policy: "FusionPolicy | None" = None
    plan_passes: Sequence[Callable[..., Any]] = ()

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type is bool and not isinstance(value, bool):
                raise OptionError(f"{option.name} must be True or False, not {value!r}")
            if option.type is int and (type(value) is not int or value < 1):
                raise OptionError(f"{option.name} must be a positive integer, not {value!r}")
        if isinstance(self.target, Mapping):  # a target for each kind of device
            for target in self.target.values():
                check_target(target)
        else:
            check_target(self.target)
        if self.operator_set not in OPERATOR_SETS:
            raise OptionError(
                f"unknown operator_set {self.operator_set!r}; the sets are {_listed(OPERATOR_SETS)}"
            )
        if self.contractions not in CONTRACTIONS:
            raise OptionError(
                f"contractions must be one of {_listed(CONTRACTIONS)}, not {self.contractions!r}"
            )
        policy = self.fusion_policy
        if policy is not None and not _has(policy, "force forbid score_fusion worth_fusing"):
            raise OptionError(f"fusion_policy must be an instance of FusionPolicy, not {policy!r}")
        if self.partition_fn is not None and not callable(self.partition_fn):
            raise OptionError(f"partition_fn must be a function, not {self.partition_fn!r}")
        _check_table("decompositions", self.decompositions, allows_none=True)
        _check_table("lowerings", self.lowerings, allows_none=False)
        _check_passes("pre_grad_passes", self.pre_grad_passes)
        _check_passes("post_grad_passes", self.post_grad_passes)
        _check_passes("plan_passes", self.plan_passes)


def _check_table(name: str, table: object, allows_none: bool) -> None:
    """Raise unless `table` maps operators to functions, or to None if that is allowed."""

    def is_entry(key: object, value: object) -> bool:
        return isinstance(key, OPERATOR) and (callable(value) or (allows_none and value is None))

    if not isinstance(table, Mapping) or not all(is_entry(k, v) for k, v in table.items()):
        raise OptionError(
            f"{name} must map operators to functions, as in {{torch.ops.aten.sin: f}}, "
            f"not {table!r}"
        )


def _check_passes(name: str, passes: object) -> None:
    if not isinstance(passes, Sequence) or not all(map(callable, passes)):
        raise OptionError(f"{name} must be a list of functions, not {passes!r}")


def check_target(target: object) -> None:
    """Raise unless `target` is the name of a target, or an object that can act as one."""
    if target not in TARGET_NAMES and not _has(target, "supports workers emit"):
        raise OptionError(
            f"unknown target {target!r}; give an instance of Target, or one of "
            f"{_listed(TARGET_NAMES)}"
        )


def _has(instance: object, names: str) -> bool:
    """Whether it has all these attributes, and is not a class given in place of an instance."""
    return not isinstance(instance, type) and all(hasattr(instance, n) for n in names.split())


def parse_options(options: Mapping[str, Any] | Options | None, mode: str | None = None) -> Options:
    """The `Options` for `torch.compile`'s `options=` and `mode=` arguments."""
    if mode is not None and mode not in MODES:
        raise OptionError(f"unknown mode {mode!r}; the modes are {_listed(MODES)}")
    if options is None:
        options = {}
    if isinstance(options, Options):
        return options
    if not isinstance(options, Mapping):
        raise OptionError(f"options must be a dict or an Options, not {options!r}")
    options = translated(options)
    names = [option.name for option in fields(Options)]
    if unknown := [name for name in options if name not in names]:
        raise OptionError(f"unknown option {_listed(unknown)}; the options are {_listed(names)}")
    if mode in AUTOTUNING_MODES:
        options = {"contractions": "autotune", **options}
    return Options(**options)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
