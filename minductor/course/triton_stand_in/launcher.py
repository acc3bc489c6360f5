"""Runs a kernel's programs one after another. The real launcher is `runtime/gpu/launcher.py`."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch

from . import language
from .blocks import Pointer


def triton_kernel(
    signature: Mapping[str, str], constexprs: Mapping[str, int], num_warps: int
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Take the same settings as the real decorator. Only the sizes of the blocks matter here."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        def launch(*arguments: Any, sizes: Sequence[int]) -> None:
            (size,) = sizes
            values = [Pointer(a) if isinstance(a, torch.Tensor) else a for a in arguments]
            run(function, language.cdiv(size, constexprs["XBLOCK"]), values, constexprs)

        return launch

    return decorate


def run(
    function: Callable[..., None],
    programs: int,
    arguments: Sequence[Any],
    blocks: Mapping[str, int],
) -> None:
    """Call a copy of `function` for each program. In that copy, `range` means `tl.range`."""
    kernel = types.FunctionType(
        function.__code__,
        function.__globals__ | {"range": language.range},
        closure=function.__closure__,
    )
    with numpy.errstate(all="ignore"):  # masked lanes often compute NaN, which nobody reads
        for number in range(programs):
            language.running.set(language.Program(number, programs))
            kernel(*arguments, **blocks)
